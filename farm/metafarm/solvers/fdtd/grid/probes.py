"""Reduces the sampled planes of fields to the time traces of their diffraction orders.

The traces are kept in the real Hartley basis, cos + sin. They become complex orders only after the
Fourier transform in time, so real fields never need complex arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex, Integers, Pair, Real
from metafarm.response import order_range
from metafarm.scene import Medium, Scene
from metafarm.solvers.fdtd.grid.axis import Axis


@dataclass(frozen=True)
class Samples:
    """Where a solver samples one field component along one axis.

    Attributes:
        parity: ±1 if the samples cover half a period and a mirror gives the rest; else 0.
        weights: 1, or 0.5 for a sample that is on the mirror.
        blurred: Each sample is the mean of its two neighbours, half a step to either side.
        stretch: The relative size of each sample's cell on a graded axis. A component that points
            along the axis is stored with this factor in it already.
    """

    positions: Real
    parity: int = 0
    mirror: float = 0.0
    weights: float | Real = 1.0
    blurred: bool = False
    stretch: float | Real = 1.0


class Probe:
    """One monitor plane. Its components are Ex, Ey, Hy and Hx."""

    def __init__(
        self,
        scene: Scene,
        medium: Medium,
        bloch: Pair,
        axes: tuple[Axis, Axis],
        samples: list[tuple[Samples, Samples]],
        *,
        readout: bool,
        least: tuple[int, int] = (0, 0),
    ) -> None:
        """`samples` are the (x, y) of Ex and Hy, then those of Ey and Hx.

        The orders up to `least` along x and y are recorded even if they carry no power away.
        """
        orders = [
            _orders(scene, medium, at, axis, readout, least[at]) for at, axis in enumerate(axes)
        ]
        self.shape = (4, len(orders[1]), len(orders[0]))
        x, y = (
            np.array(
                [
                    _hartley(pair[at], orders[at], axes[at], bloch[at], across=at != along)
                    for pair, along in zip(samples * 2, (0, 1, 1, 0), strict=True)
                ]
            )
            for at in (0, 1)
        )
        self._x, self._y = np.ascontiguousarray(x.swapaxes(1, 2)), y
        self._to_orders = [_to_fourier(len(order)) for order in orders]
        self._gain = np.ones(self.shape)
        for component in range(4):
            for at, taken in enumerate(samples[component % 2]):
                if taken.blurred:
                    wavenumber = bloch[at] + 2 * np.pi * orders[at] / axes[at].period
                    turn = wavenumber * axes[at].effective_step
                    self._gain[component] /= np.expand_dims(np.cos(turn / 2), at)

    def traces(self, planes: Complex) -> Complex:
        """Project [sample, component, y, x] fields to [sample, channel]."""
        return (self._y @ planes @ self._x).reshape(len(planes), -1)

    def orders(self, spectra: Complex) -> Complex:
        """Turn [wavelength, channel] spectra into [wavelength, component, y order, x order]."""
        x, y = self._to_orders
        spectra = spectra.reshape(-1, *self.shape)
        spectra = np.tensordot(np.tensordot(spectra, y, (2, 1)), x, (2, 1))
        return spectra * self._gain


def _orders(
    scene: Scene, medium: Medium, at: int, axis: Axis, readout: bool, least: int
) -> Integers:
    """The orders along one axis that a monitor must record."""
    last = max(int(order_range(scene, medium, at)[-1]), least)
    if not medium.lossless:
        last = max(last, 8)  # evanescent orders carry power into an absorbing half-space
    if readout and scene.macrocell:
        # A site's mean suppresses high orders, and they decay on the way to the readout plane.
        sites = scene.macrocell.shape[at]
        decayed = 6 * scene.period[at] / (2 * np.pi * max(scene.macrocell.readout, axis.step))
        last = max(last, min(int(np.hypot(decayed, last)), 4 * sites))
    last = 0 if axis.uniform else min(last, int(0.4 * axis.cells))
    return np.arange(-last, last + 1)


def _hartley(
    samples: Samples, orders: Integers, axis: Axis, bloch: float, *, across: bool
) -> Complex:
    """The projection on each order. `across` is False for a component that points along `axis`."""

    def cas(positions: Real) -> Real:
        return 2**0.5 * np.sin(np.outer(orders, positions * (2 * np.pi / axis.period)) + np.pi / 4)

    image = samples.parity and samples.parity * cas(2 * samples.mirror - samples.positions)
    weights = samples.weights * (samples.stretch if across else 1)
    matrix = ((cas(samples.positions) + image) * weights / axis.cells).astype(np.float32)
    return (
        matrix * np.exp(-1j * bloch * samples.positions).astype(np.complex64) if bloch else matrix
    )


def _to_fourier(count: int) -> Complex:
    """The matrix that turns Hartley coefficients into Fourier coefficients."""
    same = np.eye(count)
    return ((1 - 1j) * same + (1 + 1j) * same[::-1]) / 2

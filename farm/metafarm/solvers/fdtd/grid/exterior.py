"""The exact solution in the uniform layers and the half-space on one side of the grid.

Every field here is split into plane waves, as [wavelength, (TM, TE), y order, x order]. A wave's
state on a plane is its tangential E and its G = ±(Hy, −Hx), signed so that E·G* is the power that
flows outwards.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Pair, Real
from metafarm.response import Monitor, wavenumbers
from metafarm.response.plane_waves import PlaneWaves, State, turned
from metafarm.scene import Layer, Light, Medium, Scene

NEAR_CUT_OFF = 0.3  # below this |kz²/k²|, an order's wavenumber blends into the true one


@dataclass(frozen=True)
class Exterior:
    """Uniform layers, from the grid outwards, and the half-space beyond them."""

    layers: tuple[Layer, ...]
    medium: Medium


class Face:
    """The plane waves at one face of the grid's layers.

    Any field there is a sum of two parts. One only leaves through the exterior. The other is what
    arrives through it, and must vanish unless it is the incident light.
    """

    def __init__(
        self,
        light: Light,
        medium: Medium,
        side: int,
        lattice: tuple[Pair, Pair, tuple[int, int]],
        step: tuple[float, float, float],
        exterior: Exterior | None,
    ) -> None:
        """Use `face_of`. `lattice` is the period, the Bloch wavevector and the highest orders."""
        self._sign, self._omega = 2 * side - 1, light.omega[:, None, None]
        self.orders = [np.arange(-last, last + 1) for last in lattice[2]]
        (kx, ky), exact = wavenumbers(*lattice, step[:2]), wavenumbers(*lattice, (0.0, 0.0))
        exact2, k2 = (
            exact[0] ** 2 + exact[1] ** 2,
            self._omega**2 * medium.permittivity(self._omega),
        )
        # Waves have the grid's own wavenumbers, but a diffracted one is cut off at the true place.
        near = np.clip(1 - abs(exact2 / k2 - 1) / NEAR_CUT_OFF, 0, 1)
        near[:, *lattice[2][::-1]] = 0
        across2 = (1 - near) * (kx**2 + ky**2) + near * exact2
        angle = np.arctan2(ky, kx)
        self._cos, self._sin = np.cos(angle), np.sin(angle)
        self._dz, self._inner = step[2], _waves(medium, self._omega, across2)
        self._outgoing = _outgoing(medium, self._inner)
        self._half_step = np.sqrt(np.sqrt(1 - (self._inner.kz * self._dz / 2) ** 2))
        # Thick layers need the true wavenumbers throughout.
        self._lateral = (0.0, 0.0) if exterior else step[:2]
        across2 = exact2 if exterior else across2
        exterior = exterior or Exterior((), medium)
        self._far = _outgoing(exterior.medium, _waves(exterior.medium, self._omega, across2))
        layers = [(layer, _waves(layer.fill, self._omega, across2)) for layer in exterior.layers]
        ones = np.ones_like(self._far[0])
        self._leaving, self._arriving, self.gain = self._far, (ones, -ones), ones
        for layer, waves in layers[::-1]:
            self._leaving, gain = _carry(layer, waves, self._leaving, inwards=True)
            self.gain = self.gain * gain
        for layer, waves in layers:
            self._arriving, _ = _carry(layer, waves, self._arriving, inwards=False)

    def fields(self, monitor: Monitor) -> State:
        """E and G on the face, from a monitor half a cell outside it."""
        e, g = (turned(f, self._cos, self._sin) for f in (monitor.e, monitor.h))
        g = self._sign * g
        e = e - 0.5j * self._dz * self._inner.series * g
        g = g - 0.5j * self._dz * self._inner.shunt * e
        return e * self._half_step, g / self._half_step

    def split(self, fields: State) -> tuple[Complex, Complex]:
        """Return the amplitudes of the part that leaves, and of the part that arrives."""
        return _split(fields, self._leaving)

    def echo(self, fields: State) -> Real:
        """Return by how much each wave's echo changes r, times the incident power.

        Returns:
            Two estimates, stacked. The second is the first-order change that reciprocity gives. The
            first is the same, except that of a strongly evanescent wave it counts only the gain or
            loss: the rest of that wave's echo moves a resonance much less than the grid does.
        """
        outgoing, kz = self._outgoing, self._inner.kz
        leaving, arriving = _split(fields, outgoing)
        change = abs(leaving * arriving * (outgoing[0] + outgoing[1])) / 2
        flux = (fields[0] * fields[1].conj()).real
        stray = abs(flux - abs(leaving) ** 2 * (outgoing[0] * outgoing[1].conj()).real)
        return np.array([np.where(kz.imag > 0.3 * self._omega[:, None], stray, change), change])

    def incident_power(self) -> Real:
        """The power that falls on the exterior, for an arriving amplitude of `gain`."""
        far_e, far_g = self._far
        crossed = self._arriving[0] * far_g - self._arriving[1] * far_e
        return abs(crossed) ** 2 / (4 * abs(far_e * far_g))

    def outside(self, leaving: Complex, arriving: Complex | float) -> Monitor:
        """The exact fields on the exterior's outer face. `arriving` is in units of `gain`."""
        e, g = (
            turned(leaving * self.gain * far + arriving * near, self._cos, -self._sin)
            for far, near in zip(self._far, self._arriving, strict=True)
        )
        return Monitor(e, self._sign * g, 0.0, (self._lateral[0], self._lateral[1], 0.0))


def face_of(
    scene: Scene, side: int, bloch: Pair, monitor: Monitor, exterior: Exterior | None
) -> Face:
    """Return the face below (`side` 0) or above (1) the grid's layers, for a monitor's orders.

    Without an `exterior`, the scene's own half-space lies beyond it.
    """
    last = monitor.e.shape[3] // 2, monitor.e.shape[2] // 2
    medium = scene.above if side else scene.below
    return _faces(scene.light, medium, side, (scene.period, bloch, last), monitor.step, exterior)


_faces = lru_cache(maxsize=4)(Face)  # a study's structures share them


def _split(fields: State, leaving: State) -> tuple[Complex, Complex]:
    """Write (E, G) as a·leaving + b·(1, −1). No passive exterior makes those two parallel."""
    a = (fields[0] + fields[1]) / (leaving[0] + leaving[1])
    return a, fields[0] - a * leaving[0]


def _waves(medium: Medium, omega: Real, across2: Real) -> PlaneWaves:
    """The TM and TE waves of each order in a medium."""
    omega, is_p = omega[:, None], np.array([True, False])[:, None, None]
    return PlaneWaves(omega, medium.permittivity(omega), np.expand_dims(across2, -3), is_p)


def _outgoing(medium: Medium, waves: PlaneWaves) -> State:
    """The state of a wave that leaves into a medium. On a perfect conductor, E is zero."""
    e, g = waves.forward()
    return (0 * e, 1 + 0 * g) if medium.pec else (e, g)


def _carry(
    layer: Layer, waves: PlaneWaves, state: State, *, inwards: bool
) -> tuple[State, Complex]:
    """`PlaneWaves.carry`, for a layer that may be a perfect conductor."""
    if layer.fill.pec:
        return _outgoing(layer.fill, waves), 0 * waves.kz
    return waves.carry(state, layer.thickness, backwards=inwards)

"""What a solver returns: amplitudes and powers for each polarisation."""

from dataclasses import InitVar, dataclass, field, fields, replace
from typing import Self

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.errors import InputError
from metafarm.response.resonances import Resonance
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization

STORED = 7  # how many of a `Scattering`'s arrays, from the first, can be a dataset's columns


@dataclass(frozen=True)
class Scattering:
    """The response to one polarisation. Every array's first axis is the wavelength.

    Attributes:
        t: The zeroth order's transmitted amplitude, as [wavelength, (x, y)], scaled so that |t|² is
            power. In a `Response`, x is the light's p direction and y is its s direction.
        r: The same for the reflected wave.
        transmittance: The transmitted power in all orders, as a share of the incident power.
        reflectance: The same for the reflected power.
        transmitted_orders: The power in each of the light's `orders`, as [wavelength, order].
        reflected_orders: The same for the reflected orders.
        field: For a macrocell, E at each site as [wavelength, component, y, x].
        s_power: The s-polarised part of each order's power, if the solver gives it, as
            [wavelength, (transmitted, reflected), order]. A thick substrate's back face needs it.
    """

    t: Complex
    r: Complex
    transmittance: Real
    reflectance: Real
    transmitted_orders: Real
    reflected_orders: Real
    field: Complex
    s_power: Real | None = None

    def arrays(self) -> list[Complex]:
        """Return the arrays in the order of the constructor's arguments."""
        values = (getattr(self, item.name) for item in fields(self))
        return [array for array in values if array is not None]

    def take(self, wavelengths: Integers | Flags) -> Self:
        """Return the response at some of the wavelengths, given by index or by mask."""
        return type(self)(*(array[wavelengths] for array in self.arrays()))

    def distance(self, other: Self) -> Real:
        """Return the largest difference in any stored quantity, at each wavelength."""
        pairs = zip(self.arrays()[:STORED], other.arrays()[:STORED], strict=True)
        return np.hstack([abs(a - b).reshape(len(a), -1) for a, b in pairs]).max(axis=1)

    def transposed(self) -> Self:
        """Return the response of the scene in which x and y are exchanged."""
        field = self.field[:, ::-1].swapaxes(2, 3)
        return replace(self, t=self.t[:, ::-1], r=self.r[:, ::-1], field=field)

    def along(self, axes: Real) -> Self:
        """Return the response with its vectors resolved along the two columns of `axes`."""
        field = np.einsum("wc...,cd->wd...", self.field, axes)
        return replace(self, t=self.t @ axes, r=self.r @ axes, field=field)


@dataclass(frozen=True)
class Response:
    """A structure's response to each polarisation of its light.

    Attributes:
        scattering: The amplitudes and powers for each incident polarisation, "x" or "y".
        converged: Whether the solver met its tolerance at every wavelength.
        energy_error: The most by which R + T misses 1 in lossless layers, or exceeds 1 in others.
    """

    scattering: dict[Polarization, Scattering]
    converged: bool
    energy_error: float
    cell_steps: InitVar[int] = 0  # a solver may pass its work done here; it is not kept
    # For each polarisation, the lines that the study asks for, by falling wavelength.
    resonances: dict[Polarization, tuple[Resonance, ...]] = field(default_factory=dict)

    def jones(self, kind: str = "t") -> Complex:
        """Return the Jones matrices, as [wavelength, output, input].

        Args:
            kind: "t" for transmission, or "r" for reflection.
        """
        if len(self.scattering) < 2:
            raise InputError("A Jones matrix needs `polarizations: [x, y]` in the study.")
        return np.stack([getattr(self.scattering[p], kind) for p in ("x", "y")], axis=2)


def circular(jones: Complex, *, incoming: int = 1, outgoing: int = 1) -> Complex:
    """Express Jones matrices in left and right circular light, instead of x and y.

    Args:
        jones: Complex matrices in the basis (x, y), as [..., output, input].
        incoming: The direction of the incident wave, on which its handedness depends: +1 along
            +z, and −1 along −z.
        outgoing: The direction of the outgoing wave. In reflection it is opposite to `incoming`.

    Returns:
        The matrices in the basis (left, right), with the same shape.
    """

    def basis(direction: int) -> Complex:
        return np.array([[1, 1], [1j * direction, -1j * direction]]) / np.sqrt(2)

    return basis(outgoing).conj().T @ jones @ basis(incoming)


def energy_error(scene: Scene, scattering: Scattering) -> Real:
    """Return how far R + T is from 1 in lossless layers, or above 1 in lossy ones."""
    excess = scattering.transmittance + scattering.reflectance - 1
    lossless = all(medium.lossless for layer in scene.layers for medium in layer.media)
    return abs(excess) if lossless else np.maximum(excess, 0)

"""What a solver returns: amplitudes and powers for each polarisation."""

from dataclasses import InitVar, dataclass, field, fields, replace
from typing import Self

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.common.errors import InputError
from metafarm.response.resonances import Resonance
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization


@dataclass(frozen=True)
class Scattering:
    """The response to one polarisation. Every array's first axis is the wavelength.

    Attributes:
        t, r: Zeroth-order amplitudes along (x, y), scaled so that |t|² is power.
        transmitted_orders, reflected_orders: Power in each of the light's `orders`.
        field: For a macrocell, E at each site as [wavelength, component, y, x].
    """

    t: Complex
    r: Complex
    transmittance: Real
    reflectance: Real
    transmitted_orders: Real
    reflected_orders: Real
    field: Complex

    def arrays(self) -> list[Complex]:
        return [getattr(self, item.name) for item in fields(self)]

    def take(self, wavelengths: Integers | Flags) -> Self:
        return type(self)(*(array[wavelengths] for array in self.arrays()))

    def distance(self, other: Self) -> Real:
        """The largest difference in any quantity, at each wavelength."""
        pairs = zip(self.arrays(), other.arrays(), strict=True)
        return np.hstack([abs(a - b).reshape(len(a), -1) for a, b in pairs]).max(axis=1)

    def transposed(self) -> Self:
        field = self.field[:, ::-1].swapaxes(2, 3)
        return replace(self, t=self.t[:, ::-1], r=self.r[:, ::-1], field=field)


@dataclass(frozen=True)
class Response:
    """A structure's response to each polarisation of its light."""

    scattering: dict[Polarization, Scattering]
    converged: bool
    energy_error: float
    cell_steps: InitVar[int] = 0  # a solver may pass its work done here; it is not kept
    # For each polarisation, the lines that the study asks for, by falling wavelength.
    resonances: dict[Polarization, tuple[Resonance, ...]] = field(default_factory=dict)

    def jones(self, kind: str = "t") -> Complex:
        """`t` or `r` as [wavelength, output, input]."""
        if len(self.scattering) < 2:
            raise InputError("A Jones matrix needs `polarizations: [x, y]` in the study.")
        return np.stack([getattr(self.scattering[p], kind) for p in ("x", "y")], axis=2)


def circular(jones: Complex, *, incoming: int = 1, outgoing: int = 1) -> Complex:
    """Turn [..., output, input] Jones matrices from (x, y) to (left, right) circular light.

    Handedness follows the direction of travel: pass +1 for a wave along +z and −1 along −z.
    """

    def basis(direction: int) -> Complex:
        return np.array([[1, 1], [1j * direction, -1j * direction]]) / np.sqrt(2)

    return basis(outgoing).conj().T @ jones @ basis(incoming)


def energy_error(scene: Scene, scattering: Scattering) -> Real:
    """At each wavelength, how far R + T is from 1 in lossless layers, or above 1 in lossy ones."""
    excess = scattering.transmittance + scattering.reflectance - 1
    lossless = all(medium.lossless for layer in scene.layers for medium in layer.media)
    return abs(excess) if lossless else np.maximum(excess, 0)

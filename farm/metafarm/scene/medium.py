"""Materials: their measured permittivity, and the passive poles that are fitted to it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real


@dataclass(frozen=True)
class Pole:
    """χ(ω) = strength / (frequency² − ω² − i·damping·ω). A Drude pole has frequency 0."""

    frequency: float
    damping: float
    strength: float


@dataclass(frozen=True)
class Measured:
    """A material's ε at a study's frequencies, in ascending order.

    Attributes:
        max_error: The largest |Δε| / |ε| that the study allows any fit to these values.
    """

    omega: tuple[float, ...]
    real: tuple[float, ...]
    imag: tuple[float, ...]
    max_error: float

    @classmethod
    def of(cls, omega: Real, eps: Complex, max_error: float) -> Measured:
        omega, order = np.unique(omega, return_index=True)
        x, real, imag = (tuple(a.tolist()) for a in (omega, eps.real[order], eps.imag[order]))
        return cls(x, real, imag, max_error)


@dataclass(frozen=True)
class Medium:
    """ε(ω) = eps_inf + i·conductivity/ω + the poles, or a perfect conductor.

    Attributes:
        measured: The values that the poles were fitted to. If it is given, it is the medium's true
            ε, and the poles only guide the interpolation between its samples.
    """

    name: str
    eps_inf: float = 1.0
    conductivity: float = 0.0
    poles: tuple[Pole, ...] = ()
    pec: bool = False
    measured: Measured | None = field(default=None, compare=False, repr=False)

    def permittivity(self, omega: Real) -> Complex:
        eps = self.fitted_permittivity(omega)
        if self.measured:
            eps = eps + np.interp(omega, *self._misfit)
            eps = eps.real + 1j * np.maximum(eps.imag, 0) * (not self.lossless)
        return eps

    @cached_property
    def _misfit(self) -> tuple[Real, Complex]:
        """The measured frequencies, and what the poles leave out at each."""
        assert self.measured
        omega = np.array(self.measured.omega)
        eps = self.measured.real + 1j * np.array(self.measured.imag)
        return omega, eps - self.fitted_permittivity(omega)

    def fitted_permittivity(self, omega: Real) -> Complex:
        eps = self.eps_inf + 1j * self.conductivity / omega
        for pole in self.poles:
            eps = eps + pole.strength * lorentzian(omega, pole.frequency, pole.damping)
        return eps

    def index(self, omega: Real) -> Complex:
        return self._indices(omega.astype(float).tobytes()).reshape(omega.shape)

    @cached_property
    def _indices(self) -> Callable[[bytes], Complex]:
        """Planning a grid asks for the index over the same band dozens of times."""
        return lru_cache(4)(lambda omega: np.sqrt(self.permittivity(np.frombuffer(omega))))

    def __getstate__(self) -> dict[str, object]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def lossless(self) -> bool:
        if self.measured:
            return not any(self.measured.imag)
        return self.conductivity == 0 and all(pole.damping == 0 for pole in self.poles)

    @property
    def dispersive(self) -> bool:
        return bool(self.conductivity or self.poles or self.measured)

    def is_metal(self, omega: Real) -> bool:
        """Whether light dies within about a wavelength of entering, somewhere in the band."""
        return bool(self.is_opaque(omega).any()) if self.dispersive else self.pec

    def is_opaque(self, omega: Real) -> Flags:
        """At which frequencies light dies within about a wavelength of entering."""
        index = self.index(omega)
        return (index.imag > 0.5 * index.real) | self.pec

    def skin_depth(self, omega: Real) -> float:
        """The shortest distance, over the band, in which the field falls by a factor e."""
        return float(1 / (omega * self.index(omega).imag).max())


def lorentzian(omega: Real, frequency: float | Real, damping: float | Real) -> Complex:
    return 1 / (frequency**2 - omega**2 - 1j * damping * omega)


AIR = Medium("air")
PEC = Medium("pec", pec=True)

"""Materials, each of which gives its permittivity at any angular frequency."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real

MAX_FIT_ERROR = 0.05  # the default limit on |Δε| / |ε| for a solver that has to fit a model to ε


@dataclass(frozen=True)
class Pole:
    """χ(ω) = strength / (frequency² − ω² − i·damping·ω). A Drude pole has frequency 0."""

    frequency: float
    damping: float
    strength: float


@dataclass(frozen=True)
class Measured:
    """A table of a material's ε at a study's angular frequencies, in ascending order.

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

    def __hash__(self) -> int:
        # Media are dictionary keys everywhere, and a table may have thousands of rows.
        return hash((len(self.omega), self.omega[0], self.real[0], self.imag[0]))

    @cached_property
    def arrays(self) -> tuple[Real, Complex]:
        """The table's frequencies, and ε at each."""
        return np.array(self.omega), self.real + 1j * np.array(self.imag)

    def at(self, omega: Real) -> Complex:
        """Return ε: exact at the table's rows, a cubic spline between them, and constant beyond."""
        known, eps = self.arrays
        omega = np.clip(omega, known[0], known[-1])
        rows = np.searchsorted(known, omega)
        if (known[rows] == omega).all() or (eps == eps[0]).all():
            return eps[rows]
        between = self._spline(omega)
        return between.real + 1j * np.maximum(between.imag, 0)

    @cached_property
    def _spline(self) -> Callable[[Real], Complex]:
        from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

        return CubicSpline(*self.arrays)


@dataclass(frozen=True)
class Medium:
    """A material. It is one of four kinds, and the first that applies decides its ε.

    - A perfect conductor, if `pec` is set.
    - An anisotropic material, if it has `principal` media.
    - A table of values, if it has `measured` ones. Build it with `Medium.tabulated`.
    - The formula ε(ω) = eps_inf + i·conductivity/ω + the sum of the `poles`.

    Attributes:
        principal: The isotropic media that a field sees along the material's three principal axes.
            The third axis is z.
        turn: The angle from x to the first principal axis, in degrees counter-clockwise about z.
    """

    name: str
    eps_inf: float = 1.0
    conductivity: float = 0.0
    poles: tuple[Pole, ...] = ()
    pec: bool = False
    measured: Measured | None = field(default=None, repr=False)
    principal: tuple[Medium, Medium, Medium] | None = None
    turn: float = 0.0

    @classmethod
    def tabulated(
        cls, name: str, omega: Real, eps: Complex, max_error: float = MAX_FIT_ERROR
    ) -> Medium:
        """Return the medium whose permittivity at each of `omega` is exactly `eps`."""
        if (eps.imag <= 1e-7 * abs(eps)).all():
            eps = eps.real + 0j
        if not eps.imag.any() and np.ptp(eps.real) == 0 and eps.real[0] >= 1:
            return cls(name, float(eps.real[0]))
        return cls(name, measured=Measured.of(omega, eps, max_error))

    @classmethod
    def crystal(cls, name: str, principal: Sequence[Medium], turn: float = 0.0) -> Medium:
        """Return an anisotropic medium from its three principal media."""
        first, second, third = principal
        return cls(name, principal=(first, second, third), turn=turn)

    @property
    def anisotropic(self) -> bool:
        return self.principal is not None

    @property
    def components(self) -> tuple[Medium, ...]:
        """The isotropic media that this one consists of: its principal media, or itself."""
        return self.principal or (self,)

    def permittivity(self, omega: Real) -> Complex:
        """Return ε at each angular frequency.

        An anisotropic medium gives the principal value of largest modulus, which serves to choose
        a grid or to estimate a cost. Anything that solves for fields must use `tensor`.
        """
        if self.principal:
            values = np.array([medium.permittivity(omega) for medium in self.principal])
            return np.take_along_axis(values, abs(values).argmax(axis=0)[None], axis=0)[0]
        if self.measured:
            return self.measured.at(omega)
        eps = self.eps_inf + 1j * self.conductivity / omega
        for pole in self.poles:
            eps = eps + pole.strength * lorentzian(omega, pole.frequency, pole.damping)
        return eps

    def tensor(self, omega: Real) -> Complex:
        """Return ε in the cell's axes, as [frequency, 3, 3]. Its xz and yz entries are zero."""
        values = np.stack([m.permittivity(omega) for m in self.principal or (self,) * 3], axis=-1)
        axes = np.eye(3)
        axes[:2, :2] = rotation(self.turn)
        return (axes * values[..., None, :]) @ axes.T

    def transformed(self, matrix: Real) -> Medium:
        """Return the medium after the 2 by 2 mirror or rotation `matrix` has acted on the cell."""
        if not self.principal:
            return self
        x, y = matrix @ rotation(self.turn)[:, 0]
        return replace(self, turn=round(float(np.degrees(np.arctan2(y, x))), 12) % 180)

    def index(self, omega: Real) -> Complex:
        return self._indices(omega.astype(float).tobytes()).reshape(omega.shape)

    @cached_property
    def _indices(self) -> Callable[[bytes], Complex]:
        """A cache, because planning a grid asks for the index over one band dozens of times."""
        return lru_cache(4)(lambda omega: np.sqrt(self.permittivity(np.frombuffer(omega))))

    def __getstate__(self) -> dict[str, object]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def lossless(self) -> bool:
        if self.principal:
            return all(medium.lossless for medium in self.principal)
        if self.measured:
            return not any(self.measured.imag)
        return self.conductivity == 0 and all(pole.damping == 0 for pole in self.poles)

    @property
    def dispersive(self) -> bool:
        """Whether ε is anything but a real constant, which time stepping can use as it is."""
        return any(m.conductivity or m.poles or m.measured for m in self.components)

    def is_metal(self, omega: Real) -> bool:
        """Whether light dies within about a wavelength of entering, somewhere in the band."""
        return bool(self.is_opaque(omega).any()) if self.dispersive else self.pec

    def is_opaque(self, omega: Real) -> Flags:
        """At which frequencies light dies within about a wavelength of entering."""
        indices = np.array([medium.index(omega) for medium in self.components])
        return (indices.imag > 0.5 * indices.real).any(axis=0) | self.pec

    def skin_depth(self, omega: Real) -> float:
        """The shortest distance, over the band, in which the field falls by a factor e."""
        return float(1 / max((omega * m.index(omega).imag).max() for m in self.components))


def lorentzian(omega: Real, frequency: float | Real, damping: float | Real) -> Complex:
    return 1 / (frequency**2 - omega**2 - 1j * damping * omega)


def rotation(degrees: float) -> Real:
    """The 2 by 2 matrix that turns counter-clockwise. It is exact for multiples of 90°."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin], [sin, cos]])
    return matrix if degrees % 90 else matrix.round() + 0.0


AIR = Medium("air")
PEC = Medium("pec", pec=True)

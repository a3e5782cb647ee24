"""Fits a measured permittivity with as few passive poles as are needed.

The poles' frequencies and dampings are searched for. Their strengths follow by non-negative least
squares, so every fit is passive and has ε∞ ≥ 1.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares, nnls

from metafarm.common.arrays import Complex, Real
from metafarm.scene.medium import Medium, Pole, lorentzian

GOAL = 2e-3  # a close enough relative error in ε, as each pole adds a quarter to the run time
MAX_POLES = 6
# In units of the band's highest frequency. Faster poles would need a shorter time step.
MAX_FREQUENCY, MAX_DAMPING = 3.0, 6.0
# A sharp pole in or near the band has countless slow modes, whose ringing never settles. So a pole
# for time stepping has at least this damping, which fades out over this distance from the band.
LEAST_DAMPING, NEAR = 0.05, 0.25


def fit_error(medium: Medium, omega: Real, eps: Complex) -> float:
    """The largest |Δε| / |ε| over the band; where |ε| < 1, the largest |Δε|."""
    return float((abs(medium.permittivity(omega) - eps) / np.maximum(abs(eps), 1)).max())


def has_sharp_pole(medium: Medium, omega: Real) -> bool:
    """Whether a pole is so sharp and so near these frequencies that a run would not settle."""
    top = omega.max()
    return any(
        pole.damping < 0.5 * top * _least_damping(pole.frequency / top, omega.min() / top)
        for pole in medium.poles
    )


def _least_damping(frequency: float | Real, low: float) -> Real:
    """The least damping allowed for a pole at `frequency`, near a band from `low` to 1."""
    distance = np.maximum(frequency - 1, 1 - frequency / low)
    return LEAST_DAMPING * frequency * np.minimum(np.maximum(1 - distance / NEAR, 0), 1)


@dataclass(frozen=True)
class PoleFit:
    """A medium that is a sum of poles, and its largest relative error in ε over the band."""

    medium: Medium
    fit_error: float


@lru_cache(maxsize=64)
def fit_whole_band(medium: Medium) -> PoleFit:
    """Fit poles to the whole table of a tabulated medium. Any other medium is its own fit."""
    if not medium.measured:
        return PoleFit(medium, 0.0)
    omega, eps = medium.measured.arrays
    fit = fit_medium(medium.name, omega, eps)
    return PoleFit(fit, fit_error(fit, omega, eps))


def fit_medium(name: str, omega: Real, eps: Complex) -> Medium:
    """Return the simplest medium that meets `GOAL`, or else the best one found."""
    size = np.maximum(abs(eps), 1)
    # A weak loss is a small part of ε but all of the absorption, so it counts for more.
    scale = np.array([size, np.clip(2 * eps.imag, size / 5, size)])
    return _simplest(name, omega, eps, scale, GOAL / 2, broad=False)


def fit_within(name: str, omega: Real, eps: Complex, allowed: Real) -> Medium:
    """Fit to within the |Δε| that is `allowed` at each frequency, with no sharp pole nearby."""
    return _simplest(name, omega, eps, np.array([allowed, allowed]), 0.7, broad=True)


def fit_strengths(model: Medium, name: str, omega: Real, eps: Complex, allowed: Real) -> Medium:
    """Fit a medium whose poles lie where those of `model` do. That takes one linear solve."""
    problem = _Problem(omega, eps, np.tile(1 / allowed, 2), broad=False)
    positions = np.reshape([(pole.frequency, pole.damping) for pole in model.poles], (-1, 2))
    ohmic = 1j / omega * bool(model.conductivity)
    # In units of the band's frequency all columns are of a size, as the solver's tolerance needs.
    top = omega.max()
    basis = np.column_stack([ohmic * top, problem.basis(positions) * top**2])
    (excess, conductivity, *strengths), _ = problem.solve(basis)
    poles = tuple(
        replace(pole, strength=float(strength * top**2))
        for pole, strength in zip(model.poles, strengths, strict=True)
        if strength > 0
    )
    return Medium(name, float(1 + excess), float(conductivity * top), poles)


def _simplest(
    name: str, omega: Real, eps: Complex, scale: Real, goal: float, *, broad: bool
) -> Medium:
    """Add poles until the errors in (Re ε, Im ε), in units of `scale`, are below `goal`."""
    if not eps.imag.any() and np.ptp(eps.real) == 0 and eps.real[0] >= 1:
        return Medium(name, float(eps.real[0]))
    top = omega.max()
    picked = np.argsort(omega)[np.unique(np.linspace(0, len(omega) - 1, 64).round().astype(int))]
    problem = _Problem(omega[picked] / top, eps[picked], 1 / scale[:, picked].ravel(), broad)

    (excess, conductivity), residual = problem.solve(1j / problem.omega[:, None])
    best = Medium(name, float(1 + excess), float(conductivity * top))
    error = abs(residual).max()
    positions, idle = np.empty((0, 2)), 0
    while error > goal and len(positions) < MAX_POLES and idle < (2 if broad else MAX_POLES):
        positions, idle = problem.add_pole(positions), idle + 1
        (excess, *strengths), residual = problem.solve(problem.basis(positions))
        # Noise in a table is not worth a pole.
        if abs(residual).max() < max(0.7 * error, goal):
            error, idle = abs(residual).max(), 0
            poles = tuple(
                Pole(float(frequency * top), float(damping * top), float(strength * top**2))
                for (frequency, damping), strength in zip(
                    problem.damped(positions), strengths, strict=True
                )
                if strength > 0
            )
            best = Medium(name, float(1 + excess), poles=poles)
    return best


class _Problem:
    """One material's samples, with frequency scaled so that the band ends at 1."""

    def __init__(self, omega: Real, eps: Complex, weight: Real, broad: bool) -> None:
        self.omega, self.eps, self.weight, self.broad = omega, eps, weight, broad
        self.lossless = not eps.imag.any()
        self._target = np.concatenate([eps.real - 1, eps.imag]) * weight

    def damped(self, positions: Real) -> Real:
        """Rows of (frequency, damping), with the least damping added if poles must be broad."""
        if not self.broad:
            return positions
        damped = positions.copy()
        damped[:, 1] += _least_damping(positions[:, 0], self.omega[0])
        return damped

    def basis(self, positions: Real) -> Complex:
        return lorentzian(self.omega[:, None], *self.damped(positions).T)

    def solve(self, basis: Complex) -> tuple[Real, Real]:
        """Return ε∞ − 1 and the strengths, and the weighted residual."""
        count = len(basis)  # a search calls this thousands of times, so nothing is stacked here
        matrix = np.zeros((2 * count, 1 + basis.shape[1]))
        matrix[:count, 0], matrix[:count, 1:], matrix[count:, 1:] = 1, basis.real, basis.imag
        matrix *= self.weight[:, None]
        values, _ = nnls(matrix, self._target, maxiter=1000)
        return values, matrix @ values - self._target

    def add_pole(self, positions: Real) -> Real:
        """Try a new pole in many places, then let all of them move from the best three."""
        low = self.omega.min()
        outside = [0.0, 0.6 * low, 1.1, 1.4, 2.0, 2.8]
        if self.lossless:
            places = [(frequency, 0.0) for frequency in outside]
        else:
            frequencies = [*outside, *np.linspace(low, 1, 7)]
            places = [(f, damping) for f in frequencies for damping in (0.02, 0.1, 0.4, 1.5, 4.0)]
        starts = [np.vstack([positions, place]) for place in places]
        starts.sort(key=self._cost)
        return min(map(self._refine, starts[:3]), key=self._cost)

    def _cost(self, positions: Real) -> float:
        return float(np.linalg.norm(self.solve(self.basis(positions))[1]))

    def _refine(self, start: Real) -> Real:
        free = np.broadcast_to([True, not self.lossless], start.shape)
        limits = np.broadcast_to([MAX_FREQUENCY, MAX_DAMPING], start.shape)[free]

        def placed(values: Real) -> Real:
            positions = start.copy()
            positions[free] = values
            return positions

        found = least_squares(
            lambda values: self.solve(self.basis(placed(values)))[1],
            np.clip(start[free], 1e-3, limits - 1e-3),
            bounds=(0, limits),
            max_nfev=30,
            ftol=1e-3,
        )
        return placed(found.x)

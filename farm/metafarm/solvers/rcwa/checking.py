"""Solves a scene, and checks the answer against a coarser truncation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.errors import InputError, SolverError
from metafarm.response import Response, Scattering, energy_error
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.rcwa.problem import Problem
from metafarm.solvers.rcwa.spectrum import SHORT, Spectrum
from metafarm.solvers.rcwa.truncation import Level, level_for, problems
from metafarm.solvers.settings import TOLERANCES, Settings

Answers = dict[Polarization, Scattering]
BAND_POINTS = 257  # frequencies from which a `Band` chooses those to solve at
# Across a line, the response runs once round a circle. These offsets from its centre, in half
# widths, are evenly spaced on that circle.
ACROSS_LINE = np.tan(np.linspace(-1.56, 1.56, 301))


def solve(scene: Scene, settings: Settings) -> Response:
    """Return the response of a scene that is lit from below.

    It has converged if a truncation with half the terms agrees. If not, the scene is solved again
    with more terms, and checked against the previous answer.
    """
    omega, level = scene.light.omega, level_for(scene, settings)
    tolerance = 0 if settings.recheck else _tolerance(settings)
    if len(omega) > SHORT:
        spectrum, converged = _converge(scene, settings, omega, tolerance)
        return _response(scene, settings, spectrum.at(omega), converged)

    # Each of a few wavelengths matters for itself, so more terms go only to those that need them,
    # and a line's shift is accepted only as a last resort.
    ladder = problems(scene, settings)
    problem = next(ladder)
    answers = latest = Spectrum(problem, omega, 0).at(omega)
    coarse, pending = next(ladder), np.arange(len(omega))
    unsure = _disagree(answers, Spectrum(coarse, omega, 0).at(omega), level)
    while unsure.any() and (finer := next(ladder, None)):
        coarse, problem, pending = problem, finer, pending[unsure]
        before = {name: found.take(unsure) for name, found in latest.items()}
        latest = Spectrum(problem, omega[pending], 0).at(omega[pending])
        unsure = _disagree(latest, before, level)
        for name, found in latest.items():
            for whole, part in zip(answers[name].arrays(), found.arrays(), strict=True):
                whole[pending] = part

    def is_shifted(at: int) -> bool:
        nearby = omega[at] * (1 + level.line_shift * np.linspace(-1, 1, 2 * SHORT + 1))
        here = {name: found.take(np.array([at])) for name, found in answers.items()}
        spectrum = Spectrum(coarse, nearby, _tolerance(settings))
        return _only_shifted(here, omega[[at]], spectrum, level)

    return _response(scene, settings, answers, all(map(is_shifted, pending[unsure])))


@dataclass(frozen=True)
class Band:
    """A structure's response at every wavelength of a band, with the poles of its lines.

    Attributes:
        converged: Whether a truncation with half the terms gives the same spectrum, apart from a
            small shift of its lines.
    """

    scene: Scene
    settings: Settings
    spectrum: Spectrum
    converged: bool

    @classmethod
    def of(cls, scene: Scene, settings: Settings) -> Band:
        """Sample the band between a scene's shortest and longest wavelength."""
        omega = scene.light.omega
        if omega.min() == omega.max():
            raise InputError("A band needs at least two wavelengths, one at either end.")
        omega = np.linspace(omega.min(), omega.max(), BAND_POINTS)
        tolerance = _tolerance(settings) / 6
        return cls(scene, settings, *_converge(scene, settings, omega, tolerance, lines=True))

    def poles(self, polarization: Polarization = "x") -> Complex:
        """Return the complex angular frequencies of the lines, in rising order.

        A line lies at the wavelength 2π/Re, and has Q = Re/(−2 Im).
        """
        poles = self.spectrum.poles(polarization)
        # A line that is much wider than the band cannot be placed from within it.
        return poles[(poles.imag < 0) & (-poles.imag < np.ptp(self.scene.light.omega))]

    def response(self, wavelengths: Sequence[float] | Real) -> Response:
        """Return the response at any wavelengths within the band, without solving again."""
        light = replace(self.scene.light, wavelengths=tuple(wavelengths))
        answers = self.spectrum.at(light.omega)
        return _response(replace(self.scene, light=light), self.settings, answers, self.converged)


def converged_problem(scene: Scene, settings: Settings, polarization: Polarization) -> Problem:
    """Return the first truncation that passes its check for one polarisation."""
    scene = replace(scene, light=replace(scene.light, polarizations=(polarization,)))
    spectrum, converged = _converge(scene, settings, scene.light.omega, 0)
    if not converged:
        raise SolverError(
            "The fields change with the number of Fourier terms. Use a finer accuracy, or the "
            "solver yee."
        )
    return spectrum.problem


def _converge(
    scene: Scene, settings: Settings, omega: Real, tolerance: float, *, lines: bool = False
) -> tuple[Spectrum, bool]:
    """Return a spectrum with the same terms at every frequency, and whether it passed its check."""
    ladder, level = problems(scene, settings), level_for(scene, settings)
    fine = Spectrum(next(ladder), omega, tolerance, lines=lines)
    coarse = Spectrum(next(ladder), omega, _tolerance(settings))
    while True:
        answers = fine.at(omega)
        unsure = _disagree(answers, coarse.at(omega), level)
        if unsure.any():
            # The shifted line may lie between the listed frequencies, or beyond the last.
            steps = 1 + level.line_shift * np.linspace(-1, 1, 5)
            coarse = coarse.extended(np.outer(omega[unsure], steps).ravel())
        doubted = {name: found.take(unsure) for name, found in answers.items()}
        if not unsure.any() or _only_shifted(doubted, omega[unsure], coarse, level):
            return fine, True
        if not (finer := next(ladder, None)):
            return fine, False
        coarse, fine = fine, Spectrum(finer, omega, tolerance, lines=lines)


def _tolerance(settings: Settings) -> float:
    """The tolerance of interpolation across a band. A study's own can only tighten it."""
    usual = min(TOLERANCES[settings.accuracy], TOLERANCES["standard"])  # looser would gain energy
    return 2 * min(settings.settling_tolerance, usual)


def _disagree(one: Answers, other: Answers, level: Level) -> Flags:
    return ~np.all([one[name].distance(other[name]) <= level.agreement for name in one], axis=0)


def _only_shifted(answers: Answers, omega: Real, coarse: Spectrum, level: Level) -> bool:
    """Whether the coarser truncation gives each of these answers at a frequency close by.

    On the flank of a narrow line, a slight move of the line changes the value greatly. The line's
    place, height and Q are right all the same.
    """
    step = np.log1p(level.line_shift) / 20
    even = np.exp(step * np.unique(np.round(np.log(omega) / step)[:, None] + np.arange(-20, 21)))
    for name, wanted in answers.items():
        poles = coarse.poles(name)
        poles = poles[abs(poles.imag) < 50 * step * poles.real]
        tried = np.hstack([even, *(pole.real + pole.imag * ACROSS_LINE for pole in poles)])
        near = abs(tried / omega[:, None] - 1) <= level.line_shift
        tried, near = tried[near.any(axis=0)], near[:, near.any(axis=0)]
        found = coarse.at(tried)[name]
        for at, allowed in enumerate(near):
            distances = found.take(allowed).distance(wanted.take(np.array([at])))
            if not (distances <= level.agreement).any():
                return False
    return True


def _response(scene: Scene, settings: Settings, answers: Answers, converged: bool) -> Response:
    if not all(np.isfinite(array).all() for found in answers.values() for array in found.arrays()):
        raise SolverError("The spectrum is not finite. Check the materials' permittivities.")
    conserved = all(settings.conserves(scene, found).all() for found in answers.values())
    error = max(energy_error(scene, found).max() for found in answers.values())
    return Response(answers, converged and conserved, float(error))

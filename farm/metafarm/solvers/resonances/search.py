"""Finds the poles of a spectrum, by asking a solver for more wavelengths and fitting the answers.

A line's tails fall only as 1/detuning, so they show at samples that are a hundred linewidths away.
A rational fit locates the line from those, and the next round has samples on it. This suits time
stepping too: one run gives any number of wavelengths, with its ring-down continued for ever.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.response import Response, Scattering, order_range
from metafarm.scene import Scene
from metafarm.scene.light import Polarization

SPACING, NOISE = 5e-4, 1e-4  # as `search` explains them
TABLE_NOISE = 2e-5  # An interpolated table of a material can make any spectrum this rough.
FEWEST_SAMPLES = 60  # in the first round
HIGHEST_Q = 1e7  # a sharper line may be an artefact of rounding, and is not reported
TYPICAL_RUNS, MOST_RUNS = 3, 7
MOST_TERMS = 40  # of one rational fit
SPARE_LINES = 10  # more are followed than are wanted, since some will prove false or too shallow
AGREEMENT = 0.05  # two runs must agree on a pole's decay rate within this share of it
# Samples are placed on a line at these multiples of its half width from its centre.
OFFSETS = np.linspace(-1.5, 1.5, 13)
# One mixture of (t_x, t_y, r_x, r_y) has the poles of all four. No symmetry cancels these weights.
MIXTURE = np.exp(1j * np.array([0.0, 0.9, 2.2, 4.3]))


@dataclass(frozen=True)
class Sampled:
    """A spectrum that has been sampled on each of its lines.

    Attributes:
        omega: The samples' angular frequencies, in rising order.
        response: The solver's answer at those.
        poles: For each polarisation, the complex angular frequencies of its lines.
        settled: Whether two runs agreed on every line.
    """

    omega: Real
    response: Response
    poles: dict[Polarization, Complex]
    settled: bool


def amplitudes(scattering: Scattering) -> Complex:
    """Return the zeroth order's t and r as [wavelength, (t_x, t_y, r_x, r_y)]."""
    return np.hstack([scattering.t, scattering.r])


def on_lines(poles: Complex) -> Real:
    """Return angular frequencies across each pole's line, as [pole, offset]."""
    return poles.real[:, None] + abs(poles.imag)[:, None] * OFFSETS


def search(
    solve: Callable[[Real], Response], scene: Scene, spacing: float = SPACING, noise: float = NOISE
) -> Sampled:
    """Find the lines that `scene.light.resonances` asks for. The defaults suit time stepping.

    Args:
        solve: Solves the scene at any angular frequencies within its band.
        scene: The structure and its light.
        spacing: The distance between the first round's samples, as a share of their frequency.
        noise: How far the answers may stray from a smooth function of the frequency.
    """
    own, earlier = scene.light.omega, dict[Polarization, Complex]()
    count = max(FEWEST_SAMPLES, int(np.log(own.max() / own.min()) / spacing))
    omega = _merged(own, np.geomspace(own.min(), own.max(), count))
    for run in range(1, MOST_RUNS + 1):
        # Time stepping stops at another moment in each run, so two runs must not share a fit.
        response = solve(omega)
        fits = {p: _fit(scene, omega, s, noise) for p, s in response.scattering.items()}
        found = {p: _candidates(scene, fit) for p, fit in fits.items()}
        sure = {p: _confirmed(poles, omega, earlier.get(p)) for p, poles in found.items()}
        doubtful = np.concatenate([poles[~sure[p]] for p, poles in found.items()])
        # A fit to a line's tails may misplace it by many widths, so look further out as well.
        half_widths = np.maximum(abs(doubtful.imag), doubtful.real / (2 * HIGHEST_Q))
        more = [on_lines(doubtful.real + 1j * half_widths * times).ravel() for times in (1, 10)]
        wanted = np.concatenate(more + [fit.lacking for fit in fits.values()])
        if not len(wanted) or run == MOST_RUNS:
            break
        omega, earlier = _merged(omega, wanted), found
    return Sampled(omega, response, {p: found[p][sure[p]] for p in found}, not len(wanted))


def _merged(omega: Real, more: Real) -> Real:
    """Add the frequencies that lie within the range of `omega` and are not already in it."""
    known, more = np.unique(omega), np.unique(more)
    more = more[(more > known[0]) & (more < known[-1])]
    above = known.searchsorted(more)
    distance = np.minimum(known[above] - more, more - known[above - 1])
    return np.union1d(known, more[distance > 1e-11 * more])


def _confirmed(poles: Complex, omega: Real, earlier: Complex | None) -> Flags:
    """Flag the decaying poles that have samples on them, and that the run before also found."""
    if earlier is None:
        return np.zeros(len(poles), bool)
    decay = -poles.imag[:, None]
    sampled = (abs(omega - poles.real[:, None]) < 2 * decay).sum(axis=1) > len(OFFSETS) / 2
    change = poles[:, None] - earlier
    return sampled & ((abs(change.imag) < AGREEMENT * decay) & (abs(change) < decay)).any(axis=1)


def _candidates(scene: Scene, fit: _Fit) -> Complex:
    """Return the fit's poles that could be among the lines that are wanted, sharpest first."""
    wanted = scene.light.resonances
    assert wanted
    # A residue over its pole's decay rate is the diameter of the circle that the amplitude traces,
    # and the line's depth is at most twice that.
    decay = np.maximum(abs(fit.poles.imag), 5 * fit.poles.real / HIGHEST_Q)
    strong = abs(fit.residues) > 0.2 * wanted.min_depth * decay
    poles = fit.poles[strong & (fit.poles.real > 2 * wanted.min_q * decay)]
    return poles[np.argsort(abs(poles.imag) / poles.real)][: 3 * wanted.count + SPARE_LINES]


class _Fit(NamedTuple):
    """A rational fit's poles and residues, and the frequencies at which it needs more samples."""

    poles: Complex
    residues: Complex
    lacking: Real


def _joined(fits: list[_Fit]) -> _Fit:
    return _Fit(*map(np.concatenate, zip(*fits, strict=True)))


def _fit(scene: Scene, omega: Real, scattering: Scattering, noise: float) -> _Fit:
    values = amplitudes(scattering) @ MIXTURE
    parts = np.split(np.arange(len(omega)), _thresholds(scene, omega))
    return _joined([_fit_smooth_part(omega[part], values[part], noise) for part in parts])


def _fit_smooth_part(omega: Real, values: Complex, noise: float) -> _Fit:
    """Fit samples between which no order opens. If they hold too many poles, fit each half."""
    from scipy.interpolate import AAA

    none = np.empty(0)
    if len(omega) < len(OFFSETS):  # Two orders open close together, or one near the band's end.
        return _Fit(
            none, none, np.linspace(omega[0], omega[-1], FEWEST_SAMPLES) if len(omega) > 1 else none
        )
    middle, reach = (omega[-1] + omega[0]) / 2, (omega[-1] - omega[0]) / 2
    terms = min(MOST_TERMS, len(omega) // 3)
    with warnings.catch_warnings(action="ignore"):  # A fit that falls short is dealt with below.
        fit = AAA((omega - middle) / reach, values, rtol=noise, max_terms=terms)
        if noise < fit.errors.min() / abs(values).max() < TABLE_NOISE:
            fit = AAA((omega - middle) / reach, values, rtol=TABLE_NOISE, max_terms=terms)
    if len(fit.errors) < terms:
        poles = fit.poles()
        # Far from the samples, a fit's poles only imitate the background.
        near = (abs(poles.real) < 1) & (abs(poles.imag) < 0.5)
        return _Fit(middle + reach * poles[near], reach * fit.residues()[near], none)
    if terms < MOST_TERMS:
        return _Fit(none, none, (omega[1:] + omega[:-1]) / 2)
    halves, split, overlap = [], len(omega) // 2, len(omega) // 10
    for half, side in ((slice(split + overlap), -1), (slice(split - overlap, None), 1)):
        poles, residues, lacking = _fit_smooth_part(omega[half], values[half], noise)
        own = side * (poles.real - omega[split]) > 0
        halves.append(_Fit(poles[own], residues[own], lacking))
    return _joined(halves)


def _thresholds(scene: Scene, omega: Real) -> list[int]:
    """Return the samples at which a diffraction order opens. No fit may span the kink there."""
    lit = replace(scene, light=replace(scene.light, wavelengths=tuple(2 * np.pi / omega)))
    incident, opens = lit.in_plane_wavevector, np.zeros(len(omega) - 1, bool)
    for medium in {scene.below, scene.above}:
        if medium.pec:
            continue
        k = omega * medium.index(omega).real
        for m, n in product(*(order_range(scene, medium, axis) for axis in (0, 1))):
            if not (scene.hexagonal and (m + n) % 2):
                along = incident + 2 * np.pi * np.divide((m, n), scene.period)
                opens |= np.diff(np.hypot(*along.T) < k)
    return (np.flatnonzero(opens) + 1).tolist()

"""Chooses the library's cell, and its turn, that best gives the wanted phase at each site.

A cell with the amplitude t is scored by Re(t · exp(−iφ)), the part of its field that has the wanted
phase φ. So a dim cell of the exact phase loses to a bright one that is a little off.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.devices import spacing
from metafarm.devices.library import Library
from metafarm.devices.spacing import HALF_TURN
from metafarm.errors import InputError
from metafarm.optics.polarization import jones_element

LEVELS = 64  # of phase in a lookup table; rounding to them costs 0.08% of the light
LEVEL_PHASES = 2 * np.pi * np.arange(LEVELS) / LEVELS
SCORES_AT_ONCE = 1 << 20
# The search for each wavelength's common phase: its starts, its rounds from each, and its sites.
STARTS, ROUNDS, SEARCHED_SITES = 48, 6, 256
WEAKEST = 0.05  # an overlap below this gains no further weight, since it may be beyond help
SHORTLIST_SITES = 8192  # the cells that are best at so many sites are offered to all the others


@dataclass(frozen=True)
class Rules:
    """What the cells of a library must keep to, so that the array can be made.

    Attributes:
        min_feature: The least width of any part of a shape.
        gap: The least distance between two shapes. If it is None, a turned cell must keep the gap
            that the library's widest cell leaves when it is not turned.
    """

    library: Library
    min_feature: float = 0.0
    gap: float | None = None

    @cached_property
    def _gaps(self) -> Real:
        library = self.library
        return spacing.gaps(spacing.reaches(library.study, library.points), library.lattice)

    @cached_property
    def _coarse(self) -> Flags:
        study, points = self.library.study, self.library.points
        if not (self.min_feature or self.gap):
            return np.ones(len(points), bool)
        return spacing.coarse_enough(study, points, self.min_feature, self.gap or 0)

    def allowed(self, *, turned: bool) -> Flags:
        """Say which cells may be used, as [cell, turn in degrees], or [cell, 1] if none turn."""
        allowed = self._coarse[:, None]
        if turned or self.gap is not None:
            gaps, pitch = self._gaps, self.library.lattice.period
            least = self.gap
            if least is None:
                # A library of one fin has no narrower cell to turn, so that fin only has to fit.
                least = min(gaps[:, 0].min(), max(0, gaps.min(axis=1).max()))
                least -= 1e-3 * (pitch - least)
            allowed = allowed & (gaps[:, : HALF_TURN if turned else 1] >= least - 1e-9 * pitch)
        if not allowed.all(axis=1).any():
            limits = {"--min-feature": self.min_feature, "--gap": self.gap}
            kept = " and ".join(f"{name} {value:g}" for name, value in limits.items() if value)
            raise InputError(
                f"No cell of the library fits its site{' at every turn' * turned}"
                + (f" with {kept}. Lower the limit, or widen" if kept else ". Change")
                + " the study's ranges."
            )
        return allowed


@dataclass(frozen=True)
class Lookup:
    """Matches one wavelength, from a table of the best cell for each turn and phase level.

    For one incident light the cell's own phase does all the work. For both circular lights, the
    cell gives the mean of their two phases, and its turn gives the difference.

    Attributes:
        table: The cells, as [turn in degrees, level].
        direction: That of the light along z, +1 or −1.
    """

    table: Integers
    direction: int

    @staticmethod
    def best(rules: Rules, wavelength: float, phases: Real) -> Lookup:
        """Tabulate the cells that send the most light with each phase.

        Args:
            phases: Those that the lens wants, as [light, 1, site]. They decide which constant is
                added to all of them, since the library is brighter at some phases than at others.
        """
        library, both = rules.library, len(phases) == 2
        values = library.without_resonances(useful_amplitudes(library, wavelength, crossed=both))
        scores = (values * np.exp(-1j * LEVEL_PHASES)[:, None]).real
        allowed = rules.allowed(turned=both)
        table = np.array([np.where(fits, scores, -np.inf).argmax(axis=1) for fits in allowed.T])
        counts = np.zeros(table.shape)
        np.add.at(counts, _turns_and_levels(phases, library.direction), 1)
        gains = scores[np.arange(LEVELS), table]
        offset = max(range(LEVELS), key=lambda by: (counts * np.roll(gains, -by, axis=1)).sum())
        return Lookup(np.roll(table, -offset, axis=1), library.direction)

    @staticmethod
    def given(rules: Rules, cells: Integers, *, turned: bool) -> Lookup:
        """Tabulate a given cell for each level, or the most similar one that keeps the rules."""
        unit = rules.library.study.space.to_unit(rules.library.points)
        distances = ((unit[cells, None] - unit) ** 2).sum(axis=-1)
        table = [
            np.where(fits, distances, np.inf).argmin(axis=1)
            for fits in rules.allowed(turned=turned).T
        ]
        return Lookup(np.array(table), rules.library.direction)

    def prepared(self, phases: Real) -> Self:
        return self

    def __call__(self, phases: Real) -> tuple[Integers, Real]:
        """Return each site's cell and turn, for phases given as [light, 1, site]."""
        turns, levels = _turns_and_levels(phases, self.direction)
        return self.table[turns, levels], turns.astype(float)


def _turns_and_levels(phases: Real, direction: int) -> tuple[Integers, Integers]:
    mean = phases[:, 0].mean(axis=0)
    levels = np.rint(mean * (LEVELS / (2 * np.pi))).astype(int) % LEVELS
    return _turns(phases[0, 0] - mean, direction), levels


def _turns(phases: Real, direction: int) -> Integers:
    """Turning a cell by θ adds 2θ to the left circular light that it turns into right."""
    return np.rint(np.degrees(phases) * (direction / 2)).astype(int) % HALF_TURN


@dataclass(frozen=True)
class Search:
    """Matches any number of wavelengths at once, by scoring the cells at every site.

    With `geometric`, each cell's turn gives the phase that the wavelengths share, and the cell
    only has to give their differences. At one wavelength, the best half-wave plate is then used
    everywhere.

    Attributes:
        cells: The rows of the library that may be used.
        values: Their amplitudes as [cell, wavelength], weighted, and less each constant phase.
        direction: That of the light along z, +1 or −1.
        shortlist: The entries of `cells` that are scored.
    """

    cells: Integers
    values: Complex
    geometric: bool
    direction: int
    shortlist: Integers

    @staticmethod
    def best(
        rules: Rules, wavelengths: Sequence[float], phases: Real, *, geometric: bool
    ) -> Search:
        """Find the constant phase at each wavelength with which the library matches best.

        A lens focuses equally well with any such constants, but the delays that it asks of its
        cells depend on them. The search takes turns at choosing the cells and the constants. It
        raises the product of the wavelengths' overlaps, so that none is given up for the others.

        Args:
            phases: Those that the lens wants, as [1, wavelength, site].
        """
        library = rules.library
        cells = np.flatnonzero(rules.allowed(turned=geometric).all(axis=1))
        if geometric:
            each = [
                jones_element(library.at(w), "right", "left", library.direction)
                for w in wavelengths
            ]
        else:
            each = [useful_amplitudes(library, w, crossed=False) for w in wavelengths]
        values = library.without_resonances(np.column_stack(each))[cells].astype(np.complex64)
        search = Search(cells, values, geometric, library.direction, np.arange(len(cells)))
        if len(wavelengths) == 1:
            return search
        wanted = _conjugates(_some(phases, SEARCHED_SITES))

        def weighted(overlaps: Complex) -> Search:
            """Take off each overlap's phase, and give the weaker wavelengths more say."""
            weights = np.sign(overlaps).conj() / (abs(overlaps) + WEAKEST)
            return replace(search, values=(values * weights).astype(np.complex64))

        def improved(overlaps: Complex, rounds: int) -> Complex:
            """Return each wavelength's mean overlap with the wanted field, after some rounds."""
            for done in range(rounds):
                best, extra = weighted(overlaps)._scored(wanted)
                new = (values[best] * wanted * np.exp(1j * extra)[:, None]).mean(axis=0)
                # Averaging the sizes keeps the weights from swinging to and fro.
                overlaps = np.sign(new) * (abs(new) + abs(overlaps if done else new)) / 2
            return overlaps

        # Each start supposes that some cell suits some site exactly.
        rng = np.random.default_rng(0)
        starts = np.sign(rng.choice(values, STARTS) * rng.choice(wanted, STARTS))
        tried = (improved(start, ROUNDS) for start in starts)
        found = max(tried, key=lambda overlaps: np.log(abs(overlaps) + WEAKEST).sum())
        return weighted(improved(found, 5 * ROUNDS))

    def prepared(self, phases: Real) -> Self:
        """Return a search of only the cells that suit a lens with these phases, which is faster."""
        everything = replace(self, shortlist=np.arange(len(self.cells)))
        best, _ = everything._scored(_conjugates(_some(phases, SHORTLIST_SITES)))
        return replace(self, shortlist=np.unique(best))

    def _scored(self, wanted: Complex) -> tuple[Integers, Real]:
        """Return each site's best entry of `cells`, and the phase that its turn must add."""
        values, found = self.values[self.shortlist], []
        for part in np.array_split(wanted, 1 + len(wanted) * len(values) // SCORES_AT_ONCE):
            if self.geometric:
                found.append(abs(part @ values.T).argmax(axis=1))
            else:  # the real part of a product, at half the cost
                found.append((part.view(np.float32) @ values.conj().view(np.float32).T).argmax(1))
        best = np.concatenate(found)
        extra = -np.angle((values[best] * wanted).sum(axis=1)) * self.geometric
        return self.shortlist[best], extra

    def __call__(self, phases: Real) -> tuple[Integers, Real]:
        """Return each site's cell and turn, for phases given as [1, wavelength, site]."""
        best, extra = self._scored(_conjugates(phases))
        return self.cells[best], _turns(extra, self.direction).astype(float)


Matcher = Lookup | Search


def _some(phases: Real, count: int) -> Real:
    sites = phases.shape[-1]
    return phases[..., np.random.default_rng(0).choice(sites, min(count, sites), replace=False)]


def _conjugates(phases: Real) -> Complex:
    return np.exp(-1j * phases[0].T).astype(np.complex64, order="C")


def useful_amplitudes(library: Library, wavelength: float, *, crossed: bool) -> Complex:
    """Return each cell's mean amplitude for x and y light or, if `crossed`, half their difference.

    That is the part of circular light which keeps its hand, or the part which changes it.
    """
    t = library.at(wavelength)
    return (t[:, 0, 0] + (-1 if crossed else 1) * t[:, 1, 1]) / 2


def phase_coverage(values: Complex) -> float:
    """Return 360° less the widest range of phases that no reasonably bright cell gives."""
    phases = np.sort(np.angle(values[abs(values) >= abs(values).max() / 2], deg=True))
    return float(360 - np.diff(phases, append=phases[0] + 360).max())


def evenly_spaced(values: Complex, levels: int) -> Integers:
    """Return the cells that best give `levels` equally spaced phases, from their amplitudes."""
    step = 2 * np.pi / levels
    phases = np.linspace(0, step, 16)[:, None] + step * np.arange(levels)
    scores = (values * np.exp(-1j * phases[..., None])).real
    return scores[scores.max(axis=2).sum(axis=1).argmax()].argmax(axis=1)

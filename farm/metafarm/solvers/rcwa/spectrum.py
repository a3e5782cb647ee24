"""A problem's response across a band, from solutions at a few adaptively chosen frequencies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.response import Scattering
from metafarm.scene import Medium
from metafarm.scene.cell import Polarization
from metafarm.solvers.rcwa.basis import Sector
from metafarm.solvers.rcwa.problem import Problem
from metafarm.solvers.rcwa.rational import Rational

SHORT = 8  # a list of up to this many frequencies is solved at every one
PASSES = 2  # predictions in a row that must come true before a fit is trusted
MOST_NODES = 36  # a fit that needs more is split into two
FAINTEST = 1e-3  # the least change in an outgoing amplitude that counts as a line
POLE_ROUNDS = 8


@dataclass(frozen=True)
class Piece:
    """One sector's fit, between two frequencies at which an order starts to travel.

    The response has a square-root singularity at such a cut-off. It is smooth in the variable
    x = arcsin((ω − middle)/half), which runs from −π/2 at one cut-off to π/2 at the next.

    Attributes:
        span: The frequencies that this piece serves, which may be only a part of that range.
    """

    span: tuple[float, float]
    middle: float
    half: float
    samples: dict[float, Complex]

    def within(self, span: tuple[float, float]) -> Piece:
        kept = {omega: s for omega, s in self.samples.items() if span[0] <= omega <= span[1]}
        return Piece(span, self.middle, self.half, kept)

    def variable(self, omega: Real) -> Real:
        return np.arcsin(np.clip((omega - self.middle) / self.half, -1, 1))

    @cached_property
    def fit(self) -> Rational:
        nodes = self.variable(np.array([*self.samples]))
        return Rational(nodes, np.array([*self.samples.values()]))

    @property
    def waves(self) -> Complex:
        """The outgoing waves of the incident light, as [node, t or r, unknown, input]."""
        return self.fit.values[:, :2, :, :-1]

    def poles(self) -> Complex:
        """Return the complex frequencies of the lines that show in the outgoing light."""
        x = self.fit.poles
        x = x[(abs(x.real) < np.pi / 2) & (abs(x.imag) < 3) & (x.imag != 0)]
        residues = self.fit.residue_shares(x) @ self.waves.reshape(len(self.samples), -1)
        omega = self.middle + self.half * np.sin(x)
        shows = abs(residues).max(axis=1) > FAINTEST * abs(x.imag)
        return omega[shows & (omega.real >= self.span[0]) & (omega.real <= self.span[1])]


class Spectrum:
    """The response of a problem at and between some frequencies.

    Args:
        problem: The structure and its truncation.
        omega: The angular frequencies at which the answer must be right. No others are solved at.
        tolerance: How far a predicted amplitude may be from a fresh solution, at the frequency
            where the fit is least sure. With 0, every frequency is solved.
        lines: Solve on each line too, until its pole stands still.
        known: Each sector's solutions from an earlier spectrum of the same problem.
    """

    def __init__(
        self,
        problem: Problem,
        omega: Real,
        tolerance: float,
        *,
        lines: bool = False,
        known: dict[Sector, dict[float, Complex]] | None = None,
    ) -> None:
        self.problem, self.tolerance = problem, tolerance
        omega = np.unique(omega)
        # Frequencies that differ only by rounding would make the fit singular.
        self.omega = omega = omega[np.diff(omega, prepend=0) > 1e-13 * omega]
        self.interpolates = tolerance > 0 and len(omega) > SHORT
        ends = np.array([0, 2 * omega[-1]])
        if self.interpolates:
            ends = _cutoffs(problem, omega[0], omega[-1])
        between = np.searchsorted(ends, omega)
        self.pieces: dict[Sector, list[Piece]] = {sector: [] for sector in problem.sectors}
        for sector, pieces in self.pieces.items():
            for at in np.unique(between):
                low, high = ends[at - 1 : at + 1]
                span = max(low, omega[0]), min(high, omega[-1])
                whole = Piece(
                    span, (low + high) / 2, (high - low) / 2, known[sector] if known else {}
                )
                pieces += self._fit(sector, whole.within(span), omega[between == at])
            if lines:
                pieces[:] = [self._settle_poles(sector, piece) for piece in pieces]

    def extended(self, omega: Real) -> Spectrum:
        """Return a spectrum that is right at these frequencies too."""
        known = {
            sector: {w: sample for piece in pieces for w, sample in piece.samples.items()}
            for sector, pieces in self.pieces.items()
        }
        tolerance = self.tolerance or FAINTEST
        return Spectrum(self.problem, np.hstack([self.omega, omega]), tolerance, known=known)

    def at(self, omega: Real) -> dict[Polarization, Scattering]:
        """Return the response at frequencies within the band."""
        return self.problem.scattering(self._waves, omega)

    def poles(self, polarization: Polarization) -> Complex:
        """Return the complex frequencies of the lines that a polarisation excites, in order."""
        sectors = self.problem.solved_sectors([polarization])
        return np.sort(np.hstack([p.poles() for sector in sectors for p in self.pieces[sector]]))

    def _waves(self, sector: Sector, omega: Real) -> Complex:
        pieces = self.pieces[sector]
        found = np.zeros((len(omega), *pieces[0].waves.shape[1:]), complex)
        owner = np.searchsorted([piece.span[1] for piece in pieces[:-1]], omega)
        for at in np.unique(owner):
            shares = pieces[at].fit.shares(pieces[at].variable(omega[owner == at]))
            found[owner == at] = np.tensordot(shares, pieces[at].waves, 1)
        return found

    def _with(self, sector: Sector, piece: Piece, omega: Real) -> Piece:
        """Return the piece with solutions at these frequencies too."""
        fresh = {w: self.problem.sample(sector, w) for w in omega if w not in piece.samples}
        return Piece(piece.span, piece.middle, piece.half, piece.samples | fresh)

    def _fit(self, sector: Sector, piece: Piece, wanted: Real) -> Iterator[Piece]:
        """Solve where the fit is least sure, until it predicts those solutions."""
        first = wanted
        if self.interpolates:
            first = wanted[[0, len(wanted) // 2, -1]] if len(piece.samples) < 3 else wanted[:0]
        piece, passes = self._with(sector, piece, np.unique(first)), 0
        roughness = _roughness(self.problem, wanted) if self.interpolates else None
        needed = PASSES if roughness is None else 2 * PASSES
        while passes < needed and len(left := np.setdiff1d(wanted, [*piece.samples])):
            if len(piece.samples) >= MOST_NODES:
                cut = np.median([*piece.samples])
                for span in (piece.span[0], cut), (np.nextafter(cut, np.inf), piece.span[1]):
                    part = wanted[(span[0] <= wanted) & (wanted <= span[1])]
                    yield from self._fit(sector, piece.within(span), part)
                return
            if roughness is None or passes < PASSES:
                doubt = piece.fit.doubt(piece.variable(left))
            else:
                # The fit cannot know of a kink or a narrow line in a material's table, so it is
                # also tested where the table departs most from its values at the solutions.
                solved = np.isin(wanted, left, invert=True)
                guessed = [np.interp(left, wanted[solved], row[solved]) for row in roughness]
                doubt = abs(roughness[:, ~solved] - guessed).sum(axis=0)
            omega = left[[doubt.argmax()]]
            predicted = np.tensordot(
                piece.fit.shares(piece.variable(omega))[0], piece.fit.values, 1
            )
            piece = self._with(sector, piece, omega)
            passes = passes + 1 if _miss(predicted, piece.samples[omega[0]]) < self.tolerance else 0
        yield piece

    def _settle_poles(self, sector: Sector, piece: Piece) -> Piece:
        """Solve at each pole's frequency, until every line has a solution within its width."""
        for _ in range(POLE_ROUNDS):
            poles = piece.poles()
            nearest = abs(poles.real[:, None] - [*piece.samples]).min(axis=1)
            unvisited = poles.real[nearest > np.maximum(abs(poles.imag), 1e-9 * poles.real)]
            if not len(unvisited):
                break
            piece = self._with(sector, piece, unvisited)
        return piece


def _roughness(problem: Problem, omega: Real) -> Complex | None:
    """Return what a cubic leaves of each varying ε, as [medium, frequency], or None if nothing."""
    media = [part for medium in problem.scene.media for part in medium.components]
    eps = np.array([medium.permittivity(omega) for medium in media]).T
    powers = np.vander((omega - omega.mean()) / omega.mean(), 4)
    rest = (eps - powers @ np.linalg.lstsq(powers, eps)[0]).T
    rest = rest[abs(rest).max(axis=1) > 1e-6]
    return rest if len(rest) else None


def _miss(predicted: Complex, solved: Complex) -> float:
    """The error of a predicted `Problem.sample`.

    A very narrow line hardly changes the outgoing light a little way off, but it does change the
    field of the random source. So that field must be predicted too, or a line could be missed.
    """
    error = predicted - solved
    probe = np.linalg.norm(error[2:, :, -1]) / np.linalg.norm(solved[2:, :, -1])
    return float(max(abs(error[:2, :, :-1]).max(), probe))


def _cutoffs(problem: Problem, low: float, high: float) -> Real:
    """Return the orders' cut-off frequencies in and near a band, and one more at either end."""
    stack, margin = problem.stack, min(high - low, low / 2)
    omega = np.linspace(low - margin, high + margin, 65)
    found = [omega[[0, -1]]]
    for medium in {stack.media[0], stack.media[stack.end]}:

        def excess(omega: Real, medium: Medium = medium) -> Real:
            k = problem.wavevectors(problem.expansion.orders, omega)[0]
            return (omega * medium.index(omega).real)[:, None] - abs(k)

        if medium.is_metal(omega):
            continue
        table = excess(omega)
        rows, orders = np.nonzero(np.diff(table > 0, axis=0))
        (a, b), fa, fb = omega[[rows, rows + 1]], table[rows, orders], table[rows + 1, orders]
        for _ in range(2 if len(rows) else 0):  # the rule of false position
            a = a - fa * (b - a) / np.where(fa == fb, 1, fb - fa)
            fa = excess(a)[np.arange(len(a)), orders]
        found.append(a)
    ends = np.sort(np.hstack(found))
    return ends[np.diff(ends, prepend=0) > 1e-9 * high]

"""Chooses how to check a dataset's rows within a budget: the solver, and how many wavelengths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import psutil

from metafarm.common.arrays import Integers, Real
from metafarm.common.errors import MetafarmError
from metafarm.formats.measured_error import Reference
from metafarm.run.second_solution import FINER, settings_for_check
from metafarm.scene import Scene
from metafarm.solvers import SolverSpec
from metafarm.solvers.choice import suits_fourier

FEWEST_ROWS = 2  # a budget that buys fewer is saved until the dataset has grown
WAVELENGTHS = (3, 8, 24)  # at which a row is checked if the whole band would cost too much
# The CPU time that each built-in solver takes to load, if it is not the dataset's own.
LOADING_SECONDS = {"yee": 2.0, "rcwa": 0.1}
MARGIN = 1.5  # by which a run may exceed its estimate, and the check still keep to its budget


@dataclass(frozen=True)
class Checker:
    """A way to solve rows again.

    Attributes:
        solver: The solver and its settings.
        reference: How it is related to the dataset's own solver.
        wavelengths: At how many wavelengths each row is solved.
        seconds: The expected CPU time for one row.
    """

    solver: SolverSpec
    reference: Reference
    wavelengths: int
    seconds: float


def choose_checker(own: SolverSpec, scene: Scene, seconds: float, rows: int) -> Checker | None:
    """Return the best check that `seconds` of CPU time can buy, or None if it buys none.

    The other method is best, since it shares no approximation with the dataset's own. Either way
    the check runs one accuracy finer, so that most of the difference is the dataset's error. More
    rows are preferred to more wavelengths, since errors vary most from structure to structure.

    Args:
        own: The solver that made the dataset.
        scene: A typical structure of the dataset.
        seconds: The budget.
        rows: How many rows are wanted.
    """
    band = len(scene.light.wavelengths)
    for solver, reference, loading in _candidates(own, scene, seconds):
        checker, most = None, (seconds - loading) / MARGIN / min(rows, FEWEST_ROWS)
        for count in [*(count for count in WAVELENGTHS if count < band), band]:
            each = _cost(solver, scene.at_wavelengths(spread(scene, count, np.full(count, 0.5))))
            # Time stepping gives a whole band for little more than it gives one wavelength.
            worth = max(seconds / MARGIN / rows, 1.25 * checker.seconds) if checker else most
            if each > min(most, worth):
                break
            checker = Checker(solver, reference, count, each)
        if checker:
            return checker
    return None


def spread(scene: Scene, count: int, offsets: Real) -> Integers:
    """Index one wavelength in each of `count` equal parts of the band, at `offsets` from 0 to 1."""
    parts = np.array_split(np.argsort(scene.light.wavelengths), count)
    return np.array([part[int(at * len(part))] for part, at in zip(parts, offsets, strict=True)])


def _candidates(
    own: SolverSpec, scene: Scene, seconds: float
) -> Iterator[tuple[SolverSpec, Reference, float]]:
    """Yield the solvers that could check `own`, best first, each with its time to load."""
    accuracy = own.settings.accuracy
    finer = settings_for_check(own.settings, FINER[accuracy])
    others = ["rcwa"] * suits_fourier(scene) + ["yee"]
    for name in others:
        if name != own.name and seconds > LOADING_SECONDS[name]:
            other = SolverSpec(name, finer)
            # Both built-in solvers hand flat stacks and gratings to one and the same code.
            if math.isfinite(_cost(other, scene)) and not _same_code(own, other, scene):
                yield other, "another method", LOADING_SECONDS[name]
    if accuracy == "fine":
        yield SolverSpec(own.name, settings_for_check(own.settings, "standard")), "a coarser run", 0
    else:
        yield SolverSpec(own.name, finer), "a finer run", 0


def _same_code(own: SolverSpec, other: SolverSpec, scene: Scene) -> bool:
    built_in = own.name in LOADING_SECONDS
    return built_in and own.estimate(scene).method == other.estimate(scene).method


def _cost(solver: SolverSpec, scene: Scene) -> float:
    """Estimate a scene's CPU time. It is infinite if the solver or the machine cannot do it."""
    try:
        estimate = solver.estimate(scene)
    except MetafarmError:
        return math.inf
    return estimate.seconds if estimate.bytes < psutil.virtual_memory().total / 2 else math.inf

"""Chooses how to check a dataset's rows within a budget: the solver, and how many wavelengths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import psutil
from numpy.typing import ArrayLike

from metafarm.common.arrays import Integers, Real
from metafarm.errors import MetafarmError
from metafarm.formats.measured_error import MeasuredError, Reference
from metafarm.run.second_solution import FINER, settings_for_check
from metafarm.scene import Scene
from metafarm.solvers import SolverSpec
from metafarm.solvers.choice import suits_fourier

FEWEST_ROWS = 2  # a budget that buys fewer is saved until the dataset has grown
WAVELENGTHS = (1, 3, 8, 24)  # at which a row is checked if the whole band would cost too much
# The CPU time that each built-in solver takes to load, if it is not the dataset's own.
LOADING_SECONDS = {"yee": 2.0, "rcwa": 0.1}
RAY_SECONDS = 15.0  # the CPU time that Ray takes to start, for a solver that needs it
MARGIN = 1.5  # by which a run may exceed its estimate, and the check still keep to its budget


@dataclass(frozen=True)
class Checker:
    """A way to solve rows again.

    Attributes:
        solver: The solver and its settings.
        reference: How it is related to the dataset's own solver.
        wavelengths: At how many wavelengths each row is solved.
        seconds: The expected CPU time for one row.
        loading: The CPU time that the first row will also spend on loading the solver.
    """

    solver: SolverSpec
    reference: Reference
    wavelengths: int
    seconds: float
    loading: float


def choose_checker(
    own: SolverSpec, scene: Scene, seconds: float, rows: int, earlier: MeasuredError
) -> Checker | None:
    """Return the best check that `seconds` of CPU time can buy, or None if it buys none.

    More rows are preferred to more wavelengths, since errors vary most between structures.

    Args:
        own: The solver that made the dataset.
        scene: A typical structure of the dataset.
        seconds: The budget.
        rows: How many rows are wanted.
        earlier: What has been measured. It is added to, or replaced by a better kind of check of
            at least as many rows, and is never replaced by a worse kind.
    """
    band, reached = len(scene.light.wavelengths), False
    for solver, reference, loading in _candidates(own, scene, seconds):
        kind = (solver.name, solver.settings.accuracy, reference)
        same = bool(earlier.rows) and kind == (earlier.solver, earlier.accuracy, earlier.reference)
        if reached and not same:
            break
        fewest = 1 if (reached := same) else max(len(earlier.rows), min(rows, FEWEST_ROWS))
        checker, most = None, (seconds - loading) / MARGIN / fewest
        for count in [*(count for count in WAVELENGTHS if count < band), band] if most > 0 else ():
            middles = spread(scene.light.wavelengths, np.full(count, 0.5))
            each = _cost(solver, scene.at_wavelengths(middles))
            # Time stepping gives a whole band for little more than it gives one wavelength.
            worth = max(seconds / MARGIN / rows, 1.25 * checker.seconds) if checker else most
            if each > min(most, worth):
                break
            checker = Checker(solver, reference, count, each, loading)
        if checker:
            return checker
    return None


def spread(band: ArrayLike, offsets: Real) -> Integers:
    """Divide a band into a part for each offset, and index the wavelength that far into each part.

    An offset runs from 0 to 1.
    """
    parts = np.array_split(np.argsort(band), len(offsets))
    return np.array([part[int(at * len(part))] for part, at in zip(parts, offsets, strict=True)])


def _candidates(
    own: SolverSpec, scene: Scene, seconds: float
) -> Iterator[tuple[SolverSpec, Reference, float]]:
    """Yield the solvers that could check `own`, best first, each with its time to load.

    The other method is best, since it shares no approximation with `own`. It is run one accuracy
    finer if that can be afforded, so that most of the difference is the dataset's own error.
    """
    accuracy = own.settings.accuracy
    for name in ["rcwa"] * suits_fourier(scene) + ["yee"]:
        loading = LOADING_SECONDS[name]
        # A solver that cannot be afforded is not even imported.
        if name != own.name and (seconds < loading or _is_independent(own, name, scene)):
            for level in dict.fromkeys((FINER[accuracy], accuracy)):
                settings = settings_for_check(own.settings, level)
                yield SolverSpec(name, settings), "another method", loading
    level = "standard" if accuracy == "fine" else FINER[accuracy]
    reference: Reference = "a coarser run" if accuracy == "fine" else "a finer run"
    thorough = settings_for_check(own.settings, level)
    for settings in (thorough, thorough.model_copy(update={"recheck": False})):
        yield SolverSpec(own.name, settings), reference, 0.0 if own.in_process else RAY_SECONDS


def _is_independent(own: SolverSpec, name: str, scene: Scene) -> bool:
    """Say whether a built-in solver can do a scene, and by other code than `own` uses.

    The two built-in solvers hand flat stacks and gratings to one and the same code.
    """
    try:
        method = SolverSpec(name, own.settings).estimate(scene).method
    except MetafarmError:
        return False
    return own.name not in LOADING_SECONDS or method != own.estimate(scene).method


def _cost(solver: SolverSpec, scene: Scene) -> float:
    """Estimate a scene's CPU time. It is infinite if the solver or the machine cannot do it."""
    try:
        estimate = solver.estimate(scene)
    except MetafarmError:
        return math.inf
    return estimate.seconds if estimate.bytes < psutil.virtual_memory().total / 2 else math.inf

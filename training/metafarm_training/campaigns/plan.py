"""A campaign's plan: what it simulates and trains, and when it is finished."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.storage import Folder
from metafarm.dataset import open_dataset
from metafarm.dataset.schema import METADATA, Header, points_of
from metafarm.formats.campaign import Record
from metafarm.formats.model import MODEL
from metafarm.jobs import Executor
from metafarm.objectives.goals import Objective
from metafarm.run.dataset_error import measure_error
from metafarm.run.generate import Progress, generate
from metafarm.study.sampling import find_rows, sample
from metafarm_training.models.model_folder import read_model
from metafarm_training.recipes.recipe import Recipe

# The seed of the test points is beyond any that a user can give, and the same for all campaigns.
TEST_SEED = 1 << 40
EARLY_EFFORT = 0.25  # every round but the last trains for this share of the recipe's steps
# A campaign's datasets, and what the progress line says while each is being filled.
SIMULATING = {"test": "simulating test points", "draft": "drafting", "dataset": "simulating"}


@dataclass(frozen=True)
class Limits:
    """A campaign stops at the first of these that it reaches."""

    rows: int | None = None
    seconds: float | None = None  # of the solver's CPU time, drafts included
    error: float | None = None  # the validation MSE

    def reached(self, record: Record) -> bool:
        """Say whether the last round reached a limit, or one more row would pass the time."""
        if not record.rounds or "rows" not in (last := record.rounds[-1]):
            return False
        each = last["solver_cpu_seconds"] / last["rows"]
        return (
            last["rows"] >= (self.rows or math.inf)
            or last["solver_cpu_seconds"] + each > (self.seconds or math.inf)
            or last["validation_mse"] <= (self.error or -1)
        )


@dataclass(frozen=True)
class Plan:
    """Everything that a campaign's rounds need, after its options have been checked.

    Attributes:
        folder: The campaign's folder.
        header: The study, solver and accuracy.
        limits: When to stop.
        rounds: The number of rounds that a budget of rows is divided into.
        recipe: The recipe, with the effort applied.
        executor: Runs the simulations.
        drafts: Draft simulations for each accurate one. They go in a dataset of their own.
        candidates: If given, the only points that may be picked, shape (points, parameters).
        goal: If given, the objective towards which the points are picked.
        start: The folder of a model that the first round begins from.
        overlap: Simulate the next round's unguided points while the model is being trained.
    """

    folder: Folder
    header: Header
    limits: Limits
    rounds: int
    recipe: Recipe
    executor: Executor
    drafts: int = 0
    candidates: Real | None = None
    goal: Objective | None = None
    start: Folder | None = None
    overlap: bool = False

    def simulate(self, points: Real, name: str) -> Progress:
        """Simulate the points that the dataset `name`, a key of `SIMULATING`, still lacks."""
        study, solver = self.header.study, self.header.solver
        if name == "draft":
            solver = replace(solver, settings=study.settings("draft"))
        place, title = self.folder / name, SIMULATING[name]
        progress = generate(study, solver, points, place, self.executor, title=title)
        if name == "dataset":
            measure_error(place, progress, self.executor)
        return progress

    def is_finished(self, record: Record) -> bool:
        """Say whether a limit is reached, and the model has this recipe and all stored rows."""
        if not self.limits.reached(record) or not (self.folder / "model").read_if_present(MODEL):
            return False
        last = record.rounds[-1]
        rows = self.stored("dataset", self.points(last["ahead"]))[1], self.stored("draft")[1]
        if [*map(len, rows)] != [last["rows"], last["draft_rows"]]:
            return False
        # A campaign that stopped at its target error did so in an early, shorter round.
        efforts = [1] if replace(self.limits, error=None).reached(record) else [1, EARLY_EFFORT]
        _, trained, *_, made = read_model(self.folder)
        # Models of release 0.1 took all of a recipe's steps, as if the rows were countless.
        sizes = made["rows"] + made.get("draft_rows", 0), 1 << 40
        wanted = (self.recipe.scaled(effort).sized(size) for effort in efforts for size in sizes)
        return any(trained.model_dump(mode="json") == r.model_dump(mode="json") for r in wanted)

    def points(self, rows: list[list[float]]) -> Real:
        """Convert a list from the record to an array of shape (rows, parameters)."""
        return np.array(rows, float).reshape(-1, self.header.study.space.size)

    def stored(self, name: str, without: Real | None = None) -> tuple[Real, Real]:
        """Return a dataset's points, except those in `without`, and the CPU seconds of each."""
        if not (self.folder / name).has(METADATA):
            return self.points([]), np.empty(0)
        dataset = open_dataset(self.folder / name)
        table = dataset.table(["cpu_seconds", *dataset.study.spec.parameters])
        points, seconds = points_of(dataset.study.space, table), table["cpu_seconds"].to_numpy()
        kept = slice(None) if without is None else find_rows(points, without) < 0
        return points[kept], seconds[kept]

    def test_points(self, count: int) -> Real:
        """Return the stored test points if there are enough, or else a Latin hypercube."""
        stored, _ = self.stored("test")
        return (
            stored
            if len(stored) >= count
            else sample(self.header.study.space, count, "lhs", TEST_SEED)
        )

"""One round of a campaign, as a plain function: pick, simulate, train, measure.

The record is written before and after each round, so a round that is cut short is repeated with
the same points and finds its finished rows in the dataset.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from metafarm.arrays import Real
from metafarm.dataset import open_dataset
from metafarm.dataset.schema import METADATA, Header
from metafarm.errors import InputError, SolverError
from metafarm.generate import Progress, find_rows, generate
from metafarm.jobs import Executor
from metafarm.storage import Folder
from metafarm.study.sampling import sample
from metafarm.study.twins import find_twins
from metafarm_training.active.acquisition import Chooser, Strategy
from metafarm_training.active.record import Record
from metafarm_training.data import Examples
from metafarm_training.design.objectives import Objective
from metafarm_training.loading import load_model, load_surrogate
from metafarm_training.metrics import score
from metafarm_training.recipe import Recipe
from metafarm_training.stored import METADATA as MODEL
from metafarm_training.training import Fitter, open_examples, train_on

MIN_BATCH, PATIENCE = 8, 3
GROWTH = 0.5  # of the dataset in each round, where no number of rows is set
WARM_EFFORT = 0.5  # of the recipe, in a round that starts from a model and is not the last
TEST_SEED = 1 << 40  # no campaign's own points share this stream, and all share one test set


@dataclass(frozen=True)
class Limits:
    """A campaign stops at the first of these that it reaches."""

    rows: int | None = None
    seconds: float | None = None  # of the solver's CPU time, drafts included
    error: float | None = None  # the validation MSE

    def reached(self, record: Record) -> bool:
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
    """
    Attributes:
        drafts: Draft runs for each accurate one. They go in a dataset of their own.
        start: The folder of a model that the first round begins from.
        overlap: Simulate what does not depend on the next model while that is being trained.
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
        study, solver = self.header.study, self.header.solver
        if name == "draft":
            solver = replace(solver, settings=study.settings("draft"))
        return generate(study, solver, points, self.folder / name, self.executor)

    def points(self, rows: list[list[float]]) -> Real:
        return np.array(rows, float).reshape(-1, self.header.study.space.size)

    def stored(self, name: str, without: Real | None = None) -> tuple[Real, Real]:
        """A dataset's points, and what each cost."""
        if not (self.folder / name).has(METADATA):
            return self.points([]), np.empty(0)
        dataset = open_dataset(self.folder / name)
        points, seconds = dataset.points(), dataset.table(["cpu_seconds"])[0].to_numpy()
        kept = slice(None) if without is None else find_rows(points, without) < 0
        return points[kept], seconds[kept]


def run_round(plan: Plan, fitter: Fitter) -> Record:
    return _Round(plan, Record.load(plan.folder)).run(fitter)


@dataclass
class _Round:
    plan: Plan
    record: Record

    @cached_property
    def test_points(self) -> Real:
        stored, _ = self.plan.stored("test")
        if len(stored) >= self.record.test_points:
            return stored
        return sample(self.plan.header.study.space, self.record.test_points, "lhs", TEST_SEED)

    def run(self, fitter: Fitter) -> Record:
        plan, record, began = self.plan, self.record, time.monotonic()
        if len(record.finished) == len(record.rounds):
            record.rounds.append(self._pick())
            record.save(plan.folder)
        entry, picked = record.rounds[-1], time.monotonic()
        ahead = plan.points(entry["ahead"])
        wanted = {"test": self.test_points, "draft": plan.points(entry["drafts"])}
        for name, points in (wanted | {"dataset": plan.points(entry["points"])}).items():
            if len(points) or name == "dataset":
                progress = plan.simulate(points, name)
                if len(points) and not progress.done and not record.finished:
                    cause = progress.last_failure
                    raise SolverError(f"Every point for {plan.folder / name} failed: {cause}")
        simulated = time.monotonic()

        costs, drafts = plan.stored("dataset", ahead)[1], plan.stored("draft")[1]
        result: dict[str, Any] = {
            "rows": len(costs),
            "draft_rows": len(drafts),
            "failed": progress.failed,
            "solver_cpu_seconds": float(costs.sum() + drafts.sum()),
            "validation_mse": math.inf,
        }
        examples = open_examples(plan.folder / "dataset")
        examples = examples.take(find_rows(examples.points, ahead) < 0)
        last = plan.limits.reached(replace(record, rounds=[result]))
        with ThreadPoolExecutor(1) as beside:
            busy = plan.overlap and len(ahead) and beside.submit(plan.simulate, ahead, "dataset")
            provenance = self._train(examples, fitter, last=last)
            trained = time.monotonic()
            _ = busy and busy.result()
        measured = open_examples(plan.folder / "test")
        entry |= result | {
            "validation_mse": provenance["validation_mse"],
            "test": score(load_surrogate(plan.folder), measured) if len(measured) else {},
            "simulation_seconds": simulated - picked,
            "training_seconds": trained - simulated,
        }
        fitting = min(provenance["training_seconds"], trained - simulated)
        entry["overhead_seconds"] = time.monotonic() - began - (simulated - picked) - fitting
        record.save(plan.folder)
        # A failed point is replaced in the next round, but not for ever.
        if [done["rows"] for done in record.rounds].count(len(costs)) > PATIENCE:
            raise SolverError(f"{PATIENCE} rounds in a row added no row: {progress.last_failure}")
        return record

    def _train(self, examples: Examples, fitter: Fitter, *, last: bool) -> dict[str, Any]:
        plan, place = self.plan, self.plan.folder / "model"
        source = place if place.has(MODEL) else plan.start
        start = load_model(source) if source else None
        # A round that was cut short after saving its model must not train on from that.
        if start and source is place and start.provenance.get("round") == len(self.record.rounds):
            return start.provenance
        recipe = plan.recipe.scaled(WARM_EFFORT if start and not last else 1)
        has_drafts = (plan.folder / "draft").has(METADATA)
        coarse = open_examples(plan.folder / "draft") if has_drafts else None
        notes = {"round": len(self.record.rounds)}
        seed = self.record.seed
        return train_on(
            examples, place, recipe, seed, fitter, start, coarse=coarse, notes=notes
        ).provenance

    def _batch(self, rows: int, seconds: float) -> int:
        """The size of the round that follows so many rows."""
        limits, left = self.plan.limits, math.inf
        batch = max(2 * MIN_BATCH, math.ceil(GROWTH * rows))
        if limits.rows:
            left = max(0, limits.rows - rows)
            batch = max(MIN_BATCH, math.ceil(limits.rows / self.plan.rounds))
        if limits.seconds and not seconds:
            return int(min(left, MIN_BATCH))  # enough to learn what a run costs
        if limits.seconds:
            left = min(left, max(0, int((limits.seconds - seconds) * rows / seconds)))
        return int(left if left < 1.5 * batch else batch)

    def _pick(self) -> dict[str, Any]:
        plan, record, study = self.plan, self.record, self.plan.header.study
        early = plan.points(record.rounds[-1]["ahead"] if record.rounds else [])
        (stored, costs), (drafts, draft_costs) = plan.stored("dataset", early), plan.stored("draft")
        seconds = float(costs.sum() + draft_costs.sum())
        count = self._batch(len(stored), seconds)
        has_model = bool(record.rounds or plan.start)
        if not count or (len(stored) >= MIN_BATCH and not has_model):
            return {"points": [], "drafts": [], "ahead": []}  # first learn what is there

        strategy: Strategy = record.strategy  # type: ignore[assignment]
        chooser = Chooser(
            study,
            find_twins(study),
            strategy,
            record.seed,
            self.test_points,
            plan.candidates,
            plan.goal,
        )
        earlier = [plan.points(e["points"] + e["drafts"]) for e in record.rounds]
        tried = np.vstack([stored, drafts, *earlier])
        model = load_surrogate(plan.folder if record.rounds else plan.start) if has_model else None  # type: ignore[arg-type]
        priced = (stored, costs) if plan.limits.seconds and len(stored) else None

        def choose(size: int, first: Real, tried: Real) -> Real:
            plain = chooser.plain_share(size) if model and len(tried) else size
            more = chooser.plain(max(0, plain - len(first)), np.vstack([tried, first]))
            points = np.vstack([first, more])[:size]
            if model and len(points) < size and plain < size:
                known = np.vstack([tried, points])
                points = np.vstack(
                    [points, chooser.guided(size - len(points), known, model, priced)]
                )
            return points

        points = choose(count, early, tried)
        if not len(points):
            raise InputError(
                f"There is no untried point left after {len(stored)} rows and "
                f"{len(self.test_points)} test points. Lower --budget, or widen the study."
            )
        tried = np.vstack([tried, points])
        # The accurate points are drafted too: it is the pairs that show how the two differ.
        extra = choose(max(0, plan.drafts - 1) * len(points), points[:0], tried)
        rows = len(stored) + len(points)
        following = self._batch(rows, seconds * rows / len(stored)) if len(stored) else None
        following = (
            self._batch(rows, 0) if following is None and not plan.limits.seconds else following
        )
        ahead = chooser.plain(chooser.plain_share(following or 0), np.vstack([tried, extra]))
        drafted = np.vstack([points, extra]) if plan.drafts else extra
        return {"points": points.tolist(), "drafts": drafted.tolist(), "ahead": ahead.tolist()}

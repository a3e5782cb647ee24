"""One round of a campaign, as a plain function: pick, simulate, train, measure.

The record is written before and after each round, so a round that is cut short is repeated with
the same points and finds its finished rows in the dataset.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from metafarm.common.storage import Folder
from metafarm.dataset.schema import METADATA
from metafarm.errors import SolverError
from metafarm.formats.campaign import Record
from metafarm.formats.model import MODEL
from metafarm.run.generate import Progress
from metafarm.study.sampling import find_rows
from metafarm_training.campaigns.next_round import pick_round
from metafarm_training.campaigns.plan import EARLY_EFFORT, Plan
from metafarm_training.data.examples import Examples, open_examples
from metafarm_training.evaluation.metrics import score
from metafarm_training.fitting.placement import Fitter
from metafarm_training.fitting.train import train_on
from metafarm_training.models.loading import load_model, load_surrogate
from metafarm_training.models.model_folder import Model

MAX_EMPTY_ROUNDS = 3  # a campaign gives up after this many rounds that add no row


def run_round(plan: Plan, fitter: Fitter) -> Record:
    """Run the next round, or finish an interrupted one, and return the updated record."""
    record, began = Record.load(plan.folder), time.monotonic()
    if len(record.finished) == len(record.rounds):
        record.rounds.append(pick_round(plan, record))
        record.save(plan.folder)
    entry, picked = record.rounds[-1], time.monotonic()
    progress = _simulate(plan, record)
    simulated, ahead = time.monotonic(), plan.points(entry["ahead"])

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
        early = beside.submit(plan.simulate, ahead if plan.overlap else ahead[:0], "dataset")
        provenance = _train(plan, record, examples, fitter, last=last)
        trained = time.monotonic()
        early.result()
    waited, model = time.monotonic() - trained, load_surrogate(plan.folder)
    test_rows = unseen_test_rows(plan.folder, model)
    entry |= result | {
        "validation_mse": provenance["validation_mse"],
        "test": score(model, test_rows) if len(test_rows) else {},
        "simulation_seconds": simulated - picked + waited,
        "training_seconds": trained - simulated,
    }
    fitting = min(provenance["training_seconds"], trained - simulated)
    entry["overhead_seconds"] = time.monotonic() - began - entry["simulation_seconds"] - fitting
    record.save(plan.folder)
    # A failed point is replaced in the next round, but not for ever.
    sizes = [done["rows"] for done in record.rounds if "retrained" not in done]
    if sizes.count(len(costs)) > MAX_EMPTY_ROUNDS:
        raise SolverError(
            f"{MAX_EMPTY_ROUNDS} rounds in a row added no row: {progress.last_failure}"
        )
    return record


def unseen_test_rows(folder: Folder, model: Model) -> Examples:
    """Return a campaign's test rows, without any that its model has learnt from.

    A campaign never picks a test point, but the dataset or the model that it began from may have.
    """
    test = open_examples(folder / "test")
    return test.take(~model.has_seen(test.points)) if len(test) else test


def _simulate(plan: Plan, record: Record) -> Progress:
    """Simulate the test points, the drafts and the round's points. Report on the last."""
    entry = record.rounds[-1]
    wanted = {"test": plan.test_points(record.test_points)}
    wanted |= {"draft": plan.points(entry["drafts"])} if entry["drafts"] else {}
    for name, points in (wanted | {"dataset": plan.points(entry["points"])}).items():
        progress = plan.simulate(points, name)
        if len(points) and not progress.done and not record.finished:
            raise SolverError(
                f"Every point for {plan.folder / name} failed: {progress.last_failure}"
            )
    return progress


def _train(
    plan: Plan, record: Record, examples: Examples, fitter: Fitter, *, last: bool
) -> dict[str, Any]:
    """Train the campaign's model further on `examples`, and return its provenance."""
    place, notes = plan.folder / "model", {"round": len(record.rounds)}
    start = load_model(place) if place.read_if_present(MODEL) else None
    # If this round was interrupted after it had saved its model, that model is not trained again.
    if start and start.provenance.get("round") == notes["round"]:
        return start.provenance
    # If the recipe now has another network, the last round's weights may not fit it.
    network = {"model", "members", "outputs"}
    if not start or start.recipe.model_dump(include=network) != plan.recipe.model_dump(
        include=network
    ):
        start = load_model(plan.start) if plan.start else None
    recipe = plan.recipe.scaled(1 if last else EARLY_EFFORT)
    coarse = open_examples(plan.folder / "draft") if (plan.folder / "draft").has(METADATA) else None
    model = train_on(
        examples, place, recipe, record.seed, fitter, start, coarse=coarse, notes=notes
    )
    return model.provenance

"""`evaluate`: a model's errors on rows that it has not seen, as figures and pictures."""

import tempfile
from typing import Any

import pyarrow as pa

from metafarm.dataset.schema import encode, parameter_columns
from metafarm.errors import InputError
from metafarm.plots import png
from metafarm.solvers import solver_names
from metafarm.storage import Folder, Location
from metafarm_training.data import Examples
from metafarm_training.design.checks import simulate_again
from metafarm_training.findings import (
    Findings,
    Simulate,
    examine_inverse,
    examine_surrogate,
    worst_rows,
)
from metafarm_training.inverse import Inverse
from metafarm_training.loading import load_model, load_surrogate
from metafarm_training.stored import Model
from metafarm_training.training import Datasets, open_examples

FORMAT_VERSION = 1
EVALUATION = "evaluation.json"


def evaluate(
    model: Location | Model,
    test: Datasets | None = None,
    out: Location | None = None,
    *,
    output: str | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Measure a model on a dataset. Rows that it learnt from, and their copies, are left out.

    An inverse model's proposals are simulated again, and so is a macrocell's local approximation.

    Args:
        test: By default a campaign's own test points. It may be of another solver or accuracy.
        out: Gets `evaluation.json`, each row's errors in `errors.parquet`, and pictures.
        output: The column to rank and draw.
    """
    loaded = load_model(model)
    if test is None:
        if isinstance(model, Model) or not (Folder.at(model) / "test").names():
            raise InputError("Only a campaign has test points of its own. Name a dataset: --test.")
        test = Folder.at(model) / "test"
    everything = open_examples(test)
    examples = unseen(loaded, everything)
    folder = Folder.at(out) if out else None
    if folder and not folder.has(EVALUATION):
        folder.require_empty("an evaluation")
        folder.write_json(EVALUATION, {"format_version": FORMAT_VERSION})
    with tempfile.TemporaryDirectory() as scratch:
        simulate = simulator(
            examples, folder or Folder.at(scratch), address, loaded.provenance["job"]
        )
        findings = examine(loaded, examples, output, simulate)
    result = {
        "format_version": FORMAT_VERSION,
        "model": loaded.provenance["job"],
        "trained_on": loaded.provenance["rows"],
        "datasets": examples.sources,
        "solver": examples.header.solver.name,
        "accuracy": examples.header.solver.settings.accuracy,
        "rows": len(examples),
        "rows_seen_in_training": len(everything) - len(examples),
        "output": findings.output,
        "tables": findings.tables,
        "worst": [
            loaded.study.space.named(examples.points[at])
            | {n: float(e[at]) for n, e in findings.rows.items()}
            for at in worst_rows(findings.rows)
        ],
    }
    if folder:
        folder.write_json(EVALUATION, result)
        columns = parameter_columns(loaded.study.space, examples.points) | findings.rows
        folder.write("errors.parquet", encode(pa.table(columns)))
        for name, draw in findings.pictures.items():
            folder.write(f"{name}.png", png(draw()))
    return result


def unseen(model: Model, test: Examples) -> Examples:
    model.require_study(test.study)
    test = test.keeping(list(model.study.outputs))
    fresh = test.take(~model.has_seen(test.points))
    if not len(fresh):
        raise InputError(
            f"Of {len(test)} usable test rows, none is new to the model. Simulate fresh points, "
            "with `--samples 200 --sampler lhs --seed 1`."
        )
    return fresh


def examine(
    model: Model, test: Examples, output: str | None, simulate: Simulate | None
) -> Findings:
    if isinstance(model, Inverse):
        return examine_inverse(model, test, simulate)
    return examine_surrogate(load_surrogate(model), test, output, simulate)


def simulator(test: Examples, folder: Folder, address: str | None, job: str) -> Simulate | None:
    """Simulates as the test rows were, into `folder/checks`."""
    name, accuracy = test.header.solver.name, test.header.solver.settings.accuracy
    if name not in solver_names():  # the rows were imported
        return None
    return lambda study, points, label: simulate_again(
        study, points, folder, name, accuracy, address, f"{label}-{job[:6]}"
    )

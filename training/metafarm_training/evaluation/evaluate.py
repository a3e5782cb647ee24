"""`evaluate`: measures a model on rows that it has not seen, and writes the results."""

from typing import Any

import pyarrow as pa

from metafarm.common.arrays import Real
from metafarm.common.progress import progress_bar
from metafarm.common.scratch import scratch_folder
from metafarm.common.storage import Folder, Location, as_json
from metafarm.dataset.schema import encode, parameter_columns
from metafarm.errors import InputError
from metafarm.plots import png
from metafarm.run.checks import check
from metafarm.run.simulate import choose_solver
from metafarm.solvers import solver_names
from metafarm.study import Study
from metafarm_training.data.examples import Datasets, Examples, open_examples
from metafarm_training.evaluation.findings import (
    Findings,
    Simulate,
    examine_inverse,
    examine_surrogate,
    worst_rows,
)
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.loading import load_model, load_surrogate
from metafarm_training.models.model_folder import Model

FORMAT_VERSION = 1
EVALUATION, ERRORS = "evaluation.json", "errors.parquet"
PICTURES = ("histograms.png", "worst.png", "uncertainty.png")
MAX_VALUES = 50_000_000  # the most test rows × values per row, since all are held in memory
BYTES_PER_VALUE = 40


def evaluate(
    model: Location | Model,
    test: Datasets | None = None,
    out: Location | None = None,
    *,
    output: str | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Measure a model's errors and uncertainty on rows that it has not seen.

    Rows that the model learnt from, and their symmetric copies, are left out. For an inverse model,
    the proposed structures are simulated. For a macrocell, the local periodic approximation is
    simulated as a baseline.

    Args:
        model: A model's folder, or a campaign's. From Python, also a loaded model.
        test: A dataset of the model's study, which may be of another solver or accuracy. By default
            a campaign's own test rows.
        out: A folder for `evaluation.json`, each row's errors in `errors.parquet`, and pictures.
            From Python, nothing is written without it.
        output: The column by which rows are ranked and drawn. By default the study's main output.
        address: A Ray cluster for the simulations, as HOST:PORT. By default they run on this
            machine.

    Returns:
        The content of `evaluation.json`. `tables` has the errors by table, row and figure, such as
        `["column"]["t_xx_re"]["mse"]`, and `worst` has the parameters of the worst test rows.
    """
    loaded = load_model(model)
    if test is None:
        if isinstance(model, Model) or not (Folder.at(model) / "test").names():
            raise InputError("Only a campaign has test points of its own. Name a dataset: --test.")
        test = Folder.at(model) / "test"
    everything = open_examples(test)
    examples = unseen(loaded, everything)
    folder = Folder.at(out) if out else None
    if folder:
        folder.require_own(EVALUATION, ERRORS)
        if not folder.has(EVALUATION):
            folder.require_empty("an evaluation", besides=["checks"])
    with progress_bar("evaluating"), scratch_folder() as scratch:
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
        "data_error": examples.measured_error() or loaded.provenance.get("data_error"),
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
        columns = parameter_columns(loaded.study.space, examples.points) | findings.rows
        with folder.replacing(stale=PICTURES) as files:
            files[ERRORS] = encode(pa.table(columns))
            files |= {f"{name}.png": png(draw()) for name, draw in findings.pictures.items()}
            files[EVALUATION] = as_json(result)
    return result


def unseen(model: Model, test: Examples) -> Examples:
    """Return the test rows that the model has not learnt from, with the columns that it has."""
    model.require_study(test.study)
    test = test.keeping(list(model.study.outputs))
    fresh = test.take(~model.has_seen(test.points))
    if not len(fresh):
        raise InputError(
            f"Of {len(test)} usable test rows, none is new to the model. Simulate fresh points, "
            "with `--samples 200 --sampler lhs --seed 1`."
        )
    require_room(len(fresh), fresh.study)
    return fresh


def require_room(rows: int, study: Study) -> None:
    """Refuse a test set that would take too much memory, before any of its spectra are read."""
    if rows * study.output_count > MAX_VALUES:
        raise InputError(
            f"{rows:,} test rows of {study.output_count:,} values each would take about "
            f"{rows * study.output_count * BYTES_PER_VALUE / 1e9:,.1f} GB. Test on at most "
            f"{MAX_VALUES // study.output_count:,} rows."
        )


def examine(
    model: Model, test: Examples, output: str | None, simulate: Simulate | None
) -> Findings:
    """Measure a model of either kind on the test rows."""
    if isinstance(model, Inverse):
        return examine_inverse(model, test, simulate)
    return examine_surrogate(load_surrogate(model), test, output, simulate)


def simulator(test: Examples, folder: Folder, address: str | None, job: str) -> Simulate | None:
    """Return a function that simulates with the test rows' solver, into `folder/checks`."""
    name, accuracy = test.header.solver.name, test.header.solver.settings.accuracy
    if name not in solver_names():  # the rows were imported
        return None

    def simulate(study: Study, points: Real, label: str) -> dict[str, Real]:
        spec = choose_solver(study, name, accuracy, address)
        return check(study, points, folder, spec, address, f"{label}-{job[:6]}").trusted()

    return simulate

"""Measures a surrogate or an inverse model on test rows, as tables and pictures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from scipy.special import huber

from metafarm.common.arrays import Real
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm.study.outputs import POWERS
from metafarm_training.data.examples import Examples
from metafarm_training.evaluation import figures
from metafarm_training.evaluation.metrics import measure, resonance_errors
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.surrogate import Surrogate

WORST_ROWS = 6  # that are listed and drawn
LOCAL_SITES = 1300  # the most sites for which the local approximation is simulated
# Simulates points of a study into a dataset with the given label, and returns each output.
Simulate = Callable[[Study, Real, str], dict[str, Real]]


@dataclass(frozen=True)
class Findings:
    """The errors of one model on one test set.

    Attributes:
        output: The column that is ranked and drawn. An inverse model has none.
        headline: The figures by which `compare` compares models.
        tables: All figures, by the table's title, then by its row, then by the figure's name.
        rows: Each kind of error, with a value for each test row. The first kind ranks the rows.
        pictures: Functions that draw each picture, by its name.
    """

    output: str | None
    headline: dict[str, float]
    tables: dict[str, dict[str, dict[str, float]]]
    rows: dict[str, Real]
    pictures: dict[str, Callable[[], Figure]]


def worst_rows(rows: dict[str, Real]) -> list[int]:
    """Return the indexes of the test rows with the largest errors, the worst first."""
    return np.argsort(-next(iter(rows.values())))[:WORST_ROWS].tolist()


def examine_surrogate(
    model: Surrogate, test: Examples, output: str | None, simulate: Simulate | None
) -> Findings:
    """Compare predictions with test rows. `simulate` is for a macrocell's baseline."""
    study, output = model.study, output or model.study.main_output
    if output not in study.outputs:
        raise InputError(f"The model has no column {output!r}. {suggestion(output, study.outputs)}")
    truth, mean, std = map(study.split, (test.values, *model.evaluate(test.points)))
    tables = {"column": {n: measure(study, n, truth[n], mean[n], std[n]) for n in study.outputs}}
    headline = dict(tables["column"][output])
    is_power = study.outputs[output].quantity in POWERS
    if is_power and (lines := resonance_errors(study, truth[output], mean[output])):
        tables["resonance"] = {output: lines}
        headline |= {name: value for name, value in lines.items() if "error" in name}
    if all(own.quantity == "field" for own in study.outputs.values()):
        tables["field"] = {"model": (errors := field_errors(study, mean, truth))}
        headline |= errors
        if simulate:
            tables["field"]["local approximation"] = local_approximation(test, simulate)
    error = mean[output] - truth[output]
    rows = {"mse": (error**2).mean(axis=1), "mae": abs(error).mean(axis=1)}
    titles = {
        at: f"test row {at}" if study.spec.cell.array else study.space.describe(test.points[at])
        for at in worst_rows(rows)
    }
    shown = (study, output, truth[output], mean[output], std[output])
    pictures = {
        "histograms": lambda: figures.histograms(rows, output),
        "worst": lambda: figures.cases(*shown, titles),
        "uncertainty": lambda: figures.uncertainty(error, std[output]),
    }
    return Findings(output, headline, tables, rows, pictures)


def local_approximation(test: Examples, simulate: Simulate) -> dict[str, float]:
    """Return the errors of the local periodic approximation on a macrocell's test rows.

    That approximation gives each site the field of an array in which all sites are like it.
    """
    study, site = test.study, test.study.resized(1, 1)
    sites = study.output_size(study.main_output) // len(study.light.wavelengths)
    test = test.take(slice(max(1, LOCAL_SITES // sites)))
    columns = [
        np.broadcast_to(test.points[:, at], (len(test), sites))
        for at in study.space.slices.values()
    ]
    found = simulate(site, np.stack(columns, axis=-1).reshape(-1, len(columns)), "uniform")
    local = {
        n: v.reshape(len(test), sites, -1).swapaxes(1, 2).reshape(len(test), -1)
        for n, v in found.items()
    }
    return field_errors(study, local, study.split(test.values)) | {"runs": len(test)}


def field_errors(
    study: Study, predicted: dict[str, Real], truth: dict[str, Real]
) -> dict[str, float]:
    """Return two mean absolute errors of the co-polarised field.

    `part_mae` is over the real and imaginary parts, and `complex_mae` is the mean modulus of the
    complex error.
    """
    names = [
        n for n, o in study.outputs.items() if o.quantity == "field" and o.component == o.source
    ]
    errors = np.array([predicted[name] - truth[name] for name in names or study.outputs])
    parts = errors.reshape(-1, 2, errors[0].size) if len(errors) % 2 == 0 else errors[:, None]
    return {
        "part_mae": float(abs(errors).mean()),
        "complex_mae": float(np.sqrt((parts**2).sum(axis=1)).mean()),
    }


def examine_inverse(model: Inverse, test: Examples, simulate: Simulate | None) -> Findings:
    """Have the model propose a structure for each test row's response, and measure the result.

    If `simulate` is given, the proposals are simulated, to find the response that they really have.
    """
    study, wanted = model.study, model.read(test.values).numpy()
    goal, proposed = model.embedded(test.values), model.propose(wanted)
    delta = model.response.huber_delta
    off = model.parameter_errors(proposed, test.points)
    rows = {f"{name}_error": off[:, at.start] for name, at in study.space.slices.items()}
    found = {name.replace("_error", "_mae"): float(errors.mean()) for name, errors in rows.items()}
    for name, points in (("forward_loss", test.points), ("inverse_loss", proposed)):
        if (expected := model.respond(points)) is not None:
            found[name] = float(huber(delta, expected - goal).mean())
    if simulate:
        again = np.hstack(list(simulate(study, proposed, "proposed").values()))
        rows = {"simulated_loss": huber(delta, model.embedded(again) - goal).mean(axis=1)} | rows
        found["simulated_loss"] = float(rows["simulated_loss"].mean())
        if model.response.phases:
            turn = np.angle(np.exp(1j * (model.read(again).numpy() - wanted)), deg=True)
            rows["phase_error"] = abs(turn).mean(axis=(1, 2))
            found["simulated_phase_error_deg"] = float(abs(turn).mean())
    pictures = {"histograms": lambda: figures.histograms(rows, "the proposals")}
    return Findings(None, found, {"inverse": {"test": found}}, rows, pictures)

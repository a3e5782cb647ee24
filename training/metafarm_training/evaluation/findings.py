"""What a test set shows of a model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from scipy.special import huber

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm.study.outputs import POWERS
from metafarm_training.data.examples import Examples
from metafarm_training.evaluation import figures
from metafarm_training.evaluation.metrics import measure, resonance_errors
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.surrogate import Surrogate

WORST, LOCAL_SITES = 6, 1300
DELTA = 0.1  # of the Huber loss, as in the metalens paper
# Simulates a study's points, under a label, and returns each output.
Simulate = Callable[[Study, Real, str], dict[str, Real]]


@dataclass(frozen=True)
class Findings:
    """
    Attributes:
        headline: The figures by which models are compared.
        tables: By title, then by row, then by figure.
        rows: Each test row's errors. The first kind ranks them.
    """

    output: str | None
    headline: dict[str, float]
    tables: dict[str, dict[str, dict[str, float]]]
    rows: dict[str, Real]
    pictures: dict[str, Callable[[], Figure]]


def worst_rows(rows: dict[str, Real]) -> list[int]:
    return np.argsort(-next(iter(rows.values())))[:WORST].tolist()


def examine_surrogate(
    model: Surrogate, test: Examples, output: str | None, simulate: Simulate | None
) -> Findings:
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
    """The errors of giving each site the field of a uniform array of it."""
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
    """Of the co-polarised field: the MAE of its real and imaginary parts, and of their modulus."""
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
    """`simulate`, if given, is asked what the proposed structures really do."""
    study, wanted = model.study, model.read(test.values).numpy()
    goal, proposed = model.embedded(test.values), model.propose(wanted)
    off = model.parameter_errors(proposed, test.points)
    rows = {f"{name}_error": off[:, at.start] for name, at in study.space.slices.items()}
    found = {name.replace("_error", "_mae"): float(errors.mean()) for name, errors in rows.items()}
    for name, points in (("forward_loss", test.points), ("inverse_loss", proposed)):
        if (expected := model.respond(points)) is not None:
            found[name] = float(huber(DELTA, expected - goal).mean())
    if simulate:
        again = np.hstack(list(simulate(study, proposed, "proposed").values()))
        rows = {"simulated_loss": huber(DELTA, model.embedded(again) - goal).mean(axis=1)} | rows
        found["simulated_loss"] = float(rows["simulated_loss"].mean())
        if model.response.phases:
            turn = np.angle(np.exp(1j * (model.read(again).numpy() - wanted)), deg=True)
            rows["phase_error"] = abs(turn).mean(axis=(1, 2))
            found["simulated_phase_error_deg"] = float(abs(turn).mean())
    pictures = {"histograms": lambda: figures.histograms(rows, "the proposals")}
    return Findings(None, found, {"inverse": {"test": found}}, rows, pictures)

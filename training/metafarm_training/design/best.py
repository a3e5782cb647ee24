"""Designs of one unit cell. A model picks the structure, and simulations then check it."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.locks import exclusive
from metafarm.common.progress import duration, progress_bar
from metafarm.common.storage import Folder, Location, as_json
from metafarm.errors import InputError, SetupError, StudyError
from metafarm.formats.campaign import RECORD
from metafarm.formats.design import DESIGN, DESIGN_FORMAT, Design
from metafarm.objectives.goals import Objective, closest_to, objective_for, resonance_at
from metafarm.objectives.spectra import band_weights, spectrum_named
from metafarm.objectives.targets import read_target
from metafarm.plots import png
from metafarm.run.checks import Checked, check
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER, SolverSpec, solver_names
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.sweeps.subject import reported
from metafarm_training.campaigns.report import write_report
from metafarm_training.evaluation import figures
from metafarm_training.models.loading import load_surrogate
from metafarm_training.models.screening import predicted_columns, screen

MEEP_SECONDS = 20  # a check on MEEP that is estimated to take longer is run only on request

log = logging.getLogger(__name__)


def design_best(
    model: Location,
    out: Location | None = None,
    *,
    objective: str = "mean",
    minimize: bool = False,
    threshold: float = 0.9,
    output: str | None = None,
    solvers: Sequence[str] | None = None,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    """Find the structure with the best figure of merit, and check it by simulation.

    Args:
        model: A model's folder, or its campaign's.
        out: The folder for `design.json` and `design.png`. By default, the campaign's.
        objective: What to maximise. It is `mean`, `coverage` or `bandwidth` of the output, or any
            expression, such as `mean(reflectance_x, 635, 685) - mean(reflectance_x, 555, 605)`. An
            expression may end with a constraint, such as `WHERE length < 200`.
        minimize: Seek the lowest value or, for coverage and bandwidth, values below the threshold.
        threshold: The level that coverage and bandwidth are measured against, from 0 to 1.
        output: The spectrum that is drawn, and that mean, coverage and bandwidth measure. By
            default, the first that the expression names, or else the study's main output.
        solvers: The solvers that check the design. By default the model's own, and MEEP too if
            it is set up and is estimated to take under 20 s.
        accuracy: The accuracy of the checks.
        address: A Ray cluster to check on, as HOST:PORT. By default, this machine.

    Returns:
        The content of `design.json`: the chosen `parameters`, and the `figures` and `curves` from
        the surrogate and from each solver.
    """
    make = partial(
        objective_for, objective=objective, output=output, minimize=minimize, threshold=threshold
    )
    return _design(model, out, make, solvers, accuracy, address)


def design_spectrum(
    model: Location,
    target: str | PathLike[str],
    out: Location | None = None,
    *,
    output: str | None = None,
    solvers: Sequence[str] | None = None,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    """Find the structure that is closest to a target spectrum, and check it by simulation.

    Args:
        model: A model's folder, or its campaign's.
        target: A table with a column of wavelengths, frequencies or energies, and a column of
            values. The mean squared error counts only over the range that it covers.
        out: The folder for `design.json` and `design.png`. By default, the campaign's.
        output: The spectrum that should match it. By default, absorptance if the cell has
            metal, and otherwise the study's first output.
        solvers: The solvers that check the design. By default the model's own, and MEEP too if
            it is set up and is estimated to take under 20 s.
        accuracy: The accuracy of the checks.
        address: A Ray cluster to check on, as HOST:PORT. By default, this machine.

    Returns:
        The content of `design.json`: the chosen `parameters`, and the `figures` and `curves` from
        the surrogate and from each solver.
    """

    def make(study: Study) -> Objective:
        name = spectrum_named(study, output)
        return closest_to(study, name, read_target(Path(target), study, name))

    return _design(model, out, make, solvers, accuracy, address)


def design_resonance(
    model: Location,
    wavelength: float,
    q: float | None = None,
    out: Location | None = None,
    *,
    output: str | None = None,
    solvers: Sequence[str] | None = None,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    """Find a structure with a resonance of a given wavelength and Q, and check it by simulation.

    Args:
        model: A model's folder, or its campaign's.
        wavelength: Where the resonance should be, in the study's unit of length.
        q: The quality factor that it should have. By default, any will do.
        out: The folder for `design.json` and `design.png`. By default, the campaign's.
        output: The spectrum that should show it. By default, absorptance if the cell has
            metal, and otherwise the study's first output.
        solvers: The solvers that check the design. By default the model's own, and MEEP too if
            it is set up and is estimated to take under 20 s.
        accuracy: The accuracy of the checks.
        address: A Ray cluster to check on, as HOST:PORT. By default, this machine.

    Returns:
        The content of `design.json`: the chosen `parameters`, and the `figures` and `curves` from
        the surrogate and from each solver.
    """

    def make(study: Study) -> Objective:
        return resonance_at(study, spectrum_named(study, output), wavelength, q)

    return _design(model, out, make, solvers, accuracy, address)


@progress_bar("searching the model")
def _design(
    model: Location,
    out: Location | None,
    make_objective: Callable[[Study], Objective],
    solvers: Sequence[str] | None,
    accuracy: Accuracy,
    address: str | None,
) -> dict[str, Any]:
    """Search the model for the best point, simulate it, and write the design's files."""
    surrogate, folder = load_surrogate(model), Folder.at(out or model)
    study, objective = surrogate.study, make_objective(surrogate.study)
    if not out and not folder.has(RECORD):
        raise InputError(f"{folder} is not a campaign, so say where the design goes with --out.")
    folder.require_own(DESIGN, "design.png")
    point, output = screen(surrogate, objective), objective.output
    predicted = predicted_columns(surrogate, point[None], {f"{output}_std", *objective.columns})
    with exclusive(folder):
        trained_on = surrogate.header.solver.name
        built_in = trained_on in solver_names() and SolverSpec(trained_on).in_process
        usual = trained_on if built_in else DEFAULT_SOLVER
        checks, skipped = _check(study, point, folder, solvers, usual, accuracy, address)
        sources = {"surrogate": predicted} | {name: c.outputs for name, c in checks.items()}
        sources = {name: {n: v[0] for n, v in own.items()} for name, own in sources.items()}
        target, weights = objective.target, band_weights(study)
        design = Design(
            format_version=DESIGN_FORMAT.version,
            model=surrogate.provenance["job"],
            output=output,
            goal=objective.goal,
            objective=objective.expression,
            accuracy=accuracy,
            parameters=study.space.named(point),
            figures={name: objective.figures(point, own) for name, own in sources.items()},
            means={name: float(own[output] @ weights) for name, own in sources.items()},
            skipped=skipped,
            problems=reported({name: checked.problems[0] for name, checked in checks.items()}),
            curves={name: own[output].tolist() for name, own in sources.items()},
            std=sources["surrogate"][f"{output}_std"].tolist(),
            target=None
            if target is None
            else [None if np.isnan(v) else v for v in target.tolist()],
            study=study.to_json(),
        )
        picture = png(figures.design_curves(study, dict(design)))
        folder.commit({"design.png": picture, DESIGN: as_json(design)})
        if folder.has(RECORD):
            with progress_bar("writing the report"):
                write_report(folder)
    return dict(design)


def _check(
    study: Study,
    point: Real,
    folder: Folder,
    solvers: Sequence[str] | None,
    usual: str,
    accuracy: Accuracy,
    address: str | None,
) -> tuple[dict[str, Checked], dict[str, str]]:
    """Simulate the point with each solver. Return their results, and why any was skipped."""
    checks, skipped = {}, {}
    for name in solvers or (usual, "meep"):
        optional = not solvers and name == "meep"
        try:
            if optional:
                _require_quick_meep(study, point, accuracy)
            spec = choose_solver(study, name, accuracy, address)
            checks[spec.name] = check(study, point[None], folder, spec, address)
        except (SetupError, StudyError) as error:
            if not optional:
                raise
            log.warning("The design was not checked with MEEP. %s", error)
            skipped[name] = str(error)
    return checks, skipped


def _require_quick_meep(study: Study, point: Real, accuracy: Accuracy) -> None:
    estimate = SolverSpec("meep", study.settings(accuracy)).estimate(study.scene(point))
    if estimate.seconds > MEEP_SECONDS:
        raise SetupError(
            f"It would take about {duration(estimate.seconds)}, or longer. To have that second "
            f"opinion, run the command with `--solver {DEFAULT_SOLVER} --solver meep`."
        )

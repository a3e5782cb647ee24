"""Designs of one unit cell: the model picks a structure, and the solvers say what it does."""

import logging
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError, SetupError
from metafarm.common.locks import exclusive
from metafarm.common.progress import duration, progress_bar
from metafarm.common.storage import Folder, Location, as_json
from metafarm.formats.campaign import RECORD
from metafarm.formats.design import DESIGN, DESIGN_FORMAT
from metafarm.objectives.spectra import (
    Broadband,
    Line,
    Measure,
    Objective,
    Target,
    band_weights,
    spectrum_named,
)
from metafarm.objectives.targets import read_target
from metafarm.plots import png
from metafarm.run.checks import check
from metafarm.run.simulate import choose_solver
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm_training.campaign.report import write_report
from metafarm_training.design.subject import reported
from metafarm_training.evaluation import figures
from metafarm_training.models.loading import load_surrogate
from metafarm_training.models.screening import screen

MEEP_SECONDS = 20  # a check on MEEP that is estimated to take longer is run only on request

log = logging.getLogger(__name__)


class Options(TypedDict, total=False):
    """
    Attributes:
        output: The column that counts. By default absorptance if there is metal, else the first.
        solvers: Those to check with. By default `yee`, and MEEP too if it is set up and is
            estimated to take under 20 s.
        accuracy: Of the checks: `draft`, `standard` or `fine`.
        address: A Ray cluster to check on, as HOST:PORT.
    """

    output: str | None
    solvers: Sequence[str] | None
    accuracy: Accuracy
    address: str | None


def design_best(
    model: Location,
    out: Location | None = None,
    *,
    objective: Measure = "mean",
    minimize: bool = False,
    threshold: float = 0.9,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Find the best mean, coverage or continuous bandwidth. `out` defaults to the campaign's."""
    if objective not in get_args(Measure):
        remedy = suggestion(objective, get_args(Measure))
        raise InputError(f"There is no objective {objective!r}. {remedy}")
    return _design(
        model, out, lambda s, name: Broadband(s, name, objective, minimize, threshold), **options
    )


def design_spectrum(
    model: Location,
    target: str | PathLike[str],
    out: Location | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Find the structure whose spectrum is closest to a table's, over the range that it covers."""
    return _design(
        model, out, lambda s, name: Target(s, name, read_target(Path(target), s, name)), **options
    )


def design_resonance(
    model: Location,
    wavelength: float,
    q: float | None = None,
    out: Location | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Find a structure with a resonance at this wavelength and, if it is given, of this Q."""
    return _design(model, out, lambda s, name: Line(s, name, wavelength, q), **options)


@progress_bar("searching the model")
def _design(
    model: Location,
    out: Location | None,
    make: Callable[[Study, str], Objective],
    output: str | None = None,
    solvers: Sequence[str] | None = None,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    surrogate, folder = load_surrogate(model), Folder.at(out or model)
    study, output = surrogate.study, spectrum_named(surrogate.study, output)
    if not out and not folder.has(RECORD):
        raise InputError(f"{folder} is not a campaign, so say where the design goes with --out.")
    folder.require_own(DESIGN, "design.png")
    objective = make(study, output)
    point = screen(surrogate, objective)
    mean, std = (study.split(array[0])[output] for array in surrogate.evaluate(point[None]))
    curves, skipped, problems = {"surrogate": mean}, {}, {}
    with exclusive(folder):
        for name in solvers or ("yee", "meep"):
            optional = not solvers and name == "meep"
            try:
                if optional:
                    _require_quick_meep(study, point, accuracy)
                spec = choose_solver(study, name, accuracy, address)
                checked = check(study, point[None], folder, spec, address)
                curves[name], problems[name] = checked.outputs[output][0], checked.problems[0]
            except SetupError as error:
                if not optional:
                    raise
                log.warning("The design was not checked with MEEP. %s", error)
                skipped[name] = str(error)
        wanted = objective.wanted
        design = {
            "format_version": DESIGN_FORMAT.version,
            "model": surrogate.provenance["job"],
            "output": output,
            "goal": objective.goal,
            "accuracy": accuracy,
            "parameters": study.space.named(point),
            "figures": {name: objective.figures(curve) for name, curve in curves.items()},
            "means": {name: float(curve @ band_weights(study)) for name, curve in curves.items()},
            "skipped": skipped,
            "problems": reported(problems),
            "curves": {name: curve.tolist() for name, curve in curves.items()},
            "std": std.tolist(),
            "target": None
            if wanted is None
            else [None if np.isnan(v) else v for v in wanted.tolist()],
            "study": study.to_json(),
        }
        picture = png(figures.design_curves(study, design))
        folder.commit({"design.png": picture, DESIGN: as_json(design)})
        if folder.has(RECORD):
            with progress_bar("writing the report"):
                write_report(folder)
    return design


def _require_quick_meep(study: Study, point: Real, accuracy: Accuracy) -> None:
    estimate = SolverSpec("meep", study.settings(accuracy)).estimate(study.scene(point))
    if estimate.seconds > MEEP_SECONDS:
        raise SetupError(
            f"It would take about {duration(estimate.seconds)}, or longer. To have that second "
            "opinion, run the command with `--solver yee --solver meep`."
        )

"""The structure that a sweep is about, and the files that its results go to."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from metafarm.common.arrays import Real
from metafarm.common.storage import Folder, Location, as_json
from metafarm.errors import InputError
from metafarm.formats.design import DESIGN, SWEEP_VERSION, current_design
from metafarm.objectives.goals import band_figures
from metafarm.objectives.spectra import spectrum_named
from metafarm.plots import png
from metafarm.plots.spectra import spectra_figure
from metafarm.run.checks import Checked, check
from metafarm.run.simulate import choose_solver
from metafarm.run.solve import Values, point_at
from metafarm.solvers import AUTO, solver_names
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study, load_study
from metafarm.study.loading import StudySource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """One point of a study, with the column to show and the solver and folder to use."""

    study: Study
    point: Real
    folder: Folder
    output: str
    solver: str
    accuracy: Accuracy
    address: str | None

    @staticmethod
    def of(
        source: StudySource,
        files: Sequence[str],
        at: Values,
        out: Location | None,
        output: str | None,
        solver: str,
        accuracy: Accuracy,
        address: str | None,
    ) -> Subject:
        """Check the options, and that the sweep may write its `files`, before any simulation."""
        if isinstance(source, str | PathLike) and _is_design(source):
            design = current_design(Folder.at(source))
            study, out = Study.from_json(design["study"]), out or source
            at, output = design["parameters"] | dict(at or {}), output or design["output"]
            if solver == AUTO:  # a design keeps the solver that checked it
                solver = next((name for name in design["figures"] if name in solver_names()), AUTO)
        else:
            study = load_study(source)
        if not out:
            raise InputError("Say where the results go with --out.")
        (folder := Folder.at(out)).require_own(*files)
        study = study.varied(resonances=None)  # A sweep shows only spectra.
        point, output = point_at(study, at), spectrum_named(study, output)
        return Subject(study, point, folder, output, solver, accuracy, address)

    def check(self, study: Study, points: Real, label: str | None) -> Checked:
        """Simulate the [point, parameter] points of the study, or of a variation of it."""
        spec = choose_solver(study, self.solver, self.accuracy, self.address)
        return check(study, points, self.folder, spec, self.address, label)

    def write(
        self,
        name: str,
        found: Checked,
        curves: Mapping[str, Real],
        problems: Mapping[str, str],
        more_figures: Mapping[str, dict[str, float]] | None = None,
        **details: Any,
    ) -> dict[str, Any]:
        """Write `name.json` and `name.png`. The three mappings have an entry for each case."""
        study = found.study
        result = {
            "format_version": SWEEP_VERSION,
            "output": self.output,
            "solver": found.solver.name,
            "accuracy": self.accuracy,
            "parameters": self.study.space.named(self.point),
            "wavelengths": study.light.wavelengths,
            "figures": {
                case: band_figures(study, self.output, curve) | (more_figures or {}).get(case, {})
                for case, curve in curves.items()
            },
            "problems": reported(problems),
            "curves": {case: curve.tolist() for case, curve in curves.items()},
        } | details
        shown = {f"{c} (doubtful)" if problems[c] else c: curve for c, curve in curves.items()}
        picture = png(spectra_figure(study, self.output, shown))
        self.folder.commit({f"{name}.png": picture, f"{name}.json": as_json(result)})
        return result


def reported(problems: Mapping[str, str]) -> dict[str, str]:
    """Warn of each simulation that has a problem, and return only those."""
    found = {case: problem for case, problem in problems.items() if problem}
    for case, problem in found.items():
        log.warning("Do not trust the result for %s. %s", case, problem)
    return found


def _is_design(source: str | PathLike[str]) -> bool:
    return not str(source).endswith((".yaml", ".yml")) and Folder.at(source).has(DESIGN)

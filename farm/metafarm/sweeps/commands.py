"""The functions behind `design tolerance`, `design angles`, `design parts` and `design fields`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metafarm.common.progress import progress_bar
from metafarm.common.storage import Location
from metafarm.errors import InputError
from metafarm.plots import png
from metafarm.plots.fields import field_figure
from metafarm.run.solve import Values, field_maps
from metafarm.scene.layer import VERTICAL
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.maps import Cut
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.study.loading import StudySource
from metafarm.study.outputs import AXES
from metafarm.study.values import INCIDENCE
from metafarm.sweeps.rechecks import ALLOWED, Recheck, recheck
from metafarm.sweeps.subject import Subject
from metafarm.sweeps.tolerances import faulty_copies

MOST_CUTS = 4  # planes in which the fields are drawn
ANGLES = (0, 10, 20, 30, 40, 50)


@progress_bar("sweeping the sizes")
def sweep_tolerance(
    source: StudySource,
    error: float | None = None,
    parameters: Sequence[str] | None = None,
    *,
    at: Values = None,
    out: Location | None = None,
    output: str | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    """Simulate a structure with some parameters off by ±`error`, together and one by one.

    Together they are also moved by half of that. They may leave their ranges.

    Args:
        source: A design's folder, or else a study whose parameters are given by `at`.
        error: The fabrication error, in the study's unit; by default 10 nm. A plain number, such as
            a fill factor, moves far enough to change its size by this much. For angles it is in
            degrees, and for a material's parameters in their own unit.
        parameters: A parameter to move. By default these are the lateral sizes, which are the
            parameters that change an outline's area.
        at: The parameters' values. A design's folder supplies those that are left out.
        out: The folder for the results. By default it is the design's.
        output: The column to show. By default it is the design's, or else the study's main one.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: The solver's accuracy level.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.

    Returns:
        The content of `tolerance.json`, with each case's `curves` and `figures`.
    """
    files = ["tolerance.json", "tolerance.png"]
    subject = Subject.of(source, files, at, out, output, solver, accuracy, address)
    study = subject.study
    cases = faulty_copies(study, subject.point, error, parameters)
    found = subject.check(study, np.array([*cases.values()]), None)
    curves = dict(zip(cases, found.outputs[subject.output], strict=True))
    problems = dict(zip(cases, found.problems, strict=True))
    points = {case: study.space.named(point) for case, point in cases.items()}
    return subject.write("tolerance", found, curves, problems, points=points)


@progress_bar("sweeping the angle")
def sweep_angles(
    source: StudySource,
    angles: Sequence[float] | None = None,
    wavelengths: int = 30,
    *,
    at: Values = None,
    out: Location | None = None,
    output: str | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    """Simulate a structure under TM and TE light at each angle, and recheck a few wavelengths.

    The rows are kept as one dataset under `checks/`, with the angle as its last parameter.

    Args:
        source: A design's folder, or else a study whose parameters are given by `at`.
        angles: An angle from the normal, in degrees. By default they run from 0 to 50, by 10.
        wavelengths: How many of the study's wavelengths to use, evenly spread over its band.
        at: The parameters' values. A design's folder supplies those that are left out.
        out: The folder for the results. By default it is the design's.
        output: The column to show. By default it is the design's, or else the study's main one.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: The solver's accuracy level.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.

    Returns:
        The content of `angles.json`. Its `rechecks` give each curve's difference from an
        independent repeat, and its `problems` name the curves that cannot be trusted.
    """
    files = ["angles.json", "angles.png"]
    subject = Subject.of(source, files, at, out, output, solver, accuracy, address)
    shown, angles = subject.study.outputs[subject.output], list(dict.fromkeys(angles or ANGLES))
    if shown.component or shown.order:
        raise InputError("Sweep angles on a total power, such as absorptance_x.")
    for angle in angles:
        if not INCIDENCE.low <= angle <= INCIDENCE.high:
            raise InputError(f"An angle of {angle:g} cannot be swept. Make it {INCIDENCE.wording}.")
    if wavelengths < 1:
        raise InputError(f"A sweep needs at least 1 wavelength, not {wavelengths}.")
    points = np.array([[*subject.point, angle] for angle in angles], float)
    found = subject.check(_at_any_angle(subject.study, wavelengths), points, "angles")
    repeats = recheck(found, subject.folder, address)
    curves, problems, rechecks = {}, {}, {}
    for name, axis in zip(("TM", "TE"), AXES, strict=True):
        spectra = found.outputs[replace(shown, source=axis).name]
        for row, (angle, again) in enumerate(zip(angles, repeats, strict=True)):
            case, differences = f"{name} {angle:g}°", again.differences[axis].tolist()
            curves[case] = spectra[row]
            rechecks[case] = {"wavelengths": again.wavelengths, "differences": differences}
            doubts = _doubts(again, axis, ALLOWED[accuracy], subject.study.spec.unit)
            problems[case] = " ".join(filter(None, [found.problems[row], *doubts]))
    more = {case: {"recheck_difference": max(own["differences"])} for case, own in rechecks.items()}
    return subject.write("angles", found, curves, problems, more, rechecks=rechecks)


def _at_any_angle(study: Study, wavelengths: int) -> Study:
    """The study at fewer wavelengths, in both polarisations, with its angle as a new parameter."""
    keys = study.spec.model_dump()
    parameters, light, name = keys["parameters"], keys["light"], "incidence"
    while name in parameters:
        name += "_"
    parameters[name] = {"min": INCIDENCE.low, "max": INCIDENCE.high}
    axis = "wavelengths" if light["wavelengths"] else "frequencies_ghz"
    kept = np.unique(np.linspace(0, len(light[axis]) - 1, wavelengths).round().astype(int))
    light |= {axis: [light[axis][at] for at in kept], "polarizations": AXES, "angle": name}
    return study.varied(parameters=parameters, light=light, outputs=None)


def _doubts(again: Recheck, axis: str, allowed: float, unit: str) -> list[str]:
    """Sentences on what the repeat of one curve found wrong."""
    said, differences = [], again.differences[axis]
    if differences.max() > allowed:
        where = f"{again.wavelengths[differences.argmax()]:.5g} {unit}"
        said.append(f"An independent repeat differs by {differences.max():.3f} at {where}.")
    if again.problem:
        said.append(f"The repeat cannot be trusted. {again.problem}")
    return said


@progress_bar("simulating the parts")
def sweep_parts(
    source: StudySource,
    *,
    at: Values = None,
    out: Location | None = None,
    output: str | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    address: str | None = None,
) -> dict[str, Any]:
    """Simulate the whole structure, and each type of shape without the others.

    Args:
        source: A design's folder, or else a study whose parameters are given by `at`.
        at: The parameters' values. A design's folder supplies those that are left out.
        out: The folder for the results. By default it is the design's.
        output: The column to show. By default it is the design's, or else the study's main one.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: The solver's accuracy level.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.

    Returns:
        The content of `parts.json`, with each case's `curves` and `figures`.
    """
    files = ["parts.json", "parts.png"]
    subject = Subject.of(source, files, at, out, output, solver, accuracy, address)
    study, cell = subject.study, subject.study.spec.cell.model_dump()
    kinds = dict.fromkeys(shape["type"] for layer in cell["layers"] for shape in layer["shapes"])
    if len(kinds) < 2:
        raise study.refusal("it has only one type of shape, so there are no parts to compare")
    found = {"whole": subject.check(study, subject.point[None], None)}
    # The parts are compared with the whole, so the same solver must simulate them.
    subject = replace(subject, solver=found["whole"].solver.name)
    for kind in kinds:
        layers = [_with_only(layer, kind) for layer in cell["layers"]]
        part = study.varied(cell=cell | {"layers": layers})
        found[f"{kind} only"] = subject.check(part, subject.point[None], f"only-{kind}")
    curves = {case: own.outputs[subject.output][0] for case, own in found.items()}
    problems = {case: own.problems[0] for case, own in found.items()}
    return subject.write("parts", found["whole"], curves, problems)


def _with_only(layer: dict[str, Any], kind: str) -> dict[str, Any]:
    shapes = [shape for shape in layer["shapes"] if shape["type"] == kind]
    return layer | {"shapes": shapes} | ({} if shapes else {"sidewall": VERTICAL})


@progress_bar("simulating the fields")
def draw_fields(
    source: StudySource,
    wavelengths: Sequence[float] | None = None,
    *,
    at: Values = None,
    out: Location | None = None,
    output: str | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
) -> list[str]:
    """Draw |E|² and |H|² in the xz planes that pass through the shapes.

    Args:
        source: A design's folder, or else a study whose parameters are given by `at`.
        wavelengths: A wavelength within the study's band, in its unit. By default there are three.
        at: The parameters' values. A design's folder supplies those that are left out.
        out: The folder for the results. By default it is the design's.
        output: A column whose polarisation lights the cell. By default it is the design's.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: The solver's accuracy level.

    Returns:
        The names of the two pictures, which are in `out`.
    """
    names = {"fields-e.png": False, "fields-h.png": True}
    subject = Subject.of(source, list(names), at, out, output, solver, accuracy, None)
    study, scene = subject.study, subject.study.scene(subject.point)
    band = study.light.wavelengths
    wavelengths = wavelengths or np.unique(np.quantile(band, [0.25, 0.6, 0.9])).tolist()
    anchors = scene.anchors[:: 2 if scene.hexagonal else 1]  # the second site repeats the first
    planes = list(dict.fromkeys(y for _, y in anchors))[:MOST_CUTS] or [0.0]
    maps = field_maps(
        study,
        study.space.named(subject.point),
        [Cut("y", y, margin=min(band) / 5) for y in planes],
        wavelengths,
        polarization=study.outputs[subject.output].source,
        solver=solver,
        accuracy=accuracy,
    )
    with subject.folder.replacing() as files:
        for name, magnetic in names.items():
            figure = field_figure(scene, study.spec.unit, maps, wavelengths, magnetic=magnetic)
            files[name] = png(figure)
    return list(names)

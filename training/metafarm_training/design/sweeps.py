"""What one structure does when it is made wrongly, lit at an angle, or left incomplete."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from metafarm.common.errors import InputError
from metafarm.common.progress import progress_bar
from metafarm.plots import field_figure, png
from metafarm.run.solve import field_maps
from metafarm.solvers.maps import Cut
from metafarm.study.loading import StudySource
from metafarm.study.outputs import AXES
from metafarm_training.design.rechecks import ALLOWED, in_light, recheck
from metafarm_training.design.subject import Options, Subject
from metafarm_training.design.tolerances import faulty_copies

MOST_CUTS = 4
ANGLES = (0, 10, 20, 30, 40, 50)


@progress_bar("sweeping the sizes")
def sweep_tolerance(
    source: StudySource,
    error: float | None = None,
    parameters: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Simulate a structure with some parameters off by ±`error`, together and one by one.

    Together they are also moved by half of it. They may leave their ranges.

    Args:
        source: A design's folder, or a study whose parameters `at` gives.
        error: In the study's unit, and by default 10 nm. A plain number, such as a fill factor,
            moves as far as changes its size by this much. For angles it is in their own unit.
        parameters: By default the lateral sizes, which are those that change an outline's area.
        options: See `Options`.

    Returns:
        The content of `tolerance.json`.
    """
    subject = Subject.of(source, ["tolerance.json", "tolerance.png"], **options)
    study = subject.study
    cases = faulty_copies(study, subject.point, error, parameters)
    found = subject.check(study, np.array([*cases.values()]), None)
    curves = dict(zip(cases, found.outputs[subject.output], strict=True))
    problems = dict(zip(cases, found.problems, strict=True))
    points = {case: study.space.named(point) for case, point in cases.items()}
    return subject.write("tolerance", study, curves, problems, points=points)


@progress_bar("sweeping the angle")
def sweep_angles(
    source: StudySource,
    angles: Sequence[float] | None = None,
    wavelengths: int = 30,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Simulate a structure under TM and TE light at each angle, and recheck a few wavelengths.

    Args:
        source: A design's folder, or a study whose parameters `at` gives.
        angles: Degrees from the normal. By default 0 to 50, in steps of 10.
        wavelengths: How many of the study's to use, since oblique light is slow to simulate.
        options: See `Options`.

    Returns:
        The content of `angles.json`. Its `rechecks` give each curve's difference from an
        independent repeat, and its `problems` name the curves that cannot be trusted.
    """
    subject = Subject.of(source, ["angles.json", "angles.png"], **options)
    output, point, spec = subject.study.outputs[subject.output], subject.point, subject.spec
    if output.component or output.order:
        raise InputError("Sweep angles on a total power, such as absorptance_x.")
    count = len(subject.study.light.wavelengths)
    kept = np.unique(np.linspace(0, count - 1, wavelengths).round().astype(int))
    study = in_light(subject.study.varied(outputs=None), kept, polarizations=AXES)
    studies = {a: in_light(study, np.arange(len(kept)), angle=a) for a in angles or ANGLES}
    curves, problems, rechecks = {}, {}, {}
    for angle, lit in studies.items():
        found = subject.check(lit, point[None], f"angle-{angle:g}-at-{len(kept)}")
        spectra = {name: values[0] for name, values in found.outputs.items()}
        again = recheck(lit, point, spectra, subject.folder, spec, subject.address)
        for name, axis in zip(("TM", "TE"), AXES, strict=True):
            case, differences = f"{name} {angle:g}°", again.differences[axis]
            curves[case] = spectra[replace(output, source=axis).name]
            rechecks[case] = {"wavelengths": again.wavelengths, "differences": differences.tolist()}
            said = [found.problems[0]]
            if differences.max() > ALLOWED[spec.settings.accuracy]:
                where = f"{again.wavelengths[differences.argmax()]:.5g} {study.spec.unit}"
                said.append(f"An independent repeat differs by {differences.max():.3f} at {where}.")
            if again.problem:
                said.append(f"The repeat cannot be trusted. {again.problem}")
            problems[case] = " ".join(filter(None, said))
    curves = dict(sorted(curves.items(), key=lambda item: item[0][:2], reverse=True))
    more = {case: {"recheck_difference": max(own["differences"])} for case, own in rechecks.items()}
    return subject.write("angles", study, curves, problems, more, rechecks=rechecks)


@progress_bar("simulating the parts")
def sweep_parts(source: StudySource, **options: Unpack[Options]) -> dict[str, Any]:
    """Simulate the whole structure, and each type of shape without the others.

    `source` is a design's folder, or a study whose parameters `at` gives. Returns the content of
    `parts.json`.
    """
    subject = Subject.of(source, ["parts.json", "parts.png"], **options)
    study, cell = subject.study, subject.study.spec.cell.model_dump()
    kinds = dict.fromkeys(shape["type"] for layer in cell["layers"] for shape in layer["shapes"])
    if len(kinds) < 2:
        raise study.refusal("it has only one type of shape, so there are no parts to compare")
    found = {"whole": subject.check(study, subject.point[None], None)}
    for kind in kinds:
        layers = [
            layer | {"shapes": [shape for shape in layer["shapes"] if shape["type"] == kind]}
            for layer in cell["layers"]
        ]
        part = study.varied(cell=cell | {"layers": layers})
        found[f"{kind} only"] = subject.check(part, subject.point[None], f"only-{kind}")
    curves = {case: own.outputs[subject.output][0] for case, own in found.items()}
    return subject.write("parts", study, curves, {c: own.problems[0] for c, own in found.items()})


@progress_bar("simulating the fields")
def draw_fields(
    source: StudySource, wavelengths: Sequence[float] | None = None, **options: Unpack[Options]
) -> list[str]:
    """Draw |E|² and |H|² in the xz planes through the shapes. Returns the pictures' names."""
    names = {"fields-e.png": False, "fields-h.png": True}
    subject = Subject.of(source, list(names), **options)
    study, scene = subject.study, subject.study.scene(subject.point)
    band = study.light.wavelengths
    wavelengths = wavelengths or np.unique(np.quantile(band, [0.25, 0.6, 0.9])).tolist()
    planes = list(dict.fromkeys(y for _, y in scene.anchors))[:MOST_CUTS] or [0.0]
    maps = field_maps(
        study,
        study.space.named(subject.point),
        [Cut("y", y, margin=min(band) / 5) for y in planes],
        wavelengths,
        polarization=study.outputs[subject.output].source,
        solver=subject.spec.name,
        accuracy=subject.spec.settings.accuracy,
    )
    with subject.folder.replacing() as files:
        for name, magnetic in names.items():
            figure = field_figure(scene, study.spec.unit, maps, wavelengths, magnetic=magnetic)
            files[name] = png(figure)
    return list(names)

"""Reads a study file, looks up its materials and masks, and checks it at a few of its points."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from metafarm.common.arrays import Real
from metafarm.errors import InputError, MetafarmError, StudyError
from metafarm.scene import Envelope, Medium, Scene
from metafarm.study.masks import read_mask
from metafarm.study.media import LookedUp, Material, look_up
from metafarm.study.messages import explain, suggestion
from metafarm.study.sampling import sample
from metafarm.study.space import Space
from metafarm.study.spec import StudySpec
from metafarm.study.study import Mask, Study
from metafarm.study.validation import check_before_drawing, check_scenes, shape_count
from metafarm.study.yamlfile import read_yaml

StudySource = Study | str | PathLike[str] | Mapping[str, Any]
BUILT_IN = Path(__file__).parent / "built_in"
PROBES = 16  # sampled points at which a study is drawn, to check it and to find its envelope
PROBED_SHAPES = 20_000  # the most that are drawn to check a study
MAX_EXTREMES = 1000  # probes that each have one parameter at an end of its range
DENSE_BAND = 10  # with this many wavelengths, a material may be interpolated between them


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def load_study(source: StudySource) -> Study:
    """Load a study, and refuse it at once if any part of it cannot be simulated.

    Args:
        source: A study file in YAML, the name of a built-in study, or a study file's content as a
            dictionary.

    Returns:
        The study, with its materials and masks read in, so that it needs no other file.
    """
    if isinstance(source, Study):
        return source
    if isinstance(source, Mapping):
        return _resolve(source, Path())
    path = Path(source)
    if not path.is_file():
        if str(source) not in built_in_studies():
            remedy = suggestion(path.stem, built_in_studies(), "a YAML file or a built-in study")
            raise StudyError(f"There is no study file {path}. {remedy}")
        path = BUILT_IN / f"{source}.yaml"
    with _blamed_on(str(path)):
        return _resolve(read_yaml(path), path.parent)


def at_wavelengths(study: Study, wavelengths: Sequence[float], folder: Path = Path()) -> Study:
    """Return the study at other wavelengths.

    Within a densely sampled band its materials are interpolated. Otherwise they are looked up
    again, and their files are read from `folder`.
    """
    light = study.spec.light.model_dump() | {"wavelengths": wavelengths, "frequencies_ghz": None}
    band = study.light.wavelengths
    if len(band) >= DENSE_BAND and min(band) <= min(wavelengths) and max(wavelengths) <= max(band):
        return study.varied(light=light)
    for name, material in study.spec.materials.items():
        if files := [axis.file for axis in material.principal or [material] if axis.file]:
            _require_same_files(study, name, folder, files)
    return _resolve(study.spec.model_dump() | {"light": light}, folder, study.masks)


def _require_same_files(study: Study, name: str, folder: Path, files: list[str]) -> None:
    """A stored study does not know its folder, so a file of the same name may be another one."""
    paths = [(folder / file).resolve() for file in dict.fromkeys(files)]
    if missing := [path for path in paths if not path.is_file()]:
        found = f"{missing[0]} does not exist"
    elif _look_up(study.spec, name, folder).fingerprint != study.sources[name]:
        found = f"{' or '.join(map(str, paths))} has other values than the study was made with"
    else:
        return
    raise StudyError(
        f"materials.{name}: its file is needed for the new wavelengths, but {found}. "
        "Run the command in the study file's folder, with the original table there."
    )


def _look_up(spec: StudySpec, name: str, folder: Path) -> LookedUp:
    material, space = spec.materials[name], Space(spec.parameters, spec.constraints)
    typical = sample(space, 1)[0] if material.varies else space.bounds[0]
    wavelengths = np.array(spec.light.wavelengths_in(spec.unit))
    found = look_up(name, material, wavelengths, spec.unit, folder, space.evaluator(typical))
    if not spec.resonances:
        return found
    # Lines lie between the listed wavelengths, so the material must be known there too.
    dense = np.linspace(wavelengths.min(), wavelengths.max(), 4 * DENSE_BAND)
    apart = ~np.isclose(dense[:, None], wavelengths, 1e-4, 0).any(axis=1)
    dense = np.union1d(wavelengths, dense[apart])
    finer = look_up(name, material, dense, spec.unit, folder, space.evaluator(typical))
    return replace(found, medium=finer.medium)


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    """Put `key` in front of the message of any error raised within."""
    try:
        yield
    except MetafarmError as error:
        raise StudyError(f"{key}: {error}") from None


def _resolve(data: Any, folder: Path, masks: dict[str, Mask] | None = None) -> Study:
    try:
        spec = StudySpec.model_validate(data)
    except ValidationError as error:
        raise explain(error) from None
    found = {name: _look_up(spec, name, folder) for name in spec.materials}
    study = Study(
        spec,
        {name: Material(own.medium) for name, own in found.items()},
        masks or dict(_masks(spec, folder)),
        {name: own.fingerprint for name, own in found.items()},
    )
    check_before_drawing(study)
    scenes = []
    for point in _probes(study):
        try:
            scenes.append(study.scene(point))
        except StudyError as error:
            where = f" (At {study.space.describe(point)}.)" if scenes else ""
            raise StudyError(f"{error}{where}") from None
    check_scenes(spec, scenes, {name: own.conductance for name, own in found.items()})
    return replace(study, envelope=_envelope(scenes))


def _masks(spec: StudySpec, folder: Path) -> Iterator[tuple[str, Mask]]:
    for at, layer in enumerate(spec.cell.layers):
        for number, shape in enumerate(layer.shapes):
            if shape.get("type") != "mask":
                continue
            key = f"cell.layers[{at}].shapes[{number}]"
            if spec.cell.hexagonal:
                raise StudyError(
                    f"{key}: a mask fills a rectangular cell. Remove `lattice: hexagonal`, and "
                    "draw both sites in a mask whose period is [pitch, pitch * sqrt(3)]."
                )
            for extra in set(shape) - {"type", "file", "material", "when"}:
                raise StudyError(f"{key}.{extra}: a mask fills the cell. Remove this key.")
            with _blamed_on(f"{key}.file"):
                if not isinstance(shape.get("file"), str):
                    raise InputError("missing. Name a 0/1 table or an image.")
                yield shape["file"], Mask.pack(read_mask(folder / shape["file"]))


def _probes(study: Study) -> Real:
    """Points that between them show typical structures and the ends of each range."""
    space = study.space
    most = PROBED_SHAPES // max(1, shape_count(study.spec))
    inner = sample(space, max(1, min(2 if study.spec.cell.array else PROBES, most - 2)))
    corners = [space.bounds]
    if not study.spec.cell.array and 2 * space.size <= min(most, MAX_EXTREMES):
        for column in range(space.size):
            corners.append(np.tile(inner[0], (2, 1)))
            corners[-1][:, column] = space.bounds[:, column]
    extremes = np.vstack(corners)[: None if space.size else 0]
    return np.vstack([inner, extremes[space.feasible(extremes)]])


def _envelope(scenes: list[Scene]) -> Envelope:
    """The envelope that covers all of these scenes."""
    own = [scene.envelope for scene in scenes]
    px, py = np.max([e.period for e in own], axis=0).tolist()
    thicknesses = tuple(np.max([e.thicknesses for e in own], axis=0).tolist())
    along_x, along_y = np.all([e.uniform for e in own], axis=0).tolist()
    features = [e.feature for e in own if np.isfinite(e.feature)] or [max(px, py)]
    runs = np.max([e.wall_runs for e in own if e.wall_runs] or [()], axis=0).tolist()
    feature = float(f"{np.median(features):.3g}")
    return Envelope(
        (px, py), thicknesses, feature, (along_x, along_y), tuple(runs), _densest(scenes)
    )


def _densest(scenes: list[Scene]) -> tuple[Medium, ...]:
    """Each material that differs between these scenes, where its index is largest."""
    omega, versions = scenes[0].light.omega, defaultdict(list)
    for medium in dict.fromkeys(medium for scene in scenes for medium in scene.media):
        versions[medium.name].append(medium)
    varying = (found for found in versions.values() if len(found) > 1)
    return tuple(max(found, key=lambda m: abs(m.index(omega)).max()) for found in varying)

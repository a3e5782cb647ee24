"""Reads a study file, and refuses it at once if any part cannot be simulated."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from metafarm.common.arrays import Complex, Real
from metafarm.common.errors import InputError, MetafarmError, StudyError
from metafarm.scene import Envelope, Scene
from metafarm.study import materials
from metafarm.study.masks import read_mask
from metafarm.study.media import Material, medium_of
from metafarm.study.messages import explain, suggestion
from metafarm.study.sampling import sample
from metafarm.study.spec import StudySpec
from metafarm.study.study import Mask, Study
from metafarm.study.yamlfile import read_yaml

StudySource = Study | str | PathLike[str] | Mapping[str, Any]
BUILT_IN = Path(__file__).parent / "built_in"
MAX_RATIO = 200  # between the cell's size and the wavelength, either way
OPAQUE = 500  # a sheet's conductance, over that of free space; it passes 0.4% of the field
PROBES, DENSE = 16, 10
MAX_SHAPES = 10_000  # in one structure, over all of its layers and sites
PROBED_SHAPES = 20_000  # the most that are drawn to check a study
MAX_EXTREMES = 1000  # probes that each have one parameter at an end of its range
SECONDS_PER_SHAPE = 4e-4
MAX_GRID_SIDE = 1_000_000
MAX_ROW_BYTES = 256 << 20
BOOKKEEPING = ("id", "derived_from", "status", "solver", "cpu_seconds", "energy_error")


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def load_study(source: StudySource) -> Study:
    """Load a built-in study by name, a YAML file, or the same content as a dictionary."""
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
    """The study in other light. Beyond its band, its files are read again, from `folder`."""
    light = study.spec.light.model_dump() | {"wavelengths": wavelengths, "frequencies_ghz": None}
    band = study.light.wavelengths
    # A fit to a few samples says too little of what lies between them.
    if len(band) >= DENSE and min(band) <= min(wavelengths) and max(wavelengths) <= max(band):
        return study.varied(light=light)
    for name, material in study.spec.materials.items():
        if material.file is not None:
            _require_same_file(study, name, folder)
    return _resolve(study.spec.model_dump() | {"light": light}, folder, study.masks)


def _require_same_file(study: Study, name: str, folder: Path) -> None:
    """A stored study does not know its folder, so a file of the same name may be another one."""
    material, band = study.spec.materials[name], np.array(study.light.wavelengths)
    path = (folder / str(material.file)).resolve()
    if not path.is_file():
        found = "does not exist"
    elif (
        _source(materials.permittivity(material, band, study.spec.unit, folder))
        != study.sources[name]
    ):
        found = "has other values than the study was made with"
    else:
        return
    raise StudyError(
        f"materials.{name}: its file is needed for the new wavelengths, but {path} {found}. "
        "Run the command in the study file's folder, with the original table there."
    )


def _source(eps: Complex) -> str:
    digest = hashlib.sha256(" ".join(f"{value:.8g}" for value in eps).encode()).hexdigest()
    return f"ε = {eps[0]:.5g} … ({digest[:12]})"


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    try:
        yield
    except MetafarmError as error:
        raise StudyError(f"{key}: {error}") from None


def _resolve(data: Any, folder: Path, masks: dict[str, Mask] | None = None) -> Study:
    try:
        spec = StudySpec.model_validate(data)
    except ValidationError as error:
        raise explain(error) from None
    wavelengths = np.array(spec.light.wavelengths_in(spec.unit))
    fitted, sources, conductance = {}, {}, {}
    for name, material in spec.materials.items():
        with _blamed_on(f"materials.{name}"):
            eps = materials.permittivity(material, wavelengths, spec.unit, folder)
            fitted[name] = Material(medium_of(name, wavelengths, eps, material.max_fit_error))
        conductance[name] = (abs(eps) * 2 * np.pi / wavelengths).min()
        sources[name] = _source(eps)
    study = Study(spec, fitted, masks or dict(_masks(spec, folder)), sources)
    _check_parameters(study)
    _check_size(study)
    scenes = []
    for point in _probes(study):
        try:
            scenes.append(study.scene(point))
        except StudyError as error:
            where = f" (At {study.space.describe(point)}.)" if scenes else ""
            raise StudyError(f"{error}{where}") from None
    _check_light(scenes[0], spec)
    _check_conductors(scenes, conductance)
    return replace(study, envelope=_envelope(scenes))


def _masks(spec: StudySpec, folder: Path) -> Iterator[tuple[str, Mask]]:
    for at, layer in enumerate(spec.cell.layers):
        for number, shape in enumerate(layer.shapes):
            if shape.get("type") != "mask":
                continue
            key = f"cell.layers[{at}].shapes[{number}]"
            for extra in set(shape) - {"type", "file", "material", "when"}:
                raise StudyError(f"{key}.{extra}: a mask fills the cell. Remove this key.")
            with _blamed_on(f"{key}.file"):
                if not isinstance(shape.get("file"), str):
                    raise InputError("missing. Name a 0/1 table or an image.")
                yield shape["file"], Mask.pack(read_mask(folder / shape["file"]))


def _check_parameters(study: Study) -> None:
    array, columns = study.spec.cell.array, {*BOOKKEEPING, *study.outputs}
    for name, parameter in study.spec.parameters.items():
        if name in columns:
            raise StudyError(f"parameters.{name}: a dataset has a column of that name. Rename it.")
        if parameter.shape and parameter.shape != (array and array.shape):
            raise StudyError(
                f"parameters.{name}.shape: an array parameter has one value for each site. "
                f"Set cell.array.shape to {list(parameter.shape)}."
            )


def _shape_count(spec: StudySpec) -> int:
    sites = math.prod(spec.cell.array.shape) if spec.cell.array else 1
    return sum(sites * len(layer.shapes) for layer in spec.cell.layers)


def _check_size(study: Study) -> None:
    """Refuse a study whose structures or rows are too large, before any of them is drawn."""
    if (shapes := _shape_count(study.spec)) > MAX_SHAPES:
        raise StudyError(
            f"cell: each structure has {shapes:,} shapes, and would take about "
            f"{shapes * SECONDS_PER_SHAPE:,.0f} s merely to draw. The limit is {MAX_SHAPES:,}. "
            "Simulate a smaller array; `design hologram` and `design metalens` lay out large ones."
        )
    if (size := 4 * study.output_count) > MAX_ROW_BYTES:
        raise StudyError(
            f"outputs: each structure's results would take {size >> 20:,} MB, and the limit is "
            f"{MAX_ROW_BYTES >> 20} MB. Use fewer wavelengths, orders or outputs."
        )


def _probes(study: Study) -> Real:
    """Points that between them show the ranges' extremes and a typical structure."""
    space = study.space
    most = PROBED_SHAPES // max(1, _shape_count(study.spec))
    inner = sample(space, max(1, min(2 if study.spec.cell.array else PROBES, most - 2)))
    corners = [space.bounds]
    if not study.spec.cell.array and 2 * space.size <= min(most, MAX_EXTREMES):
        for column in range(space.size):
            corners.append(np.tile(inner[0], (2, 1)))
            corners[-1][:, column] = space.bounds[:, column]
    extremes = np.vstack(corners)[: None if space.size else 0]
    return np.vstack([inner, extremes[space.feasible(extremes)]])


def _envelope(scenes: list[Scene]) -> Envelope:
    own = [scene.envelope for scene in scenes]
    px, py = np.max([e.period for e in own], axis=0).tolist()
    thicknesses = tuple(np.max([e.thicknesses for e in own], axis=0).tolist())
    along_x, along_y = np.all([e.uniform for e in own], axis=0).tolist()
    features = [e.feature for e in own if np.isfinite(e.feature)] or [max(px, py)]
    return Envelope((px, py), thicknesses, float(f"{np.median(features):.3g}"), (along_x, along_y))


def _check_conductors(scenes: list[Scene], conductance: dict[str, float]) -> None:
    """A good conductor is simulated as a perfect one, which holds only if it is opaque."""
    for at, layer in (pair for scene in scenes for pair in enumerate(scene.layers)):
        for medium in layer.media:
            if medium.pec and conductance.get(medium.name, np.inf) * layer.thickness < OPAQUE:
                raise StudyError(
                    f"cell.layers[{at}].thickness: {layer.thickness:g} of {medium.name} lets light "
                    "through, but is too thin for the grid. Use `pec` for a perfect sheet, or a "
                    "thicker layer of a poorer conductor with the same sheet resistance."
                )


def _check_light(scene: Scene, spec: StudySpec) -> None:
    light, unit = scene.light, spec.unit
    shortest, longest = min(light.wavelengths), max(light.wavelengths)
    # A uniform layer is solved exactly, however thick it is.
    size = max(*scene.period, sum(layer.thickness for layer in scene.layers if layer.regions))
    patterned = not all(scene.envelope.uniform)
    if size > MAX_RATIO * shortest or (
        patterned and longest > 5 * MAX_RATIO * max(size, scene.height)
    ):
        wavelength = shortest if size > shortest else longest
        raise StudyError(
            f"light: a wavelength of {wavelength:g} {unit} does not suit a cell {size:g} {unit} "
            f"across; this looks like a unit mistake. Give every length and wavelength in {unit}."
        )
    if (step := spec.solver.step) and max(scene.period) / step > MAX_GRID_SIDE:
        nx, ny = (period / step for period in scene.period)
        raise StudyError(
            f"solver.step: a step of {step:g} {unit} would need {nx:.2g} by {ny:.2g} grid cells in "
            f"each plane, and the limit is {MAX_GRID_SIDE:,} a side. Raise it, or check its unit."
        )
    source = scene.source
    index = source.index(light.omega)
    if source.pec or (index.imag > 1e-3 * index.real).any():
        raise StudyError(
            f"cell.{light.side}: the light comes from {source.name}, which absorbs it. "
            "Use a transparent material there, or change light.from."
        )

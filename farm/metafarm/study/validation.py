"""Refuses a study that is well formed, but that cannot be simulated or has a mistake of units."""

import math
from collections.abc import Mapping

import numpy as np

from metafarm.errors import StudyError
from metafarm.scene import Medium, Scene
from metafarm.study.spec import StudySpec
from metafarm.study.study import Study

MAX_RATIO = 200  # between the cell's size and the wavelength, either way
OPAQUE = 500  # a sheet's conductance, over that of free space; it passes 0.4% of the field
TRANSPARENT = 1e-3  # the largest k / n of a medium that the light may come from
THICK = 10  # wavelengths; a thinner substrate would show its fringes in any spectrometer
MAX_SHAPES = 10_000  # in one structure, over all of its layers and sites
SECONDS_PER_SHAPE = 4e-4
MAX_GRID_SIDE = 1_000_000
MAX_ROW_BYTES = 256 << 20
BOOKKEEPING = ("id", "derived_from", "status", "solver", "cpu_seconds", "energy_error")


def shape_count(spec: StudySpec) -> int:
    """The number of shapes in one structure."""
    sites = math.prod(spec.cell.array.shape) if spec.cell.array else 1
    return sum(sites * len(layer.shapes) for layer in spec.cell.layers)


def check_before_drawing(study: Study) -> None:
    """Make the checks that need no scene."""
    _check_parameters(study)
    _check_size(study)


def check_scenes(spec: StudySpec, scenes: list[Scene], conductance: Mapping[str, float]) -> None:
    """Check a study's scenes at a few points, of which the first is a typical one."""
    _check_units(scenes[0], spec)
    for scene in scenes:
        _check_half_spaces(scene)
        _check_substrate(scene, spec.unit)
        _check_conductors(scene, conductance)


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


def _check_size(study: Study) -> None:
    """Refuse a study whose structures or rows are too large."""
    if (shapes := shape_count(study.spec)) > MAX_SHAPES:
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


def _check_units(scene: Scene, spec: StudySpec) -> None:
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


def _check_half_spaces(scene: Scene) -> None:
    side, slab = scene.light.side, scene.substrate
    outside = {"cell.below": scene.below, "cell.above": scene.above}
    outside |= {"cell.substrate.behind": slab.behind} if slab else {}
    for key, medium in outside.items():
        if medium.anisotropic:
            raise StudyError(
                f"{key}: {medium.name} is anisotropic, which only a layer or a shape may be. "
                "Make it a layer, on an isotropic material."
            )
    crossed = [f"cell.{side}", *(["cell.substrate.behind"] if slab and slab.side == side else [])]
    for key in crossed:
        if _absorbs(outside[key], scene):
            raise StudyError(
                f"{key}: the light comes from {outside[key].name}, which absorbs it. "
                "Use a transparent material there, or change light.from."
            )


def _absorbs(medium: Medium, scene: Scene) -> bool:
    index = medium.index(scene.light.omega)
    return medium.pec or bool((index.imag > TRANSPARENT * index.real).any())


def _check_substrate(scene: Scene, unit: str) -> None:
    if not (slab := scene.substrate):
        return
    medium, longest = getattr(scene, slab.side), max(scene.light.wavelengths)
    if medium.pec or medium == slab.behind:
        raise StudyError(
            f"cell.substrate: cell.{slab.side} is {medium.name}, so no light meets a back face "
            f"there. Give cell.{slab.side} the substrate's material, or change substrate.side."
        )
    if slab.thickness < THICK * longest:
        raise StudyError(
            f"cell.substrate.thickness: {slab.thickness:g} {unit} is under {THICK} wavelengths of "
            f"{longest:g} {unit}, so light in it stays coherent. Give the thickness in {unit}, or "
            "make so thin a slab one of the layers."
        )


def _check_conductors(scene: Scene, conductance: Mapping[str, float]) -> None:
    """A good conductor is simulated as a perfect one, which holds only if it is opaque."""
    for at, layer in enumerate(scene.layers):
        for medium in layer.media:
            if medium.pec and conductance.get(medium.name, np.inf) * layer.thickness < OPAQUE:
                raise StudyError(
                    f"cell.layers[{at}].thickness: {layer.thickness:g} of {medium.name} lets light "
                    "through, but is too thin for the grid. Use `pec` for a perfect sheet, or a "
                    "thicker layer of a poorer conductor with the same sheet resistance."
                )

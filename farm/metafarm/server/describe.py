"""Describes a study, one structure and a run's progress, as the API returns them."""

from dataclasses import asdict
from typing import Any

import shapely

from metafarm.common.arrays import Real
from metafarm.common.storage import Folder
from metafarm.formats.measured_error import MeasuredError
from metafarm.run.summary import last_run
from metafarm.scene import Layer
from metafarm.study import Study
from metafarm.study.outputs import POWERS

SLICES = 12  # vertical-walled slices in which a layer with sloped walls is drawn
POWER = "fraction of the incident power"
OUTLINE_TOLERANCE = 2e-4  # as a share of the period; less than a pixel in the cell's picture


def describe_study(study: Study, metadata: dict[str, Any]) -> dict[str, Any]:
    """Describe a study. This is the part that a dataset's and a model's descriptions share."""
    values, name, unit = study.axis
    units = {"cpu_seconds": "s", "length": study.spec.unit, "angle": "degree"}
    units |= {
        column: POWER if output.quantity in POWERS else "amplitude"
        for column, output in study.outputs.items()
    }
    for column, line in study.resonance_columns.items():
        units[column] = {"wavelength": study.spec.unit, "q": "1", "depth": POWER}[line.quantity]
    shared = ("unit", "wavelengths", "grazing_wavelengths", "conventions", "solver", "created_by")
    return {key: metadata[key] for key in shared} | {
        "study": study.spec.model_dump(mode="json", exclude_none=True),
        "units": units,
        "axis": {"name": name, "unit": unit, "values": values.tolist()},
        "outputs": list(study.outputs),
        "resonance_columns": list(study.resonance_columns),
        "main_output": study.main_output,
    }


def describe_structure(study: Study, point: Real) -> dict[str, Any]:
    """Describe the layers, bottom to top. A region's rings are filled by the even-odd rule.

    A layer with sloped walls has its regions at the foot, and also `slices` with vertical walls.
    """
    scene = study.scene(point)

    def rings(outline: shapely.Geometry) -> list[Any]:
        parts = shapely.get_parts(outline.simplify(OUTLINE_TOLERANCE * max(scene.period)))
        return [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(parts)]

    def described(layer: Layer) -> dict[str, Any]:
        regions = [{"material": r.medium.name, "rings": rings(r.outline)} for r in layer.regions]
        own = {"thickness": layer.thickness, "fill": layer.fill.name, "regions": regions}
        slices = layer.staircase(SLICES, scene.period) if layer.sloped else ()
        return own | ({"slices": [*map(described, slices)]} if slices else {})

    light, slab = scene.light, scene.substrate
    return {
        "unit": study.spec.unit,
        "period": scene.period,
        "below": scene.below.name,
        "above": scene.above.name,
        "materials": [medium.name for medium in scene.media],
        "layers": [*map(described, scene.layers)],
        "lattice": study.spec.cell.lattice,
        "light": {"from": light.side, "angle": light.angle, "azimuth": light.azimuth},
        "crystal_angles": {
            medium.name: medium.turn for medium in scene.media if medium.anisotropic
        },
        "substrate": slab
        and {"side": slab.side, "thickness": slab.thickness, "behind": slab.behind.name},
    }


def describe_error(folder: Folder) -> dict[str, Any] | None:
    """Give a dataset's measured error as figures, if it has any, and as a `description`."""
    error = MeasuredError.load(folder)
    return (error.summary() or {}) | {"description": error.describe()} if error else None


def describe_run(folder: Folder) -> dict[str, Any] | None:
    run = last_run(folder)
    return asdict(run) | {"done": run.done, "failed": run.failed} if run else None

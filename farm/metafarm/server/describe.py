"""What the API says of a study, of one structure, and of a run's progress."""

from dataclasses import asdict
from typing import Any

import shapely

from metafarm.common.arrays import Real
from metafarm.common.storage import Folder
from metafarm.run.summary import last_run
from metafarm.study import Study
from metafarm.study.outputs import POWERS

DETAIL = 2e-4  # of the period: finer than a pixel in a picture of the cell


def describe_study(study: Study, metadata: dict[str, Any]) -> dict[str, Any]:
    """The part that a dataset and a model have in common."""
    values, name, unit = study.axis
    units = {"cpu_seconds": "s", "length": study.spec.unit, "angle": "degree"}
    units |= {
        column: "fraction of the incident power" if output.quantity in POWERS else "amplitude"
        for column, output in study.outputs.items()
    }
    shared = ("unit", "wavelengths", "grazing_wavelengths", "conventions", "solver", "created_by")
    return {key: metadata[key] for key in shared} | {
        "study": study.spec.model_dump(mode="json", exclude_none=True),
        "units": units,
        "axis": {"name": name, "unit": unit, "values": values.tolist()},
        "outputs": list(study.outputs),
        "main_output": study.main_output,
    }


def describe_structure(study: Study, point: Real) -> dict[str, Any]:
    """The layers, bottom to top. A region's rings are filled by the even-odd rule."""
    scene = study.scene(point)

    def rings(outline: shapely.Geometry) -> list[Any]:
        parts = shapely.get_parts(outline.simplify(DETAIL * max(scene.period)))
        return [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(parts)]

    layers = [
        {
            "thickness": layer.thickness,
            "fill": layer.fill.name,
            "regions": [
                {"material": r.medium.name, "rings": rings(r.outline)} for r in layer.regions
            ],
        }
        for layer in scene.layers
    ]
    return {
        "unit": study.spec.unit,
        "period": scene.period,
        "below": scene.below.name,
        "above": scene.above.name,
        "materials": [medium.name for medium in scene.media],
        "layers": layers,
    }


def describe_run(folder: Folder) -> dict[str, Any] | None:
    run = last_run(folder)
    return asdict(run) | {"done": run.done, "failed": run.failed} if run else None

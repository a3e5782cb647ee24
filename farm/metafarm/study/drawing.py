"""Builds the scene of one point from the study file's cell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from shapely import Geometry, Polygon

from metafarm.common.arrays import Pair, Real
from metafarm.common.errors import StudyError
from metafarm.scene import Layer, Light, Macrocell, Medium, Scene, paint
from metafarm.scene.regions import Region, moved
from metafarm.scene.shapes import Shape
from metafarm.study.expressions import Evaluator
from metafarm.study.messages import explain, suggestion
from metafarm.study.space import Space
from metafarm.study.spec import CellSpec

_SHAPE: TypeAdapter[Shape] = TypeAdapter(Shape)
# Turns a layer's shapes, its fill and the period into the area of each material.
Painter = Callable[[list[tuple[Geometry, Medium]], Medium, Pair], tuple[Region, ...]]


@dataclass(frozen=True)
class Drawing:
    cell: CellSpec
    space: Space
    light: Light
    media: Mapping[str, Medium]
    masks: Mapping[str, Geometry]  # by file name, on the unit square

    def scene(self, point: Real, painter: Painter = paint) -> Scene:
        cell = self.cell
        nx, ny = cell.array.shape if cell.array else (1, 1)
        sites = [Evaluator(values) for values in self.space.sites(point, nx * ny)]
        # What the whole cell shares cannot depend on a value that differs from site to site.
        scalars = {n: v for n, v in sites[0].values.items() if not self.space.parameters[n].shape}
        shared = Evaluator(scalars) if cell.array else sites[0]
        px, py = (
            _length(shared, cell.period[at], f"cell.period[{at}]", zero=False) for at in (0, 1)
        )
        offsets = [
            ((i - (nx - 1) / 2) * px, (j - (ny - 1) / 2) * py) for j in range(ny) for i in range(nx)
        ]
        period = (nx * px, ny * py)
        below, above = (
            self._medium(cell.below, "cell.below"),
            self._medium(cell.above, "cell.above"),
        )

        layers, anchors = [], []
        for at, layer in enumerate(cell.layers):
            key = f"cell.layers[{at}]"
            fill = self._medium(layer.material, f"{key}.material") if layer.material else above
            coats = []
            for number, shape in enumerate(layer.shapes):
                name = f"{key}.shapes[{number}]"
                medium = self._medium(shape.get("material"), f"{name}.material")
                for evaluate, (x, y) in zip(sites, offsets, strict=True):
                    outline, center = self._outline(shape, evaluate, (px, py), name)
                    coats.append((moved(outline, np.eye(2), (x, y)) if x or y else outline, medium))
                    if not outline.is_empty:
                        anchors.append((center[0] + x, center[1] + y))
            thickness = _length(shared, layer.thickness, f"{key}.thickness", zero=True)
            layers.append(Layer(thickness, fill, painter(coats, fill, period)))
        macrocell = Macrocell(cell.array.shape, cell.array.readout) if cell.array else None
        return Scene(period, below, above, tuple(layers), self.light, macrocell, tuple(anchors))

    def _medium(self, name: Any, key: str) -> Medium:
        if name is None:
            raise StudyError(f"{key}: missing. Add one of: {', '.join(self.media)}.")
        if not isinstance(name, str) or name not in self.media:
            remedy = suggestion(str(name), self.media, "one that `materials` defines")
            raise StudyError(f"{key}: unknown material {name!r}. {remedy}")
        return self.media[name]

    def _outline(
        self, shape: dict[str, Any], evaluate: Evaluator, pitch: Pair, key: str
    ) -> tuple[Geometry, Pair]:
        """A shape that does not exist here is empty, so that every point has the same materials."""
        if not evaluate(str(shape.get("when", 1)), f"{key}.when"):
            return Polygon(), (0.0, 0.0)
        if shape.get("type") == "mask":
            return moved(self.masks[shape["file"]], np.diag(pitch)), (0.0, 0.0)
        values = {
            name: value if name == "type" else _numbers(value, evaluate, f"{key}.{name}")
            for name, value in shape.items()
            if name not in ("material", "when")
        }
        try:
            drawn = _SHAPE.validate_python(values)
        except ValidationError as error:
            raise explain(error, key, skip=1) from None
        return drawn.outline(), drawn.center


def _numbers(value: Any, evaluate: Evaluator, key: str) -> Any:
    if isinstance(value, list | tuple):
        return [_numbers(item, evaluate, f"{key}[{at}]") for at, item in enumerate(value)]
    if isinstance(value, dict):
        return {name: _numbers(item, evaluate, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, bool):
        raise StudyError(f"{key}: must be a number or an expression, not {value}.")
    return evaluate(value, key) if isinstance(value, str) else value


def _length(evaluate: Evaluator, text: str, key: str, *, zero: bool) -> float:
    value = evaluate(text, key)
    if value < 0 or (value == 0 and not zero):
        raise StudyError(f"{key}: is {value:g}. Make it {'zero or more' if zero else 'positive'}.")
    return value

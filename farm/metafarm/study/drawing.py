"""Builds the scene of one point, by evaluating the study file's cell, materials and light there."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from shapely import Geometry, Polygon

from metafarm.common.arrays import Pair, Real
from metafarm.errors import StudyError
from metafarm.scene import AIR, Layer, Light, Macrocell, Medium, Scene, Substrate, paint
from metafarm.scene.regions import Region, moved
from metafarm.scene.shapes import Shape
from metafarm.study.expressions import Evaluator
from metafarm.study.media import medium_at
from metafarm.study.messages import explain, suggestion
from metafarm.study.space import Space
from metafarm.study.spec import LayerSpec, StudySpec
from metafarm.study.values import ANY, INCIDENCE, NOT_NEGATIVE, POSITIVE, SIDEWALL

_SHAPE: TypeAdapter[Shape] = TypeAdapter(Shape)
# Turns a layer's shapes, its fill and the period into the area of each material.
Painter = Callable[[list[tuple[Geometry, Medium]], Medium, Pair], tuple[Region, ...]]
Site = tuple[Evaluator, Pair]  # the parameters' values at a site, and the site's centre


@dataclass(frozen=True)
class Drawing:
    """What is needed to draw any point of one study.

    Attributes:
        light: What the light of all points has in common.
        media: Each material by name, as it was looked up.
        masks: Each mask's outline on the unit square, by file name.
    """

    spec: StudySpec
    space: Space
    light: Light
    media: Mapping[str, Medium]
    masks: Mapping[str, Geometry]

    def scene(self, point: Real, painter: Painter = paint, *, one_site: bool = False) -> Scene:
        """Return the scene at `point`. `one_site` leaves out a hexagonal lattice's second site."""
        cell, shared = self.spec.cell, self.space.evaluator(point)
        px, py = (POSITIVE.at(cell.period[at], shared, f"cell.period[{at}]") for at in (0, 1))
        period, sites = self._sites(point, shared, (px, py))
        media = self._media(shared)
        below, above = (_named(media, getattr(cell, s), f"cell.{s}") for s in ("below", "above"))
        layers, anchors = [], []
        for at, layer in enumerate(cell.layers):
            key = f"cell.layers[{at}]"
            fill = _named(media, layer.material, f"{key}.material") if layer.material else above
            coats = []
            for number, shape in enumerate(layer.shapes):
                name = f"{key}.shapes[{number}]"
                medium = _named(media, shape.get("material"), f"{name}.material")
                for evaluate, (x, y) in sites[:1] if one_site and cell.hexagonal else sites:
                    outline, center = self._outline(shape, evaluate, (px, py), name)
                    coats.append((moved(outline, np.eye(2), (x, y)) if x or y else outline, medium))
                    if not outline.is_empty:
                        anchors.append((center[0] + x, center[1] + y))
            layers.append(_layer(layer, fill, painter(coats, fill, period), above, shared, key))
        return Scene(
            period,
            below,
            above,
            tuple(layers),
            self._light(shared),
            Macrocell(cell.array.shape, cell.array.readout) if cell.array else None,
            tuple(anchors),
            hexagonal=cell.hexagonal,
            substrate=self._substrate(media, shared),
        )

    def _sites(self, point: Real, shared: Evaluator, pitch: Pair) -> tuple[Pair, list[Site]]:
        """The size of the rectangle that is simulated, and the sites within it."""
        cell, (px, py) = self.spec.cell, pitch
        if cell.hexagonal:
            height = math.sqrt(3) * px
            return (px, height), [(shared, (0.0, 0.0)), (shared, (px / 2, height / 2))]
        if not cell.array:
            return pitch, [(shared, (0.0, 0.0))]
        nx, ny = cell.array.shape
        centers = [
            ((i - (nx - 1) / 2) * px, (j - (ny - 1) / 2) * py) for j in range(ny) for i in range(nx)
        ]
        values = map(Evaluator, self.space.sites(point, nx * ny))
        return (nx * px, ny * py), list(zip(values, centers, strict=True))

    def _media(self, evaluate: Evaluator) -> dict[str, Medium]:
        return dict(self.media) | {
            name: medium_at(spec, self.media[name], np.array(self.light.wavelengths), evaluate)
            for name, spec in self.spec.materials.items()
            if spec.varies
        }

    def _light(self, evaluate: Evaluator) -> Light:
        light = self.spec.light
        if not light.varies:
            return self.light
        angle = INCIDENCE.at(light.angle, evaluate, "light.angle")
        azimuth = ANY.at(light.azimuth, evaluate, "light.azimuth")
        return replace(self.light, angle=angle, azimuth=azimuth)

    def _substrate(self, media: Mapping[str, Medium], evaluate: Evaluator) -> Substrate | None:
        if not (slab := self.spec.cell.substrate):
            return None
        thickness = POSITIVE.at(slab.thickness, evaluate, "cell.substrate.thickness")
        return Substrate(slab.side, thickness, _named(media, slab.behind, "cell.substrate.behind"))

    def _outline(
        self, shape: dict[str, Any], evaluate: Evaluator, pitch: Pair, key: str
    ) -> tuple[Geometry, Pair]:
        """Return a shape's outline and centre.

        A shape whose `when` is false is empty, so that every point has the same list of regions.
        """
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


def _layer(
    spec: LayerSpec,
    fill: Medium,
    regions: tuple[Region, ...],
    above: Medium,
    evaluate: Evaluator,
    key: str,
) -> Layer:
    """The study file measures a sidewall inside the solid, and a `Layer` inside its regions."""
    thickness = NOT_NEGATIVE.at(spec.thickness, evaluate, f"{key}.thickness")
    sidewall = SIDEWALL.at(spec.sidewall, evaluate, f"{key}.sidewall")
    holes = fill != AIR and all(region.medium in (AIR, above) for region in regions)
    return Layer(thickness, fill, regions, 180 - sidewall if holes else sidewall)


def _named(media: Mapping[str, Medium], name: Any, key: str) -> Medium:
    if name is None:
        raise StudyError(f"{key}: missing. Add one of: {', '.join(media)}.")
    if not isinstance(name, str) or name not in media:
        remedy = suggestion(str(name), media, "one that `materials` defines")
        raise StudyError(f"{key}: unknown material {name!r}. {remedy}")
    return media[name]


def _numbers(value: Any, evaluate: Evaluator, key: str) -> Any:
    """The value of a shape's key, with every expression in it evaluated."""
    if isinstance(value, list | tuple):
        return [_numbers(item, evaluate, f"{key}[{at}]") for at, item in enumerate(value)]
    if isinstance(value, dict):
        return {name: _numbers(item, evaluate, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, bool):
        raise StudyError(f"{key}: must be a number or an expression, not {value}.")
    return evaluate(value, key) if isinstance(value, str) else value

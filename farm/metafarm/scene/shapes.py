"""The outlines that a patterned layer is drawn with."""

from functools import cache
from typing import Annotated, Literal, Self

import numpy as np
import shapely
from pydantic import (
    Field,
    NonNegativeFloat,
    model_validator,
)
from shapely import Geometry

from metafarm.common.arrays import Flags, Pair, Real
from metafarm.common.strict import Spec

Size = tuple[NonNegativeFloat, NonNegativeFloat]
CORNERS = 96  # of the polygon that stands for a circle; its radius is then within 0.04%


class _Shape(Spec):
    center: Pair = (0.0, 0.0)
    angle: float = 0.0  # degrees, counter-clockwise about `center`

    def _placed(self, points: Real, *, turn: float | None = None) -> Geometry:
        """The polygon through `points`, turned by `angle` or `turn`, and moved to `center`."""
        angle = np.radians(self.angle if turn is None else turn)
        cos, sin = np.cos(angle), np.sin(angle)
        outline = shapely.polygons(points @ np.array([[cos, sin], [-sin, cos]]) + self.center)
        return outline if outline.area > 0 else shapely.Polygon()

    def _box(self, size: Pair) -> Geometry:
        return self._placed(_SQUARE * size)

    def _disc(self, diameter: float) -> Geometry:
        return self._placed(_unit_circle() * diameter, turn=0)


class Rectangle(_Shape):
    """A rectangle, whose `size` is its full lengths along x and y."""

    type: Literal["rectangle"] = "rectangle"
    size: Size

    def outline(self) -> Geometry:
        return self._box(self.size)


class Ellipse(_Shape):
    """An ellipse, whose `size` is its full axes along x and y."""

    type: Literal["ellipse"] = "ellipse"
    size: Size

    def outline(self) -> Geometry:
        if self.size[0] == self.size[1]:
            return self._disc(self.size[0])
        return self._placed(_unit_circle() * self.size)


class Circle(_Shape):
    type: Literal["circle"] = "circle"
    diameter: NonNegativeFloat

    def outline(self) -> Geometry:
        return self._disc(self.diameter)


class Gap(Spec):
    """A straight cut through one side of a ring or frame, `angle` degrees from its x axis."""

    width: NonNegativeFloat
    angle: float = 0.0


class _Loop(_Shape):
    gaps: tuple[Gap, ...] = ()

    def _cut(self, outer: Geometry, inner: Geometry, reach: float) -> Geometry:
        """The area between two outlines, less the gaps, which run `reach` out from the centre."""
        loop = outer.difference(inner)
        for gap in self.gaps:
            slit = (_SQUARE + np.array([0.5, 0])) * (reach, gap.width)
            loop = loop.difference(self._placed(slit, turn=self.angle + gap.angle))
        return loop

    def _check_order(self, inner: str, outer: str) -> Self:
        low, high = getattr(self, inner), getattr(self, outer)
        if low > high:
            raise ValueError(f"{inner} ({low:g}) exceeds {outer} ({high:g}). Make {outer} larger")
        return self


class Ring(_Loop):
    """A circular ring, which `gaps` may split."""

    type: Literal["ring"] = "ring"
    inner_radius: NonNegativeFloat
    outer_radius: NonNegativeFloat

    @model_validator(mode="after")
    def _has_width(self) -> Self:
        return self._check_order("inner_radius", "outer_radius")

    def outline(self) -> Geometry:
        outer, inner = 2 * self.outer_radius, 2 * self.inner_radius
        return self._cut(self._disc(outer), self._disc(inner), outer)


class Frame(_Loop):
    """A square ring, which `gaps` may split."""

    type: Literal["frame"] = "frame"
    inner_size: NonNegativeFloat
    outer_size: NonNegativeFloat

    @model_validator(mode="after")
    def _has_width(self) -> Self:
        return self._check_order("inner_size", "outer_size")

    def outline(self) -> Geometry:
        outer, inner = self.outer_size, self.inner_size
        return self._cut(self._box((outer, outer)), self._box((inner, inner)), outer)


class Polygon(_Shape):
    """A polygon that does not cross itself."""

    type: Literal["polygon"] = "polygon"
    vertices: tuple[Pair, ...] = Field(min_length=3)  # measured from `center`

    @model_validator(mode="after")
    def _is_simple(self) -> Self:
        outline = shapely.Polygon(self.vertices)
        if not outline.is_valid:
            raise ValueError(
                f"the vertices do not enclose one area ({shapely.is_valid_reason(outline)}). "
                "List them in order round the outline"
            )
        return self

    def outline(self) -> Geometry:
        return self._placed(np.array(self.vertices))


Shape = Annotated[
    Rectangle | Ellipse | Circle | Ring | Frame | Polygon, Field(discriminator="type")
]


def mask_outline(table: Flags) -> Geometry:
    """Outline the true pixels of `table[i, j]`, which covers a unit square about the origin."""
    change = np.diff(table.astype(np.int8), axis=1, prepend=0, append=0)
    (column, start), (_, stop) = np.nonzero(change == 1), np.nonzero(change == -1)
    merged = shapely.union_all(shapely.box(column, start, column + 1, stop)).simplify(0)
    return shapely.transform(merged, lambda points: points / table.shape - 0.5)


_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


@cache
def _unit_circle() -> Real:
    """A polygon with the area of a circle of diameter 1."""
    turn = 2 * np.pi / CORNERS
    angles = turn * np.arange(CORNERS)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * np.sqrt(turn / np.sin(turn)) / 2

"""One layer of a cell, whose walls are vertical or sloped."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from metafarm.common.arrays import Pair
from metafarm.scene.medium import Medium
from metafarm.scene.offsets import inset
from metafarm.scene.regions import Region

VERTICAL = 90.0


@dataclass(frozen=True)
class Layer:
    """A slab of `fill`, with regions of other materials running through it.

    Attributes:
        regions: Their outlines at the layer's foot, which is its bottom face.
        sidewall: The angle between the foot and the walls, in degrees, measured inside the regions.
            Below 90 the regions narrow away from the foot, and above 90 they widen. Only the walls
            between a region and the fill slope; those between two regions stay vertical.
        upside_down: The foot is the top face, as it is after `Scene.lit_from_below`.
    """

    thickness: float
    fill: Medium
    regions: tuple[Region, ...] = ()
    sidewall: float = VERTICAL
    upside_down: bool = False

    @property
    def media(self) -> tuple[Medium, ...]:
        return (self.fill, *(region.medium for region in self.regions))

    @property
    def sloped(self) -> bool:
        return self.sidewall != VERTICAL and bool(self.regions) and self.thickness > 0

    @property
    def wall_run(self) -> float:
        """How far a wall moves sideways between the two faces. It is negative for an overhang."""
        return self.thickness / math.tan(math.radians(self.sidewall)) if self.sloped else 0.0

    def section(self, height: float, period: Pair) -> tuple[Region, ...]:
        """Return the regions at `height` above the bottom face. Some may have become empty."""
        if not self.sloped:
            return self.regions
        share = height / self.thickness
        return inset(
            self.regions, self.wall_run * (1 - share if self.upside_down else share), period
        )

    def staircase(self, slices: int, period: Pair) -> tuple[Layer, ...]:
        """Return equal slices with vertical walls, bottom to top, each cut at its mid-height."""
        step = self.thickness / slices
        heights = ((at + 0.5) * step for at in range(slices))
        return tuple(Layer(step, self.fill, self.section(z, period)) for z in heights)

    def flipped(self) -> Self:
        """Return the layer's mirror image in z."""
        return replace(self, upside_down=not self.upside_down) if self.sloped else self

    def with_media(self, new: Callable[[Medium], Medium]) -> Self:
        regions = tuple(Region(new(region.medium), region.outline) for region in self.regions)
        return replace(self, fill=new(self.fill), regions=regions)

"""E and H on chosen planes through a cell."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from metafarm.common.arrays import Complex, Real


@dataclass(frozen=True)
class Cut:
    """The plane on which `axis` equals `position`. z is 0 at the foot of the lowest layer.

    A vertical cut reaches `margin` into both half-spaces.
    """

    axis: Literal["x", "y", "z"]
    position: float
    margin: float = 0.0

    def reach(self, height: float) -> tuple[float, float]:
        """How far below and above the layers the grid must go."""
        if self.axis == "z":
            return max(0.0, -self.position), max(0.0, self.position - height)
        return self.margin, self.margin

    def flipped(self, height: float) -> Cut:
        return Cut("z", height - self.position) if self.axis == "z" else self

    def transposed(self) -> Cut:
        if self.axis == "z":
            return self
        return Cut("y" if self.axis == "x" else "x", self.position, self.margin)


@dataclass(frozen=True)
class FieldMap:
    """Fields as [wavelength, component, row, column], for an incident |E| of 1.

    H is multiplied by the impedance of free space. Rows run along z in a vertical cut, and along y
    in a horizontal one.
    """

    cut: Cut
    rows: Real
    columns: Real
    e: Complex
    h: Complex

    def flipped(self, height: float) -> Self:
        """The same fields in a scene that is mirrored in z. H is an axial vector."""
        sign = np.array([1, 1, -1])[:, None, None]
        rows, e, h = self.rows, self.e * sign, -self.h * sign
        if self.cut.axis != "z":
            rows, e, h = height - rows[::-1], e[:, :, ::-1], h[:, :, ::-1]
        return type(self)(self.cut.flipped(height), rows, self.columns, e, h)

    def transposed(self) -> Self:
        e, h = self.e[:, [1, 0, 2]], -self.h[:, [1, 0, 2]]
        if self.cut.axis == "z":
            return type(self)(self.cut, self.columns, self.rows, e.swapaxes(2, 3), h.swapaxes(2, 3))
        return type(self)(self.cut.transposed(), self.rows, self.columns, e, h)

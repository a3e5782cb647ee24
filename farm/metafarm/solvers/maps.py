"""E and H on chosen planes through a cell."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from metafarm.common.arrays import Complex, Real


@dataclass(frozen=True)
class Cut:
    """A plane through the cell, on which the fields are wanted.

    Attributes:
        axis: The axis that the plane is perpendicular to: "x", "y" or "z".
        position: The plane's coordinate along that axis, in the study's unit. x and y are 0 at the
            cell's centre, and z is 0 at the foot of the lowest layer.
        margin: How far a vertical cut reaches into each half-space, in the study's unit.
    """

    axis: Literal["x", "y", "z"]
    position: float
    margin: float = 0.0

    def reach(self, height: float) -> tuple[float, float]:
        """Return how far the cut extends below and above the layers.

        Args:
            height: The total thickness of the layers.
        """
        if self.axis == "z":
            return max(0.0, -self.position), max(0.0, self.position - height)
        return self.margin, self.margin

    def flipped(self, height: float) -> Cut:
        """Return the same cut in a scene that is mirrored in z.

        Args:
            height: The total thickness of the layers.
        """
        return Cut("z", height - self.position) if self.axis == "z" else self

    def transposed(self) -> Cut:
        """Return the same cut in a scene whose x and y are exchanged."""
        if self.axis == "z":
            return self
        return Cut("y" if self.axis == "x" else "x", self.position, self.margin)


@dataclass(frozen=True)
class FieldMap:
    """E and H on one cut, for an incident |E| of 1.

    Attributes:
        cut: The plane that the fields lie on.
        rows: The coordinate of each row: z in a vertical cut, and y in a horizontal one.
        columns: The coordinate of each column: y in a cut across x, and otherwise x.
        e: The electric field, as [wavelength, (x, y, z), row, column].
        h: The magnetic field times the impedance of free space, in the same shape.
    """

    cut: Cut
    rows: Real
    columns: Real
    e: Complex
    h: Complex

    def flipped(self, height: float) -> Self:
        """Return the same fields in a scene that is mirrored in z.

        Args:
            height: The total thickness of the layers.
        """
        sign = np.array([1, 1, -1])[:, None, None]
        rows, e, h = self.rows, self.e * sign, -self.h * sign  # H is an axial vector
        if self.cut.axis != "z":
            rows, e, h = height - rows[::-1], e[:, :, ::-1], h[:, :, ::-1]
        return type(self)(self.cut.flipped(height), rows, self.columns, e, h)

    def transposed(self) -> Self:
        """Return the same fields in a scene whose x and y are exchanged."""
        e, h = self.e[:, [1, 0, 2]], -self.h[:, [1, 0, 2]]
        if self.cut.axis == "z":
            return type(self)(self.cut, self.columns, self.rows, e.swapaxes(2, 3), h.swapaxes(2, 3))
        return type(self)(self.cut.transposed(), self.rows, self.columns, e, h)

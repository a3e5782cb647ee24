"""The grid along x or y, with even or graded steps.

A graded axis is stepped as if its cells were equal. Each cell's ε and μ are scaled to make up for
its true size, which leaves Maxwell's equations as they were, so the kernels need not know of it.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from metafarm.common.arrays import Real

SLOPE = 0.25  # the share by which a graded step grows from one cell to the next


@dataclass(frozen=True)
class Axis:
    """`cells` cells that together span one period, from the node at `origin`.

    Attributes:
        step: The cells' mean size.
        uniform: Nothing varies along this axis, so the cells stand for any length.
        sizes: Each cell's size, if the axis is graded.
    """

    cells: int
    step: float
    origin: float = 0.0
    uniform: bool = False
    sizes: tuple[float, ...] = ()

    @property
    def period(self) -> float:
        return self.cells * self.step

    @property
    def smallest(self) -> float:
        return min(self.sizes, default=self.step)

    @property
    def effective_step(self) -> float:
        """The even step that would slow a long wave as much as these cells do."""
        return math.sqrt(np.power(self.sizes, 3).sum() / self.period) if self.sizes else self.step

    def nodes(self, offset: float = 0.0) -> Real:
        """The coordinates of the nodes, or with an `offset` of 0.5 those of the cells' middles."""
        return self.position(np.arange(self.cells) + offset)

    def position(self, index: Real) -> Real:
        """The coordinates at fractional node numbers, which may lie outside the period."""
        if not self.sizes:
            return self.origin + index * self.step
        laps, rest = np.divmod(index, self.cells)
        return laps * self.period + np.interp(rest, np.arange(self.cells + 1), self._edges())

    def index(self, position: Real | float) -> Real:
        """The inverse of `position`."""
        laps, rest = np.divmod(position - np.float64(self.origin), self.period)
        if not self.sizes:
            return laps * self.cells + rest / self.step
        numbers = np.arange(self.cells + 1)
        return laps * self.cells + np.interp(rest + self.origin, self._edges(), numbers)

    def stretch(self, offset: float) -> Real:
        """The size of the cell round each node (0) or midpoint (0.5), over the mean size."""
        if not self.sizes:
            return np.ones(1)
        sizes = np.array(self.sizes) / self.step
        return sizes if offset else (sizes + np.roll(sizes, 1)) / 2

    def _edges(self) -> Real:
        return self.origin + np.cumsum([0.0, *self.sizes])


def graded_axis(
    demands: Real, walls: Real, period: float, coarse: float, mirror: float | None, *, between: bool
) -> Axis:
    """An axis with an even number of cells, whose nodes lie on the walls.

    Args:
        demands: Rows of (from, to, step): the largest step that each stretch may have.
        walls: The coordinates that want a node, the most important first.
        coarse: The step far from all demands.
        mirror: The coordinate of a mirror plane, which the grid then shares.
        between: The mirror lies midway between two nodes, and not on one.
    """
    start, length = (walls[0], period) if mirror is None else (mirror, period / 2)
    spans = demands - [start, start, 0]
    spans[:, :2] -= np.floor(spans[:, :1] / period) * period
    spans = np.vstack([spans + np.array([lap, lap, 0]) * period for lap in (-1, 0, 1)])
    pins = [0.0, length]
    for wall in ((walls - start) % period).tolist():
        # Two walls that nearly line up would leave a cell so thin that it set the time step.
        room = 0.6 * wanted_steps(np.array([wall]), spans, coarse)[0]
        if wall < length and min(abs(wall - pin) for pin in pins) > room:
            pins.append(wall)
    halves = 0.5 * (between and mirror is not None)
    pieces = list(pairwise(sorted(pins)))
    extras = [halves * ((low == 0) + (high == length)) for low, high in pieces]
    cuts = [
        divide(*piece, spans, coarse, extra) for piece, extra in zip(pieces, extras, strict=True)
    ]
    if mirror is None and sum(map(len, cuts)) % 2:
        widest = int(np.argmax([high - low for low, high in pieces]))
        cuts[widest] = divide(*pieces[widest], spans, coarse, more=1)
    nodes = np.concatenate(cuts)
    if mirror is not None:
        images = nodes if halves else np.append(nodes[1:], length)
        nodes = np.concatenate([nodes, period - images[::-1]])
    sizes = np.diff(nodes, append=nodes[0] + period)
    return Axis(len(nodes), period / len(nodes), start + nodes[0], sizes=tuple(sizes.tolist()))


def wanted_steps(positions: Real, demands: Real, coarse: float) -> Real:
    """The largest step at each position that grows gently away from every demand."""
    low, high, step = demands.T[:, :, None]
    distance = np.maximum(np.maximum(low - positions, positions - high), 0)
    return (step + SLOPE * distance).min(axis=0, initial=coarse)


def divide(
    low: float, high: float, demands: Real, coarse: float, extra: float = 0.0, more: int = 0
) -> Real:
    """The nodes from `low` up to but without `high`, spaced as the demands ask.

    Args:
        extra: 0.5 for each end that is the middle of a cell. `low` is such an end if it is 0.
        more: How many cells to add to those that are needed.
    """
    finest = demands[:, 2].min(initial=coarse)
    points = np.linspace(low, high, min(math.ceil(4 * (high - low) / finest), 20_000) + 1)
    density = np.diff(points) / wanted_steps((points[1:] + points[:-1]) / 2, demands, coarse)
    needed = np.cumsum([0.0, *density])
    whole = max(math.ceil(needed[-1] - extra - 1e-6), 0 if extra else 1) + more
    first = 0.5 * (extra > 0 and low == 0)
    numbers = np.arange(first, whole + extra - 0.25)
    return np.interp(numbers * needed[-1] / (whole + extra), needed, points)

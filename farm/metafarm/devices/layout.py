"""An array of one study's cells, and the scene in which a solver simulates all of it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from shapely.affinity import rotate

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.devices.lattice import Lattice
from metafarm.errors import InputError
from metafarm.scene import Macrocell, Medium, Scene, paint
from metafarm.scene.regions import Region, moved
from metafarm.study import Study


@dataclass(frozen=True)
class Placed:
    """Some sites of an array, and the cell that stands on each.

    Attributes:
        places: Each site's centre, as [(x, y), site].
        cells: Each site's row in a table of the distinct cells' parameters.
        turns: The degrees by which each site's shapes are turned, counter-clockwise.
    """

    places: Real
    cells: Integers
    turns: Real

    def groups(self) -> Iterator[tuple[int, float, Real]]:
        """Yield each distinct cell and turn, with the places of its copies in their given order."""
        order = np.lexsort((self.turns, self.cells))
        cells, turns, places = self.cells[order], self.turns[order], self.places[:, order]
        starts = np.flatnonzero(np.diff(cells, prepend=-1) | (np.diff(turns, prepend=0) != 0))
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
            yield int(cells[start]), float(turns[start]), places[:, start:stop]


@dataclass(frozen=True)
class Layout:
    """A grid of sites on a study's lattice, centred on the origin, and each site's parameters.

    Attributes:
        study: The study of one cell.
        sites: The parameters as [y, x, parameter], with both axes ascending.
        turns: The degrees by which each site's shapes are turned, counter-clockwise. The axes of
            an anisotropic material do not turn with them.
        present: Which sites have a cell at all.
    """

    study: Study
    sites: Real
    turns: Real | float = 0.0
    present: Flags | bool = True

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice.of(self.study)

    @property
    def pitch(self) -> Real:
        return self.lattice.pitch

    @property
    def centers(self) -> Real:
        """Each site's centre, as [y, x, (x, y)]."""
        ny, nx = self.sites.shape[:2]
        return np.moveaxis(self.lattice.places((ny, nx), *np.indices((ny, nx))), 0, -1)

    def placed(self) -> tuple[Real, Placed]:
        """Return the distinct cells' parameters as [cell, parameter], and where each stands."""
        present, turns = (
            np.broadcast_to(a, self.sites.shape[:2]) for a in (self.present, self.turns)
        )
        points, cells = np.unique(self.sites[present], axis=0, return_inverse=True)
        return points, Placed(self.centers[present].T, cells.ravel(), turns[present].astype(float))

    def scene(
        self, wavelengths: tuple[float, ...], padding: int, split: int, readout: float
    ) -> Scene:
        """Return the whole array as one periodic scene.

        Args:
            wavelengths: Vacuum wavelengths, in the study's unit.
            padding: The number of empty sites to add on every side.
            split: The field is recorded at `split` by `split` places in each site.
            readout: The distance from the exit face at which it is recorded.
        """
        nx, ny = (n + 2 * padding for n in self.sites.shape[1::-1])
        if self.lattice.hexagonal and ny % 2 and not padding:
            raise InputError(f"A hexagonal array repeats after an even number of rows, not {ny}.")
        points, placed = self.placed()
        cell, period = self.study.scene(points[0]), (nx * self.pitch[0], ny * self.pitch[1])
        drawn = [self.study.whole_shapes(point) for point in points]
        outlines: dict[tuple[tuple[int, int], Medium], list[shapely.Geometry]] = defaultdict(list)
        for at, turn, places in placed.groups():
            for key, region in numbered_regions(drawn[at]):
                outline = rotate(region.outline, turn, (0, 0))
                outlines[key, region.medium] += [moved(outline, np.eye(2), xy) for xy in places.T]
        coats = defaultdict(list)
        for (key, medium), parts in sorted(outlines.items(), key=lambda item: item[0][0]):
            coats[key[0]].append((shapely.union_all(parts), medium))
        layers = tuple(
            replace(layer, regions=paint(coats[at], layer.fill, period))
            for at, layer in enumerate(cell.layers)
        )
        return replace(
            cell,
            period=period,
            hexagonal=False,
            layers=layers,
            light=replace(cell.light, wavelengths=wavelengths, orders=(), resonances=None),
            macrocell=Macrocell((split * nx, split * ny), readout),
            anchors=(),
            shared_envelope=replace(cell.envelope, period=period, uniform=(False, False)),
        )


def numbered_regions(
    layers: list[tuple[Region, ...]],
) -> Iterator[tuple[tuple[int, int], Region]]:
    """Yield a cell's regions that are not empty, each with its layer's number and its own."""
    for at, regions in enumerate(layers):
        for number, region in enumerate(regions):
            if not region.outline.is_empty:
                yield (at, number), region

"""The places of an array's sites, on a rectangular or a hexagonal lattice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.study import Study
from metafarm.study.sampling import sample

Outline = Literal["circle", "square"]
STRIP_SITES = 1 << 20  # the sites that are held in memory at once
SAMPLED_ACROSS = 1024  # a wider aperture is represented by a sample of about this many, squared


@dataclass(frozen=True)
class Lattice:
    """Rows of sites along x. On a hexagonal lattice, every other row is shifted by half a site.

    Attributes:
        pitch: The distance between the sites of a row, and that between rows.
    """

    pitch: Real
    hexagonal: bool = False

    @staticmethod
    def of(study: Study) -> Lattice:
        """Return a study's lattice, or refuse a study whose cells cannot stand side by side."""
        scenes = [study.scene(point) for point in sample(study.space, 4)]
        first = scenes[0]
        if study.light.angle or study.light.azimuth:
            raise study.refusal("an array needs normal light, with no `angle` or `azimuth`")
        if first.substrate:
            raise study.refusal(
                "an array needs the phase of each cell, which a thick incoherent substrate does "
                "not keep. Remove `substrate`"
            )
        shared: dict[str, list[object]] = {
            "period": [scene.period for scene in scenes],
            "thicknesses": [[layer.thickness for layer in s.layers] for s in scenes],
            "sidewall angles": [[layer.sidewall for layer in s.layers] for s in scenes],
            "materials": [scene.media for scene in scenes],
        }
        for name, values in shared.items():
            if any(value != values[0] for value in values):
                raise study.refusal(
                    f"the cells of an array share their {name}, but here a parameter changes that. "
                    "Give the parameter one value"
                )
        # A hexagonal scene is a rectangle that holds two rows.
        return Lattice(np.array(first.period) / (1, 1 + first.hexagonal), first.hexagonal)

    @property
    def neighbours(self) -> dict[int, float]:
        """The distance to the nearest sites, by their direction in degrees from x."""
        px, py = self.pitch
        return dict.fromkeys((0, 60, 120), px) if self.hexagonal else {0: px, 90: py}

    @property
    def period(self) -> float:
        """The distance between nearest neighbours."""
        return float(min(self.neighbours.values()))

    def places(self, shape: tuple[int, int], rows: Integers, columns: Integers) -> Real:
        """Return [(x, y), ...] of some sites of a grid of `shape` (y, x), centred on the origin."""
        (ny, nx), (px, py) = shape, self.pitch
        shift = (rows - ny // 2) % 2 / 2 if self.hexagonal else 0
        x, y = (columns + shift - (nx - 1) / 2) * px, (rows - (ny - 1) / 2) * py
        return np.array(np.broadcast_arrays(x, y))


@dataclass(frozen=True)
class Aperture:
    """The sites of a lattice that lie within a circle or a square round the origin."""

    lattice: Lattice
    diameter: float
    outline: Outline = "circle"

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns in the grid that holds the sites."""
        nx, ny = self.diameter / self.lattice.pitch
        if self.lattice.hexagonal:  # a site at the centre keeps the sixfold symmetry
            return 2 * math.floor(ny / 2) + 1, 2 * math.ceil(nx / 2) + 1
        return round(ny), round(nx)

    @property
    def across(self) -> int:
        """The number of periods in the diameter."""
        return round(self.diameter / self.lattice.period)

    def holds(self, places: Real) -> Flags:
        """Say which of the [(x, y), ...] places lie inside."""
        if self.outline == "square":
            return abs(places).max(axis=0) <= self.diameter / 2
        return places[0] ** 2 + places[1] ** 2 <= self.diameter**2 / 4

    def grid(self) -> Real:
        """Return [(x, y), row, column] for the whole grid, inside and out."""
        return self.lattice.places(self.shape, *np.indices(self.shape))

    def strips(self) -> Iterator[Real]:
        """Yield [(x, y), site] of all the sites, some rows at a time."""
        ny, nx = self.shape
        for rows in np.array_split(np.arange(ny), math.ceil(nx * ny / STRIP_SITES)):
            places = self.lattice.places(self.shape, rows[:, None], np.arange(nx))
            yield places[:, self.holds(places)]

    @property
    def block(self) -> int:
        """The side of the square of sites that each site of the `sample` stands for."""
        return math.ceil(max(self.shape) / SAMPLED_ACROSS)

    def sample(self) -> Real:
        """Return [(x, y), site] of all the sites or, of a wide aperture, one from each block.

        The choice within a block is random, since a regular one would beat with the lens's zones.
        """
        corners = np.mgrid[: self.shape[0] : self.block, : self.shape[1] : self.block]
        rows, columns = corners + np.random.default_rng(0).integers(self.block, size=corners.shape)
        places = self.lattice.places(self.shape, rows, columns)
        return places[:, self.holds(places) & (rows < self.shape[0]) & (columns < self.shape[1])]

    def site_under(self, places: Real) -> Real:
        """Return the place of the site whose rectangle covers each of the [(x, y), ...] places."""
        (ny, nx), (px, py) = self.shape, self.lattice.pitch
        rows = np.floor(places[1] / py + ny / 2).astype(int)
        first = self.lattice.places(self.shape, rows, np.zeros_like(rows))[0]
        columns = np.floor((places[0] - first) / px + 0.5 + 1e-9).astype(int)
        return self.lattice.places((ny, nx), rows, columns)

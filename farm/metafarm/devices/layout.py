"""An array of a study's cells, as a scene for the solvers and as a file for fabrication."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import gdstk
import numpy as np
import pyarrow as pa
import shapely
from shapely.affinity import rotate

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.common.scratch import scratch_folder
from metafarm.common.storage import Content
from metafarm.common.units import NANOMETRES
from metafarm.dataset.schema import encode, parameter_columns
from metafarm.scene import Layer, Macrocell, Scene, paint
from metafarm.scene.regions import Region, moved
from metafarm.study import Study
from metafarm.study.sampling import sample

MOST_VERTICES = 8000  # of a GDS polygon
Shapes = list[tuple[Region, ...]]  # of one cell, by layer


@dataclass(frozen=True)
class Layout:
    """A grid of sites, centred on the origin, and each site's parameters.

    Attributes:
        study: Of one cell.
        sites: [y, x, parameter], with both axes ascending.
        turns: Degrees by which each site's shapes are turned, counter-clockwise.
        present: Where there is a cell at all.
    """

    study: Study
    sites: Real
    turns: Real | float = 0.0
    present: Flags | bool = True

    @property
    def pitch(self) -> Real:
        return pitch_of(self.study)

    @property
    def centers(self) -> Real:
        """[y, x, (x, y)]"""
        return site_centers(self.sites.shape[1], self.sites.shape[0], self.pitch)

    def _flat(self) -> tuple[Real, Real, Real]:
        present, turns = (
            np.broadcast_to(a, self.sites.shape[:2]) for a in (self.present, self.turns)
        )
        return self.sites[present], turns[present], self.centers[present]

    def _kinds(self) -> Iterator[tuple[Shapes, Real, Real]]:
        """Each distinct cell's shapes, with the turns and the centres of its copies."""
        points, turns, centers = self._flat()
        order: Integers = np.lexsort(points.T)
        starts = np.flatnonzero(np.diff(points[order], axis=0).any(axis=1)) + 1
        for rows in np.split(order, starts):
            yield self.study.whole_shapes(points[rows[0]]), turns[rows], centers[rows]

    def scene(
        self, wavelengths: tuple[float, ...], padding: int, split: int, readout: float
    ) -> Scene:
        """With `padding` empty sites all round. The field is read at `split`² places in a site."""
        cell = self.study.scene(self._flat()[0][0])
        nx, ny = (n + 2 * padding for n in self.sites.shape[1::-1])
        period = (nx * cell.period[0], ny * cell.period[1])
        outlines = defaultdict(list)
        for shapes, turns, centers in self._kinds():
            for key, region in _regions(shapes):
                for turn, center in zip(turns, centers, strict=True):
                    placed = moved(rotate(region.outline, turn, (0, 0)), np.eye(2), center)
                    outlines[key, region.medium].append(placed)
        coats = defaultdict(list)
        for (key, medium), parts in sorted(outlines.items(), key=lambda item: item[0][0]):
            coats[key[0]].append((shapely.union_all(parts), medium))
        layers = tuple(
            Layer(layer.thickness, layer.fill, paint(coats[at], layer.fill, period))
            for at, layer in enumerate(cell.layers)
        )
        return replace(
            cell,
            period=period,
            layers=layers,
            light=replace(cell.light, wavelengths=wavelengths, orders=(), resonances=None),
            macrocell=Macrocell((split * nx, split * ny), readout),
            anchors=(),
            shared_envelope=replace(cell.envelope, period=period, uniform=(False, False)),
        )

    def files(self) -> dict[str, Content]:
        """`layout.gds` has the shapes, and `layout.parquet` each site's place and parameters."""
        points, turns, centers = self._flat()
        places = {"site_x": centers[:, 0], "site_y": centers[:, 1], "site_turn": turns}
        table = pa.table(places | parameter_columns(self.study.space, points))
        with scratch_folder() as scratch:
            self._library().write_gds(path := scratch / "layout.gds", MOST_VERTICES)
            return {"layout.parquet": encode(table), path.name: path.read_bytes()}

    def _library(self) -> gdstk.Library:
        """In micrometres. A shape is stored once, however it is moved or turned."""
        scale = NANOMETRES[self.study.spec.unit] / 1000
        library = gdstk.Library("metafarm", unit=1e-6, precision=1e-10 if scale <= 1 else 1e-8)
        top = library.new_cell("TOP")
        shapes: dict[object, gdstk.Cell] = {}
        for drawn, turns, centers in self._kinds():
            for key, region in _regions(drawn):
                middle = np.reshape(region.outline.bounds, (2, 2)).mean(axis=0)
                outline = moved(region.outline, scale * np.eye(2), -scale * middle)
                name = (*key, (shapely.get_coordinates(outline).round(7) + 0.0).tobytes())
                if name not in shapes:
                    shapes[name] = library.new_cell(f"SHAPE{len(shapes)}")
                    shapes[name].add(*_polygons(outline, key[0] + 1, key[1]))
                for turn in np.unique(turns):
                    shift = np.exp(1j * np.radians(turn)) * complex(*middle)
                    places = scale * (centers[turns == turn] + [shift.real, shift.imag])
                    reference = gdstk.Reference(shapes[name], places[0], np.radians(turn))
                    if len(places) > 1:
                        reference.repetition = gdstk.Repetition(
                            offsets=(places[1:] - places[0]).tolist()
                        )
                    top.add(reference)
        return library


def pitch_of(study: Study) -> Real:
    """The period of a study whose cells can stand side by side."""
    scenes = [study.scene(point) for point in sample(study.space, 4)]
    sizes = [[*scene.period, *(layer.thickness for layer in scene.layers)] for scene in scenes]
    if np.ptp(sizes, axis=0).any() or study.light.angle:
        raise study.refusal("an array needs normal light, one period and one set of thicknesses")
    return np.array(scenes[0].period)


def site_centers(nx: int, ny: int, pitch: Real) -> Real:
    axes = ((np.arange(n) - (n - 1) / 2) * step for n, step in zip((nx, ny), pitch, strict=True))
    return np.stack(np.meshgrid(*axes), axis=-1)


def _regions(shapes: Shapes) -> Iterator[tuple[tuple[int, int], Region]]:
    for at, regions in enumerate(shapes):
        for number, region in enumerate(regions):
            if not region.outline.is_empty:
                yield (at, number), region


def _polygons(outline: shapely.Geometry, layer: int, datatype: int) -> list[gdstk.Polygon]:
    """GDS has no holes, so a ring is cut open."""
    found = []
    for part in shapely.get_parts(outline):
        outer, *holes = (gdstk.Polygon(ring.coords) for ring in shapely.get_rings(part))
        found += gdstk.boolean([outer], holes, "not", 1e-5, layer, datatype)
    return found

"""Writes a layout for fabrication: `layout.gds`, `layout.oas` and the table `layout.parquet`."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import BinaryIO

import gdstk
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from metafarm.common.arrays import Integers, Real
from metafarm.common.units import NANOMETRES
from metafarm.dataset.schema import PARQUET, parameter_columns
from metafarm.devices.gdsii import GdsWriter
from metafarm.devices.layout import Placed, numbered_regions
from metafarm.devices.oasis import OasisWriter
from metafarm.errors import InputError
from metafarm.scene.regions import moved
from metafarm.study import Study

GDS, OASIS, TABLE = "layout.gds", "layout.oas", "layout.parquet"
MOST_VERTICES = 4000  # of one polygon; some readers of GDSII take no more
LARGEST_COORDINATE = 2**31 - 1


def write_layout(
    study: Study,
    points: Real,
    parts: Iterable[Placed],
    create: Callable[[str], BinaryIO],
    *,
    gds: bool = True,
) -> Integers:
    """Write an array's files, one part at a time. Each shape is stored once, and then referred to.

    The mask layer is the study's layer, counted from 1, and the datatype counts its materials from
    0. A shape with sloped walls is drawn as it is at its foot.

    Args:
        study: The study of one cell.
        points: The parameters of the cells that `parts` refer to, as [cell, parameter].
        parts: All of the array's sites.
        create: Opens the file of a given name for writing.
        gds: Write the GDSII file as well as the OASIS one.

    Returns:
        The number of copies of each cell.
    """
    # Coordinates are in steps of 0.1 nm, or of 10 nm if the study is in millimetres.
    steps = 10_000 if NANOMETRES[study.spec.unit] <= 1000 else 100
    scale = steps * NANOMETRES[study.spec.unit] / 1000
    writers: list[GdsWriter | OasisWriter] = [OasisWriter(create(OASIS), steps)]
    writers += [GdsWriter(create(GDS), steps)] if gds else []
    shapes: dict[object, tuple[bytes, int, int, list[Integers]]] = {}

    @cache
    def shapes_of(cell: int) -> list[tuple[bytes, complex]]:
        """Return the name of each of a cell's shapes, and its centre's place in the cell."""
        found = []
        for (layer, number), region in numbered_regions(study.whole_shapes(points[cell])):
            middle = np.reshape(region.outline.bounds, (2, 2)).mean(axis=0)
            outline = moved(region.outline, scale * np.eye(2), -scale * middle)
            key = layer, number, (shapely.get_coordinates(outline).round(3) + 0.0).tobytes()
            if key not in shapes:
                shapes[key] = f"SHAPE{len(shapes)}".encode(), layer + 1, number, _polygons(outline)
            found.append((shapes[key][0], complex(*middle)))
        return found

    counts = np.zeros(len(points), int)
    schema = _table(study, points, Placed(np.empty((2, 0)), counts[:0], np.empty(0))).schema
    with pq.ParquetWriter(create(TABLE), schema, **PARQUET) as table:
        for part in parts:
            table.write_table(_table(study, points, part))
            for cell, turn, places in part.groups():
                counts[cell] += places.shape[1]
                for name, middle in shapes_of(cell):
                    shift = np.exp(1j * np.radians(turn)) * middle
                    centres = _on_grid(scale * (places + np.array([[shift.real], [shift.imag]])))
                    for writer in writers:
                        writer.place(name, turn, centres)
    for writer in writers:
        for shape in shapes.values():
            writer.define(*shape)
        writer.finish()
    return counts


def mask_notes(study: Study) -> list[str]:
    """Return sentences on what a maker must know of the cell, and a mask cannot say."""
    notes = []
    for at, layer in enumerate(study.scene(study.typical_point()).layers, 1):
        if layer.sloped:
            notes.append(
                f"Layer {at} has sloped walls. The layout shows its shapes at their foot; at the "
                f"top, each wall lies {abs(layer.wall_run):.3g} {study.spec.unit} further "
                f"{'in' if layer.wall_run > 0 else 'out'}."
            )
        notes += [
            f"In layer {at}, the first axis of {medium.name} must lie {medium.turn:g}° "
            "counter-clockwise from the layout's x."
            for medium in layer.media
            if medium.anisotropic
        ]
    return notes


def _table(study: Study, points: Real, part: Placed) -> pa.Table:
    places = {"site_x": part.places[0], "site_y": part.places[1], "site_turn": part.turns}
    return pa.table(places | parameter_columns(study.space, points[part.cells]))


def _on_grid(coordinates: Real) -> Integers:
    if abs(coordinates).max() > LARGEST_COORDINATE:
        raise InputError("The array is too wide for the coordinates of a layout file.")
    return np.rint(coordinates).astype(np.int64)


def _polygons(outline: shapely.Geometry) -> list[Integers]:
    """Return an outline as [vertex, (x, y)] polygons. These have no holes, so a ring is cut."""
    found = []
    for part in shapely.get_parts(outline):
        outer, *holes = (gdstk.Polygon(ring.coords) for ring in shapely.get_rings(part))
        for polygon in gdstk.boolean([outer], holes, "not", precision=1):
            pieces = polygon.fracture(MOST_VERTICES, 1)
            found += [_on_grid(np.array(piece.points)) for piece in pieces]
    return found

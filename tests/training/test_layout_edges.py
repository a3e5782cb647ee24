"""Shapes that cross their cell's edge, read back from GDS by KLayout."""

import klayout.db
import numpy as np
import pytest

from helpers import patterned, rectangle
from metafarm import load_study
from metafarm.devices.layout import Layout

SIZES = np.array([[100.0, 120, 140], [160, 180, 200]])


def layout_of(*shapes):
    study = patterned(*shapes) | {"parameters": {"w": {"min": 100, "max": 200}}}
    return Layout(load_study(study), SIZES[..., None])


def polygons(layout, tmp_path):
    """The merged polygons, in nm."""
    (tmp_path / "layout.gds").write_bytes(layout.files()["layout.gds"])
    (file := klayout.db.Layout()).read(str(tmp_path / "layout.gds"))
    region = klayout.db.Region(file.top_cell().begin_shapes_rec(file.layer(1, 0))).merged()
    return [polygon.to_dtype(1000 * file.dbu) for polygon in region.each()]


@pytest.mark.parametrize("corners", [[(151, 0)], [(200, 200), (-200, 200), (200, -200)]])
def test_each_site_gives_one_whole_shape(corners, tmp_path):
    layout = layout_of(*(rectangle(["w", "w"], center=center) for center in corners))
    found = sorted(polygons(layout, tmp_path), key=lambda polygon: polygon.area())
    assert [polygon.area() for polygon in found] == pytest.approx(SIZES.ravel() ** 2)
    middles = [(polygon.bbox().center().x, polygon.bbox().center().y) for polygon in found]
    np.testing.assert_allclose(middles, layout.centers.reshape(-1, 2) + corners[0], atol=0.1)

    # The solver is given the same shapes, folded only at the edge of the whole array.
    for padding in (0, 1):
        (region,) = (scene := layout.scene((900.0,), padding, 1, 100)).regions
        assert region.outline.area == pytest.approx((SIZES**2).sum())
        assert (np.abs(region.outline.bounds) <= np.tile(scene.period, 2) / 2).all()


def test_a_stripe_ends_where_the_next_cell_s_begins(tmp_path):
    found = polygons(layout_of(rectangle(["w", 2000], center=[190, 0])), tmp_path)
    assert sorted(p.area() for p in found) == pytest.approx(400 * SIZES.sum(axis=0))


def test_a_hole_on_the_edge_is_cut_from_both_sides_of_a_film(tmp_path):
    hole = rectangle([100, "w"], "air", center=[200, 0])
    (film,) = polygons(layout_of(rectangle([400, 400]), hole), tmp_path)
    assert film.area() == pytest.approx(6 * 400**2 - 100 * SIZES.sum())

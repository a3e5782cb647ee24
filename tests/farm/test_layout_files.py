"""Layouts as scenes, and as GDSII and OASIS files that KLayout reads back."""

from contextlib import ExitStack

import klayout.db
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial import KDTree

from helpers import patterned, rectangle
from metafarm import load_study
from metafarm.common.storage import Folder
from metafarm.devices.lattice import Aperture, Lattice
from metafarm.devices.layout import Layout, Placed
from metafarm.devices.layout_files import mask_notes, write_layout
from metafarm.errors import InputError

SIZES = np.array([[100.0, 120, 140], [160, 180, 200]])


def layout_of(*shapes):
    study = patterned(*shapes) | {"parameters": {"w": {"min": 100, "max": 200}}}
    return Layout(load_study(study), SIZES[..., None])


def read_back(study, points, parts, folder):
    """Write both files, check that KLayout finds the same in each, and return it in nm."""
    with ExitStack() as files:
        write_layout(study, points, parts, lambda n: files.enter_context((folder / n).open("wb")))
    regions = []
    for name in ("layout.gds", "layout.oas"):
        (file := klayout.db.Layout()).read(str(folder / name))
        (layer,) = file.layer_indexes()
        regions.append(klayout.db.Region(file.top_cell().begin_shapes_rec(layer)).merged())
        assert Folder.at(folder).owns(name)
    assert (regions[0] ^ regions[1]).is_empty()
    return [polygon.to_dtype(1000 * file.dbu) for polygon in regions[0].each()]


def polygons(layout, folder):
    points, placed = layout.placed()
    return read_back(layout.study, points, [placed], folder)


def middles_of(found):
    return np.array([(each.bbox().center().x, each.bbox().center().y) for each in found])


def pillars(layer=None, materials=None, parameters=None, light=None, **cell):
    shape = {"type": "circle", "diameter": "w", "material": "pillar"}
    study = patterned(shape) | {"parameters": {"w": {"min": 100, "max": 200}} | (parameters or {})}
    study["cell"]["layers"][0] |= layer or {}
    for key, more in {"cell": cell, "materials": materials, "light": light}.items():
        study[key] = study[key] | (more or {})
    return load_study(study)


def test_klayout_finds_each_shape_where_it_belongs(tmp_path):
    sites = np.array([[[200.0, 100], [300, 60]], [[200, 100], [80, 80]]])
    present = np.array([[True, True], [True, False]])
    layout = Layout(load_study("nanofin"), sites, np.array([[0, 90.0], [30, 0]]), present)
    drawn = polygons(layout, tmp_path)
    found = dict(zip(map(tuple, middles_of(drawn).round()), drawn, strict=True))
    assert set(found) == {(-200, -200), (200, -200), (-200, 200)}
    assert (found[200, -200].bbox().width(), found[200, -200].area()) == pytest.approx((60, 18_000))
    top = max(found[-200, 200].each_point_hull(), key=lambda point: point.y)
    assert (top.x, top.y) == pytest.approx((-200 + 61.6, 200 + 93.3), abs=0.2)

    slots = polygons(Layout(load_study("dual-band"), np.zeros((1, 1, 2))), tmp_path)
    ring = max(slots, key=lambda polygon: polygon.area())
    assert (len(slots), ring.holes()) == (5, 1)
    assert ring.area() == pytest.approx(np.pi * (5.7e6**2 - 5.2e6**2), rel=1e-3)


def test_a_layout_of_many_parts_and_far_coordinates_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("metafarm.devices.oasis.BLOCK_BYTES", 200)
    rng, study, points = (
        np.random.default_rng(0),
        layout_of(rectangle(["w", 50])).study,
        SIZES.T[:, :1],
    )
    places, cells = rng.uniform(-1e7, 1e7, (3, 2, 200)), rng.integers(3, size=(3, 200))
    parts = [
        Placed(*part, rng.choice([0.0, 37.0], 200)) for part in zip(places, cells, strict=True)
    ]
    found = read_back(study, points, parts, tmp_path)
    table = pd.read_parquet(tmp_path / "layout.parquet")
    distances, rows = KDTree(table[["site_x", "site_y"]]).query(middles_of(found))
    assert sorted(rows) == list(range(600))
    assert distances.max() < 0.15
    assert [each.area() for each in found] == pytest.approx(50 * table["w"][rows], rel=5e-3)
    np.testing.assert_array_equal(table["w"], points[cells.ravel(), 0])


def test_a_hexagonal_array_has_six_neighbours_in_its_mask_and_its_scene(tmp_path):
    study = pillars(lattice="hexagonal", period=400)
    layout = Layout(study, np.full((4, 4, 1), 150.0))
    middles = middles_of(polygons(layout, tmp_path))
    inner = middles[np.hypot(*middles.T).argmin()]
    assert np.sort(np.hypot(*(middles - inner).T))[1:8] == pytest.approx(
        [400] * 6 + [692.8], abs=0.2
    )

    # Sixteen sites are eight of the rectangles that the study's own scene repeats.
    scene, cell = layout.scene((900.0,), 0, 1, 100), study.scene(w=150)
    assert scene.period == pytest.approx((4 * cell.period[0], 2 * cell.period[1]))
    assert scene.regions[0].outline.area == pytest.approx(8 * cell.regions[0].outline.area)
    assert shapely.contains_xy(scene.regions[0].outline, *(middles - [1, 0]).T).all()
    with pytest.raises(InputError, match="even number of rows"):
        Layout(study, np.full((3, 4, 1), 150.0)).scene((900.0,), 0, 1, 100)


@pytest.mark.parametrize("cell", [{}, {"lattice": "hexagonal", "period": 400}])
def test_an_aperture_s_strips_and_its_sample_cover_its_disc(cell, monkeypatch):
    monkeypatch.setattr("metafarm.devices.lattice.STRIP_SITES", 5000)
    monkeypatch.setattr("metafarm.devices.lattice.SAMPLED_ACROSS", 100)
    aperture = Aperture(Lattice.of(pillars(**cell)), 100_000)
    places, site = np.hstack(list(aperture.strips())), aperture.lattice.pitch.prod()
    assert site == pytest.approx(400**2 * (0.75**0.5 if cell else 1))
    assert places.shape[1] * site == pytest.approx(np.pi * 50_000**2, rel=2e-3)
    assert KDTree(places.T).query(places.T, 2)[0][:, 1] == pytest.approx(400)
    assert places.mean(axis=1) == pytest.approx([0, 0], abs=1e-6)
    sample = aperture.sample()
    assert KDTree(places.T).query(sample.T)[0].max() == 0
    assert sample.shape[1] * aperture.block**2 == pytest.approx(places.shape[1], rel=5e-3)
    np.testing.assert_allclose(aperture.site_under(places + np.array([[190], [-170]])), places)


def test_sloped_walls_and_crystals_reach_the_solver_and_the_notes(tmp_path):
    crystal = {"pillar": {"n": [2.2, 2.3, 2.3], "angle": 30}}
    layout = Layout(pillars({"sidewall": 80}, crystal), SIZES[..., None])
    widths = sorted(each.bbox().width() for each in polygons(layout, tmp_path))
    assert widths == pytest.approx(SIZES.ravel(), abs=0.5)
    scene = layout.scene((900.0,), 1, 1, 100)
    (top,) = scene.layers[0].section(200, scene.period)
    run = 200 / np.tan(np.radians(80))
    assert top.outline.area == pytest.approx(np.pi * ((SIZES / 2 - run) ** 2).sum(), rel=0.01)
    assert top.medium.turn == 30
    sloped, axis = mask_notes(layout.study)
    assert "35.3 nm further in" in sloped
    assert "30° counter-clockwise" in axis


SWEPT = {"parameters": {"p": {"min": 1.5, "max": 2.5}}}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"light": {"angle": "p"}} | SWEPT, "normal light"),
        ({"light": {"azimuth": 30}}, "normal light"),
        ({"layer": {"sidewall": "90 - p"}} | SWEPT, "share their sidewall"),
        ({"layer": {"thickness": "100 * p"}} | SWEPT, "share their thicknesses"),
        ({"materials": {"pillar": {"n": "p"}}} | SWEPT, "share their materials"),
        ({"substrate": {"thickness": 5e5}}, "incoherent substrate"),
    ],
)
def test_cells_that_cannot_stand_side_by_side_are_refused(change, reason):
    with pytest.raises(InputError, match=reason):
        Lattice.of(pillars(**change))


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

"""Propagation, layouts and whole-array runs, against answers from elsewhere."""

import klayout.db
import numpy as np
import pytest
from PIL import Image

from helpers import patterned, rectangle
from metafarm import load_study, solve
from metafarm.common.errors import InputError
from metafarm.common.storage import Folder
from metafarm.devices.foci import lens_phase, measure_focus
from metafarm.devices.full_wave import exit_field
from metafarm.devices.layout import Layout, site_centers
from metafarm.optics.far_field import FarField
from metafarm.optics.images import likeness, read_target
from metafarm.optics.propagation import Beam, Waves
from metafarm_training.design.arrays.fins import turned


def perfect_lens(diameter, focus, wavelength, step):
    centers = site_centers(*[round(diameter / step)] * 2, np.array([step, step]))
    inside = np.linalg.norm(centers, axis=-1) <= diameter / 2
    field = inside * np.exp(1j * lens_phase(centers, focus, wavelength))
    beam = Beam(np.array([field, 0 * field]), np.array([step, step]), wavelength, focus[2])
    return measure_focus(beam, focus, [], inside.sum() * step**2)


def test_a_slow_lens_gives_airy_s_spot():
    found = perfect_lens(200, np.array([10, -5, 500.0]), 1.0, 1.25)
    assert (found["x"], found["y"]) == pytest.approx((10, -5), abs=0.05)
    assert found["fwhm_y"] == pytest.approx(0.514 / np.sin(np.arctan(0.2)), rel=0.02)
    assert found["efficiency"] == pytest.approx(0.85, abs=0.02)  # the first ring adds a little


def test_a_small_lens_is_brightest_short_of_its_focus():
    found = perfect_lens(11.2, np.array([0, 0, 9.0]), 0.632, 0.2)
    # The Rayleigh-Sommerfeld integral along the axis, ring by ring.
    radius, z = np.linspace(0, 5.6, 2000)[:, None], np.linspace(8, 9.5, 301)
    path, k = np.hypot(radius, z), 2 * np.pi / 0.632
    rings = (
        radius * z * (1 / path - 1j * k) * np.exp(1j * k * (path - np.hypot(radius, 9))) / path**2
    )
    assert found["z"] == pytest.approx(z[abs(rings.sum(axis=0)).argmax()], abs=0.03)
    assert found["focal_error"] < -0.02


def test_a_whole_array_of_one_cell_gives_that_cell_s_t(tmp_path):
    sizes = {"a": {"min": 100, "max": 300}}
    study = load_study(patterned(rectangle(["a", 120]), wavelengths=[1000]) | {"parameters": sizes})
    layout = Layout(study, np.full((2, 2, 1), 260.0), 30.0)
    field = exit_field(layout, (1000.0,), ("x", "y"), Folder.at(tmp_path))
    slanted = patterned(rectangle([260, 120], angle=30), wavelengths=[1000])
    t = solve(slanted, solver="yee", accuracy="draft").jones()[0]
    np.testing.assert_allclose(field[0].mean(axis=(2, 3)).T, t, atol=0.02)
    upright = solve(study, {"a": 260}, accuracy="draft").jones()[0]
    assert abs(t[0, 1]) > 0.05
    assert turned(upright, 30.0)[0, 1] == pytest.approx(t[0, 1], abs=0.3 * abs(t[0, 1]))


def read_gds(path):
    layout = klayout.db.Layout()
    layout.read(str(path))
    (layer,) = layout.layer_indexes()
    polygons = klayout.db.Region(layout.top_cell().begin_shapes_rec(layer)).merged()
    return [polygon.to_dtype(layout.dbu) for polygon in polygons.each()]


def test_klayout_finds_each_shape_where_it_belongs(tmp_path):
    sites = np.array([[[200.0, 100], [300, 60]], [[200, 100], [80, 80]]])
    present = np.array([[True, True], [True, False]])
    layout = Layout(load_study("nanofin"), sites, np.array([[0, 90.0], [30, 0]]), present)
    Folder.at(tmp_path).commit(layout.files())
    found = {
        (round(p.bbox().center().x, 3), round(p.bbox().center().y, 3)): p
        for p in read_gds(tmp_path / "layout.gds")
    }
    assert set(found) == {(-0.2, -0.2), (0.2, -0.2), (-0.2, 0.2)}
    assert (found[0.2, -0.2].bbox().width(), found[0.2, -0.2].area()) == pytest.approx(
        (0.06, 0.018)
    )
    top = max(found[-0.2, 0.2].each_point_hull(), key=lambda point: point.y)
    assert (top.x, top.y) == pytest.approx((-0.2 + 0.0616, 0.2 + 0.0933), abs=2e-4)

    Folder.at(tmp_path).commit(Layout(load_study("dual-band"), np.zeros((1, 1, 2))).files())
    slots = sorted(read_gds(tmp_path / "layout.gds"), key=lambda polygon: polygon.area())
    assert (len(slots), slots[-1].holes()) == (5, 1)
    assert slots[-1].area() == pytest.approx(np.pi * (5700**2 - 5200**2), rel=1e-3)


def test_the_retrieved_phases_show_the_picture_upright(tmp_path):
    drawn = Image.new("L", (20, 20))
    drawn.paste(255, (12, 2, 18, 8))  # upper right
    drawn.save(tmp_path / "p.png")
    waves = Waves((64, 64), np.array([350, 350]), 800)
    goal = FarField.showing(read_target(tmp_path / "p.png", 20), waves)
    levels = goal.levels(8, 0)
    power = abs(np.fft.fft2(np.exp(2j * np.pi * levels / 8), norm="forward")) ** 2
    assert set(levels.ravel()) == set(range(8))
    assert power[2:8, 2:8].sum() > 0.75  # positive kx and ky
    assert power[2:8, 2:8].std() < 0.2 * power[2:8, 2:8].mean()


def test_a_picture_is_the_same_however_it_was_saved(tmp_path):
    shades = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)
    white = Image.new("L", (8, 8), 255)
    saved = {
        "grey.png": Image.fromarray(shades),
        "deep.png": Image.fromarray(shades.astype(np.uint16) * 257),
        "colour.bmp": Image.fromarray(shades).convert("RGB"),
        "clear.png": Image.merge("LA", (white, Image.fromarray(shades))),
    }
    for name, picture in saved.items():
        picture.save(tmp_path / name)
        np.testing.assert_allclose(read_target(tmp_path / name, 8), shades[::-1] / 252, atol=0.005)
    Image.new("L", (8, 8)).save(tmp_path / "black.png")
    with pytest.raises(InputError, match="is black"):
        read_target(tmp_path / "black.png", 8)


def test_psnr_is_that_worked_by_hand():
    reference = np.tile([1.0, 0.5], (8, 4))
    noisy = reference + np.where(np.arange(8)[:, None] % 2, 0.01, -0.01)
    assert likeness(3 * noisy, reference)["psnr_db"] == pytest.approx(40)

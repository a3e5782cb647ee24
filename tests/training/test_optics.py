"""Whole-array runs and holograms' pictures, against answers from elsewhere."""

import numpy as np
import pytest
from PIL import Image

from helpers import patterned, rectangle
from metafarm import load_study, solve
from metafarm.common.storage import Folder
from metafarm.devices.full_wave import exit_field
from metafarm.devices.layout import Layout
from metafarm.errors import InputError
from metafarm.optics.far_field import FarField
from metafarm.optics.images import likeness, read_target
from metafarm.optics.phase_retrieval import far_field_levels
from metafarm.optics.polarization import turned
from metafarm.optics.propagation import Waves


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


def test_a_whole_hexagonal_array_of_sloped_pillars_gives_its_cell_s_t(tmp_path):
    disc = {"type": "circle", "diameter": "a", "material": "pillar"}
    study = patterned(disc, wavelengths=[1000]) | {"parameters": {"a": {"min": 200, "max": 300}}}
    study["cell"] |= {"lattice": "hexagonal", "period": 400}
    study["cell"]["layers"][0]["sidewall"] = 80
    layout = Layout(load_study(study), np.full((2, 1, 1), 300.0))
    field = exit_field(layout, (1000.0,), ("x",), Folder.at(tmp_path))
    # Upright walls would move t by 0.5.
    t = solve(study, {"a": 300}, solver="rcwa").jones()[0, 0, 0]
    assert field[0, 0, 0].mean() == pytest.approx(t, abs=0.02)


def test_the_retrieved_phases_show_the_picture_upright(tmp_path):
    drawn = Image.new("L", (20, 20))
    drawn.paste(255, (12, 2, 18, 8))  # upper right
    drawn.save(tmp_path / "p.png")
    waves = Waves((64, 64), np.array([350, 350]), 800)
    goal = FarField.showing(read_target(tmp_path / "p.png", 20), waves)
    levels = far_field_levels(goal.wanted, 8, 0)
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

"""Designs of one cell, from the gallery's models, checked by the real solver."""

import json

import numpy as np
import pytest

import metafarm
from helpers import film_study
from metafarm import load_study, solve
from metafarm.errors import InputError
from metafarm.objectives.goals import band_figures, objective_for
from metafarm.objectives.targets import read_target

pytestmark = pytest.mark.usefixtures("no_ray")
FILM = load_study(film_study())  # 900 to 1,300 nm, in steps of 50
DESIGN_A = {"r1": 50, "r2": 70, "s1": 70, "s2": 90, "h": 200}


def test_coverage_and_bandwidth_are_those_worked_by_hand():
    spectrum = np.array([1, 1, 0.8, 0.8, 0.95, 1, 1, 0.95, 0.75])
    # Above 0.9 for 50 + 25 nm, and then for 16.7 + 150 + 12.5 nm.
    found = band_figures(FILM, "transmittance_x", spectrum)
    assert found["bandwidth"] == pytest.approx(179.167, abs=1e-3)
    assert found["coverage"] == pytest.approx(254.167 / 400, abs=1e-5)
    lowest = objective_for(FILM, "bandwidth", "transmittance_x", minimize=True)
    below = lowest.figures(np.zeros(2), {"transmittance_x": spectrum})
    assert below["bandwidth"] == pytest.approx(25 + 50 + 33.333, abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "wavelength,reflectance_x\n1000,0.25\n1200,0.75\n",
        "My target\n\nReflectance (%);Wavelength (µm)\n75;1,2\n25;1,0\n",
        "1000 0.25\n1200 0.75\n",
        "frequency (GHz)\ttarget\tnote\n299792.458\t0.25\ta\n249827.0483333\t0.75\tb\n",
    ],
)
def test_a_target_is_read_as_people_save_it(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    found = read_target(tmp_path / "t.csv", FILM, "reflectance_x")
    np.testing.assert_allclose(found, [np.nan] * 2 + [0.25, 0.375, 0.5, 0.625, 0.75] + [np.nan] * 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("wavelength,R\n1.0,0.2\n1.2,0.7\n", "State its unit"),
        ("wavelength,R\n1000,20\n1200,70\n", "per cent"),
        ("wavelength,one,two\n1000,0.2,0.8\n", "one named reflectance_x"),
        ("wavelength,transmittance\n1000,0.2\n1200,0.7\n", "one named reflectance_x"),
        ("frequency,R\n300,0.2\n", r"frequency \(GHz\)"),
        ("wavelength,R\n1000,0.2\n1000,0.3\n", "two values"),
    ],
)
def test_an_unclear_target_is_refused(text, cause, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_target(tmp_path / "t.csv", FILM, "reflectance_x")


def test_the_best_absorber_beats_design_a_and_keeps_its_band_when_made_wrongly(gallery, tmp_path):
    found = metafarm.design_best(gallery / "absorber" / "model", tmp_path, solvers=["yee"])
    theirs = solve("absorber", DESIGN_A).scattering["x"]
    spectrum = 1 - theirs.transmittance - theirs.reflectance
    assert found["means"]["yee"] > np.trapezoid(spectrum) / 399
    assert found["means"]["yee"] == pytest.approx(found["means"]["surrogate"], abs=0.002)

    swept = metafarm.sweep_tolerance(tmp_path, accuracy="draft")["figures"]
    sizes = [f"{name} {error}" for name in ("r1", "r2", "s1", "s2") for error in ("-10", "+10")]
    assert list(swept) == ["as designed", "all -10", "all -5", "all +5", "all +10", *sizes]
    assert 0.95 < swept["all +10"]["mean"] < swept["as designed"]["mean"]
    parts = metafarm.sweep_parts(tmp_path, accuracy="draft")["figures"]
    assert parts["whole"] == swept["as designed"]
    assert max(parts["ring only"]["mean"], parts["frame only"]["mean"]) < parts["whole"]["mean"]
    names = metafarm.draw_fields(tmp_path, [1650], accuracy="draft")
    assert all((tmp_path / name).stat().st_size > 10_000 for name in names)


def test_a_wanted_resonance_is_met(gallery, tmp_path):
    model = gallery / "double-ellipse" / "model"
    found = metafarm.design_resonance(model, 1300, 400, tmp_path, solvers=["yee"])["figures"]
    assert found["yee"]["wavelength"] == pytest.approx(1300, rel=1e-3)
    assert found["yee"]["Q"] == pytest.approx(400, rel=0.1)
    with pytest.raises(InputError, match="outside the band"):
        metafarm.design_resonance(model, 1.3, 400, tmp_path)


def test_a_structure_is_found_again_from_its_spectrum(gallery, tmp_path):
    hidden = {"kind": 1, "length": 290, "width": 210, "angle": 25}
    spectrum = solve("pillar", hidden).scattering["x"].transmittance
    np.savetxt(tmp_path / "t.txt", np.column_stack([np.linspace(1100, 1600, 101), spectrum]))
    model = gallery / "pillar" / "model"
    found = metafarm.design_spectrum(model, tmp_path / "t.txt", tmp_path / "d", solvers=["yee"])
    assert found["figures"]["yee"]["rms error"] < 0.01
    assert json.loads((tmp_path / "d" / "design.json").read_text())["target"] == spectrum.tolist()


def test_the_angle_sweep_finds_brewster_s_angle(tmp_path):
    """A film of index 1.5 in air reflects no TM light at 56.3°."""
    study = film_study()
    study["cell"]["layers"][1]["material"] = "glass"
    options = {"at": {"a": 80, "b": 100}, "out": tmp_path, "output": "reflectance_x"}
    found = metafarm.sweep_angles(study, [0, 56.31], 2, accuracy="draft", **options)["figures"]
    assert found["TM 0°"]["mean"] == pytest.approx(found["TE 0°"]["mean"], abs=1e-3)
    assert found["TM 56.31°"]["mean"] < 1e-3
    assert found["TE 56.31°"]["mean"] > 0.4

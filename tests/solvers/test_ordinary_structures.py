"""Time stepping, on the kinds of structure that trip FDTD, against answers from other methods.

Gratings are used because their answers are known. A grating that is turned by 45° varies along
both axes, so it takes every path that a designer's own cell does.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import metafarm
from helpers import make_dataset, patterned, rectangle, scene_of
from metafarm import Cut, load_study
from metafarm.errors import MetafarmError
from metafarm.response.resonances import find_resonances
from metafarm.run.conformance import cell_study
from metafarm.solvers import layered
from metafarm.solvers.fdtd import bands
from metafarm.solvers.settings import Settings

CASES = Path(__file__).parent / "cases"
BOTH = pytest.mark.parametrize("name", ["yee", "meep"])
TOLERANCE = 0.02


def slab(thickness, material):
    return {"thickness": thickness, "material": material}


def strips(thickness, width, material, **more):
    return {"thickness": thickness, "shapes": [rectangle([width, 4000], material, **more)]}


def solved(solver, scene):
    response = solver.solve(scene)
    assert response.converged
    for found in response.scattering.values():
        assert found.reflectance.min() >= 0
        assert (found.transmittance + found.reflectance).max() <= 1.005
    return response.scattering


def modal(scene):
    response = layered.solve(scene, Settings(accuracy="fine"))
    assert response.converged
    return response.scattering


def known(case):
    answer = json.loads((CASES / f"{case}.json").read_text())
    return load_study(CASES / f"{case}.yaml").scene(), answer


@pytest.mark.parametrize(
    ("name", "case"),
    [("yee", p.stem) for p in sorted(CASES.glob("*.json")) if not p.stem.startswith("gmr")]
    + [("meep", case) for case in ("film-gold", "thick-layer")],
)
def test_a_reference_case_gives_its_known_answer(solver_for, name, case):
    scene, answer = known(case)
    scattering = solved(solver_for(name), scene)
    for polarization, right in answer["right"].items():
        found = scattering[polarization]
        np.testing.assert_allclose(found.transmittance, right["T"], atol=TOLERANCE)
        np.testing.assert_allclose(
            found.reflectance, right.get("R", 1 - np.array(right["T"])), atol=TOLERANCE
        )


@pytest.mark.parametrize(
    ("name", "case"), [("yee", "gmr-lossy"), ("yee", "gmr-lossless"), ("meep", "gmr-lossy")]
)
def test_a_guided_mode_resonance_has_its_place_height_and_q(solver_for, name, case):
    scene, answer = known(case)
    ours, right = solved(solver_for(name), scene)["y"].reflectance, answer["right"]["y"]["R"]
    (line,), (right_line,) = (find_resonances(answer["wavelengths"], r) for r in (ours, right))
    assert line.wavelength == pytest.approx(right_line.wavelength, rel=0.003)
    assert line.q == pytest.approx(right_line.q, rel=0.05)
    assert ours.max() == pytest.approx(max(right), rel=0.05)


def test_a_narrow_bound_state_keeps_the_q_that_its_tilt_implies(solver_for):
    """Q·sin²(tilt) is constant, which puts Q near 5,100 at 2.5°."""
    scene = load_study(CASES / "bic-narrow-band.yaml").scene(tilt=2.5)
    reflectance = solved(solver_for(), scene)["x"].reflectance
    (line,) = find_resonances(scene.light.wavelengths, reflectance)
    assert line.q == pytest.approx(5100, rel=0.05)


def test_a_tiny_angle_gives_the_spectrum_of_normal_light(solver_for):
    study = yaml.safe_load((CASES / "bic-oblique.yaml").read_text())
    normal = study | {"light": study["light"] | {"angle": 0}}
    tilted, straight = (
        solved(solver_for(accuracy="draft"), scene_of(s, tilt=10))["x"] for s in (study, normal)
    )
    np.testing.assert_allclose(tilted.transmittance, straight.transmittance, atol=0.01)


GRATINGS = {
    "a thick substrate that guides diffracted orders": cell_study(
        [slab(5000, "glass"), strips(200, 500, "glass", center=[100, 0])],
        [1250, 1300, 1400],
        period=(1000, 100),
        orders=[[1, 0], [0, 0]],
    ),
    "thick layers on both sides, at an angle": cell_study(
        [slab(3000, "glass"), slab(50, "dense"), strips(150, 200, "dense"), slab(2500, "oil")],
        [1200, 1300],
        period=(500, 100),
        below="silica",
        angle=25,
    ),
    "more orders behind the pattern than before it": cell_study(
        [strips(130, 70, "glass"), slab(3000, "dense")], [800, 900], period=(245, 100)
    ),
    "every wavelength at a cut-off": cell_study(
        [strips(100, 400, "pillar")], [998, 1000, 1002], period=(1000, 100)
    ),
    "a thin conducting wall at an angle": cell_study(
        [strips(30, 8, "pec", center=[70, 0])], [900], period=(500, 100), angle=30
    ),
    "gold and silver with no mirror, at an angle": cell_study(
        [strips(30, 90, "au"), strips(20, 100, "ag", center=[120, 0])],
        [700, 900],
        period=(700, 100),
        angle=30,
    ),
}


@pytest.mark.parametrize("study", GRATINGS.values(), ids=GRATINGS)
def test_a_grating_matches_the_modal_answer(solver_for, study):
    scene = scene_of(study)
    right = modal(scene)
    for polarization, found in solved(solver_for(), scene).items():
        assert found.distance(right[polarization]).max() < TOLERANCE


@pytest.mark.parametrize(
    ("under", "top", "period", "wavelengths"),
    [
        ([slab(4000, "dense")], (150, 200, "dense"), 400, [1500, 1510, 1520]),
        ([], (40, 90, "au"), 200, [700, 800, 900]),
    ],
    ids=["on a thick layer", "gold"],
)
def test_a_turned_grating_gives_the_mean_of_both_polarisations(
    solver_for, under, top, period, wavelengths
):
    right = modal(scene_of(cell_study([*under, strips(*top)], wavelengths, period=(period, 100))))
    shape = rectangle([top[1], 2 * period], top[2], angle=45)
    layers, side = [*under, {"thickness": top[0], "shapes": [shape]}], period * 2**0.5
    scene = scene_of(cell_study(layers, wavelengths, period=(side, side), polarizations="x"))
    assert not layered.suits(scene)
    found = solved(solver_for(), scene)["x"]
    for name in ("reflectance", "transmittance"):
        mean = (getattr(right["x"], name) + getattr(right["y"], name)) / 2
        np.testing.assert_allclose(getattr(found, name), mean, atol=TOLERANCE)


@pytest.mark.parametrize("metal", ["au", "ag"])
@pytest.mark.parametrize(
    "shape", [{"type": "circle", "diameter": "v"}, rectangle(["v", 90])], ids=["disc", "bar"]
)
def test_equal_steps_in_size_move_a_plasmon_evenly(solver_for, metal, shape):
    band = {"min": 550, "max": 1000, "points": 46}
    study = patterned(
        shape | {"material": metal}, thickness=40, wavelengths=band, period=(300, 300)
    )
    study["light"]["polarizations"] = "x"
    study = load_study(study | {"parameters": {"v": {"min": 100, "max": 200}}})
    spectra = [
        solved(solver_for(accuracy="draft"), study.scene(v=size))["x"].transmittance
        for size in range(130, 160, 3)
    ]
    steps = abs(np.diff(spectra, axis=0)).max(axis=1)
    assert np.median(steps) / 3 < steps.min() <= steps.max() < 3 * np.median(steps)


def test_meep_shares_the_graded_grid(solver_for):
    scene = scene_of(
        cell_study([strips(30, 90, "au")], [800], period=(200, 100), polarizations="x")
    )
    assert solved(solver_for("meep"), scene)["x"].distance(modal(scene)["x"]).max() < 0.005


@BOTH
def test_a_map_on_a_graded_grid_shows_the_plane_wave_far_from_the_metal(solver_for, name):
    study = cell_study([strips(30, 90, "au")], [800], period=(200, 100), polarizations="x")
    scene, solver = scene_of(study), solver_for(name, accuracy="draft")
    (found,) = solver.fields(scene, [Cut("z", 230)])
    assert np.ptp(np.diff(found.columns)) > 1
    wave = modal(scene)["x"].t[0, 0] * np.exp(2j * np.pi * 200 / 800)
    np.testing.assert_allclose(found.e[0, 0], wave, atol=0.03)
    np.testing.assert_allclose(found.h[0, 1], wave, atol=0.03)


def test_a_wire_that_a_given_step_would_lose_is_not_passed_as_converged(solver_for):
    scene = scene_of(cell_study([strips(0, 4, "pec")], [2000], period=(400, 100)))
    assert not solver_for(accuracy="draft", step=20).solve(scene).converged


def test_the_absorber_absorbs_no_more_than_it_gets_at_its_cut_off(solver_for):
    scene = load_study("absorber").scene(r1=50, r2=70, s1=70, s2=90, h=200)
    assert solved(solver_for(accuracy="draft"), scene)["x"].reflectance.min() < 0.02


def test_an_audit_finds_a_poor_fit_that_a_finer_grid_repeats(tmp_path, monkeypatch):
    study = yaml.safe_load((CASES / "band-edge-gaas.yaml").read_text())
    study["light"]["wavelengths"] = {"min": 840, "max": 940, "points": 11}
    study["cell"]["layers"][0]["thickness"] = 200
    study["materials"]["m"]["max_fit_error"] = 1
    with monkeypatch.context() as patch:
        patch.setattr(bands, "RESONANCE", 1e-3)
        study["solver"] = {"time_stepping": True}
        make_dataset(study, np.empty((1, 0)), tmp_path, "yee", "fine")
    bands._parts.cache_clear()
    bands._fit.cache_clear()
    assert metafarm.audit(tmp_path).differences()["transmittance_x"].max() > TOLERANCE


@pytest.mark.parametrize("name", ["n900", "huge"])
def test_a_study_that_needs_a_vast_grid_is_refused_by_show(name):
    with pytest.raises(MetafarmError, match=r"need.* [\d,.]+ (GB|time steps)"):
        metafarm.show(Path(__file__).parents[1] / "files" / "samples" / f"{name}.yaml")

"""Both solvers against answers from other methods."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from helpers import patterned, rectangle, scene_of
from metafarm import circular, load_study
from metafarm.response import grazing
from metafarm.run.conformance import CASES, SCALE, cell_study
from metafarm.solvers import layered
from metafarm.solvers.settings import Settings

BOTH = pytest.mark.parametrize("name", ["yee", "meep"])
METAGRATING = Path(__file__).parents[3] / "shared" / "reference" / "metagrating_device1.csv"


def rcwa(family):
    """Each structure of a family, with its Jones matrices and their uncertainty."""
    cases = json.loads((Path(__file__).parent / "rcwa.json").read_text())["cases"]
    cases = [case for case in cases if case["family"] == family]
    for _, group in groupby(cases, lambda case: case["size_nm"]):
        first = (group := list(group))[0]
        shape = {"type": first["shape"], "size": first["size_nm"], "angle": first["angle_deg"]}
        study = patterned(
            shape | {"material": "pillar"},
            thickness=first["height_nm"],
            wavelengths=[case["wavelength_nm"] for case in group],
            period=[first["period_nm"]] * 2,
        )
        study["materials"] = {
            "pillar": {"n": first["n_pillar"]},
            "glass": {"n": first["n_substrate"]},
        }
        t = [[[complex(*case["t"][a + b]) for b in "xy"] for a in "xy"] for case in group]
        yield scene_of(study), np.array(t), np.array([case["uncertainty"] for case in group])


def rcwa_errors(solver, scene, t):
    response = solver.solve(scene)
    assert response.converged
    return abs(response.jones() - t).max(axis=1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize(
    ("name", "accuracy"), [("yee", "draft"), ("yee", "standard"), ("meep", "standard")]
)
def test_case(solver_for, name, accuracy, case):
    assert case.run(solver_for(name, accuracy=accuracy)) <= case.tolerance * SCALE[accuracy]


def test_nanofins_match_rcwa_by_default(solver_for):
    errors = [rcwa_errors(solver_for(), scene, t) for scene, t, _ in rcwa("nanofin")]
    assert np.median(errors) <= 0.02
    assert np.mean(np.array(errors) <= 0.05) >= 0.9


@pytest.mark.parametrize("family", ["pillars", "cylinders"])
def test_pillars_match_rcwa_by_default(solver_for, family):
    for scene, t, uncertainty in rcwa(family):
        assert (rcwa_errors(solver_for(), scene, t).max(axis=1) <= 0.015 + uncertainty).all()


def ridges():
    """A grating and its modal answer. MEEP shares yee's grid, and takes long on pillars."""
    scene = scene_of(patterned(rectangle([160, 400]), thickness=400, wavelengths=[1350, 1600]))
    return [(scene, layered.solve(scene, Settings(accuracy="fine")).jones(), 0)]


@pytest.mark.parametrize("name", ["yee", "meep"])
def test_error_falls_as_accuracy_rises(solver_for, name):
    cases = list(rcwa("pillars")) if name == "yee" else ridges()
    draft, standard, fine = (
        np.mean([rcwa_errors(solver_for(name, accuracy=level), s, t) for s, t, _ in cases])
        for level in ("draft", "standard", "fine")
    )
    assert draft > standard > fine
    assert fine < 0.005


@pytest.mark.parametrize(
    ("design", "paper"),
    [
        ((50, 70, 70, 90, 200), 0.9764),
        ((50, 50, 90, 90, 200), 0.9763),
        ((127.4, 41.7, 86.9, 83.5, 219.8), 0.9525),
    ],
    ids="ACD",
)
def test_absorber_designs_match_the_paper(solver_for, design, paper):
    result = solver_for().solve(load_study("absorber").scene(np.array(design))).scattering["x"]
    assert (1 - result.reflectance - result.transmittance).mean() == pytest.approx(paper, abs=0.008)


def test_meep_and_yee_agree_on_the_absorber(solver_for):
    scene = load_study("absorber").scene(r1=60, r2=110, s1=45, s2=80, h=150)
    ours, theirs = (
        solver_for(name, accuracy="draft").solve(scene).scattering["x"] for name in ("yee", "meep")
    )
    # Their grids are half a cell apart in y, which is worth about 0.2 points at this accuracy.
    assert abs(ours.reflectance - theirs.reflectance).mean() < 0.005


def test_energy_is_kept_among_many_orders_and_grazing_ones_are_named(solver_for):
    band = {"min": 400, "max": 1200, "points": 81}
    study = patterned(rectangle([720, 650], "glass"), wavelengths=band, period=(1080, 1080))
    study["materials"]["glass"] = {"n": 1.55}
    scene = scene_of(study)
    response = solver_for(accuracy="draft").solve(scene)
    named = np.array(scene.light.wavelengths)[grazing(scene)]
    assert {1080, 540} <= set(named)
    assert len(named) < 20
    assert response.converged
    for result in response.scattering.values():
        assert abs(result.transmittance + result.reflectance - 1)[~grazing(scene)].max() < 0.01


@BOTH
@pytest.mark.parametrize(("polarization", "along"), [("x", 0), ("y", 1)])
def test_weak_blazed_grating_matches_scalar_theory(solver_for, name, polarization, along):
    """Four steps of a thin phase ramp: order m carries |mean of exp(iφ − iGx)|²."""
    period, height, rise = 6000, 1000, 0.04
    sizes = [1500, 9000][:: 1 - 2 * along]
    steps = [
        rectangle(sizes, f"n{at}", center=[(at - 1.5) * 1500, 0][:: 1 - 2 * along])
        for at in range(4)
    ]
    orders = [[m, 0][:: 1 - 2 * along] for m in (1, -1)]
    study = patterned(
        *steps,
        thickness=height,
        wavelengths=[700],
        below="air",
        period=(period, period),
        polarizations=polarization,
        orders=orders,
    )
    study["materials"] = {f"n{at}": {"n": 1 + rise * at} for at in range(4)}
    phase = 2 * np.pi * height / 700 * rise * np.arange(4)
    expected = [
        abs(np.exp(1j * phase - 0.5j * np.pi * m * np.arange(4)).mean() * np.sinc(m / 4)) ** 2
        for m in (1, -1)
    ]
    found = solver_for(name, accuracy="draft").solve(scene_of(study)).scattering[polarization]
    # Scalar theory leaves out the diffraction within the layer, a few per cent here.
    np.testing.assert_allclose(found.transmitted_orders[0], expected, rtol=0.12)


@BOTH
def test_narrow_conducting_strips_match_the_static_limit(solver_for, name):
    """Far below the first order, strips are a shunt susceptance: Marcuvitz's ln csc formulas."""
    period, width, wavelength = 400, 293, 4000
    strips = rectangle([width, period], "pec", center=[31, 0])
    scene = scene_of(patterned(strips, thickness=0, wavelengths=[wavelength], below="air"))
    across = 4 * period / wavelength * -np.log(np.sin(np.pi * (period - width) / 2 / period))
    along = period / wavelength * -np.log(np.sin(np.pi * width / 2 / period))
    expected = [1 / (1 - 0.5j * across), 1 / (1 + 0.5j / along)]
    found = solver_for(name, step=16).solve(scene).jones()[0].diagonal()
    np.testing.assert_allclose(found, expected, atol=0.005)


def test_a_conducting_half_space_reflects_everything(solver_for):
    scene = scene_of(cell_study([{"thickness": 100, "material": "air"}], [800], above="pec"))
    result = solver_for().solve(scene).scattering["x"]
    assert result.r[0, 0] == pytest.approx(-np.exp(2j * 2 * np.pi * 100 / 800), abs=2e-3)
    assert result.transmittance[0] < 1e-10


def test_turning_a_wave_plate_gives_the_geometric_phase():
    turn = np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
    converted = circular(turn @ np.diag([1, -1]) @ turn.T)
    np.testing.assert_allclose(converted, [[0, np.exp(-0.6j)], [np.exp(0.6j), 0]], atol=1e-12)
    # A mirror keeps the field and reverses the travel, and so the handedness.
    np.testing.assert_allclose(circular(np.eye(2), outgoing=-1), [[0, 1], [1, 0]], atol=1e-12)


@pytest.mark.skipif(not METAGRATING.exists(), reason="the published mask is not in this project")
@pytest.mark.parametrize(("accuracy", "allowed"), [("standard", 0.015), ("fine", 0.01)])
def test_a_published_metagrating_deflects_as_published(solver_for, accuracy, allowed):
    """Device 1 of NanoComp's photonics-opt-testbed: 95.7% by RCWA, and 95.5% by MEEP."""
    mask = {"type": "mask", "file": str(METAGRATING), "material": "si"}
    light = {"wavelengths": [1050], "polarizations": "x", "orders": [[1, 0]]}
    study = patterned(mask, thickness=325, period=(1370.68, 525), **light)
    study["materials"] = {"si": {"n": 3.45}, "glass": {"n": 1.45}}
    found = solver_for(accuracy=accuracy).solve(scene_of(study)).scattering["x"]
    assert found.transmitted_orders[0, 0] == pytest.approx(0.956, abs=allowed)

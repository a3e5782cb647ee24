"""The Fourier modal solver, against answers from other methods."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.interpolate import RegularGridInterpolator
from scipy.linalg import expm
from test_conformance import METAGRATING
from test_conformance import rcwa as published

import metafarm
from helpers import patterned, rectangle, scene_of
from metafarm import Cut
from metafarm.errors import StudyError
from metafarm.run.conformance import CASES, cell_study
from metafarm.solvers import SolverSpec, layered
from metafarm.solvers.rcwa import RcwaSolver
from metafarm.solvers.rcwa.problem import Problem
from metafarm.solvers.rcwa.spectrum import Spectrum
from metafarm.solvers.rcwa.truncation import problems
from metafarm.solvers.settings import Settings

ORDERS = [[1, 0], [-1, 0], [0, 1], [0, -1]]
LIGHTS = [(0, 0), (0, 30), (20, 0), (20, 90), (-25, 40)]  # angle and azimuth


def solved(scene, **settings):
    return RcwaSolver(Settings(**settings)).solve(scene)


def distance(one, other):
    return max(found.distance(other.scattering[p]).max() for p, found in one.scattering.items())


def interpolation_error(scene, response, terms):
    """How far a response is from solutions at every wavelength, with the same terms."""
    omega = scene.light.omega
    each = Spectrum(next(problems(scene, Settings(terms=terms))), omega, 0).at(omega)
    return distance(response, replace(response, scattering=each))


def disc(diameter, material="pillar", **more):
    return {"type": "circle", "diameter": diameter, "material": material} | more


@pytest.fixture
def solutions(monkeypatch):
    """Lists the matrix size of each solution that is made."""
    sizes, sample = [], Problem.sample

    def counted(self, sector, omega):
        sizes.append(len(sector.channels))
        return sample(self, sector, omega)

    monkeypatch.setattr(Problem, "sample", counted)
    return sizes


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance(case):
    assert case.run(RcwaSolver()) <= case.tolerance
    if not case.load().scene().regions:  # `terms` keeps a flat stack from being handed on
        assert case.run(RcwaSolver(Settings(terms=1))) < 1e-3


def test_fins_and_pillars_match_other_codes():
    errors = []
    for family in ("nanofin", "pillars", "cylinders"):
        for scene, t, uncertainty in published(family):
            response = solved(scene)
            assert response.converged
            errors += [*abs(response.jones() - t).max(axis=(1, 2)) - uncertainty / 2]
    assert np.median(errors) < 0.005
    assert max(errors) < 0.03


@pytest.mark.skipif(not METAGRATING.exists(), reason="the published mask is not in this project")
def test_a_published_metagrating_deflects_as_published():
    mask = {"type": "mask", "file": str(METAGRATING), "material": "si"}
    light = {"wavelengths": [1050], "polarizations": "x", "orders": [[1, 0]]}
    study = patterned(mask, thickness=325, period=(1370.68, 525), **light)
    study["materials"] = {"si": {"n": 3.45}, "glass": {"n": 1.45}}
    found = solved(scene_of(study)).scattering["x"]
    assert found.transmitted_orders[0, 0] == pytest.approx(0.956, abs=0.01)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("angle", "azimuth"), LIGHTS)
def test_a_stack_of_gratings_matches_spectral_elements(axis, angle, azimuth):
    def strip(width, centre, material):
        order = slice(None, None, 1 - 2 * axis)
        return rectangle([width, 900][order], material, center=[centre, 0][order])

    layers = [
        {"thickness": 80, "material": "oil"},
        {"thickness": 200, "shapes": [strip(200, 50, "lossy"), strip(90, 200, "dense")]},
        {"thickness": 70, "material": "glass"},
        {"thickness": 50, "shapes": [strip(200, 50, "dense")]},
        {"thickness": 40, "material": "lossy"},
    ]
    light = {"angle": angle, "azimuth": azimuth, "orders": ORDERS, "from": ["below", "above"][axis]}
    scene = scene_of(cell_study(layers, [650], below="glass", period=(700, 700), **light))
    # Each method is itself within about 1e-3.
    ours, theirs = solved(scene, terms=101), layered.solve(scene, Settings())
    assert distance(ours, theirs) < 3e-3
    for name, found in ours.scattering.items():
        np.testing.assert_allclose(found.s_power, theirs.scattering[name].s_power, atol=3e-3)


@pytest.mark.parametrize(
    "extra",
    [
        [],
        [rectangle([120, 200])],  # a cross, which is its own transpose
        [rectangle([60, 60], center=[120, 0])],
        [rectangle([60, 60], center=[0, 80])],
        [rectangle([60, 60], center=[100, 50])],
        [rectangle([260, 50], angle=30)],
    ],
    ids=["two mirrors", "square", "y mirror", "x mirror", "none", "half turn"],
)
def test_symmetry_and_real_arithmetic_change_nothing(extra):
    for angle, azimuth in LIGHTS:
        light = {"wavelengths": [450], "angle": angle, "azimuth": azimuth, "orders": ORDERS}
        scene = scene_of(patterned(rectangle([200, 120]), *extra, **light))
        pillar = scene.regions[0].medium
        barely_lossy = scene.with_media({pillar: replace(pillar, conductivity=1e-13)})
        reduced, whole = solved(scene, terms=21), solved(barely_lossy, terms=21, symmetry=False)
        assert distance(reduced, whole) < 1e-8
        assert reduced.energy_error < 1e-7


def test_a_hexagonal_lattice_needs_half_the_orders_and_has_no_birefringence(solutions):
    study = patterned(disc(250), wavelengths=[900])
    study["cell"] |= {"lattice": "hexagonal", "period": 450}
    scene = scene_of(study)
    centred = solved(scene, terms=150)
    rectangular = solved(replace(scene, hexagonal=False), terms=300)
    assert distance(centred, rectangular) < 1e-8
    assert solutions[0] < 0.55 * max(solutions)
    t = centred.jones()[0]
    assert abs(t[0, 0] - t[1, 1]) < 1e-3


def berreman(eps, thickness, wavelength, sine):
    """The tangential t of a crystal plate in air, for light in the xz plane."""
    p, q = np.diag([1 - sine**2 / eps[2, 2], 1]), eps[:2, :2] - np.diag([0, sine**2])
    zero, cosine = np.zeros((2, 2)), np.sqrt(1 - sine**2)
    back = expm(-2j * np.pi * thickness / wavelength * np.block([[zero, p], [q, zero]]))
    admittance = np.diag([1 / cosine, cosine])
    e, h = np.vsplit(back @ np.vstack([np.eye(2), admittance]), 2)
    scale = np.sqrt(admittance)
    return scale @ np.linalg.inv((e + np.linalg.inv(admittance) @ h) / 2) @ np.linalg.inv(scale)


def test_a_turned_crystal_plate_matches_berreman_s_matrices():
    study = cell_study([{"thickness": 900, "material": "crystal"}], [633], angle=35, azimuth=15)
    study["materials"] = {"crystal": {"n": [1.75, 1.5, 1.6], "angle": 55}}
    cos, sin = np.cos(np.radians(40)), np.sin(np.radians(40))
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    eps = turn @ np.diag([1.75, 1.5, 1.6]) ** 2 @ turn.T
    expected = berreman(eps, 900, 633, np.sin(np.radians(35)))
    assert abs(expected[0, 1]) > 0.3
    np.testing.assert_allclose(solved(scene_of(study)).jones()[0], expected, atol=1e-5)


def test_fine_crystal_lines_act_as_their_effective_medium():
    """Lines much finer than the wavelength average ε by Rytov's rules, with all three axes."""
    strip = rectangle([2, 9], "crystal")
    study = cell_study([{"thickness": 400, "shapes": [strip]}], [1000], period=(4, 4), angle=40)
    study["materials"] = {"crystal": {"n": [2.4, 2.0, 2.2], "angle": 30}}
    scene = scene_of(study)
    eps = np.array([scene.regions[0].medium.tensor(scene.light.omega)[0].real, np.eye(3)])
    xx, ratio = 1 / np.mean(1 / eps[:, 0, 0]), np.mean(eps[:, 0, 1] / eps[:, 0, 0])
    yy = np.mean(eps[:, 1, 1] - eps[:, 0, 1] ** 2 / eps[:, 0, 0]) + ratio**2 * xx
    mean = np.array([[xx, ratio * xx, 0], [ratio * xx, yy, 0], [0, 0, eps[:, 2, 2].mean()]])
    expected = berreman(mean, 400, 1000, np.sin(np.radians(40)))
    assert abs(expected[0, 1]) > 0.1
    np.testing.assert_allclose(solved(scene).jones()[0], expected, atol=2e-3)


def test_a_turned_crystal_pillar_matches_time_stepping():
    """`yee` gives this t_xy at both standard and fine accuracy, to 0.001."""
    study = patterned(disc(260, "crystal"), thickness=400, wavelengths=[950])
    study["materials"] = {"crystal": {"n": [2.6, 1.9, 2.2], "angle": 45}, "glass": {"n": 1.5}}
    assert abs(solved(scene_of(study)).jones()[0, 0, 1] - (0.1197 - 0.2127j)) < 0.005


def test_turning_a_crystal_pillar_turns_its_jones_matrix():
    """A turn of 60° leaves the hexagonal lattice as it is."""

    def jones(angle):
        study = patterned(disc(200, "crystal"), thickness=300, wavelengths=[900])
        study["cell"] |= {"lattice": "hexagonal", "period": 400}
        study["materials"] = {"crystal": {"n": [3, 2.2, 2.5], "angle": angle}, "glass": {"n": 1.5}}
        return solved(scene_of(study)).jones()[0]

    turn, turned = np.array([[1, -np.sqrt(3)], [np.sqrt(3), 1]]) / 2, jones(60)
    assert abs(turned[0, 1]) > 0.02
    np.testing.assert_allclose(turned, turn @ jones(0) @ turn.T, atol=5e-3)


@pytest.mark.parametrize("side", ["below", "above"])
def test_a_sloped_grating_matches_a_fine_staircase_of_spectral_elements(side):
    layers = [{"thickness": 300, "sidewall": 75, "shapes": [rectangle([330, 900], "dense")]}]
    light = {"polarizations": "y", "from": side}
    scene = scene_of(cell_study(layers, [1100], below="glass", period=(500, 500), **light))
    response = solved(scene)
    assert response.converged
    assert distance(response, layered.solve(scene.staircase(24), Settings(accuracy="draft"))) < 0.01
    assert distance(response, layered.solve(scene.staircase(1), Settings())) > 0.05


def test_round_numbers_are_not_singular():
    """The spacer is half a wave thick, and the first orders are exactly at their cut-off."""
    pattern = {"thickness": 300, "shapes": [disc(300, "oil")]}
    study = cell_study([pattern, {"thickness": 200, "material": "glass"}, pattern], [600])
    study["cell"]["period"] = (600, 600)
    exact = solved(scene_of(study), terms=60)
    study["light"]["wavelengths"] = [600 + 1e-7]
    assert exact.energy_error < 1e-5
    assert distance(exact, solved(scene_of(study), terms=60)) < 1e-3


def test_a_conductor_may_be_a_mirror_but_not_a_pattern():
    layers = [{"thickness": 200, "shapes": [disc(200)]}, {"thickness": 50, "material": "pec"}]
    mirrored = solved(scene_of(cell_study(layers, [900, 1100], below="glass")))
    assert mirrored.converged
    np.testing.assert_allclose(mirrored.scattering["x"].reflectance, 1, atol=1e-6)
    with pytest.raises(StudyError, match="rcwa cannot expand a patterned perfect conductor"):
        SolverSpec("rcwa").estimate(scene_of(patterned(disc(200, "pec"))))


def test_answers_that_depend_on_the_terms_are_not_converged():
    fin = scene_of(patterned(rectangle([113, 239]), thickness=180, wavelengths=[570]))
    assert not solved(fin, terms=30).converged
    bar = patterned(rectangle([160, 80], "au"), thickness=40, wavelengths=[800], polarizations="x")
    assert not solved(scene_of(bar)).converged


def test_all_structures_of_a_study_start_with_the_same_terms():
    study = patterned(rectangle(["a", 120], "varied"), wavelengths=[600])
    study["parameters"] = {"a": {"min": 30, "max": 390}, "n": {"min": 1.5, "max": 3.5}}
    study = metafarm.load_study(study | {"materials": {"varied": {"n": "n"}, "glass": {"n": 1.5}}})
    scenes = study.scene(a=30, n=1.5), study.scene(a=300, n=3.4)
    assert len({RcwaSolver.estimate(scene, Settings()).description for scene in scenes}) == 1


def bic(tilt, wavelengths):
    study = yaml.safe_load((Path(__file__).parent / "cases" / "bic-narrow-band.yaml").read_text())
    study["light"]["wavelengths"] = wavelengths
    return scene_of(study, tilt=tilt)


def test_poles_follow_the_law_of_a_bound_state_up_to_a_q_of_a_million():
    """Time stepping gives Q·sin²(tilt) = 9.7 for the wider lines."""
    solver = RcwaSolver(Settings(accuracy="draft"))
    for tilt in (2.5, 0.15):
        band = solver.band(bic(tilt, [770, 850]))
        (pole,) = band.poles("x")
        q = pole.real / (-2 * pole.imag)
        assert band.converged
        assert q * np.sin(np.radians(tilt)) ** 2 == pytest.approx(9.7, rel=0.03)
        across = 2 * np.pi / (pole.real + pole.imag * np.linspace(-2, 2, 401))
        assert band.response(across).scattering["x"].reflectance.max() > 0.9
    assert q > 1e6


def test_a_band_needs_few_solutions_and_misses_no_narrow_line(solutions):
    solver = RcwaSolver(Settings(terms=80))
    (pole,) = solver.band(bic(0.3, [770, 850])).poles("x")
    scene = bic(0.3, sorted([*np.linspace(770, 850, 60).tolist(), float(2 * np.pi / pole.real)]))
    solutions.clear()
    found = solver.solve(scene)
    assert solutions.count(max(solutions)) < 15
    assert found.scattering["x"].reflectance.max() > 0.5
    assert interpolation_error(scene, found, terms=80) < 2e-3


@pytest.mark.parametrize("material", ["pillar", "si"])
def test_interpolation_crosses_cut_offs_and_follows_a_table(material):
    band = {"min": 500, "max": 800, "points": 61}
    light = {"wavelengths": band, "angle": 15, "orders": ORDERS, "polarizations": "x"}
    scene = scene_of(patterned(disc(200, material), **light))
    assert interpolation_error(scene, solved(scene, terms=30), terms=30) < 3e-3


@pytest.mark.parametrize(("side", "polarization"), [("below", "x"), ("above", "y")])
def test_field_maps_carry_the_transmitted_power_and_obey_faraday_s_law(side, polarization):
    layers = [
        {"thickness": 90, "material": "oil"},
        {"thickness": 200, "shapes": [disc(220, center=[40, 10])]},
        {"thickness": 60, "material": "glass"},
    ]
    scene = scene_of(cell_study(layers, [1000], below="glass", angle=20, **{"from": side}))
    heights = [-70, 40, 190, 320, 420]
    cuts = [Cut("z", z + step) for z in heights for step in (0, -0.01, 0.01)]
    solver = RcwaSolver(Settings(accuracy="draft"))
    maps = solver.fields(scene, cuts, polarization)
    power = solver.solve(scene).scattering[polarization].transmittance[0]
    incident = (1.5 if side == "below" else -1) * np.cos(np.radians(20))
    k, bloch = scene.light.omega[0], scene.in_plane_wavevector[0, 0]
    for z, middle, under, over in zip(heights, *(maps[at::3] for at in range(3)), strict=True):
        (ex, ey, ez), (hx, hy, _) = middle.e[0], middle.h[0]
        flux = (ex * hy.conj() - ey * hx.conj()).real.mean() / incident
        # In the pillar, the mean is over a coarse grid of a field that jumps.
        assert flux == pytest.approx(power, abs=0.02 if z == 190 else 1e-6)
        if z != 190:
            phase = np.exp(1j * bloch * middle.columns)
            kx = bloch + 2 * np.pi * np.fft.fftfreq(len(phase), 400 / len(phase))
            along_x = np.fft.ifft(1j * kx * np.fft.fft(ez / phase)) * phase
            along_z = (over.e[0, 0] - under.e[0, 0]) / 0.02
            np.testing.assert_allclose((along_z - along_x) / (1j * k), hy, atol=1e-5)


def test_maps_and_a_macrocell_s_sites_match_time_stepping():
    study = patterned(disc("d", "dense"), wavelengths=[1000], period=(300, 300), polarizations="y")
    study["cell"]["array"] = {"shape": [2, 1], "readout": 60}
    study["parameters"] = {"d": {"min": 100, "max": 240, "shape": [2, 1]}}
    scene = scene_of(study, d=[130, 230])
    ours, theirs = (SolverSpec(name).build_on_cpu() for name in ("rcwa", "yee"))
    sites, other = (solver.solve(scene).scattering["y"].field for solver in (ours, theirs))
    assert np.ptp(abs(sites[0, 1])) > 0.1
    np.testing.assert_allclose(sites, other, atol=0.015)

    (cut,), (other,) = (solver.fields(scene, [Cut("y", 0, 100)], "y") for solver in (ours, theirs))
    grid = np.stack(np.meshgrid(cut.rows, cut.columns, indexing="ij"), axis=-1)
    for mine, values in ((cut.e[0, 1], other.e[0, 1]), (cut.h[0, 0], other.h[0, 0])):
        resampled = RegularGridInterpolator((other.rows, other.columns), values, bounds_error=False)
        assert np.nanmean(abs(resampled(grid) - mine)) < 0.02 * abs(mine).max()

"""Time stepping with an azimuth, crystals, sloped walls, a hexagonal lattice and varying media."""

from dataclasses import replace

import numpy as np
import pytest
from reference_crystals import berreman, turned_tensor

from helpers import patterned, rectangle, scene_of
from metafarm import Cut, load_study
from metafarm.errors import StudyError
from metafarm.response import grazing
from metafarm.run.conformance import cell_study
from metafarm.solvers import SolverSpec, layered
from metafarm.solvers.fdtd import poles
from metafarm.solvers.fdtd.bands import split_band
from metafarm.solvers.fdtd.grid.mesh import plan_mesh
from metafarm.solvers.settings import Settings

COARSE = {"accuracy": "draft", "step": 40}


def strips(thickness, width, material):
    return {"thickness": thickness, "shapes": [rectangle([width, 4000], material)]}


def with_materials(study, **materials):
    return study | {"materials": study["materials"] | materials}


def difference(one, other):
    assert one.converged and other.converged
    return max(one.scattering[p].distance(other.scattering[p]).max() for p in one.scattering)


@pytest.mark.parametrize(
    ("name", "angle", "azimuth", "side"),
    [
        ("yee", 0, 40, "below"),
        ("yee", 25, 45, "above"),
        ("yee", -25, 90, "below"),
        ("meep", 25, 70, "below"),
    ],
)
def test_a_turned_crystal_film_matches_berreman(solver_for, name, angle, azimuth, side):
    eps, halves = np.array([4.0, 2.3, 3.0]), {side: "glass", "from": side}
    layers = [{"thickness": 400, "material": "crystal"}]
    study = cell_study(layers, [1000], angle=angle, azimuth=azimuth, **halves)
    scene = scene_of(with_materials(study, crystal={"permittivity": eps.tolist(), "angle": 30}))
    found = solver_for(name, step=12).solve(scene)
    t, r = berreman([(400, turned_tensor(eps, 30 - azimuth))], 1.5, 1, 1000, angle)
    assert abs(t[0, 1]) > 0.1
    # The grid's phase error across the film is about kL(kΔ)²/24 = 0.005.
    np.testing.assert_allclose([found.jones("t")[0], found.jones("r")[0]], [t, r], atol=0.008)


def test_a_dispersive_crystal_keeps_its_birefringence_across_the_band(solver_for):
    """The xy entry of ε is stepped as a constant, so this band has to be split."""
    crystal = {"library": ["Si/Green-2008", "SiO2/Malitson", "SiO2/Malitson"], "angle": 35}
    study = cell_study([{"thickness": 150, "material": "crystal"}], [1100, 1105, 1395, 1400])
    scene = scene_of(with_materials(study, crystal=crystal))
    assert [len(part) for part, _ in split_band(scene, Settings())] == [2, 2]
    tensors = zip(
        scene.layers[0].fill.tensor(scene.light.omega), scene.light.wavelengths, strict=True
    )
    t = [berreman([(150, eps)], 1, 1, wavelength, 0)[0] for eps, wavelength in tensors]
    np.testing.assert_allclose(solver_for(step=8).solve(scene).jones(), t, atol=0.012)


def test_a_pillar_of_a_dispersive_and_very_birefringent_crystal_is_accurate(solver_for):
    """Stepped with poles, this pillar would be 0.1 off."""
    disc = {"type": "circle", "diameter": 280, "material": "crystal"}
    crystal = {"library": ["Si/Green-2008", "SiO2/Malitson", "SiO2/Malitson"], "angle": 35}
    study = patterned(disc, thickness=300, wavelengths=[1100, 1150, 1200])
    scene = scene_of(with_materials(study, crystal=crystal))
    right = solver_for("rcwa").solve(scene)
    assert difference(solver_for(accuracy="draft").solve(scene), right) < 0.03


def test_a_crystal_pillar_matches_the_modal_solver(solver_for):
    ellipse = {"type": "ellipse", "size": [300, 220], "angle": -20, "material": "crystal"}
    study = patterned(ellipse, thickness=400, wavelengths=[950])
    scene = scene_of(with_materials(study, crystal={"n": [2.6, 1.9, 2.2], "angle": 30}))
    # Extrapolation allows for a Fourier series whose error falls only as one over its length.
    coarse, fine = (solver_for("rcwa", terms=n).solve(scene).jones() for n in (100, 400))
    assert abs(fine[:, 0, 1]).min() > 0.05
    np.testing.assert_allclose(solver_for().solve(scene).jones(), 2 * fine - coarse, atol=0.008)


@pytest.mark.parametrize("metal", ["au", "cr"])
def test_metal_strips_in_a_liquid_crystal_match_the_modal_solver(solver_for, metal):
    layers = [strips(40, 60, metal) | {"material": "lc"}, {"thickness": 300, "material": "lc"}]
    study = cell_study(layers, [900], period=(200, 200), below="glass")
    scene = scene_of(with_materials(study, lc={"n": [1.7, 1.5, 1.5], "angle": 30}))
    right = solver_for("rcwa", terms=101).solve(scene)
    assert abs(right.jones()[0, 0, 1]) > 0.08
    assert difference(solver_for().solve(scene), right) < 0.02


@pytest.mark.parametrize("under", [[], [{"thickness": 700, "material": "glass"}]])
def test_a_grating_in_conical_light_matches_the_modal_answer(solver_for, under):
    """The first order travels on both sides, and the thick layer sends it back."""
    light = {"angle": 30, "azimuth": 55, "orders": [[-1, 0]]}
    study = cell_study([*under, strips(150, 300, "glass")], [900], period=(900, 100), **light)
    scene = scene_of(study)
    found, right = solver_for(step=25).solve(scene), layered.solve(scene, Settings())
    assert right.scattering["x"].transmitted_orders.min() > 0.01
    assert difference(found, right) < 0.01


def test_turning_the_cell_with_the_light_changes_nothing(solver_for):
    def solved(turn):
        fin = rectangle([230, 120], angle=20 + turn)
        study = patterned(fin, wavelengths=[1100], angle=20, azimuth=35 + turn)
        return solver_for(**COARSE).solve(scene_of(study))

    assert difference(solved(0), solved(90)) < 2e-3


def test_an_azimuth_at_normal_incidence_only_turns_the_basis(solver_for):
    study = patterned(rectangle([500, 200], "glass"), wavelengths=[650], period=(800, 700))
    scene = scene_of(study | {"light": study["light"] | {"orders": [[1, 1], [1, -1]]}})
    light = replace(scene.light, azimuth=30)
    plain, turned = (solver_for(**COARSE).solve(s) for s in (scene, replace(scene, light=light)))
    np.testing.assert_allclose(turned.jones(), light.axes.T @ plain.jones() @ light.axes, atol=1e-5)
    assert turned.cell_steps == plain.cell_steps
    # The two polarisations interfere in each order, which makes mirrored orders unequal.
    p, s = (turned.scattering[name].reflected_orders[0] for name in "xy")
    np.testing.assert_allclose(p + s, sum(x.reflected_orders[0] for x in plain.scattering.values()))
    assert abs(p[0] / p[1] - 1) > 0.1


@pytest.mark.parametrize("polarization", "xy")
def test_a_map_shows_the_plane_wave_of_any_azimuth(solver_for, polarization):
    scene = scene_of(cell_study([], [700], angle=30, azimuth=60))
    (found,) = solver_for(step=20).fields(scene, [Cut("y", 0, margin=100)], polarization)
    (u, v), cos = np.vstack([scene.light.axes, [0, 0]]).T, np.cos(np.radians(30))
    k = u / 2 + [0, 0, cos]
    e = v if polarization == "y" else np.cross(v, k)
    wave = np.exp(2j * np.pi / 700 * (k[0] * found.columns + k[2] * found.rows[:, None]))
    np.testing.assert_allclose(found.e[0], e[:, None, None] * wave, atol=0.01)
    np.testing.assert_allclose(found.h[0], np.cross(k, e)[:, None, None] * wave, atol=0.01)


@pytest.mark.parametrize(
    ("side", "material", "thickness", "sidewall"),
    [
        ("below", "dense", 300, 80),
        ("above", "dense", 200, 110),
        ("below", "au", 40, 70),
    ],
)
def test_a_sloped_wall_matches_a_modal_staircase(solver_for, side, material, thickness, sidewall):
    layers = [strips(thickness, 150 if sidewall > 90 else 250, material) | {"sidewall": sidewall}]
    study = cell_study(
        layers,
        [900 if material == "au" else 1500],
        period=(500, 500),
        below="glass",
        **{"from": side},
    )
    scene = scene_of(study)
    right, upright = (layered.solve(scene.staircase(n), Settings(accuracy="draft")) for n in (8, 1))
    assert difference(right, upright) > 0.04
    assert difference(solver_for().solve(scene), right) < 0.02


def hexagonal(wavelengths, **light):
    disc = {"type": "circle", "diameter": 260, "material": "dense"}
    study = patterned(disc, wavelengths=wavelengths, below="air", **light)
    return scene_of(study | {"cell": study["cell"] | {"lattice": "hexagonal", "period": 450}})


def test_a_hexagonal_lattice_of_discs_is_isotropic_and_matches_the_modal_solver(solver_for):
    scene = hexagonal([1250, 1400])
    found = solver_for().solve(scene)
    np.testing.assert_allclose(found.jones()[:, 0, 0], found.jones()[:, 1, 1], atol=2e-3)
    assert difference(found, solver_for("rcwa", accuracy="fine").solve(scene)) < 0.015


def test_orders_that_a_hexagonal_lattice_lacks_are_not_called_grazing():
    rectangle_only, first_ring = 450 * 3**0.5, 450 * 3**0.5 / 2
    assert grazing(hexagonal([rectangle_only, first_ring])).tolist() == [False, True]


def test_a_varying_material_keeps_one_grid_and_one_set_of_poles(monkeypatch):
    study = patterned(rectangle([230, 120], "varying"), wavelengths=[900, 1000, 1100])
    study = with_materials(study, varying={"n": "index", "k": 0.05})
    study = load_study(study | {"parameters": {"index": {"min": 2, "max": 3.5}}})
    scenes = [study.scene(index=index) for index in (2, 2.7, 3.4)]
    meshes = [plan_mesh(scene, Settings()) for scene in scenes]
    assert len({(mesh.x, mesh.y, mesh.dt) for mesh in meshes}) == 1
    split_band(study.scene(index=3.5), Settings())
    monkeypatch.setattr(poles, "_simplest", None)  # no further search for poles may be needed
    for scene in scenes:
        ((_, fitted),) = split_band(scene, Settings())
        exact, fit = (s.regions[0].medium.permittivity(s.light.omega) for s in (scene, fitted))
        np.testing.assert_allclose(fit, exact, rtol=0.005)


@pytest.mark.parametrize(
    ("name", "crystal", "reason"),
    [
        ("yee", {"n": 1.5, "k": [0.3, 0, 0], "angle": 30}, "absorb differently"),
        ("meep", {"permittivity": [-5, 3, 3], "loss_tangent": 0}, "opaque along some axis"),
        ("lumerical", {"n": [1.7, 1.5, 1.5], "angle": 30}, "multiple of 90"),
        ("scripted", {"n": [1.7, 1.5, 1.5]}, "anisotropic materials"),
    ],
)
def test_a_solver_says_beforehand_which_crystals_it_cannot_do(name, crystal, reason):
    scene = scene_of(with_materials(patterned(rectangle([230, 120], "c")), c=crystal))
    with pytest.raises(StudyError, match=f"The solver {name} cannot .*{reason}"):
        SolverSpec(name).estimate(scene)

"""A thick, incoherent substrate, against `tmm` and against averages over a coherent slab."""

from dataclasses import replace

import numpy as np
import pytest
import tmm

from helpers import rectangle, scene_of
from metafarm.errors import StudyError
from metafarm.run.conformance import cell_study
from metafarm.scene import AIR, PEC, Layer, Light, Medium, Scene, Substrate
from metafarm.solvers import SolverSpec, solve_scene

THICKNESS = 500_000


def medium(index, wavelengths):
    omega = 2 * np.pi / np.array(wavelengths)
    return Medium.tabulated(f"n = {index}", omega, np.broadcast_to(index, omega.shape) ** 2 + 0j)


def on_substrate(study, **substrate):
    return scene_of(
        study | {"cell": study["cell"] | {"substrate": {"thickness": THICKNESS} | substrate}}
    )


@pytest.mark.parametrize("side", ["below", "above"])
@pytest.mark.parametrize(
    ("name", "angle", "slab", "behind", "allowed"),
    [
        ("yee", 0, [1.5, 1.5], 1.0, 1e-8),
        ("yee", 50, [3.6, 3.4], 1.33, 1e-8),
        ("rcwa", 35, [1.5 + 3e-5j, 1.45 + 1e-4j], 1.0, 1e-4),  # to first order in the slab's k
    ],
)
def test_films_on_a_slab_match_incoherent_transfer_matrices(
    name, angle, slab, behind, allowed, side
):
    wavelengths, films = (900.0, 1200.0), [(130, 2.4 + 0.05j), (210, 1.38)]
    layers = tuple(Layer(depth, medium(index, wavelengths)) for depth, index in films)
    light = Light(wavelengths, side, ("x", "y"), angle)
    substrate = Substrate("below", THICKNESS, medium(behind, wavelengths))
    scene = Scene((300, 300), medium(slab, wavelengths), AIR, layers, light, substrate=substrate)

    response = solve_scene(SolverSpec(name).build(), scene)

    way = 1 if side == "below" else -1
    depths = [np.inf, THICKNESS, *(depth for depth, _ in films), np.inf][::way]
    for at, wavelength in enumerate(wavelengths):
        indices = [behind, slab[at], *(index for _, index in films), 1][::way]
        for polarization, kind in ("xp", "ys"):
            arguments = indices, depths, list("iicci")[::way], np.radians(angle), wavelength
            right, found = tmm.inc_tmm(kind, *arguments), response.scattering[polarization]
            assert found.transmittance[at] == pytest.approx(right["T"], abs=allowed)
            assert found.reflectance[at] == pytest.approx(right["R"], abs=allowed)


@pytest.mark.parametrize("side", ["below", "above"])
def test_a_cell_that_mixes_polarisations_matches_the_mean_over_a_slab_s_fringes(side):
    """Averaging a coherent slab over one fringe removes its interference exactly."""
    wavelength, index, angle = 1000.0, 3.0, 40
    crystal = Medium.crystal("crystal", [Medium("a", 9.0), Medium("b", 2.0), Medium("c", 2.0)], 30)
    slab, film = Medium("slab", index**2), Layer(170, crystal)
    light = Light((wavelength,), side, ("x",), angle, orders=((0, 0),))
    solver = SolverSpec("rcwa").build()
    scene = Scene((100, 100), slab, AIR, (film,), light, substrate=Substrate("below", THICKNESS))
    found = solve_scene(solver, scene).scattering["x"]

    fringe = wavelength / 2 / np.sqrt(index**2 - np.sin(np.radians(angle)) ** 2)
    slabs = (Layer(2000 + fringe * step / 16, slab) for step in range(16))
    right = [solver.solve(Scene((100, 100), AIR, AIR, (s, film), light)) for s in slabs]
    for name in ("t", "r"):
        power = np.mean([abs(getattr(r.scattering["x"], name)) ** 2 for r in right], axis=0)
        assert power[0, 1] > 1e-3
        np.testing.assert_allclose(abs(getattr(found, name)) ** 2, power, atol=1e-5)
    assert found.transmitted_orders[0, 0] == pytest.approx(found.transmittance[0])


def grating(period, side="above", **light):
    layers = [{"thickness": 600, "shapes": [rectangle([period / 2, 9000], "glass")]}]
    light |= {"from": side, "orders": [[0, 0], [1, 0]]}
    return cell_study(layers, [1000], period=(period, 100), below="glass", **light)


@pytest.mark.parametrize(("period", "escapes"), [(1300, True), (800, False)])
def test_a_diffracted_order_escapes_by_fresnel_s_formula_or_is_trapped(period, escapes):
    solver = SolverSpec("yee").build()
    inside, outside = (solve_scene(solver, f(grating(period))) for f in (scene_of, on_substrate))
    for polarization, kind in ("xp", "ys"):
        zeroth, first = inside.scattering[polarization].transmitted_orders[0]
        steep = np.arcsin(1000 / period / 1.5)
        passed = tmm.coh_tmm(kind, [1.5, 1], [np.inf] * 2, steep, 1000)["T"]
        assert first > 0.01 and (passed > 0.5) == escapes
        found = outside.scattering[polarization]
        # The beam that the back face returns adds 4% of what the grating then reflects.
        assert found.transmitted_orders[0] == pytest.approx(
            [0.96 * zeroth, passed * first], abs=2e-3
        )
        assert found.transmittance[0] == pytest.approx(found.transmitted_orders[0] @ [1, 2])


def test_the_back_face_sees_each_order_s_own_polarisation(solver_for):
    """A turned fin sends some of its p light into the first order as s light."""
    layers = [{"thickness": 500, "shapes": [rectangle([900, 250], "dense", angle=25)]}]
    light = {"from": "above", "orders": [[1, 0]]}
    study = cell_study(layers, [1100], period=(1150, 600), below="glass", **light)
    solver = solver_for(accuracy="draft", step=50)
    inside = solver.solve(scene_of(study)).scattering["x"]
    (total,), (s,) = inside.transmitted_orders[0], inside.s_power[0, 0]
    assert 0.1 < s / total < 0.9
    steep = np.arcsin(1100 / 1150 / 1.5)
    p_passes, s_passes = (tmm.coh_tmm(k, [1.5, 1], [np.inf] * 2, steep, 1100)["T"] for k in "ps")
    found = solve_scene(solver, on_substrate(study)).scattering["x"].transmitted_orders[0, 0]
    first_pass = (total - s) * p_passes + s * s_passes
    # The back face returns 4% of the zeroth order, some of which is diffracted this way too.
    again = solver.solve(scene_of(study | {"light": study["light"] | {"from": "below"}}))
    returned = again.scattering["x"].reflected_orders[0, 0] * 0.04 * abs(inside.t[0, 0]) ** 2
    assert first_pass < found < first_pass + 1.1 * returned
    assert total * p_passes > first_pass + 1.1 * returned


def test_a_mirror_behind_a_clear_slab_returns_everything():
    scene = scene_of(grating(500))
    scene = replace(scene, substrate=Substrate("below", THICKNESS, PEC))
    for found in solve_scene(SolverSpec("yee").build(), scene).scattering.values():
        assert (found.reflectance[0], found.transmittance[0]) == pytest.approx((1, 0), abs=1e-5)


def test_an_opaque_slab_needs_one_solve_and_a_clear_one_two():
    scene = on_substrate(cell_study([], [500], below="si", **{"from": "above"}))
    spec, plain = SolverSpec("yee"), replace(scene, substrate=None)
    found, bare = (solve_scene(spec.build(), s).scattering["x"] for s in (scene, plain))
    assert (found.transmittance[0], found.reflectance[0]) == pytest.approx((0, bare.reflectance[0]))
    assert spec.estimate(scene).seconds == spec.estimate(plain).seconds
    clear = replace(scene, below=Medium("glass", 2.25))
    assert spec.estimate(clear).seconds == pytest.approx(2 * spec.estimate(plain).seconds)


def test_a_solver_that_knows_only_plain_cells_is_refused_a_slab_at_an_angle():
    assert SolverSpec("scripted").estimate(on_substrate(grating(500)))
    with pytest.raises(StudyError, match="cannot light a thick substrate at an angle"):
        SolverSpec("scripted").estimate(on_substrate(grating(500, angle=20)))

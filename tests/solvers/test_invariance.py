"""What must not change the answer, and what must change it smoothly."""

import numpy as np
import psutil
import pytest

from helpers import patterned, rectangle, scene_of
from metafarm import load_study
from metafarm.run.conformance import cell_study
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import Settings

BOTH = pytest.mark.parametrize("name", ["yee", "meep"])
COARSE = {"accuracy": "draft", "step": 40}


def distance(one, other):
    return max(one.scattering[p].distance(other.scattering[p]).max() for p in one.scattering)


@BOTH
@pytest.mark.parametrize(
    ("shape", "angle"),
    [
        (rectangle([230, 120], center=[70, -40]), 0),
        (rectangle([230, 120], angle=30), 0),
        ({"type": "circle", "diameter": 210, "material": "cr"}, 0),
        ({"type": "ellipse", "size": [250, 170], "material": "pillar"}, 25),
    ],
    ids=["off centre", "turned", "metal", "oblique"],
)
def test_symmetry_does_not_change_the_answer(solver_for, name, shape, angle):
    scene = scene_of(patterned(shape, angle=angle, wavelengths=[1100]))
    used, unused = (solver_for(name, **COARSE, symmetry=on).solve(scene) for on in (True, False))
    assert distance(used, unused) < 1e-3
    assert used.cell_steps < unused.cell_steps or shape.get("angle")


@BOTH
def test_a_shape_across_the_edge_is_the_same_structure(solver_for, name):
    ring = {"type": "ring", "inner_radius": 60, "outer_radius": 160, "material": "pillar"}
    ring["gaps"] = [{"width": 70, "angle": 35}]
    centred, cut = (
        solver_for(name, **COARSE).solve(
            scene_of(patterned(ring | {"center": at}, period=(400, 480)))
        )
        for at in ([0, 0], [200, -160])
    )
    assert distance(centred, cut) < 1e-3
    assert abs(centred.jones()[:, 0, 1]).min() > 0.005


@BOTH
def test_two_patterned_layers_are_reciprocal(solver_for, name):
    layers = [
        {"thickness": 120, "shapes": [rectangle([300, 110], angle=20)]},
        {"thickness": 60, "material": "glass"},
        {"thickness": 90, "shapes": [rectangle([130, 280], "cr", center=[40, 0])]},
    ]
    up, down = (
        solver_for(name, **COARSE).solve(
            scene_of(cell_study(layers, [1000], below="oil", **{"from": side}))
        )
        for side in ("below", "above")
    )
    np.testing.assert_allclose(up.jones(), down.jones().swapaxes(1, 2), atol=0.02)
    assert abs(up.jones()[0, 0, 1] - up.jones()[0, 1, 0]) > 0.04


def test_a_band_at_an_angle_matches_one_run_for_each_wavelength(solver_for):
    band = np.linspace(700, 1100, 41)
    grating = rectangle([200, 400])
    # With air on both sides, each run designs one absorbing boundary and not two.
    scene = scene_of(patterned(grating, wavelengths=band.tolist(), angle=35, below="air"))
    whole = solver_for().solve(scene)
    assert whole.converged
    # The shortest wavelength comes along, so that both have the same grid.
    picked = [0, 7, 16, 25, 40]
    exact = solver_for().solve(scene.at_wavelengths(picked))
    np.testing.assert_allclose(whole.jones()[picked], exact.jones(), atol=0.01)


def test_diffracted_p_waves_are_absorbed_as_meep_absorbs_them(solver_for):
    """An echo of the order that runs back into the substrate would keep R + T at 1."""
    scene = scene_of(
        patterned(rectangle([200, 400]), wavelengths=[900], angle=35, polarizations="x")
    )
    assert distance(solver_for("yee").solve(scene), solver_for("meep").solve(scene)) < 3e-3


def spectra_along(solver, study, low, count):
    study = load_study(study | {"parameters": {"v": {"min": low, "max": low + 30}}})
    responses = [solver.solve(study.scene(v=low + step)) for step in range(count)]
    return np.array([response.scattering["x"].t.ravel() for response in responses])


@pytest.mark.parametrize(("name", "accuracy"), [("yee", "standard"), ("meep", "draft")])
def test_a_dispersive_pillar_changes_smoothly_with_its_radius(solver_for, name, accuracy):
    pillar = {"type": "circle", "diameter": "2 * v", "material": "si"}
    study = patterned(
        pillar, thickness=100, wavelengths=[750, 900], period=(300, 300), polarizations="x"
    )
    steps = np.diff(spectra_along(solver_for(name, accuracy=accuracy), study, 80, 8), axis=0)
    size = np.linalg.norm(steps, axis=1)
    assert size.min() > 1e-3
    assert (np.linalg.norm(np.diff(steps, axis=0), axis=1) < 0.4 * size[1:]).all()


def test_a_slotted_sheet_changes_smoothly_as_it_turns(solver_for):
    slot = {
        "type": "ring",
        "inner_radius": 115,
        "outer_radius": 140,
        "angle": "v",
        "material": "air",
    }
    slot["gaps"] = [{"width": 30}, {"width": 30, "angle": 180}]
    layers = [
        {"thickness": 66, "material": "glass"},
        {"thickness": 1, "material": "pec", "shapes": [slot]},
    ]
    study = cell_study(layers, [700, 900, 1100, 1400], polarizations="x")
    steps = np.diff(spectra_along(solver_for(accuracy="draft"), study, 12, 7), axis=0)
    size = np.linalg.norm(steps, axis=1)
    assert size.min() > 5e-3
    assert (np.linalg.norm(np.diff(steps, axis=0), axis=1) < 0.4 * size[1:]).all()


@pytest.mark.parametrize(("metal", "compared"), [("au", 97), ("ag", 97), ("al", 12)])
def test_a_low_loss_disc_has_one_resonance_and_converges(solver_for, metal, compared):
    """Aluminium needs 13 runs at fine accuracy, so only its resonance is compared.

    That lies at the shortest wavelengths, and it is where two grids differ most.
    """
    disc = {"type": "circle", "diameter": 150, "material": metal}
    band = {"min": 520, "max": 1000, "points": 97}
    scene = scene_of(patterned(disc, thickness=40, wavelengths=band, period=(300, 300)))
    standard, fine = (
        solver_for(accuracy=level).solve(part).scattering["x"].transmittance
        for level, part in (("standard", scene), ("fine", scene.at_wavelengths(range(compared))))
    )
    assert standard.argmin() < compared
    # Plain averaging would add plasmons of the grid's own, which show as more dips.
    assert (np.diff(standard[standard.argmin() :]) > -2e-3).all()
    assert abs(standard[:compared] - fine).mean() < 0.02


@BOTH
def test_periods_are_not_rounded_to_the_grid(solver_for, name):
    """Scaling every length, the wavelength too, leaves Maxwell's equations as they are."""
    results = []
    for period in (300, 305, 350):
        scale = period / 300
        shape = rectangle([170 * scale, 110 * scale])
        study = patterned(
            shape, thickness=150 * scale, wavelengths=[800 * scale], period=(period, 1.23 * period)
        )
        study["light"]["polarizations"] = "x"
        results.append(solver_for(name, accuracy="draft").solve(scene_of(study)))
    assert max(distance(results[0], other) for other in results[1:]) < 1e-3


@pytest.mark.parametrize(("name", "runs"), [("yee", 200), ("meep", 60)])
def test_a_worker_keeps_nothing_from_one_structure_to_the_next(name, runs):
    study = patterned(rectangle(["v", 140]), thickness=100, wavelengths=[1200], polarizations="x")
    study = load_study(study | {"parameters": {"v": {"min": 100, "max": 300}}})
    solver, here = SolverSpec(name, Settings(accuracy="draft", step=70)).build(), psutil.Process()
    others = here.children()

    def memory():
        return sum(p.memory_info().rss for p in (here, *here.children()) if p not in others)

    first = solver.solve(study.scene(v=200))
    for at, length in enumerate(np.linspace(100, 300, runs)):
        solver.solve(study.scene(v=length))
        if at == 10:
            warm = memory()
    assert distance(first, solver.solve(study.scene(v=200))) == 0
    assert memory() - warm < 5e6
    solver.close()

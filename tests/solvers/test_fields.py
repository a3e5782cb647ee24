"""Macrocells, field maps and large cells."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from helpers import patterned, rectangle, scene_of
from metafarm import Cut, field_maps
from metafarm.run.conformance import cell_study
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.yee import YeeSolver, cpu, kernel
from metafarm.solvers.fdtd.yee.cpu import YeeStepper
from metafarm.solvers.settings import Settings

BOTH = pytest.mark.parametrize("name", ["yee", "meep"])
DIAMETERS = np.array([[150, 240, 190], [220, 130, 200]])
COARSE = {"accuracy": "draft", "step": 350 / 8}


def macrocell(shape, **light):
    pillar = {"type": "circle", "diameter": "d", "material": "pillar"}
    study = patterned(pillar, thickness=300, wavelengths=[920], period=(350, 350), **light)
    study["cell"]["array"] = {"shape": shape, "readout": 130}
    return study | {"parameters": {"d": {"min": 100, "max": 240, "shape": shape}}}


@BOTH
@pytest.mark.parametrize("polarization", "xy")
def test_each_site_holds_the_mean_of_the_field_above_it(solver_for, name, polarization):
    scene = scene_of(macrocell([3, 2], polarizations=polarization), d=DIAMETERS)
    solver, axis = solver_for(name, **COARSE), "xy".index(polarization)
    result = solver.solve(scene).scattering[polarization]
    np.testing.assert_allclose(result.field.mean(axis=(2, 3)), result.t, atol=1e-6)

    (plane,) = solver.fields(scene, [Cut("z", 300 + 130)], polarization)
    means = plane.e[0, :2].reshape(2, 2, 8, 3, 8).mean(axis=(2, 4))
    expected = means * np.exp(-2j * np.pi * 130 / 920) / np.sqrt(1.5)
    assert np.ptp(abs(expected[axis])) > 0.2
    # The map is interpolated between cell centres, on a grid of only 21 points per wavelength.
    np.testing.assert_allclose(result.field[0], expected, atol=0.04)


def test_a_macrocell_of_equal_sites_is_its_unit_cell(solver_for):
    solver = solver_for(**COARSE)
    whole = solver.solve(scene_of(macrocell([3, 3]), d=np.full(9, 200))).scattering["x"]
    unit = solver.solve(scene_of(macrocell([1, 1]), d=[200])).scattering["x"]
    np.testing.assert_allclose(whole.field[0, 0], unit.t[0, 0], atol=5e-3)


@pytest.mark.parametrize("name", ["yee", "meep", "rcwa"])
@pytest.mark.parametrize(("side", "polarization"), [("below", "x"), ("above", "y"), ("above", "x")])
def test_maps_show_the_plane_waves_at_a_surface(solver_for, name, side, polarization):
    angle, k = np.radians(30), 2 * np.pi / 700
    halves = {"above" if side == "below" else "below": "glass", "from": side}
    study = cell_study([], [700], angle=30, **halves)
    cuts = [Cut("y", 0, margin=150)]
    if name == "yee":
        (found,) = field_maps(study, {}, cuts, [700], polarization=polarization, solver=name)
    else:  # `field_maps` would start MEEP anew each time
        (found,) = solver_for(name).fields(scene_of(study), cuts, polarization)
    up = 1 if side == "below" else -1
    kx, cos, cos_in = k * np.sin(angle), np.cos(angle), np.sqrt(1 - (np.sin(angle) / 1.5) ** 2)
    z, x = found.rows[:, None], found.columns
    e, h = np.zeros((2, 3, len(z), len(x)), complex)
    if polarization == "y":
        r = (cos - 1.5 * cos_in) / (cos + 1.5 * cos_in)
        tangential = np.array([1, r, 1 + r])
    else:
        r = (cos_in - 1.5 * cos) / (cos_in + 1.5 * cos)
        tangential = cos * np.array([1, r, 1 + r])
    for amplitude, kz, beyond in zip(
        tangential, up * k * np.array([cos, -cos, 1.5 * cos_in]), (False, False, True), strict=True
    ):
        vector = amplitude * np.array([0, 1, 0] if polarization == "y" else [1, 0, -kx / kz])
        wave = np.exp(1j * (kx * x + kz * z)) * ((up * z > 0) == beyond)
        e += vector[:, None, None] * wave
        h += np.cross([kx / k, 0, kz / k], vector)[:, None, None] * wave
    assert z.min() < -140 < 140 < z.max()
    np.testing.assert_allclose(found.e[0], e, atol=0.01)
    np.testing.assert_allclose(found.h[0], h, atol=0.01)


def test_waves_trapped_in_a_free_form_grating_s_gaps_do_not_grow(solver_for, tmp_path):
    """Unfiltered, they overtake this run before it settles."""
    blobs = gaussian_filter(np.random.default_rng(1).normal(size=(64, 128)), 7, mode="wrap") > 0
    np.savetxt(tmp_path / "mask.csv", blobs[::-1].T, "%d")
    mask = {"type": "mask", "file": str(tmp_path / "mask.csv"), "material": "pillar"}
    band = {"min": 1000, "max": 1100, "points": 11}
    study = patterned(mask, thickness="h", wavelengths=band, period=(1370, 525), polarizations="x")
    study["materials"] = {"pillar": {"n": 3.45}, "glass": {"n": 1.45}}
    study["parameters"] = {"h": {"min": 250, "max": 400}}
    response = solver_for("yee").solve(scene_of(study, h=311.49))
    assert response.converged
    assert response.energy_error < 1e-3


def test_threads_give_the_same_fields():
    scene = scene_of(patterned(rectangle([230, 120], angle=30), thickness=60, polarizations="x"))
    settings = Settings(accuracy="draft", step=8)
    alone, shared = (YeeStepper(Run(scene, scene), settings, n).advance(30)[0] for n in (1, 2))
    assert abs(alone).max() > 0
    np.testing.assert_array_equal(alone, shared)


TURNED = rectangle([230, 120], angle=30, center=[150, 170])  # across both seams


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("shape", "bloch"),
    [
        (TURNED, (0, 0)),
        (TURNED, (0.002, 0)),
        (TURNED, (0, 0.002)),
        (TURNED | {"material": "pec"}, (0, 0)),
        ({"type": "circle", "diameter": 395, "material": "pillar"}, (0, 0)),  # two mirrors
    ],
)
def test_bands_of_rows_give_the_fields_of_whole_planes(monkeypatch, shape, bloch, threads):
    scene = scene_of(patterned(shape, thickness=20, polarizations="x"))
    run, settings = Run(scene, scene, bloch), Settings(accuracy="draft", step=7)
    monkeypatch.setattr(cpu, "DEPTH", 5)
    monkeypatch.setattr(cpu, "PARALLEL_FROM", 0)
    whole = YeeStepper(run, settings, 1)
    monkeypatch.setattr(cpu, "STRIP_CELLS", 100)
    monkeypatch.setattr(cpu, "BAND_ROWS", 5)
    banded = YeeStepper(run, settings, threads)
    assert banded.memory.layout.band < banded.memory.ny < whole.memory.layout.band
    expected = whole.advance(6)[0]
    assert abs(expected[:, 1]).max() > 0
    np.testing.assert_array_equal(banded.advance(6)[0], expected)


def test_a_large_lossless_cell_takes_at_most_64_bytes_for_each_cell():
    diameters = np.random.default_rng(0).uniform(100, 240, 81)
    scene = scene_of(macrocell([9, 9]), d=diameters)
    stepper = YeeStepper(Run(scene, scene), Settings(accuracy="draft"), 1)
    assert stepper.memory.f.nbytes / stepper.cells <= 64
    assert (
        1
        < YeeSolver.estimate(scene, Settings(accuracy="draft")).bytes / stepper.memory.f.nbytes
        < 4
    )


def test_the_kernel_is_vectorised():
    scene = scene_of(cell_study([], [700]))
    stepper = YeeStepper(Run(scene, scene), Settings(), 1)
    m = stepper.memory
    kernel.step_band(m.f, m.table, stepper._z, m.poles, m.layout, 1, 0, 0, 0j)
    code = kernel.step_band.inspect_llvm(kernel.step_band.signatures[0])
    assert code.count("fmul contract <16 x float>") >= 30

"""From a scene, through the stand-in's exact fields, to a response."""

from dataclasses import replace

import numpy as np
import pytest
import tmm

from lumerical.scenes import GLASS, METAL, SILICON, film, patterned
from lumerical.waves import given_orders
from metafarm.scene import AIR, PEC, Layer, Macrocell, Medium
from metafarm.scene.shapes import Rectangle
from metafarm.solvers.maps import Cut

EXACT = 1e-5  # the fields are exact, and the projection onto orders has single precision
# On the stand-in's 40 graded cells, the trapezoidal rule is good to 8e-4. Equal weights miss by
# 4e-2.
GRADED = 1e-3
STACK = Layer(120, SILICON), Layer(15, METAL), Layer(0, SILICON), Layer(210, GLASS)


def theory(scene, polarization):
    """t and r by transfer matrices, scaled to power and signed as tangential E."""
    step = 1 if scene.light.side == "below" else -1
    media = [scene.below, *(layer.fill for layer in scene.layers), scene.above][::step]
    thicknesses = [np.inf, *(layer.thickness for layer in scene.layers), np.inf][::step]
    kind, angle = "p" if polarization == "x" else "s", np.radians(scene.light.angle)
    found = []
    for omega in scene.light.omega:
        indices = [medium.index(omega) for medium in media]
        s = tmm.coh_tmm(kind, indices, thicknesses, angle, 2 * np.pi / omega)
        found.append((np.sqrt(s["T"]) * s["t"] / abs(s["t"]), -s["r"] if kind == "p" else s["r"]))
    return np.transpose(found)


@pytest.mark.parametrize(("angle", "azimuth"), [(0, 0), (35, 0), (-20, 0), (35, 120)])
@pytest.mark.parametrize("side", ["below", "above"])
def test_dispersive_stack_matches_transfer_matrices(solver, side, angle, azimuth):
    scene = film(*STACK, side=side, angle=angle, azimuth=azimuth, polarizations=("x", "y"))

    response = solver.solve(scene)

    assert response.converged
    for at, polarization in enumerate("xy"):
        found, (t, r) = response.scattering[polarization], theory(scene, polarization)
        np.testing.assert_allclose(found.t, np.outer(t, np.eye(2)[at]), rtol=0, atol=EXACT)
        np.testing.assert_allclose(found.r, np.outer(r, np.eye(2)[at]), rtol=0, atol=EXACT)


def test_a_band_at_an_angle_is_interpolated_from_a_few_runs(solver, installation):
    scene = film(wavelengths=tuple(np.linspace(1000, 1100, 12)), angle=25)

    found = solver.solve(scene).scattering["x"]

    assert installation.started[0].project.runs == 5
    tolerance = 5 * solver.settings.settling_tolerance  # what the interpolation is held to
    np.testing.assert_allclose(found.t[:, 0], theory(scene, "x")[0], rtol=0, atol=tolerance)


@pytest.mark.parametrize("unit", [1e-3, 1e-6, 1e4])
def test_the_unit_of_length_does_not_matter(solver, installation, unit):
    wavelengths = tuple(unit * np.array(film().light.wavelengths))

    found = solver.solve(film(Layer(120 * unit, SILICON), wavelengths=wavelengths))

    np.testing.assert_allclose(found.scattering["x"].t[:, 0], theory(film(), "x")[0], atol=EXACT)
    assert 1e-7 <= installation.started[0].project.all("addplane")[0]["wavelength start"] < 1e-4


def test_power_enters_an_absorbing_half_space(solver):
    scene = film(above=Medium("doped", 4.0, conductivity=2e-3))

    found = solver.solve(scene).scattering["x"]

    np.testing.assert_allclose(found.transmittance, abs(theory(scene, "x")[0]) ** 2, atol=EXACT)


@pytest.mark.parametrize("thickness", [None, 0, 50], ids=["half-space", "sheet", "slab"])
def test_a_perfect_conductor_is_a_mirror(solver, thickness):
    mirror = () if thickness is None else (Layer(thickness, PEC),)
    scene = film(Layer(130, AIR), *mirror, below=AIR, above=AIR if mirror else PEC)

    found = solver.solve(scene).scattering["x"]

    np.testing.assert_allclose(found.r[:, 0], -np.exp(260j * scene.light.omega), atol=EXACT)
    np.testing.assert_allclose(found.transmittance, 0, atol=EXACT)


@pytest.mark.parametrize("angle", [0, 10])
def test_orders_are_found_on_a_graded_mesh(solver, installation, angle):
    installation.waves = given_orders(
        {(0, 0): (0.3j, 0), (-1, 0): (0, 0.2)},
        {(0, 0): (0.5, 0.1j), (1, 0): (0.25j, 0), (0, -1): (0, 0), (2, 1): (0.4, 0.3)},
    )
    shape = Rectangle(size=(400, 300), angle=20), SILICON
    scene = patterned(shape, period=(1500, 1200), angle=angle, orders=((1, 0), (-1, 0)))

    found = solver.solve(scene).scattering["x"]

    # Per |tangential E|², a p wave carries 1/cos and an s wave cos. (2, 1) is evanescent.
    back, straight, on = np.sqrt(1 - (np.sin(np.radians(angle)) + np.array([-1, 0, 1]) / 1.5) ** 2)
    diffracted = 0.25**2 * straight / on
    np.testing.assert_allclose(found.t[0], [0.5, 0.1j * straight], atol=GRADED)
    np.testing.assert_allclose(found.r[0], [0.3j, 0], atol=GRADED)
    np.testing.assert_allclose(found.transmitted_orders[0], [diffracted, 0], atol=GRADED)
    np.testing.assert_allclose(found.reflected_orders[0], [0, 0.04 * back * straight], atol=GRADED)
    total = 0.25 + (0.1 * straight) ** 2 + diffracted
    np.testing.assert_allclose(found.transmittance, total, atol=GRADED)


def test_a_macrocell_gives_the_mean_field_of_each_site(solver, installation):
    installation.waves = given_orders({}, {(0, 0): (0.8, 0), (1, 0): (0.2j, 0)})
    # Its mirror is off the origin, and the sites must not move with the region.
    shape = Rectangle(size=(200, 200), center=(150, 0)), SILICON
    scene = patterned(shape, period=(900, 600), macrocell=Macrocell((3, 2), 100))

    found = solver.solve(scene).scattering["x"].field[0, 0]

    k, across = 2 * np.pi / 1000, 2 * np.pi / 900
    x = (np.arange(3000).reshape(3, -1) + 0.5) * 0.3 - 450
    ripple = np.exp(1j * across * x).mean(axis=1) * np.exp(-100 * np.sqrt(across**2 - k**2))
    np.testing.assert_allclose(found, [0.8 + 0.2j * ripple * np.exp(-100j * k)] * 2, atol=GRADED)


@pytest.mark.parametrize(("side", "polarization"), [("below", "x"), ("above", "y")])
def test_field_maps_show_the_incident_wave_in_empty_space(solver, side, polarization):
    scene = film(Layer(120, AIR), below=AIR, side=side, angle=30, wavelengths=(900.0, 1300.0))
    cuts = [Cut("z", 400), Cut("y", -50, margin=300), Cut("x", -170)]

    maps = solver.fields(scene, cuts, polarization)

    up = 1 if side == "below" else -1
    direction = np.array([0.5, 0, up * np.sqrt(0.75)])
    e = np.array([0, 1, 0] if polarization == "y" else [np.sqrt(0.75), 0, -0.5 * up])
    assert maps[1].rows[0] <= -300 and maps[1].rows[-1] >= 420
    for cut, found in zip(cuts, maps, strict=True):
        columns, rows = np.meshgrid(found.columns, found.rows)
        x = cut.position if cut.axis == "x" else columns
        z = (cut.position if cut.axis == "z" else rows) - (0 if side == "below" else 120)
        path = direction[0] * x + direction[2] * z
        wave = np.exp(1j * scene.light.omega[:, None, None, None] * path)
        assert found.cut == cut
        np.testing.assert_allclose(found.e, wave * e[:, None, None], atol=EXACT)
        np.testing.assert_allclose(
            found.h, wave * np.cross(direction, e)[:, None, None], atol=EXACT
        )


def test_a_run_that_reaches_its_time_cap_has_not_converged(solver, installation):
    installation.status = 1.0

    response = solver.solve(film())

    assert not response.converged
    assert response.energy_error < EXACT


def test_a_run_that_stops_with_energy_missing_has_not_converged(solver, installation):
    installation.waves = given_orders({}, {(0, 0): (0.9, 0)})

    response = solver.solve(patterned())

    assert not response.converged
    assert response.energy_error == pytest.approx(0.19, abs=EXACT)


def test_nothing_of_one_structure_is_left_in_the_next(solver):
    solver.solve(film(*STACK))
    scene = replace(film(), below=Medium("glass", 3.0))

    found = solver.solve(scene).scattering["x"]

    np.testing.assert_allclose(found.r[:, 0], theory(scene, "x")[1], atol=EXACT)

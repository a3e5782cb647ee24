"""What is built in Lumerical is the scene."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from ansys.api.lumerical.lumapi import LumApiError

from lumerical.scenes import GLASS, METAL, SILICON, film, patterned
from lumerical.standin import Installation, Project, extent
from lumerical.vocabulary import PEC as PEC_NAME
from lumerical.waves import given_orders
from metafarm.scene import AIR, PEC, Medium
from metafarm.scene.shapes import Circle, Frame, Rectangle, Ring
from metafarm.solvers.maps import Cut
from metafarm.solvers.settings import Settings

NESTED = (
    (Ring(inner_radius=150, outer_radius=220, center=(300, 170)), SILICON),
    (Frame(inner_size=80, outer_size=160, center=(300, 170)), METAL),
    (Circle(diameter=30, center=(300, 170)), GLASS),
)
SIEVE = tuple((Circle(diameter=120, center=(x, y)), AIR) for x in (-200, 130) for y in (-140, 90))


@pytest.fixture
def built(solver, installation):
    def build(scene, **settings):
        installation.waves = given_orders({}, {}) if scene.regions else installation.waves
        solver.settings = Settings(**settings)
        solver.solve(scene)
        return installation.started[-1].project

    return build


def assert_drawn(project, scene, z, name):
    """Sample the region and a cell beyond its sides, which Lumerical's boundaries read too."""
    step, (layer,) = project.all("addmesh")[0]["dx"], scene.layers[:1]
    low, high = np.transpose([extent(project.region, axis) for axis in "xy"])
    points = np.random.default_rng(0).uniform(low - step, high + step, (20_000, 2))
    x, y = ((points * 1e9 + np.divide(scene.period, 2)) % scene.period).T
    x, y = x - scene.period[0] / 2, y - scene.period[1] / 2
    expected = np.full(len(points), name(layer.fill), object)
    for region in layer.regions:
        expected[shapely.contains_xy(region.outline, x, y)] = name(region.medium)
    found = [drawn.split(": ")[-1] for drawn in project.material_at(*points.T, z)]
    assert set(found) == {name(medium) for medium in layer.media}
    assert found == list(expected)


@pytest.mark.parametrize(
    ("shapes", "fill"),
    [(NESTED, AIR), (NESTED, PEC), (SIEVE, SILICON)],
    ids=["rings", "slots", "sieve"],
)
def test_outlines_keep_their_holes_and_wrap_round_the_cell(built, shapes, fill):
    scene = patterned(*shapes, fill=fill)

    project = built(scene)

    assert_drawn(project, scene, 100e-9, lambda medium: PEC_NAME if medium.pec else medium.name)
    for z in (-1e-9, 201e-9, *extent(project.region, "z")):
        assert project.material_at(300e-9, 170e-9, z) == "1: air"


@pytest.mark.parametrize(
    ("shapes", "fill"), [(((NESTED[0][0], PEC),), AIR), (SIEVE, PEC)], ids=["ring", "sieve"]
)
def test_a_thin_conductor_is_a_sheet(built, shapes, fill):
    sheet = patterned(*shapes, fill=fill, thickness=0.5)
    scene = replace(sheet, layers=sheet.layers + patterned().layers)

    project = built(scene)

    assert {shape["z"] for shape in project.all("add2dpoly")} == {0}
    assert project.region["mesh refinement"] == "conformal variant 1"
    project.objects = [o for o in project.objects if o["kind"] not in ("addrect", "addpoly")]
    assert_drawn(project, scene, 0.0, lambda medium: PEC_NAME if medium.pec else "")


@pytest.mark.parametrize(
    ("scene", "settings", "sides"),
    [
        (patterned(*NESTED), {}, ("Anti-Symmetric", "Symmetric")),
        (patterned(*NESTED), {"symmetry": False}, ("Periodic", "Periodic")),
        (patterned((Rectangle(size=(300, 90), angle=30), SILICON)), {}, ("Periodic", "Periodic")),
        (patterned(angle=20), {}, ("Bloch", "Symmetric")),
        (patterned(angle=20, polarizations=("y",)), {}, ("Anti-Symmetric", "Bloch")),
    ],
)
def test_boundaries_follow_the_mirrors_and_the_light(built, scene, settings, sides):
    region = built(scene, **settings).region

    for axis, side in zip("xy", sides, strict=True):
        assert region[f"{axis} min bc"] == side
        assert region.get(f"{axis} max bc") == (side if "Symmetric" in side else None)


def test_the_region_is_one_cell_centred_on_its_mirrors(built):
    region = built(patterned(*NESTED)).region

    found = [region[name] * 1e9 for name in ("x", "y", "x span", "y span")]
    assert found == pytest.approx([300, 170, 800, 600])


def test_a_cut_may_lie_on_either_side_of_a_mirror(solver, installation):
    installation.waves = given_orders({}, {(0, 0): (1, 0)})

    (found,) = solver.fields(patterned(), [Cut("x", -250, margin=50)])

    np.testing.assert_allclose(abs(found.e[0, 0, found.rows > 200]), 1, atol=1e-5)
    assert found.columns[[0, -1]] == pytest.approx([-300, 300])


def test_settings_reach_the_project(built):
    project = built(patterned(), step=20, max_periods=300, tolerance=1e-2)

    assert project.region["simulation time"] * 299_792_458 == pytest.approx(300e-6)
    assert project.region["auto shutoff min"] == pytest.approx(1e-4)
    below, layer, above = project.all("addmesh")
    assert [layer[f"d{axis}"] * 1e9 for axis in "xyz"] == pytest.approx([20] * 3, rel=1e-5)
    faces = extent(below, "z")[1], *extent(layer, "z"), extent(above, "z")[0]
    assert np.multiply(faces, 1e9) == pytest.approx([0, 0, 200, 200])


@pytest.mark.parametrize(("above", "boundary"), [(GLASS, "PML"), (METAL, "Metal"), (PEC, "Metal")])
def test_an_opaque_half_space_needs_no_pml(built, above, boundary):
    assert built(film(above=above)).region["z max bc"] == boundary


@pytest.mark.parametrize(
    ("name", "value"), [("x boundary", "PML"), ("x min bc", "Absorbing"), ("kx", 1.0)]
)
def test_the_stand_in_refuses_unknown_names_and_values_and_inactive_properties(name, value):
    project = Project(Installation())
    project.add("addfdtd")

    with pytest.raises(LumApiError, match=name):
        project.set(name, value)


def test_a_sloped_wall_is_drawn_as_a_staircase_on_the_grid(built):
    scene = patterned((Circle(diameter=300), SILICON))
    scene = replace(scene, layers=(replace(scene.layers[0], sidewall=70),))
    project = built(scene, accuracy="draft")
    x = np.linspace(0, 200e-9, 401)
    for z in (15, 105, 185):
        radius = x[project.material_at(x, 0, z * 1e-9) == "2: silicon"].max() * 1e9
        assert radius == pytest.approx(150 - z / np.tan(np.radians(70)), abs=5)


@pytest.mark.parametrize("first", [SILICON, METAL])
def test_a_crystal_has_its_principal_values_along_the_cell_s_axes(built, first):
    crystal = Medium.crystal("crystal", [first, GLASS, AIR], turn=90)
    scene = patterned((Circle(diameter=300), crystal))
    project, omega = built(scene), scene.light.omega
    found = [project.index("2: crystal", 299792458e6, axis) ** 2 for axis in (1, 2, 3)]
    np.testing.assert_allclose(found, [2.25, first.permittivity(omega)[0], 1], rtol=1e-6)

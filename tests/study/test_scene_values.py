"""Sloped walls, crystals, azimuths and substrates, as the solvers are given them."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from metafarm.scene import AIR, Layer, Light, Medium, Scene, Substrate, paint
from metafarm.scene.cell import SWAP
from metafarm.scene.shapes import Circle, Rectangle, Ring
from metafarm.scene.symmetry import find_mirror, is_copy, polarization_map

PERIOD, GLASS, SILICON = (400.0, 300.0), Medium("glass", 2.25), Medium("silicon", 12.0)
OMEGA = np.array([0.01])


def layer_of(*shapes, sidewall=90.0, medium=SILICON):
    return Layer(100, AIR, paint([(s.outline(), medium) for s in shapes], AIR, PERIOD), sidewall)


def scene_of(layer, **light):
    return Scene(PERIOD, GLASS, AIR, (layer,), Light((800.0,), **light))


def crystal(turn):
    return Medium.crystal("crystal", [SILICON, GLASS, Medium("z", 4.0)], turn)


@pytest.mark.parametrize("center", [(0, 0), (200, 150), (170, -20)])
@pytest.mark.parametrize(
    ("shape", "sidewall", "area"),
    [
        (Rectangle(size=(200, 150)), 45, 140 * 90),
        (Rectangle(size=(200, 150)), 135, 260 * 210),
        (Rectangle(size=(200, 260)), 135, 260 * 300),  # it joins its neighbours
        (Rectangle(size=(400, 100)), 45, 400 * 40),  # a strip has no ends
        (Rectangle(size=(200, 50)), 45, 0),
        (Circle(diameter=200), 45, np.pi * 70**2),
        (Ring(inner_radius=40, outer_radius=140), 45, np.pi * (110**2 - 70**2)),
    ],
)
def test_a_section_is_the_outline_with_its_walls_moved(shape, sidewall, area, center):
    layer = layer_of(shape.model_copy(update={"center": center}), sidewall=sidewall)
    assert layer.section(30, PERIOD)[0].outline.area == pytest.approx(area, rel=1e-3)


@pytest.mark.parametrize(("sidewall", "width"), [(45, 100), (135, 500)])
def test_a_grating_s_walls_may_move_farther_than_its_period_along_the_strips(sidewall, width):
    period = (600.0, 20.0)
    regions = paint([(Rectangle(size=(300, 20)).outline(), SILICON)], AIR, period)
    (top,) = Layer(100, AIR, regions, sidewall).section(100, period)
    assert top.outline.area == pytest.approx(width * 20)


def test_the_wall_between_two_regions_stays_vertical():
    shapes = [(Circle(diameter=d).outline(), m) for d, m in ((240, SILICON), (100, GLASS))]
    for sidewall, outer in ((45, 100), (135, 140)):
        shell, core = Layer(100, AIR, paint(shapes, AIR, PERIOD), sidewall).section(20, PERIOD)
        assert core.outline.area == pytest.approx(np.pi * 50**2, rel=1e-3)
        assert shell.outline.area == pytest.approx(np.pi * (outer**2 - 50**2), rel=1e-3)


def test_a_staircase_keeps_its_mirrors_and_turns_over_with_the_light():
    scene = scene_of(layer_of(Circle(diameter=280), sidewall=45), side="above")
    stairs, flipped = scene.staircase(4), scene.lit_from_below().staircase(4)
    radii = [np.sqrt(region.outline.area / np.pi) for region in stairs.regions]
    np.testing.assert_allclose(radii, [127.5, 102.5, 77.5, 52.5], rtol=1e-3)
    assert stairs.envelope.thicknesses == (25,) * 4
    assert find_mirror(stairs, 0) == find_mirror(stairs, 1) == 0
    for one, other in zip(stairs.regions, flipped.regions[::-1], strict=True):
        assert shapely.symmetric_difference(one.outline, other.outline).area < 1e-6


def test_a_crystal_has_its_first_index_along_its_turned_axis():
    axis = np.array([np.sqrt(3) / 2, 0.5, 0])
    np.testing.assert_allclose(crystal(30).tensor(OMEGA)[0] @ axis, 12 * axis, atol=1e-12)
    assert crystal(30).tensor(OMEGA)[0, 2, 2] == 4


def test_a_turned_crystal_breaks_the_mirrors_of_a_round_pillar():
    scenes = {t: scene_of(layer_of(Circle(diameter=200), medium=crystal(t))) for t in (30, 90, 150)}
    assert find_mirror(scenes[90], 0) == 0
    assert find_mirror(scenes[30], 0) is None
    assert is_copy(scenes[30], scenes[150], np.diag([-1.0, 1.0]))
    assert not is_copy(scenes[30], scenes[150], np.eye(2))


@pytest.mark.parametrize(("angle", "mapping"), [(0, SWAP), (20, np.diag([1, -1]))])
def test_transposing_carries_the_light_and_the_media_along(angle, mapping):
    layer = layer_of(Rectangle(size=(200, 100)), sidewall=80, medium=crystal(10))
    scene = scene_of(layer, angle=angle, azimuth=25)
    other = scene.transposed()
    assert is_copy(scene, other, SWAP)
    np.testing.assert_array_equal(polarization_map(scene.light, other.light, SWAP), mapping)
    np.testing.assert_allclose(other.in_plane_wavevector, scene.in_plane_wavevector[:, ::-1])


def test_light_that_enters_through_a_substrate_has_its_angle_outside():
    scene = scene_of(layer_of(), angle=30)
    thick = replace(scene, substrate=Substrate("below", 5e5))
    assert scene.in_plane_wavevector[0, 0] == pytest.approx(1.5 * np.pi / 800)
    assert thick.in_plane_wavevector[0, 0] == pytest.approx(np.pi / 800)
    from_above = replace(thick, light=replace(thick.light, side="above"))
    assert from_above.lit_from_below().substrate.side == "above"

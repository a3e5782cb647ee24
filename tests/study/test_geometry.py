"""Shapes, masks, their coverage of the grid, and symmetry."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import patterned, rectangle, scene_of
from metafarm import load_study
from metafarm.scene.symmetry import find_mirror
from metafarm.solvers.fdtd.grid.mesh import Axis
from metafarm.solvers.fdtd.grid.raster import coverage
from metafarm.study.sampling import sample
from metafarm.study.symmetric_copies import find_twins

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
places, sizes = st.floats(-500, 500), st.floats(20, 270)


def outline(*shapes, **options):
    return scene_of(patterned(*shapes, **options)).regions[0].outline


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        ({"type": "circle", "diameter": 200}, np.pi * 100**2),
        ({"type": "ellipse", "size": [300, 100], "angle": 33}, np.pi * 150 * 50),
        ({"type": "ring", "inner_radius": 50, "outer_radius": 90}, np.pi * (90**2 - 50**2)),
        ({"type": "frame", "inner_size": 100, "outer_size": 200, "gaps": [{"width": 20}]}, 29_000),
        ({"type": "polygon", "vertices": [[0, 0], [300, 0], [0, 100]]}, 15_000),
        ({"type": "circle", "diameter": 0}, 0),
    ],
)
def test_a_shape_has_its_area(shape, area):
    assert outline(shape | {"material": "pillar"}).area == pytest.approx(area)


def test_angles_turn_counter_clockwise_and_later_shapes_cover_earlier_ones():
    drawn = outline(rectangle([300, 40], angle=30), rectangle([20, 20], "air"))
    assert shapely.contains_xy(drawn, [100, 100, 0], [58, -58, 0]).tolist() == [True, False, False]


@seeded
@given(places, places, sizes, sizes, st.floats(0, 360), st.floats(-400, 400))
def test_coverage_is_the_exact_area_in_each_pixel(x, y, length, width, angle, origin):
    drawn = outline(rectangle([length, width], center=[x, y], angle=angle))
    found = coverage(drawn, (400, 400), Axis(8, 50, origin), Axis(5, 80), (1, 1))
    left, bottom = np.meshgrid(origin + 50 * np.arange(8), 80 * np.arange(5))
    expected = sum(
        shapely.area(shapely.box(left + i, bottom + j, left + i + 50, bottom + j + 80) & drawn)
        for i in (-800, -400, 0, 400)
        for j in (-400, 0)
    )
    assert drawn.area == pytest.approx(length * width)
    np.testing.assert_allclose(found, expected / 4000, atol=1e-6)


@seeded
@given(places, places, sizes, st.floats(1, 89))
def test_mirrors_are_found_wherever_they_are_and_only_there(x, y, length, angle):
    straight, turned = (
        scene_of(patterned(rectangle([length + 30, 25], center=[x, y], angle=a)))
        for a in (0, angle)
    )
    assert (find_mirror(straight, 0), find_mirror(straight, 1)) == (x, y)
    assert (find_mirror(turned, 0), find_mirror(turned, 1)) == (None, None)


def test_a_table_and_an_image_give_the_same_mask(tmp_path):
    (tmp_path / "mask.csv").write_text("0,1\n0,0\n0,0\n1,1\n")
    as_drawn = np.array([[1, 0, 0, 1], [0, 0, 0, 1]], np.uint8)
    Image.fromarray(255 * as_drawn).save(tmp_path / "mask.png")
    expected = shapely.box(-200, 0, -100, 200) | shapely.box(100, -200, 200, 200)
    for name in ("mask.csv", "mask.png"):
        assert outline({"type": "mask", "file": str(tmp_path / name), "material": "pillar"}).equals(
            expected
        )


def test_the_absorber_s_twin_exchanges_both_pairs():
    study = load_study("absorber")
    (twin,) = find_twins(study)
    assert twin.apply(study, np.array([30.0, 50, 70, 90, 125])).tolist() == [50, 30, 90, 70, 125]


def covered(scene, x, y):
    return shapely.contains_xy(scene.regions[0].outline, x, y)


@seeded
@given(
    st.sampled_from([[60, 150], [60, 140]]),
    st.sampled_from([[0, 90], [0, 180], [-30, 30], [10, 40]]),
    st.sampled_from([None, [-20, 20], [0, 20]]),
    st.sampled_from(["rectangle", "ellipse"]),
    st.integers(0, 1000),
)
def test_each_twin_is_the_same_picture_mirrored_or_turned(widths, angles, shifts, kind, seed):
    """A dot at the origin pins the picture, so that no shift can make up for a wrong move."""
    ranges = {"a": [60, 150], "b": widths, "turn": angles} | ({"dx": shifts} if shifts else {})
    shape = rectangle(["a", "b"], angle="turn", center=["dx" if shifts else 0, 0]) | {"type": kind}
    parameters = {name: {"min": low, "max": high} for name, (low, high) in ranges.items()}
    study = load_study(patterned(shape, rectangle([20, 20], "air")) | {"parameters": parameters})
    (point,), twins = sample(study.space, 1, "random", seed), find_twins(study)
    places = np.random.default_rng(seed).uniform(-120, 120, (2, 4000))
    for twin in twins:
        study.space.check(image := twin.apply(study, point[None]), "")
        moved = covered(study.scene(image[0]), *(twin.matrix @ places))
        assert (moved != covered(study.scene(point), *places)).mean() < 1e-3
    if sum(angles) in (0, 180):  # the mirror in the x axis only reverses the angle
        assert any(twin.reverse.tolist() == [name == "turn" for name in ranges] for twin in twins)
    if (widths, angles) == ([60, 140], [10, 40]) and shifts != [-20, 20]:
        assert not twins


def test_exchanging_length_and_width_needs_both_polarisations():
    ranges = {"parameters": {name: {"min": 100, "max": 250} for name in ("a", "b")}}
    for polarizations, count in (("both", 1), ("x", 0)):
        study = load_study(patterned(rectangle(["a", "b"]), polarizations=polarizations) | ranges)
        assert len(find_twins(study)) == count


def test_a_rare_shape_is_not_lost_in_a_study_that_looks_uniform():
    rare = rectangle([100, 100], when="abs(v - 0.123) < 1e-4")
    study = load_study(patterned(rare) | {"parameters": {"v": {"min": 0, "max": 1}}})
    assert study.scene(v=0.5).envelope.uniform == (True, True)
    assert study.scene(v=0.123).envelope.uniform == (False, False)

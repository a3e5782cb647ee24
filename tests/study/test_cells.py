"""Lattices, sloped walls, swept light and materials, crystals and substrates in a study file."""

import jsonschema
import numpy as np
import pytest
import yaml

from metafarm import define_study, load_study
from metafarm.errors import StudyError
from metafarm.scene.regions import moved, wrap
from metafarm.study import Study
from metafarm.study.dimensions import dimension_of
from metafarm.study.loading import at_wavelengths
from metafarm.study.scaling import scaled_laterally
from metafarm.study.schema import study_schema
from metafarm.study.symmetric_copies import find_cycles, find_twins

EVERYTHING = """
name: everything
unit: nm
parameters:
  diameter: {min: 150, max: 420}
  wall: {min: 80, max: 90}
  tilt: {min: 0, max: 40}
  index: {min: 1.3, max: 1.4}
  twist: {min: 0, max: 180}
materials:
  glass: {n: 1.5}
  analyte: {n: index, k: 0.01}
  crystal: {n: [2.2, index + 1, 2.3], angle: twist}
cell:
  lattice: hexagonal
  period: 450
  below: glass
  above: analyte
  substrate: {thickness: 500000}
  layers:
    - thickness: 200
      sidewall: wall
      shapes: [{type: circle, diameter: diameter, material: crystal}]
light: {from: below, wavelengths: [800, 900], angle: tilt, azimuth: 30, orders: [[1, 1]]}
"""
POINT = {"diameter": 300, "wall": 85, "tilt": 20, "index": 1.33, "twist": 10}


def changed(*pairs):
    text = EVERYTHING
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return load_study(yaml.safe_load(text))


@pytest.fixture(scope="module")
def study():
    return changed()


def test_each_point_has_its_own_light_materials_and_walls(study):
    scene = Study.from_json(study.to_json()).scene(**POINT)
    omega, crystal = scene.light.omega, scene.regions[0].medium
    assert (scene.light.angle, scene.light.azimuth, scene.layers[0].sidewall) == (20, 30, 85)
    np.testing.assert_allclose(scene.above.index(omega), 1.33 + 0.01j, rtol=1e-15)
    np.testing.assert_allclose([m.index(omega)[0] for m in crystal.principal], [2.2, 2.33, 2.3])
    assert crystal.turn == 10
    assert scene.features == study.features == {"azimuth", "sidewall", "anisotropy", "substrate"}
    assert study.envelope.wall_runs == pytest.approx([200 / np.tan(np.radians(80))])
    assert {output.quantity for output in study.outputs.values()} == {
        "transmittance",
        "reflectance",
        "absorptance",
    }
    jsonschema.validate(yaml.safe_load(EVERYTHING), study_schema())


def test_a_hexagonal_lattice_has_six_neighbours_at_its_pitch(study):
    scene = study.scene(**POINT)
    outline = scene.regions[0].outline
    assert outline.area == pytest.approx(2 * np.pi * 150**2)
    for turn in np.radians([0, 60, 120]):
        shift = 450 * np.array([np.cos(turn), np.sin(turn)])
        image = wrap(moved(outline, np.eye(2), shift), scene.period)
        assert image.symmetric_difference(outline, grid_size=1e-8).area < 1e-3
    ((site,),) = study.whole_shapes(np.array([*POINT.values()], float))
    assert site.outline.area == pytest.approx(np.pi * 150**2)


@pytest.mark.parametrize(("fill", "shape", "top"), [("air", "glass", 230), ("glass", "air", 370)])
def test_the_solid_narrows_upwards_whether_it_is_a_pillar_or_round_a_hole(fill, shape, top):
    study = changed(
        "sidewall: wall", f"sidewall: 80.07\n      material: {fill}", "l: crystal", f"l: {shape}"
    )
    scene = study.scene(**POINT)
    area = scene.layers[0].section(200, scene.period)[0].outline.area
    assert area == pytest.approx(2 * np.pi * (top / 2) ** 2, rel=2e-3)


def test_parameters_get_their_dimensions_from_their_use(study):
    found = {name: dimension_of(study, name) for name in POINT}
    assert list(found.values()) == ["length", "angle", "angle", "number", "angle"]
    for other in scaled_laterally(study, 1.1), at_wavelengths(study, [700.0]):
        scene = other.scene(**POINT)
        assert scene.light.angle == 20
        assert scene.above.index(scene.light.omega)[0] == pytest.approx(1.33 + 0.01j)


def test_a_changed_formula_is_another_study(study):
    for old, new in (("index + 1", "index + 1.1"), ("angle: twist", "angle: -twist")):
        assert changed(old, new).physics() != study.physics()


def test_a_typical_point_has_all_that_a_solver_must_do():
    study = changed(
        "{min: 0, max: 40}", "{values: [0, 30]}", "{min: 80, max: 90}", "{values: [80, 90]}"
    )
    scene = study.scene(study.typical_point())
    assert (scene.light.angle, scene.layers[0].sidewall) == (30, 80)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("period: 450", "period: [450, 500]", "cell: a hexagonal lattice has one pitch"),
        ("[[1, 1]]", "[[1, 0]]", r"light.orders has \[1, 0\]"),
        ("angle: tilt", "angle: 3 * tilt", "light.angle: is .*from -85 to 85"),
        ("angle: tilt", "angle: tlit", "light.angle: 'tlit' is not a parameter. Did you mean"),
        ("sidewall: wall", "sidewall: 2", r"layers\[0\].sidewall: is 2. .*90 is a vertical"),
        ("{n: index,", "{n: index - 1.35,", "materials.analyte.n: is .*Make it positive"),
        ("2.2, index", "index", "materials.crystal: `n` lists 2 values"),
        ("{n: 1.5}", "{n: 1.5, angle: 30}", "`angle` turns the axes of an anisotropic"),
        ("below: glass", "below: crystal", "cell.below: crystal is anisotropic"),
        ("below: glass", "below: air", "cell.substrate: cell.below is air"),
        ("500000", "0.5", "cell.substrate.thickness: 0.5 nm is under 10 wavelengths"),
        ("500000", "500000, behind: analyte", "substrate.behind: the light comes from analyte"),
        ("unit: nm", "unit: nm\noutputs: [t]", "no amplitude 't'"),
    ],
)
def test_a_mistake_is_named(old, new, expected):
    with pytest.raises(StudyError, match=expected):
        changed(old, new)


def test_python_functions_may_give_the_light_and_the_materials():
    study = define_study(
        lambda size: {"period": 400, "layers": [{"thickness": size, "material": "film"}]},
        {"size": {"min": 50, "max": 90}, "tilt": {"min": 0, "max": 20}},
        unit="nm",
        light=lambda tilt: {"from": "above", "wavelengths": 600, "angle": 2 * tilt},
        materials=lambda size: {"film": {"permittivity": [2, 3, np.sqrt(size)]}},
    )
    scene = study.scene(size=81, tilt=10)
    assert scene.light.angle == 20
    np.testing.assert_allclose(
        scene.layers[0].fill.tensor(scene.light.omega)[0], np.diag([2, 3, 9])
    )


def test_a_quarter_turn_of_the_polarisations_is_no_cycle(study):
    assert find_cycles(study).tolist() == [False, False, False, False, True]
    assert not find_twins(study)
    turned = changed("angle: tilt, azimuth: 30", "azimuth: tilt * 90 / 40")
    assert not find_cycles(turned)[2]

"""Which parameters are lengths, and what follows for scaled cells and fabrication errors."""

import json
import shutil

import numpy as np
import pytest
import shapely

from helpers import patterned, rectangle, saved
from metafarm import load_study
from metafarm.errors import InputError
from metafarm.study.dimensions import dimension_of
from metafarm.study.sampling import sample
from metafarm.study.scaling import scaled_laterally
from metafarm.sweeps.tolerances import faulty_copies


def study_of(shape, period=400, unit="nm", constraints=(), **ranges):
    light = {"nm": [900], "um": [0.9]}[unit]
    study = patterned(shape, thickness=light[0] / 5, wavelengths=light, period=(period, period))
    parameters = {
        name: own if isinstance(own, dict) else {"min": own[0], "max": own[1]}
        for name, own in ranges.items()
    }
    return load_study(study | {"unit": unit, "parameters": parameters, "constraints": constraints})


@pytest.mark.parametrize(
    ("size", "period", "unit", "span", "wanted"),
    [
        ("x", 400, "nm", (100, 300), "length"),
        ("400 - 2 * x", 400, "nm", (20, 90), "length"),
        ("max(x / 2, 50)", 400, "nm", (100, 300), "length"),
        ("sqrt(2) * x", 400, "nm", (100, 200), "length"),
        ("400 * x", 400, "nm", (0.2, 0.8), "number"),
        ("350 * (1 - x)", 400, "nm", (0.2, 0.8), "number"),
        ("400 * sqrt(x / pi)", 400, "nm", (0.2, 0.8), "number"),
        ("x / 100 * 400", 400, "nm", (20, 80), "number"),
        ("300 * cos(radians(x))", 400, "nm", (0, 60), "angle"),
        ("200 if x > 1 else 100", 400, "nm", (0, 2), "number"),
        ("2 * x", 0.6, "um", (0.1, 0.25), "length"),
        ("0.5 * x", 0.6, "um", (0.2, 0.8), "length"),
        ("0.6 * x", 0.6, "um", (0.2, 0.8), "number"),
    ],
)
def test_a_dimension_is_inferred_from_its_use(size, period, unit, span, wanted):
    study = study_of(rectangle([size, period / 4]), period, unit, x=span)
    assert dimension_of(study, "x") == wanted


@pytest.mark.parametrize(("size", "period"), [("0.5 * x", 0.5), ("0.45 * x", 0.6), ("x * y", 0.6)])
def test_an_ambiguous_use_is_refused_until_the_study_settles_it(size, period):
    shape, options = rectangle([size, 0.1]), {"unit": "um", "y": (0.3, 0.5)}
    with pytest.raises(InputError, match=r"dimension: length.*parameters\.x"):
        dimension_of(study_of(shape, period, x=(0.2, 0.8), **options), "x")
    stated = study_of(shape, period, x={"min": 0.2, "max": 0.8, "dimension": "number"}, **options)
    assert dimension_of(stated, "x") == "number"
    assert stated.physics() == study_of(shape, period, x=(0.2, 0.8), **options).physics()


def test_the_built_in_studies_have_no_doubtful_parameter():
    for name, others in {
        "absorber": {},
        "pillar": {"kind": "number", "angle": "angle"},
        "dual-band": {"theta1": "angle", "theta2": "angle"},
    }.items():
        study = load_study(name)
        found = {parameter: dimension_of(study, parameter) for parameter in study.spec.parameters}
        assert found == dict.fromkeys(found, "length") | others


@pytest.fixture(scope="module")
def mixed():
    shape = rectangle(["w + 20", "400 * fill"], angle="turn", center=["w * shift", 10])
    ranges = {"w": (80, 200), "fill": (0.2, 0.5), "turn": (0, 90), "shift": (0, 0.1)}
    return study_of(shape, constraints=["w + 400 * fill < 330"], **ranges)


def test_a_scaled_cell_is_the_same_drawing_at_another_size(mixed):
    scaled = scaled_laterally(mixed, 0.75)
    np.testing.assert_allclose(scaled.space.bounds, mixed.space.bounds * [0.75, 1, 1, 1])
    points = mixed.space.from_unit(np.random.default_rng(0).random((40, 4)))
    allowed = mixed.space.feasible(points)
    assert 0 < allowed.sum() < 40
    assert (scaled.space.feasible(points * [0.75, 1, 1, 1]) == allowed).all()
    for point in sample(mixed.space, 4):
        before, after = mixed.scene(point), scaled.scene(point * [0.75, 1, 1, 1])
        assert (after.period, after.height) == ((300, 300), before.height)
        np.testing.assert_allclose(
            *(shapely.get_coordinates(s.regions[0].outline) / s.period for s in (before, after))
        )


def test_a_fabrication_error_moves_each_size_by_that_length(mixed):
    point = np.array([120, 0.3, 0, 0.05])
    cases = faulty_copies(mixed, point, None, None)
    assert [case for case in cases if case.endswith("+10")] == ["all +10", "w +10", "fill +10"]
    left, bottom, right, top = mixed.scene(cases["all -10"]).regions[0].outline.bounds
    assert (right - left, top - bottom) == pytest.approx((130, 110))
    assert faulty_copies(mixed, point, 2, ["turn"])["all +2"][2] == 2
    for error, names, cause in (
        (0, None, "--error of 0"),
        (None, ["turn"], "how far the angles"),
        (2, ["w", "turn"], "Sweep them separately"),
    ):
        with pytest.raises(InputError, match=cause):
            faulty_copies(mixed, point, error, names)


def test_a_scaled_study_needs_none_of_its_files(tmp_path):
    (tmp_path / "film.csv").write_text("wavelength (nm),n\n800,2.0\n1000,2.0\n")
    (tmp_path / "mask.csv").write_text("1,0\n0,0\n")
    study = patterned({"type": "mask", "file": "mask.csv", "material": "pillar"}, wavelengths=[900])
    study["materials"]["pillar"] = {"file": "film.csv"}
    study = load_study(saved(json.loads(json.dumps(study)), tmp_path))
    shutil.rmtree(tmp_path)
    assert scaled_laterally(study, 0.5).scene().regions[0].outline.area == pytest.approx(100**2)

"""Study files that are awkward to read, or that would be costly to sample."""

import numpy as np
import pytest
from PIL import Image

from metafarm import load_study, solve
from metafarm.errors import InputError, MetafarmError, StudyError
from metafarm.study.sampling import grid, sample
from metafarm.study.space import Space
from metafarm.study.spec import Parameter

UNIT = dict.fromkeys("ab", Parameter(min=0, max=1))


def test_valid_utf_8_is_read_as_utf_8(file):
    assert load_study(file("enc16.yaml")).spec.description == "SiO₂"


def test_a_study_may_be_copied_from_a_web_page(file, fin):
    text = file("study.yaml").read_text().replace("  ", "\xa0\xa0").replace(": ", ":\xa0")
    assert load_study(file(text.replace("nm", "NM"))) == fin


def test_a_deeply_nested_expression_gets_a_message(file):
    with pytest.raises(StudyError, match="nests more than"):
        load_study(file("expr2.yaml"))


def test_points_that_seldom_meet_the_constraints_are_all_found(file):
    points = sample(load_study(file("rare.yaml")).space, 200)
    assert len(np.unique(points, axis=0)) == 200
    assert (points.sum(axis=1) < 164).all()


def test_a_sample_that_would_take_hours_is_refused_with_its_cost():
    with pytest.raises(InputError, match=r"only 1 point in [\d,]+ meets.*e\+10 draws"):
        sample(Space(UNIT, ("a + b < 0.01",)), 1_000_000)


def test_points_that_would_take_gigabytes_are_refused():
    with pytest.raises(InputError, match=r"would take 3,200\.0 GB"):
        sample(Space({"d": Parameter(min=0, max=1, shape=(200, 200))}), 10_000_000)
    with pytest.raises(InputError, match=r"would take 1\.5 GB"):
        grid(Space({"d": Parameter(values=(0, 1), shape=(23, 1))}))


def test_a_few_listed_values_give_all_their_combinations():
    space = Space(dict.fromkeys("ab", Parameter(values=(1, 2, 3))), ("a <= b",))
    assert len(sample(space, 100)) == 6


@pytest.mark.parametrize(
    "constraint",
    [
        "0.2 < a <= b != 1",
        "not a > 0.5 or b % 0.3 < 0.1 and a // 0.25 == 2",
        "a > 0.5 and sqrt(a - 0.5) > b",
        "(log(a) if a else 0) + log(b + 1, 2) > -0.5",
        "max(a, b, 0.3) - min(a, b) > hypot(a, b, 1) / 4",
        "round(3 * a) + round(b, 1) + (a > b) + floor(-a) > atan2(a, b) ** 2",
        "abs(sin(pi * a)) > cos(radians(90 * b))",
    ],
)
def test_many_points_are_judged_as_each_one_alone(constraint):
    space = Space(UNIT, (constraint,))
    points = np.random.default_rng(0).random((300, 2)).round(2)
    expected = [space.broken_constraint(point) is None for point in points]
    assert 0 < sum(expected) < 300
    assert space.feasible(points).tolist() == expected


def test_a_constraint_that_cannot_be_evaluated_is_explained():
    with pytest.raises(StudyError, match=r"constraints\[0\].*division by zero"):
        Space(UNIT, ("1 / (a - a) > 0",)).feasible(np.ones((2, 2)))


def test_a_structure_that_takes_long_to_draw_is_refused_with_its_cost(file):
    with pytest.raises(StudyError, match="40,000 shapes, and would take about 16 s"):
        load_study(file("macro200.yaml"))


def test_a_noisy_mask_and_a_huge_row_are_refused(fin, tmp_path):
    Image.fromarray(np.indices((400, 400)).sum(axis=0) % 2 == 1).save(tmp_path / "noise.png")
    spec = fin.spec.model_dump()
    mask = {"type": "mask", "file": str(tmp_path / "noise.png"), "material": "si"}
    with pytest.raises(StudyError, match="80,000 separate strips"):
        load_study(spec | {"cell": spec["cell"] | {"layers": [{"thickness": 9, "shapes": [mask]}]}})
    spec["cell"]["array"] = {"shape": [60, 60], "readout": 100}
    spec["light"]["wavelengths"] = {"min": 650, "max": 750, "points": 10_000}
    with pytest.raises(StudyError, match="results would take 549 MB"):
        load_study(spec)


def test_a_thick_uniform_layer_is_no_unit_mistake(fin):
    spec = fin.spec.model_dump()
    spec["cell"]["layers"] = [{"thickness": 5e5, "material": "si"}, *spec["cell"]["layers"]]
    assert load_study(spec).scene(length=100, width=100).height > 5e5


@pytest.mark.parametrize("name", ["tinystep.yaml", "n900.yaml", "huge.yaml"])
def test_a_structure_too_large_to_solve_is_refused(file, name):
    with pytest.raises(MetafarmError, match=r"would (need|take)|needs (about|more than)"):
        solve(file(name), {"length": 100, "width": 100})

"""Sampled and listed points."""

import numpy as np
import pytest

from metafarm import load_study
from metafarm.dataset.points import read_points
from metafarm.errors import InputError
from metafarm.study.sampling import grid, sample
from metafarm.study.space import Space
from metafarm.study.spec import Parameter

SPACE = Space({"a": Parameter(min=0, max=1, step=0.1), "b": Parameter(values=(5, 7))})


@pytest.fixture(scope="module")
def nanofin():
    return load_study("nanofin")


@pytest.mark.parametrize("sampler", ["sobol", "random"])
def test_more_points_begin_with_the_same_ones(sampler):
    space = Space(SPACE.parameters, ("a * b < 3",))
    few, many = sample(space, 20, sampler, 3), sample(space, 90, sampler, 3)
    np.testing.assert_array_equal(few, many[:20])
    assert len(np.unique(many, axis=0)) == 90
    assert (many.prod(axis=1) < 3).all()
    assert not np.array_equal(few, sample(space, 20, sampler, 4))


def test_a_latin_hypercube_has_one_point_in_each_stratum():
    assert sorted((sample(SPACE, 50, "lhs")[:, 0] * 50).astype(int)) == list(range(50))


def test_the_grid_has_both_ends_and_round_numbers():
    assert sorted(set(grid(SPACE)[:, 0])) == [at / 10 for at in range(11)]
    assert len(grid(load_study("absorber").space)) == 6480


def test_a_grid_past_the_limit_is_refused():
    with pytest.raises(InputError, match=r"about 10\^84 points"):
        grid(Space({"d": Parameter(min=0, max=1, step=0.1, shape=(9, 9))}))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("length,width\n100.5,200\n50,60\n", "utf-8"),
        ("Width;Length;note\r\n200;100,5;first\r\n\r\n60;50;\r\n;;\r\n", "utf-8-sig"),
        ("Sweep of 2 May\n\nlength (nm)\twidth [nm]\n1.005e2\t200\n50\t60\n", "utf-16"),
        ('"length", "width"\n"100,5", 200\n 50 , 60\n', "cp1252"),
        ("# length width\n100.5 200\n# 1 1\n50 60\n", "utf-8"),
        (",length,width\n0,100.5,200\n1,50,60\n", "utf-8"),
    ],
)
def test_points_as_people_save_them(nanofin, tmp_path, text, encoding):
    (tmp_path / "points.csv").write_bytes(text.encode(encoding))
    assert read_points(nanofin, tmp_path / "points.csv")[0].tolist() == [[100.5, 200], [50, 60]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("length,height\n1,2\n", "no column named width"),
        ("length,width\n100,\n50,60\n", "line 2: a value is missing"),
        ("length,width\nn/a,n/a\n50,60\n", "line 2: 'n/a' is not a finite number"),
        ("length,width\n100,200\n50,nan\n", "line 3: 'nan' is not a finite number"),
        ("length,width\n100,5,200,5\n", "line 2: 4 values, but 2 columns"),
        ("length;width\n1,200;60\n", "may be a decimal mark or may group thousands"),
        ("length (in),width (in)\n0.1,0.2\n", "gives length in 'in'"),
        ("length,width,length\n1,2,3\n", "2 columns named length"),
        ("length,width\n1,2\n#DIV/0!,60\n", "line 3: '#DIV/0!' is not a finite number"),
        ("id,length,width\na,50,60\nTotal,50,60\n", "line 3: a summary is not data"),
        ("length,width\n", "no rows of numbers"),
    ],
)
def test_doubtful_points_are_refused(nanofin, tmp_path, text, expected):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(InputError, match=expected):
        read_points(nanofin, tmp_path / "points.csv")

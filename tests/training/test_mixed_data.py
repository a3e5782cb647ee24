"""Rows that do not belong together are refused, and symmetry gives no row a wrong label."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient

from helpers import film_study, make_dataset, patterned, rectangle, scripted_study
from learning import line_outputs, line_study, train_here, write_rows
from metafarm import load_study, open_dataset, summarise
from metafarm.errors import DatasetError
from metafarm.server.app import create_app
from metafarm.study.copy_checks import holds_at
from metafarm.study.sampling import sample
from metafarm.study.symmetric_copies import find_twins
from metafarm_training.data.examples import load_examples

ONE = np.array([[1.0]])


def examples_of(*places):
    return load_examples([*map(open_dataset, places)])


def test_the_same_points_with_other_spectra_are_refused_together(tmp_path):
    points = sample(load_study(film_study()).space, 6)
    for name, shift, count in (("one", 0, 6), ("same", 0, 4), ("other", 20, 6)):
        outputs = lambda point, shift=shift: line_outputs(point, shift=shift)  # noqa: E731
        write_rows(tmp_path / name, line_study(), points[:count], outputs)
    assert len(examples_of(tmp_path / "one", tmp_path / "same")) == 6
    assert examples_of(tmp_path / "one").fingerprint != examples_of(tmp_path / "other").fingerprint
    with pytest.raises(DatasetError, match=r"one and .*other give different spectra"):
        examples_of(tmp_path / "one", tmp_path / "other")


def test_a_shard_of_another_study_is_refused_by_every_reader(tmp_path):
    make_dataset(scripted_study(), ONE, tmp_path / "ours")
    other = scripted_study() | {"materials": {"glass": {"n": 1.6}}}
    make_dataset(other, 2 * ONE, tmp_path / "theirs")
    shard = open_dataset(tmp_path / "theirs").shards[-1]
    shutil.copy(tmp_path / "theirs" / shard, tmp_path / "ours")
    for use in (examples_of, summarise, lambda out: make_dataset(scripted_study(), 2 * ONE, out)):
        with pytest.raises(DatasetError, match=f"{shard} does not belong"):
            use(tmp_path / "ours")
    with TestClient(create_app(tmp_path, None), "http://127.0.0.1") as api:
        assert "does not belong" in api.get("/api/datasets/ours/rows").json()["error"]
    assert (tmp_path / "ours" / shard).exists()


def masked_study(path, shape):
    np.savetxt(path, np.tile([1, 1, 0, 0, 0, 0, 0, 0], 2).reshape(shape), "%d")
    study = scripted_study()
    study["cell"]["layers"][0]["shapes"] = [{"type": "mask", "file": str(path), "material": "air"}]
    return study


def test_a_mask_s_shape_is_part_of_the_study(tmp_path):
    make_dataset(masked_study(tmp_path / "m.txt", (2, 8)), ONE, tmp_path / "rows")
    with pytest.raises(DatasetError, match="shape is 2 by 8 there and 4 by 4 here"):
        make_dataset(masked_study(tmp_path / "m.txt", (4, 4)), ONE, tmp_path / "rows")


@pytest.fixture(scope="module")
def lopsided():
    """Exchanging a and b turns the cell, except where a bar appears beside the fin."""
    bar = rectangle([20, 60], center=[180, 0], when="a > 275")
    study = patterned(rectangle(["a", "b"]), bar, wavelengths=[900])
    ranges = {name: {"min": 100, "max": 280} for name in "ab"}
    study = load_study(study | {"parameters": ranges, "outputs": ["transmittance"]})
    assert len(find_twins(study)) == 1
    return study


def lopsided_outputs(point):
    a, b = point / 400
    return {"transmittance_x": [a], "transmittance_y": [b - 0.2 * (point[0] > 275)]}


def test_no_copy_is_made_where_the_symmetry_fails(lopsided, tmp_path):
    points = np.vstack([sample(lopsided.space, 12), [[279, 120], [130, 278]]])
    write_rows(tmp_path / "rows", lopsided, points, lopsided_outputs)
    examples = examples_of(tmp_path / "rows").with_twins()
    assert len(examples) == len(points) + (points.max(axis=1) <= 275).sum()
    truth = [np.ravel([*lopsided_outputs(point).values()]) for point in examples.points]
    np.testing.assert_allclose(examples.values, truth, rtol=1e-6)

    model = train_here([tmp_path / "rows"], tmp_path / "model", effort=0.01)
    assert (len(model.twins), model.exact_twins) == (1, [])


@pytest.mark.parametrize(
    "extra",
    [
        rectangle([10, 10], center=[47, 0]),  # inside the fin unless that is at its narrowest
        rectangle(["20 * (200 < a < 203)", 60], center=[180, 0]),
    ],
)
def test_the_quick_check_agrees_with_checking_every_point(extra):
    study = patterned(rectangle(["a", "b"]), extra, wavelengths=[900])
    study = load_study(study | {"parameters": {name: {"min": 100, "max": 280} for name in "ab"}})
    (twin,) = find_twins(study)
    points = np.vstack([sample(study.space, 40), [[101, 190], [201, 190]]])
    slow = [twin.holds(study, point) for point in points]
    assert not all(slow)
    assert holds_at(study, twin, points).tolist() == slow


def test_intervals_stay_within_what_is_physical(model_of):
    model = model_of("pillar")
    wild = replace(model, measured=model.measured | {"gain": 1e12 * model.measured["gain"]})
    for surrogate in (model, wild):
        found = surrogate.predict(sample(model.study.space, 16)).to_pydict()
        for name, least in (("transmittance_x", 0), ("t_xx_re", -1)):
            low, mean, high, std = (
                np.array(found[name + s]) for s in ("_low", "", "_high", "_std")
            )
            assert ((least <= low) & (low <= mean) & (mean <= high) & (high <= 1)).all()
            assert (1.645 * std <= 1.0001 - least).all()
    assert np.median(high - low) == pytest.approx(2)


def test_an_intricate_cell_is_not_searched_for_symmetries(monkeypatch):
    turns = np.exp(2j * np.pi * np.arange(5000) / 5000) * (150 + np.arange(5000) % 2)
    star = {"type": "polygon", "vertices": np.c_[turns.real, turns.imag].tolist(), "angle": "turn"}
    study = patterned(star | {"material": "pillar"}) | {"parameters": {"turn": {"values": [0, 9]}}}
    monkeypatch.setattr(
        "metafarm.study.symmetric_copies.is_copy", lambda *_: pytest.fail("it was searched")
    )
    assert find_twins(load_study(study)) == []

"""Planning, writing and reading, without Ray."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import stand_ins

from helpers import committed, make_dataset, patterned, rectangle, rows, scripted_study
from metafarm import load_study, open_dataset, solve, summarise
from metafarm.common.storage import Folder
from metafarm.dataset import open_writer
from metafarm.errors import DatasetError
from metafarm.run.generate import generate
from metafarm.solvers import SolverSpec
from metafarm.study.sampling import grid


def cues(*values):
    return np.array(values, float)[:, None]


def read(path, engine):
    with warnings.catch_warnings(action="ignore"):  # pandas is retiring fastparquet
        return pd.read_parquet(path, engine=engine)


@pytest.mark.parametrize("engine", ["pyarrow", "fastparquet"])
def test_pandas_reads_the_contract_s_columns_at_any_moment(tmp_path, engine):
    make_dataset(scripted_study(), cues(stand_ins.DIVERGES), tmp_path)
    assert len(read(tmp_path, engine)) == 0
    make_dataset(scripted_study(), cues(100, 200), tmp_path)
    (tmp_path / ".part-000009-0.parquet.1.tmp").write_bytes(b"half a shard")
    frame = read(tmp_path, engine)
    assert list(frame) == [
        *("id", "derived_from", "cue", "status", "solver", "cpu_seconds", "energy_error"),
        *("transmittance_x", "reflectance_x", "absorptance_x"),
        *(f"{k}_{axes}_{part}" for k in "tr" for axes in ("xx", "yx") for part in ("re", "im")),
    ]
    expected = np.cos(2 * np.pi * np.outer([100, 200], [1 / 2000, 1 / 3000])) ** 2
    np.testing.assert_allclose(np.stack(frame["transmittance_x"]), expected, rtol=1e-6)
    assert all(p.name.startswith(("_", ".", "part-")) for p in tmp_path.iterdir())


def test_each_distinct_point_gets_one_row_however_often_it_is_asked_for(tmp_path):
    first = make_dataset(scripted_study(), cues(0.3, 0.1 + 0.2, 5), tmp_path)
    second = make_dataset(scripted_study(), cues(5, 6, 0.3), tmp_path)
    assert (first.written, second.existing, second.written) == (2, 2, 1)
    assert len(set(committed(tmp_path))) == len(committed(tmp_path)) == 3


def test_failures_go_to_the_log_and_unconverged_rows_count_as_done(tmp_path):
    points = cues(1, stand_ins.DIVERGES, stand_ins.RINGS, stand_ins.HAS_A_BUG)
    make_dataset(scripted_study(), points, tmp_path)
    again = make_dataset(scripted_study(), points, tmp_path)
    assert (again.existing, again.unconverged, again.failures) == (2, 1, {"solver": 1, "error": 1})
    assert pd.read_parquet(tmp_path)["status"].tolist() == ["ok", "unconverged"]
    assert open_dataset(tmp_path).failures()[0]["parameters"] == {"cue": stand_ins.DIVERGES}
    assert summarise(tmp_path).failures == {"solver": 1, "error": 1}


def test_other_physics_is_refused_with_the_difference(tmp_path):
    make_dataset(scripted_study(), cues(1), tmp_path)
    make_dataset(scripted_study() | {"description": "new words"}, cues(2), tmp_path)
    with pytest.raises(DatasetError, match="accuracy is draft there and fine here"):
        make_dataset(scripted_study(), cues(3), tmp_path, accuracy="fine")
    with pytest.raises(DatasetError, match=r"materials.glass is ε = 2.25.* there and ε = 2.56"):
        make_dataset(scripted_study() | {"materials": {"glass": {"n": 1.6}}}, cues(3), tmp_path)
    assert len(committed(tmp_path)) == 2


def test_a_dataset_of_a_later_revision_than_the_solver_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stand_ins.Scripted, "revision", 2)
        make_dataset(scripted_study(), cues(1), tmp_path)
    with pytest.raises(DatasetError, match="solver revision is 2 there and 1 here"):
        make_dataset(scripted_study(), cues(3), tmp_path)


def test_a_folder_of_other_files_and_a_newer_format_are_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(DatasetError, match=r"holds other files \(thesis.tex\)"):
        make_dataset(scripted_study(), cues(1), tmp_path)
    (tmp_path / "_dataset.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(DatasetError, match="format version 2"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_corrupt_shard_is_named_and_made_again(tmp_path, damage, caplog):
    make_dataset(scripted_study(), cues(1, 2), tmp_path)
    make_dataset(scripted_study(), cues(3, 4), tmp_path)
    before, shard = rows(tmp_path), sorted(tmp_path.glob("part-*"))[1]
    data = bytearray(shard.read_bytes())
    data[len(data) // 3] ^= 1
    shard.write_bytes(data[:-50] if damage == "truncated" else data)
    with pytest.raises(DatasetError, match=shard.name):
        rows(tmp_path)
    assert summarise(tmp_path).corrupt == [shard.name]
    assert make_dataset(scripted_study(), cues(1, 2, 3, 4), tmp_path).written == 2
    assert shard.name in caplog.text
    assert rows(tmp_path) == before


def test_a_second_writer_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("metafarm.common.locks.WAIT_SECONDS", 0)
    make_dataset(scripted_study(), cues(1), tmp_path)
    with (
        open_writer(Folder.at(tmp_path), open_dataset(tmp_path).header),
        pytest.raises(DatasetError, match="Another command is writing"),
    ):
        make_dataset(scripted_study(), cues(2), tmp_path)


def test_the_absorber_s_grid_takes_3330_simulations(tmp_path):
    def count(study, solver, jobs, count):
        seen.extend(jobs)
        yield

    study, seen = load_study("absorber"), []
    generate(study, SolverSpec(), grid(study.space), Folder.at(tmp_path), count)
    assert (len(seen), sum(len(job.copies) for job in seen)) == (3330, 3150)


def test_a_symmetric_copy_equals_its_own_simulation(tmp_path):
    ranges = {name: {"min": 100, "max": 250} for name in "ab"} | {"turn": {"min": 0, "max": 90}}
    study = patterned(rectangle(["a", "b"], angle="turn")) | {"parameters": ranges}
    copies = np.array([[120.0, 230, 20], [230, 120, 70], [120, 230, 70], [230, 120, 20]])
    assert make_dataset(study, copies[:2], tmp_path, "yee").derived == 1
    assert make_dataset(study, copies, tmp_path, "yee").derived == 2
    dataset = open_dataset(tmp_path)
    frame = dataset.to_pandas()
    assert (frame["derived_from"][1:] == frame["id"][0]).all()
    for (a, b, turn), stored in zip(dataset.points(), dataset.jones(), strict=True):
        direct = solve(
            study, {"a": a, "b": b, "turn": turn}, solver="yee", accuracy="draft"
        ).jones()
        assert abs(direct[:, 0, 1]).min() > 0.01
        np.testing.assert_allclose(stored, direct, atol=2e-3)


def test_macrocell_columns_are_flat(tmp_path):
    study = patterned(rectangle(["d", 100]), wavelengths=[1500, 1700], polarizations="x")
    study["cell"]["array"] = {"shape": [2, 1], "readout": 100}
    study["parameters"] = {"d": {"min": 100, "max": 300, "shape": [2, 1]}}
    make_dataset(study, np.array([[120.0, 290]]), tmp_path, "yee")
    dataset = open_dataset(tmp_path)
    assert read(tmp_path, "fastparquet")["d"][0] == [120, 290]
    field = dataset.array("field_xx").reshape(2, 1, 2)
    np.testing.assert_allclose(field.mean(axis=(1, 2)), dataset.array("t_xx")[0], atol=1e-6)
    assert abs(field[0, 0, 0] - field[0, 0, 1]) > 0.01

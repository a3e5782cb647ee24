"""`campaign --from-dataset`, from the command line."""

import json

import pytest

import metafarm
from helpers import film_study, rows, saved
from metafarm.cli import app
from metafarm.errors import DatasetError, InputError

BRIEF = {"recipe": "quick", "effort": 0.02, "accuracy": "draft"}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier") / "rows"
    metafarm.simulate(film_study(), folder, samples=12, seed=5, accuracy="draft")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_rows_are_copied_count_towards_the_budget_and_are_learnt_first(earlier, tmp_path):
    out, before = tmp_path / "out", contents(earlier)
    command = ["campaign", saved(film_study(), tmp_path), "--out", out, "--budget", 20]
    command += ["--goal", "mean(reflectance_x, 1000, 1200)"]
    command += ["--from-dataset", earlier, *(f"--{key}={value}" for key, value in BRIEF.items())]
    assert not app([*map(str, command)], standalone_mode=False)

    record = json.loads((out / "campaign.json").read_text())["rounds"]
    assert [(entry["rows"], len(entry["points"])) for entry in record] == [(12, 0), (20, 8)]
    assert all(row in rows(out / "dataset") for row in rows(earlier))
    # A row that had been simulated again would have taken another time.
    old, new = (
        metafarm.open_dataset(place).to_pandas().set_index("id")["cpu_seconds"]
        for place in (earlier, out / "dataset")
    )
    assert new[old.index].tolist() == old.tolist()
    assert metafarm.load_model(out).provenance["rows"] == len(new) == 20
    assert contents(earlier) == before
    assert "The 5 test structures" in (out / "report.html").read_text()


def test_a_test_row_that_came_with_the_dataset_is_not_counted_as_a_test(earlier, tmp_path):
    test = tmp_path / "test"
    metafarm.simulate(film_study(), test, samples=3, seed=6, accuracy="draft")
    metafarm.simulate(
        film_study(), test, points=metafarm.open_dataset(earlier).points()[:4], accuracy="draft"
    )
    out = tmp_path / "out"
    record = metafarm.campaign(
        film_study(), out, budget=8, from_dataset=earlier, test=test, **BRIEF
    )
    (entry,) = record.finished  # the dataset is larger than the budget, so nothing is simulated
    found = metafarm.evaluate(out)
    assert (entry["rows"], found["rows"], found["rows_seen_in_training"]) == (12, 3, 4)
    assert entry["test"]["t_xx_re"] == found["tables"]["column"]["t_xx_re"]
    assert "The 3 test structures" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"accuracy": "standard"}, DatasetError, "accuracy is draft there and standard here"),
        (
            {"study": film_study() | {"materials": {"glass": {"n": 2}, "oil": {"n": 1.4}}}},
            DatasetError,
            "glass",
        ),
        ({"from_dataset": "nowhere"}, DatasetError, "nowhere"),
        ({"rounds": 0}, InputError, "--rounds must be 1 or more, not 0"),
    ],
)
def test_a_bad_start_is_refused_before_anything_is_written(earlier, tmp_path, change, error, cause):
    arguments = {"study": film_study(), "budget": 20, "from_dataset": earlier} | BRIEF | change
    with pytest.raises(error, match=cause):
        metafarm.campaign(out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()

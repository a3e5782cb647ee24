"""A folder's model is that of the latest rows and recipe, and a user's files are left alone."""

import numpy as np
import pytest

import metafarm
from helpers import film_study
from learning import line_outputs, line_study, write_rows
from metafarm.errors import DatasetError
from metafarm_training.fitting.schedule import Schedule
from metafarm_training.recipes.recipe import Recipe

POINTS = np.random.default_rng(0).uniform(50, 250, (12, 2))
BRIEF = {"recipe": "quick", "effort": 0.02}
NETWORK = {"architecture": "mlp", "width": 8, "depth": 1, "components": 4}
STAGE = {"steps": 30, "batch": 4, "learning_rate": 0.01}


def lines(path, shift=0.0):
    return write_rows(path, line_study(), POINTS, lambda point: line_outputs(point, shift=shift))


def test_other_spectra_at_the_same_points_give_another_model(tmp_path):
    one, other, out = lines(tmp_path / "one"), lines(tmp_path / "other", 40), tmp_path / "model"
    first = metafarm.train(one, out, **BRIEF)
    assert metafarm.train(one, out, **BRIEF).provenance == first.provenance
    second = metafarm.train(other, out, **BRIEF)
    assert second.provenance["job"] != first.provenance["job"]
    assert second.weights() == metafarm.train(other, tmp_path / "fresh", **BRIEF).weights()


@pytest.mark.parametrize(
    "name", ["weights-notes.txt", "_checkpoint-mine.pt", "history.json", "model.json"]
)
def test_train_changes_no_file_of_the_user_s(tmp_path, name):
    data, out = lines(tmp_path / "data"), tmp_path / "model"
    out.mkdir()
    (out / name).write_text('{"mine": 1}')
    with pytest.raises(DatasetError, match=name):
        metafarm.train(data, out, **BRIEF)
    assert [file.name for file in out.iterdir()] == [name]
    if not name.endswith(".json"):
        kept = tmp_path / "kept"
        metafarm.train(data, kept, **BRIEF)
        (out / name).rename(kept / name)
        metafarm.train(data, out := kept, seed=1, **BRIEF)
    assert (out / name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("tune", "recipe.yaml"),
        ("tune", "trials.json"),
        ("campaign", "campaign.json"),
        ("campaign", "report.html"),
        ("compare_campaigns", "summary.json"),
    ],
)
def test_tune_and_campaign_refuse_before_any_work(tmp_path, command, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text('{"mine": 1}')
    source = lines(tmp_path / "data") if command == "tune" else film_study()
    with pytest.raises(DatasetError, match=name):
        getattr(metafarm, command)(source, out, **{} if command == "tune" else {"budget": 8})
    assert [file.read_text() for file in out.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": "soap"},
        {"optimizer": "adam"},
        {"optimizer": "adadelta"},
        {"learning_rate": 0.3, "halve_after": 1, "stop_after": 50},
    ],
)
def test_training_without_ray_resumes_to_the_same_weights(tmp_path, monkeypatch, change):
    recipe = Recipe(model=NETWORK, members=2, stages=[STAGE | change], checkpoint_seconds=1e-9)
    data, step, steps = lines(tmp_path / "data"), Schedule.step, []

    def interrupted_once(schedule, loss):
        steps.append(schedule.waited)
        if len(steps) == 20:
            raise KeyboardInterrupt
        step(schedule, loss)

    whole = metafarm.train(data, tmp_path / "whole", recipe=recipe)
    monkeypatch.setattr(Schedule, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        metafarm.train(data, tmp_path / "model", recipe=recipe)
    assert any(steps) or "halve_after" not in change  # the rate has been halved by now
    assert metafarm.train(data, tmp_path / "model", recipe=recipe).weights() == whole.weights()
    assert len(steps) == 31  # only the interrupted step is taken twice
    assert not list((tmp_path / "model").glob("_checkpoint-*"))


def test_a_finished_campaign_follows_its_recipe_and_its_rows(tmp_path, monkeypatch):
    reports, out = [], tmp_path / "out"
    monkeypatch.setattr(
        "metafarm_training.campaigns.running.write_report",
        lambda folder: reports.append(metafarm.load_model(folder).provenance["job"]),
    )

    def run(**options):
        options = BRIEF | {"budget": 8, "accuracy": "draft"} | options
        record = metafarm.campaign(film_study(), out, **options)
        return [entry["rows"] for entry in record.finished], metafarm.load_model(out)

    assert run()[0] == run()[0] == [8]
    other = Recipe(model=NETWORK, members=2, stages=[STAGE])
    rounds, model = run(recipe=other, effort=1)
    assert (rounds, model.recipe.model["architecture"]) == ([8, 8], "mlp")
    metafarm.simulate(film_study(), out / "dataset", points=POINTS[:3], accuracy="draft")
    assert run(recipe=other, effort=1)[1].provenance["rows"] == 11
    metafarm.simulate(film_study(), tmp_path / "more", points=POINTS[3:5], accuracy="draft")
    for _ in range(2):
        rounds, model = run(recipe=other, effort=1, from_dataset=tmp_path / "more")
        assert (rounds, model.provenance["rows"]) == ([8, 8, 11, 13], 13)
    assert len(set(reports)) == 4
    assert reports[-1] == model.provenance["job"]

"""Training and campaigns on several nodes."""

import json
import os

import numpy as np
import psutil
import pytest
import yaml

from helpers import (
    finish,
    living,
    make_dataset,
    named,
    rows,
    run,
    saved,
    scripted_study,
    start,
    wait_for,
)
from learning import train_here
from metafarm import load_model, open_dataset
from metafarm.common.storage import Folder

POINTS = np.linspace(0, 800, 41)[:, None]


def test_two_workers_give_one_worker_s_model_although_one_is_killed(cluster, tmp_path):
    stage = {"steps": 700, "batch": 33, "learning_rate": 0.003}
    recipe = {"members": 2, "stages": [stage], "checkpoint_seconds": 0.2}
    recipe["model"] = {"architecture": "mlp", "width": 16, "depth": 2, "components": 4}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    make_dataset(scripted_study(), POINTS, tmp_path / "data")
    options = ("--recipe", tmp_path / "recipe.yaml", "--workers", 2, "--address", cluster.address)
    driver = start("train", tmp_path / "data", "--out", tmp_path / "model", *options)
    wait_for(lambda: list((tmp_path / "model").glob("_checkpoint-*")), "a checkpoint")
    workers = named(living(psutil.Process().children(recursive=True)), "ray::RayTrainWorker")
    assert len(workers) == 2
    workers[0].kill()
    finish(driver)
    alone = train_here([tmp_path / "data"], tmp_path / "alone", tmp_path / "recipe.yaml")
    shared = load_model(tmp_path / "model")
    np.testing.assert_allclose(shared.evaluate(POINTS)[0], alone.evaluate(POINTS)[0], atol=1e-3)
    assert not list((tmp_path / "model").glob("_checkpoint-*"))
    wait_for(lambda: not living(workers), "the workers to leave")


def test_tune_stops_poor_trials_and_its_recipe_can_be_trained(cluster, tmp_path):
    make_dataset(scripted_study(), POINTS, tmp_path / "data")
    (tmp_path / "space.yaml").write_text("stages.0.learning_rate: [1e-7, 1e-6]\n")
    options = ("--recipe", "quick", "--effort", 0.2, "--trials", 5, "--address", cluster.address)
    out = tmp_path / "out"
    run("tune", tmp_path / "data", "--out", out, "--space", tmp_path / "space.yaml", *options)
    found = json.loads((out / "trials.json").read_text())
    assert found["best"]["settings"] == {"stages.0.learning_rate": 0.02}  # the recipe's own
    assert None in [trial["validation_mse"] for trial in found["trials"]]
    assert len(list(out.glob("_tune/*/*/events.out.tfevents.*"))) == 5
    again = train_here([tmp_path / "data"], tmp_path / "model", out / "recipe.yaml")
    assert again.provenance["validation_mse"] == pytest.approx(
        found["best"]["validation_mse"], rel=0.5
    )


def test_campaigns_on_s3_are_compared_as_one_experiment_and_designed_from(cluster, tmp_path):
    out, study = "s3://farm/campaigns", saved(scripted_study(), tmp_path)
    options = ("--budget", 16, "--rounds", 2, "--solver", "scripted", "--recipe", "quick")
    options += ("--effort", 0.2, "--strategy", "active", "--strategy", "sobol")
    run("campaign", study, "--out", out, *options, "--address", cluster.address)
    summary = json.loads(Folder.at(out).read("summary.json"))
    assert set(summary["strategies"]) == {"active", "sobol"}
    assert [entry["rows"] for entry in summary["curves"]["active"][0]] == [8, 16]
    active, sobol = f"{out}/active-0", f"{out}/sobol-0"
    assert rows(f"{active}/test") == rows(f"{sobol}/test")
    assert rows(f"{active}/dataset") != rows(f"{sobol}/dataset")
    assert b'href="sobol-0/report.html"' in Folder.at(out).read("report.html")

    assert len(open_dataset(f"{active}/dataset").table()) == 16
    assert load_model(active).predict({"cue": [500]}).num_rows == 1
    without_meep = os.environ | {"METAFARM_HOME": str(tmp_path)}
    said = run("design", "best", active, "--accuracy", "draft", env=without_meep)
    assert "The design was not checked with MEEP" in said
    assert b"Not checked with meep" in Folder.at(active).read("report.html")

"""A dataset measures its own error: truthfully, within its budget, and without changing a row."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import metafarm
from helpers import film_study, patterned, rectangle, rows
from metafarm.errors import SolverError
from metafarm.formats.measured_error import MeasuredError
from metafarm.run.checker_choice import choose_checker
from metafarm.run.second_solution import settings_for_check
from metafarm.server.app import create_app
from metafarm.solvers import SolverSpec
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.settings import Settings

POSTS = patterned(rectangle(["a", "a"]), polarizations="x") | {
    "parameters": {"a": {"min": 150, "max": 250}}
}
YEE, RCWA = SolverSpec("yee").kind, SolverSpec("rcwa").kind


def test_one_method_finds_a_fault_of_the_other(tmp_path, monkeypatch, caplog):
    """A wrong phase conserves energy, and is the same on a finer grid, so nothing else shows it."""
    options = {"samples": 2, "solver": "yee", "accuracy": "draft", "error_budget": 1000}
    metafarm.simulate(POSTS, tmp_path / "sound", **options)
    sound = metafarm.summarise(tmp_path / "sound").error
    assert (sound.solver, sound.accuracy, sound.reference) == ("rcwa", "standard", "another method")
    assert 0 < sound.summary()["largest"] < 0.05
    assert not caplog.text

    def delayed(solver, scene, solve=YEE.solve):
        response = solve(solver, scene)
        wrong = replace(right := response.scattering["x"], t=right.t * np.exp(0.3j))
        return replace(response, scattering={"x": wrong})

    monkeypatch.setattr(YEE, "solve", delayed)
    metafarm.simulate(POSTS, tmp_path / "faulty", **options)
    t = abs(metafarm.open_dataset(tmp_path / "faulty").array("t_xx"))
    found = metafarm.summarise(tmp_path / "faulty").error.summary()
    assert found["median"] == pytest.approx(0.3 * np.median(t), abs=sound.summary()["largest"])
    assert "has a large error" in caplog.text
    assert "--accuracy standard or --solver rcwa" in caplog.text

    with TestClient(create_app(tmp_path), base_url="http://127.0.0.1") as client:
        about = client.get("/api/datasets/faulty").json()
    assert about["measured_error"]["median"] == found["median"]


@pytest.fixture
def clocked(monkeypatch):
    """Each wavelength costs 1 s, and 4 s in a check, for which the solver expects only 3 s."""
    clock, solve, estimate = [0.0], YEE.solve, YEE.estimate

    def timed(solver, scene):
        clock[0] += len(scene.light.wavelengths) * (4 if solver.settings.accuracy == "fine" else 1)
        return solve(solver, scene)

    def expected(scene, settings):
        seconds = len(scene.light.wavelengths) * (3 if settings.accuracy == "fine" else 1e-3)
        return Estimate(seconds=seconds, method=estimate(scene, settings).method)

    monkeypatch.setattr(YEE, "solve", timed)
    monkeypatch.setattr(YEE, "estimate", staticmethod(expected))
    monkeypatch.setattr(YEE, "cpu_seconds", lambda _: clock[0])
    monkeypatch.setattr("metafarm.run.placement.SMALL_SECONDS", 1e9)
    monkeypatch.setattr("metafarm.run.placement.usable_cores", lambda: 1)


def simulated(folder, samples, **options):
    metafarm.simulate(film_study(), folder, samples=samples, solver="yee", **options)
    return metafarm.summarise(folder)


def test_a_small_dataset_is_measured_once_it_has_grown(clocked, tmp_path):
    small = simulated(tmp_path, 8)
    assert small.error.summary() is None
    assert "not measured yet" in small.error.describe()
    grown = simulated(tmp_path, 20)  # a tenth of 180 s does not buy one whole row
    assert grown.error.reference == "a finer run"
    assert {len(row.wavelengths) for row in grown.error.rows} == {1}
    larger = simulated(tmp_path, 32)
    assert larger.error.rows[: len(grown.error.rows)] == grown.error.rows
    assert len(grown.error.rows) < len(larger.error.rows) == len({r.id for r in larger.error.rows})
    for summary in (grown, larger):
        assert 4 * len(summary.error.rows) <= summary.error.cpu_seconds <= summary.cpu_seconds / 10
        assert summary.error.summary()["largest"] < 1e-5  # a flat stack is solved exactly
    assert simulated(tmp_path, 32).error == larger.error
    assert len(simulated(tmp_path, 32, error_budget=0.5).error.rows) == 8


def test_the_check_changes_no_row_and_can_be_turned_off(clocked, tmp_path):
    assert simulated(tmp_path / "plain", 4, error_budget=0).error is None
    simulated(tmp_path / "checked", 4, error_budget=10)
    assert rows(tmp_path / "checked") == rows(tmp_path / "plain")
    assert len(pd.read_parquet(tmp_path / "checked")) == 4
    stored = json.loads((tmp_path / "checked" / "_error.json").read_text())
    assert stored["summary"]["rows"] == 4


def test_a_check_that_fails_is_no_measurement_and_no_error(clocked, tmp_path, monkeypatch):
    def refusing(solver, scene, solve=YEE.solve):
        if solver.settings.accuracy == "fine":
            raise SolverError("The fields diverged.")
        return solve(solver, scene)

    monkeypatch.setattr(YEE, "solve", refusing)
    error = simulated(tmp_path, 4, error_budget=10).error
    assert error.summary() is None
    assert "did not converge on the 4 row(s)" in error.describe()


@pytest.mark.parametrize(
    ("study", "own", "accuracy", "expected"),
    [
        ("pillar", "rcwa", "standard", ("yee", "fine", "another method")),
        ("absorber", "yee", "standard", ("yee", "fine", "a finer run")),
        ("absorber", "yee", "fine", ("yee", "standard", "a coarser run")),
    ],
)
def test_the_other_method_is_used_only_where_it_can_be_trusted(study, own, accuracy, expected):
    study = metafarm.load_study(study)
    scene = study.scene(study.typical_point())
    found = choose_checker(
        SolverSpec(own, study.settings(accuracy)), scene, 1e6, 8, MeasuredError()
    )
    assert (found.solver.name, found.solver.settings.accuracy, found.reference) == expected
    assert found.wavelengths == len(study.light.wavelengths)


def test_a_fixed_grid_does_not_hide_the_finer_run():
    finer = settings_for_check(Settings(step=10, terms=60), "fine")
    assert (finer.step, finer.terms) == (6, 100)

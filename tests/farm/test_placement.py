"""Which jobs run without Ray, that they give the same rows, and which are refused."""

import threading
from contextlib import closing

import psutil
import pytest

import metafarm
from helpers import film_study, living, make_dataset, named, rows, scripted_study
from metafarm import load_study
from metafarm.common.storage import Folder
from metafarm.errors import InputError
from metafarm.jobs import local
from metafarm.jobs.helper_process import Helper
from metafarm.jobs.local import Local
from metafarm.jobs.rows import RowJob, Rows
from metafarm.run.generate import generate
from metafarm.run.placement import Automatic
from metafarm.solvers import SolverSpec
from metafarm.study.sampling import sample

PILLAR = load_study("pillar")
ROWS = Rows(PILLAR)
DRAFT = SolverSpec("yee", PILLAR.settings("draft"))


def test_only_small_jobs_on_a_built_in_solver_run_without_ray(monkeypatch):
    assert Automatic().without_ray(ROWS, DRAFT, 32)
    assert Automatic(workers=1).without_ray(ROWS, DRAFT, 32).processes == 1
    assert not Automatic().without_ray(ROWS, DRAFT, 1_000_000)
    for options in ({"address": "127.0.0.1:1"}, {"workers": 2}, {"timeout": 60}):
        assert not Automatic(**options).without_ray(ROWS, DRAFT, 1)
    for name in ("meep", "lumerical", "scripted", "licensed"):
        assert not Automatic().without_ray(Rows(load_study(scripted_study())), SolverSpec(name), 1)
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert not Automatic().without_ray(ROWS, DRAFT, 1)


@pytest.fixture
def with_helper(monkeypatch):
    """An executor whose helper is ready, and the list of what that helper is then sent."""
    helper, sent = Helper(), []
    helper.ask((ROWS, DRAFT, 1))
    ask = helper.ask
    monkeypatch.setattr(helper, "ask", lambda message: sent.append(message) or ask(message))
    monkeypatch.setattr(Helper, "hire", lambda: helper)
    monkeypatch.setattr(Helper, "release", lambda self: None)
    monkeypatch.setattr(local, "HELPER_SECONDS", 1e-6)
    yield Local(2, 1, 1.0), helper, sent
    helper.end()


def test_a_helper_gives_the_same_rows_and_its_death_loses_none(with_helper, tmp_path):
    (executor, helper, sent), points = with_helper, sample(PILLAR.space, 5)
    make_dataset(PILLAR, points, tmp_path / "alone", "yee")
    generate(PILLAR, DRAFT, points, Folder.at(tmp_path / "helped"), executor)
    assert any(isinstance(message, list) for message in sent)
    assert rows(tmp_path / "helped") == rows(tmp_path / "alone")

    def dies_on_a_job(message, ask=helper.ask):
        if isinstance(message, list):
            helper.kill()
        return ask(message)

    helper.ask, before = dies_on_a_job, len(sent)
    generate(PILLAR, DRAFT, points, Folder.at(tmp_path / "bereft"), executor)
    assert isinstance(sent[before + 1], list)
    assert rows(tmp_path / "bereft") == rows(tmp_path / "alone")


def test_an_interrupted_call_leaves_no_busy_helper_and_no_thread():
    def helpers():
        return {*named(living(psutil.Process().children()), "helper_process")}

    before, threads = helpers(), {*threading.enumerate()}
    jobs = map(RowJob, sample(PILLAR.space, 64))
    with closing(Local(2 + len(before), 1, 1.0)(ROWS, DRAFT, jobs, 64)) as records:
        next(records)
        assert helpers() - before
    assert not helpers()
    assert {*threading.enumerate()} <= threads


@pytest.mark.parametrize(
    ("estimate", "message"),
    [((1.0, 10**15), "1,000,000.0 GB .* This machine has"), ((4e4, 1000), "11.1 h .*--timeout")],
)
def test_a_study_beyond_reason_is_refused_before_any_file(estimate, message, monkeypatch, tmp_path):
    from metafarm.solvers.estimate import Estimate

    found = Estimate((9, 9, 9), 1.0, estimate[0], estimate[0], estimate[1])
    monkeypatch.setattr(DRAFT.kind, "estimate", lambda *_: found)
    calls = [
        lambda: metafarm.simulate(film_study(), tmp_path / "out", samples=4),
        lambda: metafarm.campaign(film_study(), tmp_path / "out", budget=8),
        lambda: metafarm.solve(film_study(), {"a": 60, "b": 60}),
        lambda: metafarm.solve(film_study(), {"a": [60, 70], "b": 60}),
    ]
    for call in calls:
        with pytest.raises(InputError, match=message):
            call()
    assert not (tmp_path / "out").exists()
    if "timeout" in message:
        assert Automatic(timeout=1e6).require_feasible(PILLAR, DRAFT) == found

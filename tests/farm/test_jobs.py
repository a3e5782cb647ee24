"""Batches of jobs, and scenes that are no study's points, without Ray."""

import pickle
import time
from concurrent.futures import Future

import numpy as np
import pytest
import stand_ins

from helpers import scripted_study
from metafarm import load_study
from metafarm.common.storage import Folder
from metafarm.errors import LicenceBusy, SolverError
from metafarm.fleet.backlog import Task
from metafarm.fleet.members import Call, Member
from metafarm.fleet.worker import run_batch
from metafarm.jobs import in_process
from metafarm.jobs.rows import RowJob, Rows
from metafarm.run.checks import check_scenes
from metafarm.run.second_solution import StoredRows, row_key
from metafarm.solvers import SolverSpec

STUDY, SPEC = load_study(scripted_study()), SolverSpec("scripted")
ROWS = Rows(STUDY)


def jobs(*cues):
    return [RowJob(np.array([cue], float)) for cue in cues]


def test_rows_and_failures_come_through_a_batch_unchanged():
    sent = jobs(0.1 + 0.2, stand_ins.DIVERGES, stand_ins.RINGS, 40)
    answer = run_batch(ROWS, SPEC.build(), pickle.loads(pickle.dumps(sent)), 1e9)
    found = ROWS.unpack(pickle.loads(pickle.dumps(answer.results)))
    direct = {record.point[0]: vars(record) for record in in_process(ROWS, SPEC, iter(sent), 4)}
    assert answer.finished == len(found) == 4
    for record in found:
        untimed = {"cpu_seconds": 0}
        np.testing.assert_equal(vars(record) | untimed, direct[record.point[0]] | untimed)


def test_a_batch_stops_when_its_time_is_up_or_a_job_must_be_tried_again(monkeypatch):
    solver, clock = SPEC.build(), [0.0]

    def solve(scene, solve=solver.solve):
        clock[0] += scene.height
        if scene.height == 7:
            raise LicenceBusy("All seats are taken.")
        return solve(scene)

    monkeypatch.setattr(solver, "solve", solve)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    assert run_batch(ROWS, solver, jobs(1, 2, 50, 1, 1), 10).finished == 3
    assert run_batch(ROWS, solver, jobs(50, 1), 0).finished == 1
    refused = run_batch(ROWS, solver, jobs(1, 7, 1), 100)
    assert (refused.finished, len(ROWS.unpack(refused.results))) == (1, 1)
    assert isinstance(refused.error, LicenceBusy)


def test_the_last_job_of_a_batch_gets_its_whole_time_out():
    call = Call(Future(), [Task(job) for job in jobs(1, 2)], seconds=1000)
    member = Member(None, False, node="a", calls=[call], busy_since=time.monotonic() - 5000)
    assert not member.is_overdue(4500)
    assert member.is_overdue(3500)
    call.answer.set_result(b"")
    assert not member.is_overdue(3500)


def test_a_check_of_scenes_keeps_what_it_has_and_continues(tmp_path):
    keys = [row_key(np.array([cue]), [1]) for cue in (300.0, stand_ins.DIVERGES, 100.0, 200.0)]
    scenes, folder, asked = StoredRows(STUDY, keys[0]), Folder.at(tmp_path), []

    def counting(work, solver, jobs, count):
        asked.append(count)
        return in_process(work, solver, jobs, count)

    with pytest.raises(SolverError, match=r"1 of 3 scene.*diverged"):
        list(check_scenes(scenes, keys[:3], folder, SPEC, executor=counting))
    del keys[1]
    found = list(check_scenes(scenes, keys, folder, SPEC, executor=counting))
    assert asked == [3, 1]
    powers = [scenes.split(key, values)["transmittance_x"].item() for key, values in found]
    np.testing.assert_allclose(powers, np.cos(2 * np.pi * np.r_[300, 100, 200] / 3000) ** 2, 1e-6)

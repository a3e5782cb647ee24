"""CPU and GPU workers together, on a Ray that counts a GPU whether or not there is one."""

import time
from contextlib import closing

import numpy as np
import pytest
import ray
import stand_ins

from helpers import scripted_study
from metafarm import load_study
from metafarm.dataset import Failure, Row
from metafarm.errors import SetupError
from metafarm.fleet import Fleet, connect
from metafarm.jobs.rows import RowJob, Rows
from metafarm.solvers import SolverSpec


@pytest.fixture(scope="module", autouse=True)
def one_gpu():
    with connect(gpus=1):
        yield


def records(cues, workers, **solver):
    study = load_study(scripted_study(20, **solver))
    spec, jobs = SolverSpec("accelerated", study.settings("draft")), map(RowJob, np.c_[cues])
    return closing(Fleet(workers=workers)(Rows(study), spec, jobs, len(cues)))


def test_the_fleet_shares_the_work_and_leaves_the_gpu_to_training():
    rows = []

    def until(condition):
        deadline = time.monotonic() + 120  # only keeps a broken run from hanging the suite
        for record in stream:
            assert time.monotonic() < deadline
            rows.extend([record] if record else [])
            if condition():
                return
        raise AssertionError("the jobs ran out")

    # The GPU has four jobs at once. There are enough to last, however slowly a worker starts.
    with records(np.arange(1, 50_000) / 64, workers=2) as stream:
        until(lambda: {0, 4} <= {row.energy_error for row in rows[-50:]})
        training = ray.util.placement_group([{"GPU": 1}])  # as Ray Train asks for it
        placed = training.ready()
        until(lambda: ray.wait([placed], timeout=0)[0])
        since = len(rows)
        until(lambda: len(rows) > since + 20)
        assert not any(row.energy_error for row in rows[since:])
        ray.util.remove_placement_group(training)
        until(lambda: rows[-1].energy_error)
        # No job was lost with the GPU, or with the CPU worker that made way for it.
        sent = set(range(1, 1 + int(64 * max(row.point[0] for row in rows))))
        until(lambda: sent <= {64 * row.point[0] for row in rows})
    assert all(isinstance(row, Row) for row in rows)
    assert len({row.point[0] for row in rows}) == len(rows)


def test_a_job_that_crashes_a_gpu_worker_fails_alone(monkeypatch):
    monkeypatch.setattr("metafarm.fleet.backlog.ATTEMPTS", 1)  # each would cost a worker's start
    with records([1, 2, stand_ins.ABORTS, 3, 4, 5], workers=1) as stream:
        found = list(filter(None, stream))
    assert sorted(row.point[0] for row in found if isinstance(row, Row)) == [1, 2, 3, 4, 5]
    failures = [(row.point[0], row.cause) for row in found if isinstance(row, Failure)]
    assert failures == [(stand_ins.ABORTS, "crash")]


def test_a_gpu_that_the_solver_cannot_use_is_left_alone(caplog):
    with records(range(1, 11), workers=1, tolerance=stand_ins.UNUSABLE) as stream:
        assert [row.energy_error for row in stream if row] == [0] * 10
    assert "The GPUs will not be used. This machine has no driver." in caplog.text


def test_a_gpu_that_differs_from_the_cpu_stops_the_fleet():
    with (
        records(range(1, 11), workers=1, tolerance=stand_ins.WRONG) as stream,
        pytest.raises(SetupError, match="differ from the CPU"),
    ):
        assert not any(stream)

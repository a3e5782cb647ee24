"""How many workers the fleet asks for, on the node types of a typical cloud cluster."""

import pytest

from metafarm.errors import SetupError
from metafarm.fleet.demand import Needs, threads_for, workers_wanted
from metafarm.solvers.estimate import Estimate

HEAD, CPU = {"CPU": 0, "memory": 1e10}, {"CPU": 16, "memory": 3e10}
GPU = {"CPU": 4, "GPU": 1, "memory": 1e11}
SMALL, HOUR = Needs(1, 10**8), 3600


def wanted(live, addable, jobs, seconds, needs=SMALL):
    ready = needs.room(live)
    return workers_wanted(needs, live, addable, jobs=jobs, job_seconds=seconds, ready=ready)


def test_a_cold_cluster_is_asked_at_once_for_what_the_work_justifies():
    addable = [CPU] * 32 + [GPU] * 4
    assert wanted([HEAD], addable, 100, 0.1) == 1
    assert wanted([HEAD], addable, 2 * HOUR, 1.0) == 60
    assert wanted([HEAD], addable, 1000 * HOUR, 1.0) == 32 * 16
    assert wanted([HEAD], addable, 5, HOUR) == 5


def test_no_node_is_asked_for_that_would_come_too_late_or_could_not_be_fed():
    assert wanted([CPU], [CPU] * 31, HOUR, 1.0) == 16
    assert wanted([CPU], [CPU] * 31, 10**9, 0.004) == 40


def test_gpu_nodes_are_started_only_for_jobs_that_fit_nowhere_else():
    assert wanted([CPU] * 32, [GPU] * 4, 1000 * HOUR, 1.0) == 32 * 16
    assert wanted([CPU], [CPU, GPU, GPU], 100, HOUR, Needs(1, 6 * 10**10)) == 2


def test_a_job_that_fits_on_no_node_is_refused_unless_nodes_may_yet_join():
    with pytest.raises(SetupError, match=r"200\.0 GB .* the largest has 100\.0 GB and 16 core"):
        Needs(1, 2 * 10**11).require_room([HEAD, CPU, GPU])
    with pytest.raises(SetupError, match="32 core"):
        Needs(32, 1).require_room([{"CPU": 16}])
    Needs(1, 2 * 10**11).require_room([HEAD])
    assert wanted([HEAD], [], 100, 1.0) == 1


def test_one_large_job_on_a_cold_cluster_gets_a_whole_node():
    assert threads_for(Estimate(seconds=600), 1, [HEAD], [CPU, GPU]) == 16
    assert threads_for(Estimate(seconds=600), 100, [HEAD], [CPU, GPU]) == 1
    assert threads_for(Estimate(seconds=1), 1, [CPU], []) == 1

"""Faults between hosts. Each run must end with the rows of a clean run, and none of them twice."""

import time

import numpy as np
import pytest

from helpers import scripted_study
from hosts.lab import ROOT, until
from hosts.work import SCRIPTED, clean_run, on_s3, recipe, stored

MILLISECONDS = 400  # for each of 101 structures


class Cluster:
    """A head with no cores, and two workers with one each. Ray's time-outs are its defaults."""

    def __init__(self, lab):
        self.lab, self.head, self.workers = lab, lab.add("head"), [lab.add("one"), lab.add("two")]
        lab.serve_aws()
        self.head.write("study.yaml", scripted_study(MILLISECONDS))
        self.head.start_head()
        for worker in self.workers:
            worker.join(self.head)

    def reboot(self, worker):
        worker.power_off()
        worker.boot().join(self.head)

    def dead_nodes(self):
        log = "/tmp/ray/session_latest/logs/gcs_server.out"
        return int(self.head.run(f"grep -c 'dead because the health check failed' {log}", None))

    def simulate(self, name):
        options = f"--grid {SCRIPTED} --address auto"
        return self.head.metafarm(f"simulate study.yaml --out s3://farm/{name} {options}")

    def under_way(self, name):
        """Start simulating, and return when both workers are busy and some rows are stored."""
        command = self.simulate(name)
        command.until(lambda: all(w.processes("ray::Worker.run") for w in self.workers), "work")
        command.until(lambda: on_s3(self.lab, f"{name}/part-") > 2, "rows were stored")
        return command

    def check(self, command, name):
        assert "Traceback" not in command.finish()
        assert stored(self.head, f"s3://farm/{name}") == clean_run(MILLISECONDS)
        assert not on_s3(self.lab, f"{name}/_failures")


@pytest.fixture(scope="module")
def cluster(lab):
    return Cluster(lab)


def test_a_partition_that_heals_before_ray_notices(cluster):
    dead, command = cluster.dead_nodes(), cluster.under_way("brief")
    cluster.workers[0].unplug()
    time.sleep(10)
    cluster.workers[0].plug_in()
    cluster.check(command, "brief")
    assert cluster.dead_nodes() == dead


def test_a_partition_that_heals_after_ray_has_given_the_workers_up(cluster):
    dead, command = cluster.dead_nodes(), cluster.under_way("long")
    for worker in cluster.workers:
        worker.unplug()
    command.until(lambda: cluster.dead_nodes() == dead + 2, "Ray gave the workers up")
    for worker in cluster.workers:
        worker.plug_in()
    for worker in cluster.workers:  # Ray ends on a node that learns that it was given up
        until(lambda worker=worker: not worker.processes("raylet/raylet"), "Ray to end")
        worker.join(cluster.head)
    cluster.check(command, "long")


def test_a_host_lost_while_simulating(cluster):
    command = cluster.under_way("lost")
    cluster.workers[0].power_off()
    cluster.check(command, "lost")
    cluster.reboot(cluster.workers[0])


def test_a_host_lost_while_training(cluster):
    head = cluster.head
    head.write("recipe.yaml", recipe(600))
    head.evaluate("from hosts.work import *; result = make_grid(0, 's3://farm/examples')")
    options = "--out s3://farm/model --recipe recipe.yaml --workers 2 --address auto"
    # No crash is allowed, so training ends well only if the lost host is not counted as one.
    strict = "import metafarm_training.fitting.distributed as d; d.MAX_FAILURES = 0"
    command = head.metafarm(f"train s3://farm/examples {options}", first=strict)
    command.until(lambda: on_s3(cluster.lab, "model/_checkpoint"), "a checkpoint was stored")
    cluster.reboot(cluster.workers[1])
    command.finish()
    shared, alone = head.evaluate("""
import metafarm, numpy
models = metafarm.load_model("s3://farm/model"), metafarm.train(
    "s3://farm/examples", "alone", recipe="recipe.yaml"
)
result = [model.evaluate(numpy.linspace(0, 800, 41)[:, None])[0].tolist() for model in models]
""")
    np.testing.assert_allclose(shared, alone, atol=1e-3)


def test_a_campaign_trains_on_the_head_and_outlives_every_worker(cluster):
    options = f"--budget 32 --rounds 3 --recipe quick --effort 0.2 {SCRIPTED} --address auto"
    command = cluster.head.metafarm(f"campaign study.yaml --out s3://farm/campaign {options}")
    command.until(lambda: on_s3(cluster.lab, "campaign/dataset/part-") > 1, "rows were stored")
    command.until(lambda: cluster.head.processes("ray::RayTrainWorker"), "the head trained")
    for worker in cluster.workers:
        cluster.reboot(worker)
    command.finish()
    assert stored(cluster.head, "s3://farm/campaign/dataset")[:2] == [32, 32]


def test_s3_fails_one_request_in_three_and_then_all_for_a_while(cluster):
    cue, failures = cluster.lab.shared / "s3-fault", cluster.lab.shared / "s3-failures"
    command = cluster.under_way("flaky")
    cue.write_text("flaky")
    command.until(lambda: failures.exists() and failures.read_text().count("PUT") > 3, "errors")
    cue.write_text("down")
    time.sleep(15)
    cue.unlink()
    cluster.check(command, "flaky")
    assert "down" in failures.read_text()


def test_s3_stays_down(cluster):
    command = cluster.under_way("down")
    (cue := cluster.lab.shared / "s3-fault").write_text("down")
    said = command.finish(1)
    cue.unlink()
    assert "s3://farm/down" in said
    assert "Traceback" not in said
    cluster.check(cluster.simulate("down"), "down")


def test_a_slow_link(cluster):
    cluster.workers[0].delay(50)
    connect = f"time (: </dev/tcp/{cluster.head.address}/6379)"
    assert float(cluster.workers[0].run(connect, TIMEFORMAT="%R")) >= 0.1
    cluster.check(cluster.under_way("slow"), "slow")


def test_the_head_is_restarted(cluster):
    cluster.under_way("restarted")
    cluster.head.power_off()
    cluster.head.boot().start_head()
    for worker in cluster.workers:
        cluster.reboot(worker)
    command = cluster.simulate("restarted")
    cluster.check(command, "restarted")
    assert "101 are new" not in command.said


def test_doctor_finds_a_node_with_other_code_no_meep_and_no_working_gpu(cluster, lab):
    odd = lab.add("odd")
    odd.run(f"echo >> {ROOT}/farm/metafarm/fleet/__init__.py")
    odd.run('rm "$METAFARM_HOME/meep-python"')
    odd.join(cluster.head, gpus=1)
    said = cluster.head.metafarm("doctor --address auto").finish(1)
    failed = {line.split(":")[0] for line in said.splitlines() if line.startswith("FAILED")}
    assert failed == {f"FAILED odd ({odd.address}) {x}" for x in ("versions", "solver meep", "GPU")}

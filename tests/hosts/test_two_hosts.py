"""Two hosts with one core each, started as the docs say for lab machines, and S3."""

import pytest

from helpers import scripted_study
from hosts.lab import ROOT, SECRET
from hosts.work import SCRIPTED, clean_run, recipe, stored

DASHBOARD = """
import os, urllib.request as web
token = {{"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}}
result = web.urlopen(web.Request("http://127.0.0.1:8265/{}", headers=token)).read().decode()
"""


@pytest.fixture(scope="module")
def hosts(lab):
    head, other = lab.add("head"), lab.add("other")
    lab.serve_aws()
    head.start_head(cpus=1)
    other.join(head)
    return head, other


def test_rows_and_a_model_reach_s3_with_keys_that_only_the_command_has(hosts):
    head, other = hosts
    head.write("study.yaml", scripted_study())
    head.write("recipe.yaml", recipe(20))
    head.metafarm(
        f"simulate study.yaml --out s3://farm/data --grid {SCRIPTED} --address auto"
    ).finish()
    assert stored(head, "s3://farm/data") == clean_run(0)

    options = "--out s3://farm/model --recipe recipe.yaml --workers 2 --address auto"
    training = head.metafarm(f"train s3://farm/data {options}")
    training.until(lambda: all(h.processes("ray::RayTrainWorker") for h in hosts), "both trained")
    assert not head.processes(SECRET) + other.processes(SECRET)
    for page in ("api/jobs/", "api/v0/actors?detail=1", "api/v0/runtime_envs?detail=1"):
        assert SECRET not in head.evaluate(DASHBOARD.format(page))
    training.finish()
    for host in hosts:
        assert not host.run(f"grep -rlF {SECRET} /tmp/ray", status=1)


def test_doctor_checks_each_node_and_finds_one_with_other_code(hosts):
    head, other = hosts
    other.run(f"echo >> {ROOT}/farm/metafarm/fleet/__init__.py")
    said = head.metafarm("doctor --storage s3://farm/doctor --address auto").finish(1)
    for host in hosts:
        for check in ("solver yee", "solver rcwa", "storage s3://farm/doctor"):
            assert f"ok     {host.name} ({host.address}) {check}:" in said
    (failure,) = [line for line in said.splitlines() if line.startswith("FAILED")]
    assert failure.startswith(f"FAILED other ({other.address}) versions: metafarm's code is")

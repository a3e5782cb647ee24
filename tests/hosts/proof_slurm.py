"""The script of docs/clusters.md under a real Slurm, on two nodes that share one folder."""

import re

import pytest

from helpers import committed, scripted_study
from hosts.lab import ROOT, until
from hosts.work import SCRIPTED, clean_run, fingerprint

# Slurm knows the nodes by other names than `hostname` gives, as where that gives a domain too.
CONFIG = """
ClusterName=test
SlurmctldHost=switch({switch})
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
StateSaveLocation=/home/node/state
SlurmdSpoolDir=/home/node/spool
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
NodeName=node1 NodeHostname=first NodeAddr={first} CPUs=1
NodeName=node2 NodeHostname=second NodeAddr={second} CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""
TEMPORARY = "/tmp/scratch-space-that-the-site-gives-to-each-job/of-a-user-with-a-long-name/123456"


class Slurm:
    def __init__(self, lab):
        self.lab, self.login, self.nodes = lab, lab.switch, [lab.add("first"), lab.add("second")]
        config = CONFIG.format(**{host.name: host.address for host in lab.hosts})
        for host in lab.hosts:
            host.write("/etc/slurm/slurm.conf", config)
            host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
            host.write("munge.key", "the key that the test's nodes share" * 2)
            host.run(f"mkdir -p /run/munge state spool {TEMPORARY}; chmod 600 munge.key")
            host.run("munged --force --key-file ~/munge.key")
            host.start("slurmctld -D" if host is self.login else "slurmd -D")
        until(lambda: self.login.run("sinfo -h -t idle -o %D", None).strip() == "2", "the nodes")

    def submit(self, milliseconds, out):
        page = (ROOT / "docs" / "clusters.md").read_text()
        (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", page, re.DOTALL)
        script = script.replace("absorber --out runs/grid", f"{out}.yaml {SCRIPTED} --out {out}")
        self.login.write("job.sh", script)
        self.login.write(f"/shared/{out}.yaml", scripted_study(milliseconds))
        submit = "sbatch --parsable --nodes 2 --chdir /shared job.sh"
        site = {"TMPDIR": TEMPORARY, "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
        return self.login.run(submit, **site).strip()

    def state(self, job):
        return self.login.run(f"squeue -h -t all -j {job} -o %T").strip()

    def said(self, job):
        return (self.lab.shared / f"slurm-{job}.out").read_text()

    def until(self, job, condition, what):
        until(lambda: condition() or self.state(job) not in ("PENDING", "RUNNING"), what)
        assert self.state(job) == "RUNNING", self.said(job)

    def finish(self, job, state):
        until(lambda: self.state(job) not in ("PENDING", "RUNNING", "COMPLETING"), "the job")
        assert self.state(job) == state, self.said(job)
        until(lambda: not any(n.processes("raylet/raylet") for n in self.nodes), "Ray to end", 120)


@pytest.fixture(scope="module")
def slurm(lab):
    return Slurm(lab)


def test_a_job_that_runs_out_of_time_is_finished_by_the_next(slurm, lab):
    out, job = lab.shared / "grid", slurm.submit(3000, "grid")
    slurm.until(job, lambda: all(n.processes("ray::Worker") for n in slurm.nodes), "both to work")
    slurm.until(job, lambda: committed(out), "the first rows")
    slurm.login.run(f"scontrol update JobId={job} TimeLimit=1")
    slurm.finish(job, "TIMEOUT")
    early = committed(out)
    assert 0 < len(early) < 101
    slurm.finish(job := slurm.submit(3000, "grid"), "COMPLETED")
    assert f"{101 - len(early)} are new" in slurm.said(job)
    assert fingerprint(out) == clean_run(3000)


def test_a_node_on_which_ray_cannot_start_ends_the_job(slurm):
    slurm.nodes[1].run("mount --bind /bin/false $(command -v ray)")
    slurm.finish(job := slurm.submit(3000, "broken"), "FAILED")
    assert "node2: task 0: Exited with exit code 1" in slurm.said(job)

"""Real processes on several Ray nodes, and everything that can happen to them."""

import os
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest
import stand_ins

from helpers import (
    committed,
    film_study,
    finish,
    living,
    make_dataset,
    named,
    patterned,
    rows,
    run_here,
    saved,
    scripted_study,
    start,
    wait_for,
)
from metafarm import load_study, open_dataset
from metafarm.study.sampling import grid


def ours(text):
    """Running processes of the cluster, which this process started."""
    return named(living(psutil.Process().children(recursive=True)), text)


def test_a_sweep_ends_with_the_rows_of_a_clean_run_whatever_happens(cluster, tmp_path):
    """Three drivers meet the faults in turn, since a driver and its actors are slow to start.

    The faults that a driver must survive all strike the last one, which has to finish every row.
    """
    study, out, kept = scripted_study(150), tmp_path / "out", []
    command = ["simulate", saved(study, tmp_path), "--out", out, "--grid", "--solver", "scripted"]
    command += ["--accuracy", "draft", "--address", cluster.address]

    def pause_after_more_rows(driver):
        before = len(committed(out))
        driver.resume()
        wait_for(lambda: len(committed(out)) > before, "more rows")
        driver.suspend()
        kept.append(set(committed(out)))
        assert len(kept[-1]) < 90, "too few jobs are left for the next fault to strike"

    # The disk fills: the kernel refuses a shard part-way.
    pause_after_more_rows(driver := start(*command))
    driver.rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
    driver.resume()
    assert f"Cannot write {out}/part-" in finish(driver, 1)
    assert not list(out.glob(".*.tmp"))

    # A second command is refused, and then the first is killed.
    pause_after_more_rows(driver := start(*command))
    assert "Another command is writing" in run_here(*command, status=1)
    driver.kill()
    finish(driver, -signal.SIGKILL)
    wait_for(lambda: not ours("ray::Worker"), "the actors to leave")

    # An actor is killed, and later every node is lost and replaced.
    left = 101 - len(committed(out))
    pause_after_more_rows(driver := start(*command))
    ours("ray::Worker")[0].kill()
    pause_after_more_rows(driver)
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node, allow_graceful=False)
    driver.resume()
    cluster.add_worker()
    cluster.add_worker()
    assert f"{left} are new" in finish(driver)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stand_ins.time, "sleep", lambda seconds: None)
        make_dataset(study, grid(load_study(study).space), tmp_path / "clean")
    assert rows(out) == rows(tmp_path / "clean")
    assert all(earlier < set(committed(out)) for earlier in kept)
    assert not open_dataset(out).failures()
    wait_for(lambda: not ours("ray::Worker"), "the actors to leave")


def test_a_killed_meep(cluster, tmp_path):
    study, out = saved(film_study(), tmp_path), tmp_path / "out"
    options = ("--solver", "meep", "--accuracy", "draft", "--address", cluster.address)
    driver = start("simulate", study, "--out", out, "--samples", 10, *options)
    wait_for(lambda: committed(out), "the first rows")
    children = [p for actor in ours("ray::Worker") for p in actor.children()]
    named(children, "meep/child.py")[0].kill()
    finish(driver)
    assert len(set(committed(out))) == len(committed(out)) == 10
    assert not open_dataset(out).failures()
    wait_for(lambda: not living(children), "MEEP to leave")


def test_structures_that_hang_or_crash_every_time_fail_alone(cluster, tmp_path):
    cues = [*range(30), stand_ins.HANGS, stand_ins.ABORTS, *range(30, 60)]
    np.savetxt(tmp_path / "points.csv", cues, header="cue", comments="")
    out = tmp_path / "out"
    said = run_here(
        *("simulate", saved(scripted_study(), tmp_path), "--out", out, "--solver", "scripted"),
        *("--points", tmp_path / "points.csv", "--timeout", 1, "--address", cluster.address),
        status=1,
    )
    assert "2 point(s) failed" in said
    assert sorted(open_dataset(out).points()[:, 0]) == list(range(60))
    found = {
        f["parameters"]["cue"]: (f["cause"], f["attempts"]) for f in open_dataset(out).failures()
    }
    assert found == {stand_ins.HANGS: ("timeout", 3), stand_ins.ABORTS: ("crash", 3)}
    assert "timeout: 1" in run_here("info", out)
    wait_for(lambda: not ours("ray::Worker"), "the actors to leave")


def test_a_job_that_fits_on_no_node_is_refused(cluster, tmp_path):
    study = saved(scripted_study(step=3e9), tmp_path)
    options = ("--grid", "--solver", "scripted", "--address", cluster.address)
    said = run_here("simulate", study, "--out", tmp_path / "out", *options, status=1)
    assert "needs about 3.0 GB" in said
    assert "the largest has 2.1 GB" in said


def test_two_drivers_share_one_licence_seat_and_wait_for_it(cluster, tmp_path):
    study = saved(scripted_study(150), tmp_path)
    options = ("--samples", 6, "--solver", "licensed", "--address", cluster.address)
    log = Path(os.environ["STAND_IN_LOG"])
    log.write_text("refused\n")
    drivers = [start("simulate", study, "--out", tmp_path / name, *options) for name in "ab"]
    assert "Waiting for a licence" in "".join(map(finish, drivers))
    used = sorted(
        np.array(line.split()[1:], float).tolist() for line in log.open() if line.startswith("used")
    )
    assert len(used) == 12
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(used))


def test_a_submitted_job_needs_no_shared_files_and_can_be_audited(cluster, tmp_path):
    """Its mask is gone from the disk by the time that the audit's workers need it."""
    (tmp_path / "mask.csv").write_text("0,0,0\n0,1,0\n0,1,1\n")
    study = saved(patterned({"type": "mask", "file": "mask.csv", "material": "glass"}), tmp_path)
    tools, out = Path(sys.executable).parent, tmp_path / "out"
    submit = [tools / "ray", "job", "submit", "--address", f"http://{cluster.webui_url}", "--"]
    job = [tools / "metafarm", "simulate", study, "--out", out, "--accuracy", "draft"]
    said = subprocess.run([*submit, *job], capture_output=True, text=True, timeout=200).stdout
    assert "1 of 1 points have a row" in said
    assert cluster.webui_url in said
    (tmp_path / "mask.csv").unlink()
    plot = tmp_path / "audit.png"
    said = run_here("audit", out, "--solver", "meep", "--plot", plot, "--address", cluster.address)
    differences = [float(line.split()[2]) for line in said.splitlines() if line.startswith("t_")]
    assert len(differences) == 8
    assert 0 < max(differences) < 0.01
    assert plot.read_bytes().startswith(b"\x89PNG")

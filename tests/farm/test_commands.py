"""The command line on a private Ray, as on a laptop."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from helpers import (
    committed,
    film_study,
    finish,
    free_port,
    living,
    make_dataset,
    named,
    rows,
    run,
    run_here,
    saved,
    scripted_study,
    start,
    wait_for,
    watching_litter,
)
from metafarm import load_study
from metafarm.study.sampling import sample


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-c", "from metafarm.cli import main; main()"]
    ran = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
    return ran, {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}


def test_help_imports_neither_torch_nor_ray():
    ran, modules = imported("--help")
    assert "campaign" in ran.stdout
    assert "click" in modules
    assert not {"torch", "ray", "numba"} & modules


@pytest.mark.parametrize("command", [("simulate", "--samples"), ("campaign", "--budget")])
def test_a_bad_study_is_refused_before_ray_is_even_imported(tmp_path, command):
    study = saved(film_study() | {"unit": "inch"}, tmp_path)
    ran, modules = imported(command[0], study, "--out", tmp_path / "out", command[1], 8)
    assert ran.returncode == 1
    assert "study.yaml: unit: should be" in ran.stderr
    assert "ray" not in modules
    assert not (tmp_path / "out").exists()


def test_the_engine_and_the_training_loop_do_not_need_ray():
    check = (
        "import sys; sys.modules['ray'] = None; "
        "import metafarm.solvers.fdtd.yee, metafarm_training.fitting.loop"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_killed_driver_leaves_no_process_and_no_bad_row(tmp_path, outside_contacts):
    """On MEEP, so that the workers have children of their own."""
    study, out = saved(film_study(), tmp_path), tmp_path / "out"
    command = ("simulate", study, "--out", out, "--samples", 16, "--solver", "meep")
    watched, litter = watching_litter(tmp_path)
    driver = start(*command, "--accuracy", "draft", **watched)
    before = wait_for(lambda: committed(out), "the first rows")
    family = driver.children(recursive=True)
    assert named(family, "meep/child.py")
    addresses = {c.laddr.ip for p in living(family) for c in p.net_connections()}
    driver.kill()
    said = finish(driver, -signal.SIGKILL)
    wait_for(lambda: not living(family), "Ray and MEEP to leave", 30)
    assert "Ray's dashboard" in said
    assert not litter(said)
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

    assert "16 of 16 points" in (said := run(*command, "--accuracy", "draft", **watched))
    assert not litter(said)
    assert set(before) < set(committed(out))
    points = sample(load_study(film_study()).space, 16)
    make_dataset(film_study(), points, tmp_path / "yee", "yee")
    ours, theirs = (sorted(rows(p), key=lambda row: row["a"]) for p in (tmp_path / "yee", out))
    np.testing.assert_allclose(
        [r["t_xx_re"] for r in ours], [r["t_xx_re"] for r in theirs], atol=5e-3
    )
    assert outside_contacts.read_text() == ""


def test_ctrl_c_keeps_finished_rows_and_leaves_no_process(tmp_path):
    study, out = saved(scripted_study(100), tmp_path), tmp_path / "out"
    watched, litter = watching_litter(tmp_path)
    options = ("--samples", 5000, "--solver", "scripted")
    driver = start("simulate", study, "--out", out, *options, process_group=0, **watched)
    wait_for(lambda: committed(out), "the first rows")
    assert "running" in run_here("info", out)
    family = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    said = finish(driver, 130)
    wait_for(lambda: not living(family), "Ray to leave", 30)
    assert "Ray's dashboard" in said
    assert not litter(said)
    assert f"last run  {len(committed(out))}/5,000" in run_here("info", out)


def test_a_small_job_needs_neither_ray_nor_torch_and_resumes_after_a_kill(tmp_path):
    (watched, litter), out = watching_litter(tmp_path), tmp_path / "out"
    command = ("simulate", "pillar", "--out", out, "--samples", 24, "--accuracy", "draft")
    command += ("--solver", "yee")  # slow enough to be killed halfway
    driver = start(*command, **watched)
    before = wait_for(lambda: committed(out), "the first rows")
    family = driver.children(recursive=True)
    driver.kill()
    said = finish(driver, -signal.SIGKILL)
    wait_for(lambda: not living(family), "the helpers to leave", 30)
    assert not litter(said)
    ran, modules = imported(*command)
    assert "24 of 24 points" in ran.stdout
    assert not {"ray", "torch"} & modules
    assert set(before) < set(committed(out))
    assert len(committed(out)) == 24


def test_show_draws_and_estimates(tmp_path):
    said = run_here("show", "absorber", "--at", "r1=50", "--out", tmp_path / "cell.png")
    assert "r1 = 50," in said
    assert "82 x 82" in said
    assert "1200" in said
    assert (tmp_path / "cell.png").read_bytes().startswith(b"\x89PNG")
    assert "outside the range 30 to 130" in run_here("show", "absorber", "--at", "r1=5", status=1)


def test_doctor_says_what_works_and_how_to_mend_the_rest(tmp_path):
    (tmp_path / "file").touch()
    without_meep = os.environ | {"METAFARM_HOME": str(tmp_path)}
    places = ("--storage", tmp_path, "--storage", tmp_path / "file" / "below")
    said = run("doctor", *places, status=1, env=without_meep)
    assert "ok     solver yee" in said
    assert (
        "absent solver meep: MEEP is not set up on this machine. Run `metafarm setup meep`" in said
    )
    assert f"ok     storage {tmp_path}:" in said
    assert f"FAILED storage {tmp_path}/file/below" in said
    assert "FAILED glass slab" in run_here("doctor", "--conformance", "scripted", status=1)


def test_a_wrong_address_is_refused(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    said = run(
        "simulate", "nanofin", "--out", tmp_path, "--samples", 1, "--address", address, status=1
    )
    assert f"Cannot join a Ray cluster at {address}" in said

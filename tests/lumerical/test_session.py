"""One Lumerical for each solver, and what happens when it fails."""

import subprocess
import sys
import traceback
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from lumerical.scenes import METAL, film, patterned
from lumerical.vocabulary import OBJECTS
from lumerical.waves import given_orders
from metafarm.errors import LicenceBusy, SetupError, SolverCrash, SolverError
from metafarm.scene import Layer
from metafarm.solvers.fdtd.lumerical import LumericalSolver
from metafarm.solvers.fdtd.lumerical.session import load_package
from metafarm.solvers.settings import Settings

SECRET = "1055@seats.example"
NO_SEAT = f"Unable to checkout the requested HPC license from {SECRET}"


def assert_discreet(caught, caplog):
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert SECRET in caplog.text


def test_lumerical_starts_late_is_kept_and_leaves_nothing(installation):
    before = psutil.Process().children()
    with closing(LumericalSolver(Settings(), threads=3)) as solver:
        assert not installation.started
        solver.solve(film())
        solver.solve(film(side="above"))
        (api,) = installation.started

    assert api.project.runs == 2
    assert api.project.resources == {"processes": 1, "threads": 3}
    assert not api.project.file.parent.exists()
    assert set(psutil.Process().children()) <= set(before)


def test_a_lumerical_that_died_while_idle_is_replaced(solver, installation):
    solver.solve(film())
    installation.started[0].close()

    assert solver.solve(film()).converged
    assert len(installation.started) == 2


@pytest.mark.parametrize(
    "fault", [{"dies_in_run": True}, {"status": 0.0}, {"run_error": "the job failed"}], ids=str
)
def test_a_crash_deserves_another_attempt(solver, installation, monkeypatch, caplog, fault):
    installation.engine_log = f"License checked out from {SECRET}"
    with monkeypatch.context() as patch, pytest.raises(SolverCrash) as caught:
        for name, value in fault.items():
            patch.setattr(installation, name, value)
        solver.solve(film())

    assert_discreet(caught, caplog)
    assert solver.solve(film()).converged


@pytest.mark.parametrize(
    "fault",
    [
        {"start_error": f"appOpen error: Failed to start messaging, check licenses... {SECRET}"},
        {"start_error": f"ANSYSLI exited or could not read server port {SECRET}"},
        {"run_error": f"No license is available on {SECRET}"},
        {"status": 0.0, "engine_log": NO_SEAT},
    ],
    ids=["program", "licence client", "engine", "engine's log"],
)
def test_a_busy_licence_frees_the_seat_and_can_be_retried(
    solver, installation, monkeypatch, caplog, fault
):
    with monkeypatch.context() as patch, pytest.raises(LicenceBusy) as caught:
        for name, value in fault.items():
            patch.setattr(installation, name, value)
        solver.solve(film())

    assert solver.licensed
    assert_discreet(caught, caplog)
    assert all(api.project.process.poll() is not None for api in installation.started)
    assert solver.solve(film()).converged


def test_another_failure_to_start_is_not_waited_for(solver, installation, caplog):
    installation.start_error = f"libGL.so.1 is missing on {SECRET}"

    with pytest.raises(SetupError, match="did not start") as caught:
        solver.solve(film())

    assert_discreet(caught, caplog)


def test_a_diverged_run_fails_only_its_point(solver, installation):
    installation.status = 3.0
    with pytest.raises(SolverError, match="diverged"):
        solver.solve(film())
    installation.status = 2.0

    assert solver.solve(film()).converged
    assert len(installation.started) == 1


def test_a_refused_property_is_named(solver, monkeypatch):
    monkeypatch.delitem(OBJECTS["addfdtd"], "pml profile")

    with pytest.raises(SolverError, match=r"refused set\(pml profile\)"):
        solver.solve(film())


def test_an_older_release_has_addpower(solver, installation):
    installation.missing = ("adddftmonitor",)

    assert solver.solve(film()).converged


def test_a_poor_refit_is_refused_before_the_run(solver, installation):
    installation.refit = 1.05

    with pytest.raises(SetupError, match=r"fit of metal is off by 4\.8%"):
        solver.solve(film(Layer(20, METAL)))

    assert installation.started[0].project.runs == 0


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("detuning", 1.001, "frequencies"), ("unfolds", False, "part of the cell")],
)
def test_other_data_than_was_asked_for_is_refused(solver, installation, name, value, message):
    installation.waves = given_orders({}, {})
    setattr(installation, name, value)

    with pytest.raises(SetupError, match=message):
        solver.solve(patterned())


def test_cpu_time_includes_the_engines_and_survives_a_restart(solver, installation, monkeypatch):
    monkeypatch.setattr("time.process_time", lambda: 0.0)  # leaves only the other processes' time
    installation.engine_seconds = 0.2
    solver.solve(film())
    first = solver.cpu_seconds()
    installation.started[0].close()
    solver.solve(film())
    solver.close()

    ticks = 0.02  # user and system time are each rounded down to 10 ms
    assert first >= 0.2 - ticks
    assert solver.cpu_seconds() >= first + 0.2 - ticks


WORKER = """
import os, subprocess, sys, time
sys.path.insert(0, sys.argv[1])
from processes import Processes, lumerical_children
program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)", "fdtd-solutions"])
watched = Processes(lumerical_children(), sys.argv[2])
print(program.pid, flush=True)
time.sleep(60)
"""


def test_a_killed_worker_does_not_keep_its_seat(tmp_path):
    source = Path(sys.modules[LumericalSolver.__module__].__file__).parent
    command = [sys.executable, "-c", WORKER, source, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        program = psutil.Process(int(worker.stdout.readline()))
        worker.kill()
        worker.stdout.read()  # ends once the program and the guard, which share it, are gone

    assert not program.is_running() or program.status() == psutil.STATUS_ZOMBIE
    assert not tmp_path.exists()


def test_check_names_the_installation_and_takes_no_seat(installation, tmp_path):
    assert str(tmp_path) in LumericalSolver.check()
    assert not installation.started


def test_check_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(load_package().InteropPaths, "LUMERICALINSTALLDIR", "")
    with pytest.raises(SetupError, match="LUMERICAL_HOME"):
        LumericalSolver.check()

    monkeypatch.setitem(sys.modules, "ansys.lumerical.core", None)
    with pytest.raises(SetupError, match=r"metafarm\[lumerical\]"):
        LumericalSolver.check()


def test_the_estimate_grows_with_accuracy():
    draft, fine = (
        LumericalSolver.estimate(patterned(), Settings(accuracy=level))
        for level in ("draft", "fine")
    )

    assert 0 < draft.seconds < fine.seconds < fine.longest_seconds
    assert draft.bytes < fine.bytes

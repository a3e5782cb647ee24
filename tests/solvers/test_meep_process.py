"""MEEP's installation and its child process."""

import sys

import psutil
import pytest

from helpers import living, named, patterned, rectangle, scene_of, wait_for
from metafarm import setup_meep
from metafarm.errors import SetupError, SolverCrash
from metafarm.run.conformance import CASES, cell_study
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.meep import MeepSolver
from metafarm.solvers.fdtd.meep.install import find_meep
from metafarm.solvers.settings import Settings


def test_the_unrelated_package_of_the_same_name_is_refused(tmp_path, monkeypatch):
    (tmp_path / "meep.py").write_text("__version__ = '1.0.6'\n")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("METAFARM_HOME", str(tmp_path / "home"))
    with pytest.raises(SetupError, match="unrelated package"):
        setup_meep(python)
    with pytest.raises(SetupError, match="Run `metafarm setup meep`"):
        find_meep()


def test_an_existing_meep_can_be_named(tmp_path, monkeypatch):
    python = find_meep().python
    monkeypatch.setenv("METAFARM_HOME", str(tmp_path))
    setup_meep(python)
    assert find_meep().python == python


def test_a_killed_child_is_reported_and_replaced():
    solver, scene = MeepSolver(), scene_of(cell_study([], [600], above="glass"))
    others = psutil.Process().children()
    with pytest.raises(SolverCrash, match="status -9"), solver.start(Run(scene, scene)) as stepper:
        (child,) = set(psutil.Process().children()) - set(others)
        child.kill()
        stepper.advance(5)
    assert CASES[0].run(solver) < CASES[0].tolerance
    (child,) = set(psutil.Process().children()) - set(others)
    assert solver.cpu_seconds() - psutil.Process().cpu_times().user > 0.1
    solver.close()
    assert not living([child])


def test_mpi_ranks_give_one_rank_s_answer():
    if not find_meep().launcher:
        pytest.skip("needs `metafarm setup meep --mpi`")
    scene = scene_of(patterned(rectangle([230, 120], angle=30), polarizations="x"))
    others = psutil.Process().children(recursive=True)
    alone, shared = (MeepSolver(Settings(accuracy="draft"), ranks) for ranks in (1, 2))
    one, two = (solver.solve(scene).scattering["x"] for solver in (alone, shared))
    children = set(psutil.Process().children(recursive=True)) - set(others)
    assert len(named(children, "meep/child.py")) >= 3
    assert one.distance(two).max() < 1e-5
    alone.close()
    shared.close()
    wait_for(lambda: not living(children), "the ranks to leave", 10)

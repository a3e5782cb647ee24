from functools import cache

import pytest

from metafarm.solvers.fdtd.meep.install import find_meep
from metafarm.solvers.fdtd.meep.process import MeepProcess


@pytest.fixture(scope="session")
def solver_for(solver_for):
    """These tests are of time stepping, which flat stacks and gratings would otherwise skip.

    MEEP takes seconds to start, so one process serves all settings. It keeps nothing of a run.
    """

    @cache
    def build(name="yee", **settings):
        solver = solver_for(name, time_stepping=True, **settings)
        if name == "meep":
            solver._process = meep_process()
        return solver

    @cache
    def meep_process():
        return MeepProcess(find_meep(), 1)

    return build

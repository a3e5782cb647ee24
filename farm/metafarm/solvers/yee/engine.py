"""The solver."""

from contextlib import AbstractContextManager, nullcontext

import numba

from metafarm.solvers.grid.run import Run, Stepper
from metafarm.solvers.timedomain import TimeDomainSolver
from metafarm.solvers.yee.cpu import YeeStepper


class YeeSolver(TimeDomainSolver):
    cell_steps_per_second = 1.2e9
    bytes_per_cell = 40

    @classmethod
    def check(cls) -> str:
        return f"built in, on Numba {numba.__version__}"

    def start(self, run: Run) -> AbstractContextManager[Stepper]:
        return nullcontext(YeeStepper(run, self.settings, self.threads))

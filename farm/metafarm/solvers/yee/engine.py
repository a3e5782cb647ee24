"""The solver, on the CPU or on a GPU."""

from contextlib import AbstractContextManager, nullcontext

import numba

from metafarm.solvers import GpuSolver
from metafarm.solvers.grid.run import Run, Stepper
from metafarm.solvers.settings import Settings
from metafarm.solvers.timedomain import TimeDomainSolver
from metafarm.solvers.yee.cpu import YeeStepper
from metafarm.solvers.yee.gpu import find_gpu


class YeeSolver(TimeDomainSolver):
    cell_steps_per_second = 1.2e9
    bytes_per_cell = 64  # with the copy of the fields that a long run filters into

    @classmethod
    def check(cls) -> str:
        return f"built in, on Numba {numba.__version__}"

    @classmethod
    def on_gpu(cls, settings: Settings) -> GpuSolver:
        name = find_gpu()
        from metafarm.solvers.yee.gpu.solver import YeeGpuSolver

        return YeeGpuSolver(settings, name)

    def start(self, run: Run) -> AbstractContextManager[Stepper]:
        return nullcontext(YeeStepper(run, self.settings, self.threads))

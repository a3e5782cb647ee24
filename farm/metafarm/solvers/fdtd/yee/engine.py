"""The built-in solver, `yee`."""

from metafarm.solvers import GpuSolver
from metafarm.solvers.fdtd.yee.cpu_solver import YeeCpuSolver
from metafarm.solvers.fdtd.yee.gpu import find_gpu
from metafarm.solvers.settings import Settings


class YeeSolver(YeeCpuSolver):
    """Solves on the CPU, and gives a solver for this process's GPU on request."""

    @classmethod
    def on_gpu(cls, settings: Settings) -> GpuSolver:
        name = find_gpu()
        from metafarm.solvers.fdtd.yee.gpu.solver import YeeGpuSolver

        return YeeGpuSolver(settings, name)

"""The solver that `YeeSolver.on_gpu` returns."""

from contextlib import AbstractContextManager

from metafarm.errors import FieldsDiverged
from metafarm.scene import Scene
from metafarm.solvers.fdtd.grid.run import Recording, Run, Stepper, settle
from metafarm.solvers.fdtd.yee.cpu import YeeStepper
from metafarm.solvers.fdtd.yee.cpu_solver import YeeCpuSolver, is_layered
from metafarm.solvers.fdtd.yee.gpu.check import require_agreement
from metafarm.solvers.fdtd.yee.gpu.image import Kind
from metafarm.solvers.fdtd.yee.gpu.queue import QUEUE
from metafarm.solvers.fdtd.yee.gpu.stepper import GpuStepper
from metafarm.solvers.fdtd.yee.gpu.turns import Turns
from metafarm.solvers.settings import Settings


class YeeGpuSolver(YeeCpuSolver):
    """The built-in solver, with its time stepping on the GPU."""

    def __init__(self, settings: Settings, gpu: str) -> None:
        super().__init__(settings)
        self.gpu, self._turns = gpu, Turns()

    def prepare(self, scene: Scene) -> None:
        if not is_layered(scene, self.settings):
            require_agreement(Kind(oblique=bool(scene.light.angle), huge=False))

    def turn(self) -> AbstractContextManager[None]:
        return self._turns.take()

    def start(self, run: Run) -> AbstractContextManager[Stepper]:
        stepper = GpuStepper(run, self.settings, self._turns)
        with self._turns.waiting():
            require_agreement(stepper.image.kind)
        return stepper.resident()

    def record(self, run: Run) -> Recording:
        try:
            return super().record(run)
        except FieldsDiverged:  # only the CPU filters a long run
            return settle(run, YeeStepper(run, self.settings, 1), self.settings)

    def cpu_seconds(self) -> float:
        return self._turns.cpu_seconds()

    def close(self) -> None:
        QUEUE.release()

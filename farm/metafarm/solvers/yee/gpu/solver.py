"""The solver that `YeeSolver.on_gpu` returns."""

from contextlib import AbstractContextManager

from metafarm.errors import FieldsDiverged
from metafarm.scene import Scene
from metafarm.solvers.grid.run import Outcome, Run, Stepper, settle
from metafarm.solvers.settings import Settings
from metafarm.solvers.yee.cpu import YeeStepper
from metafarm.solvers.yee.engine import YeeSolver
from metafarm.solvers.yee.gpu.check import require_agreement
from metafarm.solvers.yee.gpu.queue import QUEUE
from metafarm.solvers.yee.gpu.stepper import GpuStepper
from metafarm.solvers.yee.gpu.turns import Turns


class YeeGpuSolver(YeeSolver):
    def __init__(self, settings: Settings, gpu: str) -> None:
        super().__init__(settings)
        self.gpu, self._turns = gpu, Turns()

    def prepare(self, scene: Scene) -> None:
        require_agreement(bool(scene.light.angle))

    def turn(self) -> AbstractContextManager[None]:
        return self._turns.take()

    def start(self, run: Run) -> AbstractContextManager[Stepper]:
        with self._turns.waiting():
            require_agreement(any(run.bloch))
        return GpuStepper(run, self.settings, self._turns).resident()

    def complete(self, run: Run) -> Outcome:
        try:
            return super().complete(run)
        except FieldsDiverged:  # only the CPU filters a long run
            return settle(run, YeeStepper(run, self.settings, 1), self.settings)

    def cpu_seconds(self) -> float:
        return self._turns.cpu_seconds()

    def close(self) -> None:
        QUEUE.release()

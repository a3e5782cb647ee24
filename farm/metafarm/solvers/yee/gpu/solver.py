"""The solver that `YeeSolver.on_gpu` returns."""

from contextlib import AbstractContextManager

from metafarm.errors import FieldsDiverged
from metafarm.scene import Scene
from metafarm.solvers.grid.run import Recording, Run, Stepper, settle
from metafarm.solvers.settings import Settings
from metafarm.solvers.yee.cpu import YeeStepper
from metafarm.solvers.yee.engine import YeeSolver, is_layered
from metafarm.solvers.yee.gpu.check import require_agreement
from metafarm.solvers.yee.gpu.image import Kind
from metafarm.solvers.yee.gpu.queue import QUEUE
from metafarm.solvers.yee.gpu.stepper import GpuStepper
from metafarm.solvers.yee.gpu.turns import Turns


class YeeGpuSolver(YeeSolver):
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

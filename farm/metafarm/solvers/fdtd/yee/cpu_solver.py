"""The built-in solver on the CPU. The GPU's solver extends it."""

from contextlib import AbstractContextManager, nullcontext

import numba

from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.solvers import layered
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.fdtd.grid.run import Run, Stepper
from metafarm.solvers.fdtd.time_domain import TimeDomainSolver
from metafarm.solvers.fdtd.yee.cpu import YeeStepper
from metafarm.solvers.settings import Settings


def is_layered(scene: Scene, settings: Settings) -> bool:
    """Whether a scene is solved in the frequency domain, as flat stacks and gratings are."""
    return not settings.time_stepping and layered.suits(scene)


class YeeCpuSolver(TimeDomainSolver):
    """Steps a scene on the CPU, or solves a stack or a grating in the frequency domain."""

    in_process = True
    cell_steps_per_second = 7e8
    bytes_per_cell = 64  # with the copy of the fields that a long run filters into

    @classmethod
    def check(cls) -> str:
        return f"built in, on Numba {numba.__version__}"

    @classmethod
    def estimate(cls, scene: Scene, settings: Settings) -> Estimate:
        if is_layered(scene, settings):
            return layered.estimate(scene, settings)
        return super().estimate(scene, settings)

    def solve(self, scene: Scene) -> Response:
        if is_layered(scene, self.settings):
            return layered.solve(scene, self.settings)
        return super().solve(scene)

    @classmethod
    def finds_resonances(cls, scene: Scene, settings: Settings) -> bool:
        return is_layered(scene, settings) or super().finds_resonances(scene, settings)

    def band(self, scene: Scene) -> layered.LayeredBand | None:
        """Return the poles of a flat stack or a grating. Those of other cells need a search."""
        return layered.band(scene, self.settings) if is_layered(scene, self.settings) else None

    def start(self, run: Run) -> AbstractContextManager[Stepper]:
        return nullcontext(YeeStepper(run, self.settings, self.threads))

"""The Fourier modal method behind the `Solver` protocol."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from metafarm.errors import SolverError, StudyError
from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers import layered
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.layered.refinement import blas_threads
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.rcwa import checking, cost
from metafarm.solvers.rcwa.fields import field_maps
from metafarm.solvers.settings import Settings


class RcwaSolver:
    """Solves in the frequency domain. Flat stacks and plain gratings are handed to `layered`."""

    revision: ClassVar[int] = 1
    in_process = True
    search_runs = 1  # `band` finds the resonances while it samples the band

    def __init__(self, settings: Settings | None = None, threads: int = 1) -> None:
        self.settings, self.threads = settings or Settings(), threads

    @classmethod
    def check(cls) -> str:
        return f"built in, on NumPy {np.__version__}"

    @classmethod
    def unsupported(cls, scene: Scene, settings: Settings) -> str | None:
        return None if _is_layered(scene, settings) else _obstacle(scene)

    @classmethod
    def estimate(cls, scene: Scene, settings: Settings) -> Estimate:
        if _is_layered(scene, settings):
            return layered.estimate(scene, settings)
        return cost.estimate(_prepared(scene), settings)

    def solve(self, scene: Scene) -> Response:
        if _is_layered(scene, self.settings):
            return layered.solve(scene, self.settings)
        with self._arithmetic():
            return checking.solve(_prepared(scene), self.settings)

    @classmethod
    def finds_resonances(cls, scene: Scene, settings: Settings) -> bool:
        return True

    def band(self, scene: Scene) -> checking.Band | layered.LayeredBand | None:
        """Return the response across the scene's band and the poles of its lines.

        A flat stack or a plain grating gives None, unless its light asks for resonances.
        """
        if _is_layered(scene, self.settings):
            return layered.band(scene, self.settings) if scene.light.resonances else None
        with self._arithmetic():
            return checking.Band.of(_prepared(scene), self.settings)

    def fields(
        self, scene: Scene, cuts: Sequence[Cut], polarization: Polarization = "x"
    ) -> list[FieldMap]:
        height, flip = scene.height, scene.light.side == "above"
        cuts = [cut.flipped(height) if flip else cut for cut in cuts]
        with self._arithmetic():
            problem = checking.converged_problem(_prepared(scene), self.settings, polarization)
            maps = field_maps(problem, cuts, polarization)
        return [found.flipped(height) if flip else found for found in maps]

    def cpu_seconds(self) -> float:
        return time.process_time()

    def close(self) -> None:
        pass

    @contextmanager
    def _arithmetic(self) -> Iterator[None]:
        try:
            with blas_threads(self.threads):
                yield
        except np.linalg.LinAlgError as error:
            raise SolverError(f"{error}. Check that no material's permittivity is 0.") from None


def _is_layered(scene: Scene, settings: Settings) -> bool:
    return not settings.terms and layered.suits(scene)


def _obstacle(scene: Scene) -> str | None:
    """Say what the Fourier method cannot do in a scene."""
    if any(m.pec for layer in scene.layers if layer.regions for m in layer.media):
        return "expand a patterned perfect conductor in a Fourier series, but yee can simulate it"
    return None


def _prepared(scene: Scene) -> Scene:
    if reason := _obstacle(scene):
        raise StudyError(f"The solver rcwa cannot {reason}.")
    return scene.lit_from_below()

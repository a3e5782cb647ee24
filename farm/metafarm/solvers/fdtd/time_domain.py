"""The `Solver` protocol, for solvers that work by time-domain runs.

Any scene is reduced to runs that are lit from below and driven along x, so that a solver has only
that one case to get right. Light from above is a mirror image in z. `lighting.py` deals with the
polarisation and the azimuth, `oblique.py` with a fixed angle over a band, and `bands.py` with
materials that no one set of poles can follow.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from metafarm.common.arrays import Integers
from metafarm.errors import SolverError, StudyError
from metafarm.response import Response, energy_error, in_plane_wavenumber
from metafarm.scene import Scene
from metafarm.scene.cell import SWAP, Polarization
from metafarm.scene.symmetry import is_copy
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.fdtd.bands import split_band, unsupported_crystal
from metafarm.solvers.fdtd.cost import Cost, cost_of
from metafarm.solvers.fdtd.grid import ports
from metafarm.solvers.fdtd.grid.peeling import peel
from metafarm.solvers.fdtd.grid.run import Outcome, Recording, Run, Stepper, joined, settle
from metafarm.solvers.fdtd.lighting import Lighting, driven_axes
from metafarm.solvers.fdtd.oblique import sweep
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Settings


@dataclass(frozen=True)
class SteppedResponse(Response):
    """A response that was found by time stepping, with the work that it took."""

    cell_steps: int = 0  # grid cells times time steps, over all runs


class RunSolver(ABC):
    """The `Solver` protocol, for anything that can complete a `Run`."""

    revision: ClassVar[int] = 3
    # Rough figures for a lossless cell, which serve only for estimates.
    cell_steps_per_second: ClassVar[float]
    bytes_per_cell: ClassVar[float]

    def __init__(self, settings: Settings | None = None, threads: int = 1) -> None:
        self.settings, self.threads = settings or Settings(), threads
        self._libraries = ThreadpoolController()

    @abstractmethod
    def complete(self, run: Run) -> Outcome:
        """Solve one run, until its spectrum has settled."""

    @classmethod
    def unsupported(cls, scene: Scene, settings: Settings) -> str | None:
        return unsupported_crystal(scene, settings)

    @classmethod
    def estimate(cls, scene: Scene, settings: Settings) -> Estimate:
        scene = scene.lit_from_below()
        return cls._cost(scene, cls.on_grid(scene, settings), settings).estimate()

    @classmethod
    def _cost(cls, scene: Scene, run: Run, settings: Settings) -> Cost:
        return cost_of(scene, run, settings, cls.cell_steps_per_second, cls.bytes_per_cell)

    @classmethod
    def on_grid(cls, scene: Scene, settings: Settings) -> Run:
        """Decide what part of a scene, which is lit from below, goes on the grid."""
        return Run(scene, scene)

    def cpu_seconds(self) -> float:
        return time.process_time()

    def close(self) -> None:  # noqa: B027 - only some solvers hold a process
        pass

    def solve(self, scene: Scene) -> Response:
        scene = self._prepared(scene)
        run, light = self.on_grid(scene, self.settings), scene.light
        own_transpose, cell_steps = self._is_own_transpose(scene), 0
        pieces: dict[Polarization, list[tuple[Integers, Outcome]]] = {}
        for indices, band in split_band(run.scene, self.settings):
            lighting = Lighting(run, band, self._run, own_transpose=own_transpose)
            for polarization in light.polarizations:
                solve = partial(lighting.solve, polarization)
                if light.angle:
                    outcome = sweep(scene.at_wavelengths(indices), self.settings, solve)
                else:
                    outcome = solve(0.0, None)
                pieces.setdefault(polarization, []).append((indices, outcome))
            cell_steps += lighting.cell_steps
        outcomes = {polarization: joined(parts) for polarization, parts in pieces.items()}
        scattering = {polarization: o.scattering for polarization, o in outcomes.items()}
        if not all(np.isfinite(array).all() for s in scattering.values() for array in s.arrays()):
            raise SolverError("The spectrum is not finite. Try a finer accuracy.")
        return SteppedResponse(
            scattering,
            converged=all(outcome.converged for outcome in outcomes.values()),
            energy_error=max(float(energy_error(scene, s).max()) for s in scattering.values()),
            cell_steps=cell_steps,
        )

    def fields(
        self, scene: Scene, cuts: Sequence[Cut], polarization: Polarization = "x"
    ) -> list[FieldMap]:
        """Return E and H on each cut, at every wavelength of the scene's light."""
        height, flip = scene.height, scene.light.side == "above"
        cuts = tuple(cut.flipped(height) if flip else cut for cut in cuts)
        scene = self._prepared(scene)
        wavenumbers, outcomes, order = in_plane_wavenumber(scene), [], []
        # Maps that are added need one grid, and a mirror would shift it differently in each run.
        one_run = len(driven_axes(scene.light, [polarization])) == 1
        run = Run(scene, scene, cuts=cuts, find_mirrors=one_run)
        for indices, band in split_band(scene, self.settings):
            lighting, everything = Lighting(run, band, self._run), np.arange(len(indices))
            for part in everything[:, None] if scene.light.angle else everything[None]:
                outcomes.append(lighting.solve(polarization, wavenumbers[indices[part[0]]], part))
            order += indices.tolist()
        if not all(outcome.converged for outcome in outcomes):
            raise SolverError("The fields did not settle. Raise solver.max_periods in the study.")
        maps = []
        for pieces in zip(*(outcome.maps for outcome in outcomes), strict=True):
            e, h = np.vstack([p.e for p in pieces]), np.vstack([p.h for p in pieces])
            whole = replace(pieces[0], e=e[np.argsort(order)], h=h[np.argsort(order)])
            maps.append(whole.flipped(height) if flip else whole)
        return maps

    def _prepared(self, scene: Scene) -> Scene:
        """Return the scene lit from below, or refuse it if this solver would get it wrong."""
        if reason := self.unsupported(scene, self.settings):
            raise SolverError(f"This solver cannot {reason}. Choose another --solver.")
        return scene.lit_from_below()

    def _is_own_transpose(self, scene: Scene) -> bool:
        light = scene.light
        if light.angle or light.orders or len(driven_axes(light, light.polarizations)) < 2:
            return False
        scene = replace(scene, light=replace(light, azimuth=0.0))
        return self.settings.symmetry and is_copy(scene, scene, SWAP)

    def _run(self, run: Run) -> Outcome:
        # The matrices here are small, so more BLAS threads would only spin.
        with self._libraries.limit(limits=1, user_api="blas"):
            return self.complete(run)


class TimeDomainSolver(RunSolver):
    """The `Solver` protocol, for anything that can step a Yee grid and hand over its samples."""

    @abstractmethod
    def start(self, run: Run) -> AbstractContextManager[Stepper]:
        """Set a run's fields up, ready for their first time step."""

    @classmethod
    def on_grid(cls, scene: Scene, settings: Settings) -> Run:
        """Leave thick outer layers off the grid, unless that would cost more than stepping them.

        Each diffraction order that such a layer sends back needs a run of its own.
        """
        whole, peeled = Run(scene, scene), peel(scene)
        if not peeled:
            return whole
        try:
            return min(peeled, whole, key=lambda run: cls._cost(scene, run, settings).seconds)
        except StudyError:  # the whole scene's grid may be too fine to plan
            return peeled

    @classmethod
    def finds_resonances(cls, scene: Scene, settings: Settings) -> bool:
        """Oblique light is interpolated between runs, and a narrow line could fall between them."""
        return not scene.light.angle

    def complete(self, run: Run) -> Outcome:
        return ports.complete(run, self.record, self.settings)

    def record(self, run: Run) -> Recording:
        """Step the run's one source until its fields have settled."""
        with self.start(run) as stepper:
            return settle(run, stepper, self.settings)

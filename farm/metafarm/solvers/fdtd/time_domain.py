"""Reduces any lighting to runs that are lit from below and polarised along x.

Light from above is a mirror image in z, and y polarisation is x polarisation of the transposed
cell, so a solver has only that one case to get right.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from metafarm.common.arrays import Integers
from metafarm.common.errors import SolverError, StudyError
from metafarm.response import Response, energy_error, in_plane_wavenumber
from metafarm.scene import Scene
from metafarm.scene.cell import SWAP, Polarization
from metafarm.scene.symmetry import is_copy
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.fdtd.bands import split_band
from metafarm.solvers.fdtd.cost import Cost, cost_of
from metafarm.solvers.fdtd.grid import ports
from metafarm.solvers.fdtd.grid.peeling import peel
from metafarm.solvers.fdtd.grid.run import Outcome, Recording, Run, Stepper, joined, settle
from metafarm.solvers.fdtd.oblique import sweep
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Settings


@dataclass(frozen=True)
class SteppedResponse(Response):
    """A response that was found by time stepping, with the work that it took."""

    cell_steps: int = 0  # grid cells times time steps, over all runs


def plan_run(
    run: Run,
    band: Scene,
    polarization: Polarization,
    wavenumber: float,
    part: Integers | None,
) -> Run:
    """Narrow the run of a whole scene, which is lit from below, to one that can be stepped.

    Args:
        band: The run's scene over the wavelengths for which its media's poles hold.
        part: The indices of the wanted wavelengths within `band`, or None for all of them.
    """
    run = replace(run, scene=band, bloch=(float(wavenumber), 0.0))
    if part is not None:
        run = replace(run, scene=band.at_wavelengths(part), band=band)
    return run.transposed() if polarization == "y" else run


class RunSolver(ABC):
    """The `Solver` protocol, for anything that can complete a `Run`."""

    revision: ClassVar[int] = 3
    # Rough figures for a lossless cell, for estimates only.
    cell_steps_per_second: ClassVar[float]
    bytes_per_cell: ClassVar[float]

    def __init__(self, settings: Settings | None = None, threads: int = 1) -> None:
        self.settings, self.threads = settings or Settings(), threads
        self._libraries = ThreadpoolController()

    @abstractmethod
    def complete(self, run: Run) -> Outcome: ...

    @classmethod
    def unsupported(cls, scene: Scene, settings: Settings) -> str | None:
        return None

    @classmethod
    def estimate(cls, scene: Scene, settings: Settings) -> Estimate:
        scene = scene.lit_from_below()
        return cls._cost(scene, cls.on_grid(scene, settings), settings).estimate()

    @classmethod
    def _cost(cls, scene: Scene, run: Run, settings: Settings) -> Cost:
        return cost_of(scene, run, settings, cls.cell_steps_per_second, cls.bytes_per_cell)

    @classmethod
    def on_grid(cls, scene: Scene, settings: Settings) -> Run:
        """The run of a whole scene that is lit from below."""
        return Run(scene, scene)

    def cpu_seconds(self) -> float:
        return time.process_time()

    def close(self) -> None:  # noqa: B027 - only some solvers hold a process
        pass

    def solve(self, scene: Scene) -> Response:
        scene = scene.lit_from_below()
        run = self.on_grid(scene, self.settings)
        outcomes: dict[Polarization, Outcome] = {}
        for polarization in scene.light.polarizations:
            if polarization == "y" and "x" in outcomes and self._is_own_transpose(scene):
                outcomes["y"] = replace(outcomes["x"], cell_steps=0)
            else:
                outcomes[polarization] = self._solve_polarization(scene, run, polarization)
        scattering = {
            polarization: o.scattering.transposed() if polarization == "y" else o.scattering
            for polarization, o in outcomes.items()
        }
        if not all(np.isfinite(array).all() for s in scattering.values() for array in s.arrays()):
            raise SolverError("The spectrum is not finite. Try a finer accuracy.")
        return SteppedResponse(
            scattering,
            converged=all(outcome.converged for outcome in outcomes.values()),
            energy_error=max(float(energy_error(scene, s).max()) for s in scattering.values()),
            cell_steps=sum(outcome.cell_steps for outcome in outcomes.values()),
        )

    def fields(
        self, scene: Scene, cuts: Sequence[Cut], polarization: Polarization = "x"
    ) -> list[FieldMap]:
        """E and H on each cut, at every wavelength of the scene's light."""
        height, flip, transpose = scene.height, scene.light.side == "above", polarization == "y"
        cuts = [cut.flipped(height) if flip else cut for cut in cuts]
        cuts = tuple(cut.transposed() if transpose else cut for cut in cuts)
        scene = scene.lit_from_below()
        wavenumbers, outcomes, order = in_plane_wavenumber(scene), [], []
        run = Run(scene, scene, cuts=cuts)
        for indices, band in split_band(scene, self.settings):
            everything = np.arange(len(indices))
            for part in everything[:, None] if scene.light.angle else everything[None]:
                wavenumber = wavenumbers[indices[part[0]]]
                outcomes.append(self._run(plan_run(run, band, polarization, wavenumber, part)))
            order += indices.tolist()
        if not all(outcome.converged for outcome in outcomes):
            raise SolverError("The fields did not settle. Raise solver.max_periods in the study.")
        maps = []
        for pieces in zip(*(outcome.maps for outcome in outcomes), strict=True):
            e, h = np.vstack([p.e for p in pieces]), np.vstack([p.h for p in pieces])
            whole = replace(pieces[0], e=e[np.argsort(order)], h=h[np.argsort(order)])
            whole = whole.transposed() if transpose else whole
            maps.append(whole.flipped(height) if flip else whole)
        return maps

    def _is_own_transpose(self, scene: Scene) -> bool:
        light = scene.light
        plain = not light.angle and not light.orders
        return self.settings.symmetry and plain and is_copy(scene, scene, SWAP)

    def _solve_polarization(self, scene: Scene, run: Run, polarization: Polarization) -> Outcome:
        pieces = []
        for indices, band in split_band(run.scene, self.settings):

            def solve(wavenumber: float, part: Integers | None, band: Scene = band) -> Outcome:
                return self._run(plan_run(run, band, polarization, wavenumber, part))

            if scene.light.angle:
                pieces.append((indices, sweep(scene.at_wavelengths(indices), self.settings, solve)))
            else:
                pieces.append((indices, solve(0.0, None)))
        return joined(pieces)

    def _run(self, run: Run) -> Outcome:
        # The matrices here are small: more BLAS threads would only spin.
        with self._libraries.limit(limits=1, user_api="blas"):
            return self.complete(run)


class TimeDomainSolver(RunSolver):
    """The `Solver` protocol, for anything that can step a Yee grid."""

    @abstractmethod
    def start(self, run: Run) -> AbstractContextManager[Stepper]: ...

    @classmethod
    def on_grid(cls, scene: Scene, settings: Settings) -> Run:
        """Thick outer layers are left off, unless they send back so many orders that cells win."""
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
        with self.start(run) as stepper:
            return settle(run, stepper, self.settings)

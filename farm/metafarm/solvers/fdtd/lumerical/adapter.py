"""The `Solver` that builds each run in Lumerical, runs it there and reads its fields."""

import time
from dataclasses import replace

import numpy as np

from metafarm.errors import LicenceBusy, SetupError, SolverCrash
from metafarm.scene import Scene
from metafarm.solvers.fdtd.cost import Cost
from metafarm.solvers.fdtd.grid.crystals import is_turned
from metafarm.solvers.fdtd.grid.run import Outcome, Run
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.lumerical.calls import Call
from metafarm.solvers.fdtd.lumerical.layout import Layout, plan_layout
from metafarm.solvers.fdtd.lumerical.project import build
from metafarm.solvers.fdtd.lumerical.results import read_outcome
from metafarm.solvers.fdtd.lumerical.session import Session, find_installation, load_package
from metafarm.solvers.fdtd.lumerical.structures import axis_permittivities, material_name
from metafarm.solvers.fdtd.time_domain import RunSolver
from metafarm.solvers.settings import Settings

MAX_REFIT_ERROR = 0.02  # the relative error in ε that Lumerical's own fit of a material may have
# Guesses, like the two rates below: none was measured.
PROGRAM_BYTES = 500_000_000
MONITOR_BYTES = 400  # for each point and wavelength: six components, there and here


class LumericalSolver(RunSolver):
    """Starts Lumerical for its first run, keeps it, and starts another if it dies."""

    revision = 2
    licensed = True
    cell_steps_per_second = 2e7
    bytes_per_cell = 200

    def __init__(self, settings: Settings | None = None, threads: int = 1) -> None:
        super().__init__(settings, threads)
        self._session: Session | None = None
        self._earlier_seconds = 0.0

    @classmethod
    def check(cls) -> str:
        """Find the installation. That takes no licence, so it does not show that one can be had."""
        return f"{find_installation()}, through ansys-lumerical-core {load_package().__version__}"

    @classmethod
    def unsupported(cls, scene: Scene, settings: Settings) -> str | None:
        for medium in filter(is_turned, scene.media):
            return f"turn the crystal {medium.name} by anything but a multiple of 90°"
        return None

    @classmethod
    def _cost(cls, scene: Scene, run: Run, settings: Settings) -> Cost:
        cost = super()._cost(scene, run, settings)
        x, y, planes = cost.grid
        # Each half-space is a wavelength deep and has a PML about as thick.
        deeper = planes + round(4 * level_of(settings).points_per_wavelength)
        monitors = x * y * len(scene.light.wavelengths) * MONITOR_BYTES
        return replace(
            cost,
            grid=(x, y, deeper),
            seconds=cost.seconds * deeper / planes,
            longest_seconds=cost.longest_seconds * deeper / planes,
            bytes=cost.bytes * deeper // planes + monitors + PROGRAM_BYTES,
        )

    def complete(self, run: Run) -> Outcome:
        layout = plan_layout(run, self.settings)
        calls = build(layout)
        if self._session is None or not self._session.alive:
            self.close()
            self._session = Session(self.threads)
        try:
            for call in calls:
                self._session.send(call)
            _check_fits(self._session, layout)
            return read_outcome(self._session, layout, decayed=self._session.run())
        except LicenceBusy, SetupError, SolverCrash, KeyboardInterrupt:
            # Waiting for an engine's seat while holding the program's could starve every worker.
            self.close()
            raise

    def cpu_seconds(self) -> float:
        theirs = self._session.processes.cpu_seconds() if self._session else 0.0
        return time.process_time() + self._earlier_seconds + theirs

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._earlier_seconds += self._session.processes.cpu_seconds()
            self._session = None


def _check_fits(session: Session, layout: Layout) -> None:
    """Refuse a poor fit of a material. Lumerical steps its own fit, and gives no warning."""
    omega = np.unique(layout.run.scene.light.omega)
    frequencies = layout.hertz(omega)[:, None], *layout.hertz(np.array(layout.band))
    for medium in layout.run.scene.media:
        if not medium.dispersive:
            continue
        name, eps = material_name(layout, medium), axis_permittivities(medium, omega).T
        components = [(1,), (2,), (3,)] if medium.anisotropic else [()]
        calls = [Call("getfdtdindex", (name, *frequencies, *axis)) for axis in components]
        fitted = np.array([np.ravel(session.send(call)) ** 2 for call in calls])
        error = (abs(fitted - eps) / np.maximum(abs(fitted), 1)).max()
        if not error <= MAX_REFIT_ERROR:
            raise SetupError(
                f"Lumerical's fit of {medium.name} is off by {error:.1%} in ε, and "
                f"{MAX_REFIT_ERROR:.0%} is allowed. Narrow the band, or use another solver."
            )

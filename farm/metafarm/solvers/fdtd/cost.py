"""Estimates a structure's time and memory from its mesh, without stepping it."""

from dataclasses import dataclass, replace

import numpy as np

from metafarm.response import grazing
from metafarm.scene import Scene
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.fdtd.bands import split_band
from metafarm.solvers.fdtd.grid.mesh import plan_mesh
from metafarm.solvers.fdtd.grid.plasmonic import is_damped
from metafarm.solvers.fdtd.grid.ports import sources_for
from metafarm.solvers.fdtd.grid.pulse import duration
from metafarm.solvers.fdtd.grid.run import Run, optical_depth
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.lighting import driven_axes
from metafarm.solvers.fdtd.oblique import fewest_runs
from metafarm.solvers.settings import Settings

BOUNDARY_PLANES = 16
# Periods for which a run goes on after its pulse: with lossy metal, without it, and in a macrocell.
DAMPED_PERIODS, RINGING_PERIODS, MACROCELL_PERIODS = 6, 20, 60
CROSSINGS = 6  # times that light crosses the layers before the spectrum settles
PLANE_CELLS = 100  # stepping a plane costs as much as this many more cells in it
POLE_COST = 0.6  # each pole in a plane adds this share of a plain cell's time
RUN_SECONDS = 0.03  # to set a run up, and to check its spectrum
SETUP_BYTES = 1500  # for each cell of one plane, while the materials are averaged


@dataclass(frozen=True)
class Cost:
    """The size of a scene's grid, and the time and memory that stepping it will take."""

    grid: tuple[int, int, int]  # cells along x, y and z, before symmetry
    step: float
    seconds: float
    longest_seconds: float
    bytes: int

    def estimate(self) -> Estimate:
        return Estimate(**vars(self), method="time stepping")


def cost_of(scene: Scene, run: Run, settings: Settings, rate: float, bytes_per_cell: float) -> Cost:
    """Estimate the cost of a scene that is lit from below.

    Args:
        run: The part of the scene that goes on the grid.
        rate: How many lossless cells the solver steps in a second.
        bytes_per_cell: The solver's memory for one lossless cell.
    """
    light, oblique = scene.light, bool(scene.light.angle)
    run = replace(run, bloch=tuple(light.angle * light.axes[:, 0]))
    mirrors = run.mirrors()
    mesh = plan_mesh(run.scene, settings, mirrors)
    planes = sum(map(len, mesh.layers)) + BOUNDARY_PLANES
    plane = mesh.x.cells * mesh.y.cells
    stepped = plane / 2 ** (settings.symmetry * sum(mirror is not None for mirror in mirrors))
    # Oblique light needs complex fields.
    cells = (stepped + PLANE_CELLS) * planes * (1 + oblique) * (1.2 if mesh.graded else 1)
    sources = len(driven_axes(light, light.polarizations)) * len(sources_for(run, run.ports))
    period = 2 * np.pi / light.omega.mean()
    damped = is_damped(scene)
    periods = (
        MACROCELL_PERIODS if scene.macrocell else DAMPED_PERIODS if damped else RINGING_PERIODS
    )
    # An order at its cut-off rings for long, and usually needs a run of its own.
    sources *= 3 if grazing(scene).any() and not damped and not scene.macrocell else 1
    seconds = longest = heaviest = 0.0
    for indices, band in split_band(run.scene, settings):
        poles = [
            sum(len(m.poles) for each in layer.media for m in each.components)
            for layer in band.layers
        ]
        outside = (len(band.below.poles) + len(band.above.poles)) * BOUNDARY_PLANES / 2
        weight = 1 + POLE_COST * (np.dot(poles, [*map(len, mesh.layers)]) + outside) / planes
        per_time, heaviest = cells * weight / mesh.dt / rate, max(heaviest, weight)
        runs = fewest_runs(scene.at_wavelengths(indices), settings) if oblique else 1
        time = duration(band.light.omega) + max(
            periods * period, CROSSINGS * optical_depth(run.scene)
        )
        seconds += sources * runs * (per_time * time + RUN_SECONDS)
        cap = level_of(settings).max_periods * period
        longest += sources * (3 * len(indices) if oblique else 1) * per_time * cap
    return Cost(
        (mesh.x.cells, mesh.y.cells, planes),
        max(mesh.x.step, mesh.y.step),
        float(seconds),
        float(max(longest, seconds)),
        int(stepped * planes * (1 + oblique) * heaviest * bytes_per_cell + plane * SETUP_BYTES),
    )

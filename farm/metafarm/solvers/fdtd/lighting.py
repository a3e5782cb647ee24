"""Builds the response to any polarisation and azimuth from runs that are driven along x.

A run's source is always a current along x. Light whose tangential E lies along y is such a run of
the transposed cell. At any other azimuth, p and s are both sums of those two runs, so the two
polarisations together cost two runs whatever the azimuth.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.response import Monitor, incident_field, scatter
from metafarm.scene import Light, Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.fdtd.grid.run import Outcome, Run
from metafarm.solvers.maps import FieldMap


def direction_of(light: Light, polarization: Polarization) -> Real:
    """The unit vector, in the cell's x and y, along the incident wave's tangential E."""
    return light.axes[:, "xy".index(polarization)]


def driven_axes(light: Light, polarizations: Sequence[Polarization]) -> list[int]:
    """The axes (0 is x, and 1 is y) along which runs must be driven to give these polarisations."""
    directions = [direction_of(light, polarization) for polarization in polarizations]
    return np.flatnonzero(np.any(directions, axis=0)).tolist()


def narrowed(run: Run, band: Scene, wavenumber: float, part: Integers | None) -> Run:
    """Narrow the run of a whole scene, which is lit from below, to one that can be stepped.

    Args:
        band: The run's scene over the wavelengths for which its media's poles hold.
        wavenumber: The in-plane wavenumber, along the light's plane of incidence.
        part: The indices of the wanted wavelengths within `band`, or None for all of them.
    """
    kx, ky = (wavenumber * band.light.axes[:, 0]).tolist()
    run = replace(run, scene=band, bloch=(kx, ky))
    return run if part is None else replace(run, scene=band.at_wavelengths(part), band=band)


class Lighting:
    """Solves one part of a band for any polarisation, and makes no run twice.

    Args:
        run: The run of the whole scene, lit from below.
        band: The run's scene over the wavelengths for which its media's poles hold.
        complete: Solves one run.
        own_transpose: Exchanging x and y leaves the scene as it is, so one run serves both axes.
    """

    def __init__(
        self,
        run: Run,
        band: Scene,
        complete: Callable[[Run], Outcome],
        *,
        own_transpose: bool = False,
    ) -> None:
        self._run, self._band, self._complete = run, band, complete
        self._own_transpose = own_transpose
        self._done: dict[tuple[bool, float, tuple[int, ...] | None], Outcome] = {}

    @property
    def cell_steps(self) -> int:
        """The work of all runs so far: grid cells times time steps."""
        return sum(outcome.cell_steps for outcome in self._done.values())

    def solve(
        self, polarization: Polarization, wavenumber: float, part: Integers | None
    ) -> Outcome:
        """Return the response along the light's own axes, and the maps for an incident |E| of 1.

        `narrowed` explains `wavenumber` and `part`.
        """
        light, run = self._band.light, narrowed(self._run, self._band, wavenumber, part)
        direction, key = direction_of(light, polarization), part if part is None else tuple(part)
        outcomes = [self._driven(run, axis, key) for axis in driven_axes(light, [polarization])]
        converged = all(outcome.converged for outcome in outcomes)
        if len(outcomes) == 1 and not run.cuts:
            # The direction is ±x or ±y, and the run has scaled its result for +x or +y.
            return Outcome(outcomes[0].scattering.along(light.axes * direction.sum()), converged)

        scene = run.outer_scene
        incident = np.stack([incident_field(scene, run.bloch, o.monitors[0]) for o in outcomes], 2)
        weights = (np.linalg.pinv(incident) @ direction).T
        entry, leaving = (_summed([o.monitors[at] for o in outcomes], weights) for at in (0, 1))
        found = scatter(scene, run.bloch, entry, leaving, along=tuple(direction))
        maps = zip(*(outcome.maps for outcome in outcomes), strict=True)
        return Outcome(
            found.along(light.axes), converged, maps=tuple(_summed_map(m, weights) for m in maps)
        )

    def _driven(self, run: Run, axis: int, part: tuple[int, ...] | None) -> Outcome:
        """The outcome of a current along one axis, in the cell's own frame."""
        transpose = axis == 1 and not self._own_transpose
        key = transpose, sum(map(abs, run.bloch)), part
        if key not in self._done:
            self._done[key] = self._complete(run.transposed() if transpose else run)
        return self._done[key].transposed() if axis else self._done[key]


def _summed(monitors: list[Monitor], weights: Complex) -> Monitor:
    """Add monitors with [run, wavelength] weights. Orders that one of them lacks count as zero."""
    shape = np.max([monitor.e.shape for monitor in monitors], axis=0).tolist()
    total = np.zeros((2, *shape), complex)
    for monitor, weight in zip(monitors, weights, strict=True):
        margins = [(0, 0), *((n, n) for n in np.subtract(shape, monitor.e.shape) // 2)]
        total += np.pad([monitor.e, monitor.h], margins) * weight[:, None, None, None]
    return replace(monitors[0], e=total[0], h=total[1])


def _summed_map(maps: tuple[FieldMap, ...], weights: Complex) -> FieldMap:
    factors = weights.astype(maps[0].e.dtype)[:, :, None, None, None]
    e, h = (factors * [m.e for m in maps]).sum(axis=0), (factors * [m.h for m in maps]).sum(axis=0)
    return replace(maps[0], e=e, h=h)

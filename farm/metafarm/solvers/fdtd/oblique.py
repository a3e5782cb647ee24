"""Solves a band of wavelengths at one fixed angle.

A Bloch boundary fixes the in-plane wavevector and not the angle, so one run is at the wanted angle
for only one wavelength. Runs at a few wavevectors across each part of the band are therefore
interpolated. Where the interpolation's estimated error is too large, the part is split, down to one
run for each wavelength.
"""

from collections.abc import Callable

import numpy as np

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.response import Scattering, in_plane_wavenumber
from metafarm.scene import Scene
from metafarm.solvers.fdtd.grid.run import Outcome, joined
from metafarm.solvers.settings import MOST_GAIN, Settings

NODES = 5  # runs from which one part of the band is interpolated
SPREAD = 12.0  # degrees by which a run may miss the wanted angle


def sweep(scene: Scene, settings: Settings, solve: Callable[[float, Integers], Outcome]) -> Outcome:
    """Return the response with each wavelength at its own in-plane wavenumber.

    Args:
        solve: Runs one wavenumber, for the wavelengths at the given indices.
    """
    wavenumbers, tolerance = in_plane_wavenumber(scene), 5 * settings.settling_tolerance
    accepted: list[tuple[Integers, Outcome]] = []
    pending = _parts(scene)
    while pending:
        part = pending.pop()
        wanted = wavenumbers[part]
        if len(part) <= NODES or settings.recheck:
            for one, wavenumber in zip(part[:, None], wanted, strict=True):
                accepted.append((one, solve(wavenumber, one)))
            continue
        nodes = np.linspace(wanted[0], wanted[-1], NODES)
        runs = [solve(k, part) for k in nodes]
        values = [run.scattering for run in runs]
        best = _interpolate(nodes, values, wanted)
        # The error is estimated by interpolating again without the first or the last run.
        error = np.maximum(
            best.distance(_interpolate(nodes[1:], values[1:], wanted))
            * _between(wanted, nodes[1], nodes[-1]),
            best.distance(_interpolate(nodes[:-1], values[:-1], wanted))
            * _between(wanted, nodes[0], nodes[-2]),
        )
        good = (error < tolerance) & (best.transmittance + best.reflectance < 1 + MOST_GAIN)
        # A sharp resonance can spoil its neighbours' values without showing in their estimate.
        good &= np.convolve(~good, np.ones(3), "same") == 0
        good &= all(run.converged for run in runs)
        kept = best.take(good)
        accepted.append((part[good], Outcome(kept, True)))
        pending += [half for half in np.array_split(part[~good], 2) if len(half)]
    return joined(accepted)


def _between(values: Real, one: float, other: float) -> Flags:
    return (values - one) * (values - other) <= 0


def fewest_runs(scene: Scene, settings: Settings) -> int:
    """How many runs `sweep` needs if no part of the band has to be split."""
    return sum(len(part) if settings.recheck else min(len(part), NODES) for part in _parts(scene))


def _parts(scene: Scene) -> list[Integers]:
    """Split the band so that no run is far from the wanted angle, or beyond grazing."""
    wavenumbers, omega = in_plane_wavenumber(scene), scene.light.omega
    # The beam may be steeper where it leaves than where it arrives.
    sines = abs(
        np.array([wavenumbers / omega / m.index(omega) for m in (scene.below, scene.above)])
    )
    angle = np.degrees(np.arcsin(sines[sines < 1].max()))
    steepest = min(angle + SPREAD, angle + (90 - angle) / 3)
    ratio = min(1.5, np.sin(np.radians(steepest)) / np.sin(np.radians(angle)))
    order = np.argsort(abs(wavenumbers))
    position = np.log(abs(wavenumbers[order] / wavenumbers[order[0]]))
    count = max(1, int(np.ceil(position[-1] / np.log(ratio))))
    bounds = np.searchsorted(position, np.linspace(0, position[-1], count + 1)[1:-1])
    return [part for part in np.split(order, np.unique(bounds)) if len(part)]


def _interpolate(nodes: Real, values: list[Scattering], wanted: Real) -> Scattering:
    """Lagrange's polynomial through the runs, taken at each wavelength's own wavenumber."""
    others = [np.delete(nodes, at) for at in range(len(nodes))]
    weights = [
        np.prod((wanted[:, None] - rest) / (node - rest), axis=1)
        for node, rest in zip(nodes, others, strict=True)
    ]
    columns = zip(*(value.arrays() for value in values), strict=True)
    return Scattering(*(np.einsum("nw,nw...->w...", weights, np.array(c)) for c in columns))

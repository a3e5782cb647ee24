"""One time-domain run: step, transform, and stop once the wanted spectrum has settled."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from typing import Protocol

import numpy as np

from metafarm.arrays import Complex, Integers, Pair, Real
from metafarm.errors import FieldsDiverged
from metafarm.response import Monitor, Scattering, energy_error, grazing, incident_field, scatter
from metafarm.scene import Scene
from metafarm.scene.symmetry import find_mirror
from metafarm.solvers.grid.mesh import Mesh
from metafarm.solvers.grid.probes import Probe, Samples
from metafarm.solvers.grid.pulse import Pulse
from metafarm.solvers.grid.ringdown import fourier_weights
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Settings

GROWTH = 1.2  # of a run's length, between two looks at its spectrum
STUCK = 6  # looks in a row
PATIENCE = 150  # periods for which grazing wavelengths, too, are waited for
CHUNK_VALUES = 4_000_000  # raw monitor samples held at once


@dataclass(frozen=True)
class Run:
    """A scene lit from below by a current along x, at one in-plane wavevector.

    Attributes:
        scene: Has only this run's wavelengths.
        band: Has all the wavelengths over which the media's poles hold, if those are more.
        whole: Has all wavelengths. The grid comes from it, so that a band's runs fit together.
    """

    scene: Scene
    whole: Scene
    bloch: Pair = (0.0, 0.0)
    cuts: tuple[Cut, ...] = ()
    band: Scene | None = None

    @property
    def fitted(self) -> Scene:
        return self.band or self.scene

    def transposed(self) -> Run:
        """Exchange x and y in all but the cuts, which are given in the solver's frame."""
        scene = self.scene.transposed()
        whole = scene if self.whole is self.scene else self.whole.transposed()
        band = self.band and self.band.transposed()
        return Run(scene, whole, self.bloch[::-1], self.cuts, band)

    def mirrors(self) -> list[float | None]:
        """The x and y of the mirror planes that both the cell and the light respect."""
        return [
            None
            if self.bloch[at] or self.scene.envelope.uniform[at]
            else find_mirror(self.scene, at)
            for at in (0, 1)
        ]

    def padding(self, mesh: Mesh) -> list[int]:
        """The extra cells that the cuts need below and above the layers."""
        reach = np.max([(0, 0), *(cut.reach(self.scene.height) for cut in self.cuts)], axis=0)
        return [math.ceil(length / dz) for length, dz in zip(reach, mesh.outer, strict=True)]


@dataclass(frozen=True)
class Outcome:
    scattering: Scattering
    converged: bool
    cell_steps: int
    maps: tuple[FieldMap, ...] = ()


def joined(pieces: list[tuple[Integers, Outcome]]) -> Outcome:
    """Put the outcomes for parts of a band together, given each one's wavelength indices."""
    order = np.argsort(np.concatenate([part for part, _ in pieces]))
    columns = zip(*(outcome.scattering.arrays() for _, outcome in pieces), strict=True)
    return Outcome(
        Scattering(*(np.concatenate(column)[order] for column in columns)),
        all(outcome.converged for _, outcome in pieces),
        sum(outcome.cell_steps for _, outcome in pieces),
    )


class Stepper(Protocol):
    """A solver's fields, ready to step. Its monitors are in the cells next to the two faces."""

    mesh: Mesh
    pulse: Pulse
    cells: int
    samples: list[tuple[Samples, Samples]]
    cut_axes: list[tuple[Real, Real]]  # each cut's (row, column) coordinates

    def advance(self, count: int) -> tuple[Complex, list[Complex]]:
        """Take `count` more samples. H lags E by half a time step.

        Returns:
            The monitors as [sample, side, (Ex, Ey, Hy, Hx), y, x], and each cut as
            [sample, (Ex, Ey, Ez, Hx, Hy, Hz), row, column].
        """
        ...


def settle(run: Run, stepper: Stepper, settings: Settings) -> Outcome:
    scene, pulse, dt = run.scene, stepper.pulse, stepper.mesh.dt
    record = _Record(run, stepper)
    period = 2 * np.pi / scene.light.omega.mean() / (pulse.every * dt)  # in samples
    # Light must have crossed the layers and come back before its absence means anything.
    quiet_from = pulse.samples + 1
    first = quiet_from + max(12, math.ceil(2 * _optical_depth(scene) / (pulse.every * dt)))
    last = max(first, math.ceil((settings.max_periods or settings.level.max_periods) * period))
    patience, clear = min(last, PATIENCE * period), ~grazing(scene, run.bloch)
    tolerance = settings.settling_tolerance

    previous, converged, target, still = None, False, first, 0
    while True:
        record.extend(target)
        weights = fourier_weights(record.traces, quiet_from, record.turns)
        entry, leaving = record.monitors(weights)
        current = scatter(scene, run.bloch, entry, leaving)
        if previous is not None:
            judged = clear | (target < patience)
            moved = current.distance(previous)[judged].max(initial=0)
            # A spectrum can pause on its way; one that does not conserve energy has not arrived.
            lost = energy_error(scene, current)[judged].max(initial=0)
            converged = bool(moved < tolerance and lost < settings.energy_tolerance)
            still = still + 1 if moved < tolerance / 10 else 0
        # Waiting will not mend a spectrum that has long stood still.
        if converged or target >= last or still >= STUCK:
            break
        previous, target = current, min(last, max(target + 6, math.ceil(target * GROWTH)))
    maps = record.maps(weights, incident_field(scene, run.bloch, entry)) if run.cuts else ()
    return Outcome(current, converged, stepper.cells * target * pulse.every, maps)


def _optical_depth(scene: Scene) -> float:
    omega = scene.light.omega
    return sum(
        layer.thickness
        * max((m.index(omega).real.max() for m in layer.media if not m.is_metal(omega)), default=1)
        for layer in scene.layers
    )


class _Record:
    """All that has been sampled so far."""

    def __init__(self, run: Run, stepper: Stepper) -> None:
        scene, mesh = run.scene, stepper.mesh
        self.run, self.stepper = run, stepper
        self.probes = [
            Probe(scene, medium, run.bloch, (mesh.x, mesh.y), stepper.samples, readout=readout)
            for medium, readout in ((scene.below, False), (scene.above, True))
        ]
        # Leapfrog at this slightly higher frequency solves the equations at the wanted one exactly.
        per_step = 2 * np.arcsin(scene.light.omega * mesh.dt / 2)
        self.turns = per_step * stepper.pulse.every
        self.h_delay = np.exp(-0.5j * per_step)[:, None, None, None]
        self.traces = np.empty(
            (0, sum(math.prod(probe.shape) for probe in self.probes)), np.float32
        )
        self.cuts: list[list[Complex]] = [[] for _ in run.cuts]

    def extend(self, target: int) -> None:
        mesh, pieces = self.stepper.mesh, [self.traces]
        chunk = max(1, CHUNK_VALUES // (8 * mesh.x.cells * mesh.y.cells))
        for done in range(len(self.traces), target, chunk):
            planes, cuts = self.stepper.advance(min(chunk, target - done))
            pieces.append(np.hstack([p.traces(planes[:, at]) for at, p in enumerate(self.probes)]))
            for kept, cut in zip(self.cuts, cuts, strict=True):
                kept.append(cut)
        self.traces = np.vstack(pieces)
        driven = abs(self.traces[: self.stepper.pulse.samples]).max()
        if not abs(self.traces).max() <= 100 * driven:
            raise FieldsDiverged("The fields diverged. Try a finer accuracy, or report this study.")

    def monitors(self, weights: Complex) -> list[Monitor]:
        mesh = self.stepper.mesh
        spectra = np.hsplit(weights @ self.traces, [math.prod(self.probes[0].shape)])
        monitors = []
        for probe, spectrum, dz in zip(self.probes, spectra, mesh.outer, strict=True):
            fields = probe.orders(spectrum)
            h = fields[:, 2:] * self.h_delay * np.array([1, -1])[:, None, None]
            monitors.append(Monitor(fields[:, :2], h, dz / 2, (mesh.x.step, mesh.y.step, dz)))
        return monitors

    def maps(self, weights: Complex, incident: Complex) -> tuple[FieldMap, ...]:
        weights = (weights / incident[:, None]).astype(np.complex64)
        maps = []
        for cut, pieces, axes in zip(self.run.cuts, self.cuts, self.stepper.cut_axes, strict=True):
            parts = np.hsplit(weights, np.cumsum([len(piece) for piece in pieces])[:-1])
            fields = reduce(np.add, map(np.tensordot, parts, pieces, repeat(1)))
            maps.append(FieldMap(cut, *axes, fields[:, :3], fields[:, 3:] * self.h_delay))
        return tuple(maps)

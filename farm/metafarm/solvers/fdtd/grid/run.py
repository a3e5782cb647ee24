"""One time-domain run: step, transform, and stop once the wanted spectrum has settled."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import repeat
from typing import Protocol

import numpy as np

from metafarm.common.arrays import Complex, Integers, Pair, Real
from metafarm.errors import FieldsDiverged
from metafarm.response import Monitor, Scattering, grazing, scatter
from metafarm.scene import Scene
from metafarm.scene.symmetry import find_mirror
from metafarm.solvers.fdtd.grid.exterior import Exterior
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.fdtd.grid.plasmonic import is_damped
from metafarm.solvers.fdtd.grid.probes import Probe, Samples
from metafarm.solvers.fdtd.grid.pulse import Pulse
from metafarm.solvers.fdtd.grid.ringdown import fourier_weights
from metafarm.solvers.fdtd.grid.sources import Source
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Settings

GROWTH = 1.2  # the factor by which a run is lengthened between two checks of its spectrum
STALLED_CHECKS = 6  # checks in a row without a change, after which a run stops anyway
STRICT_PERIODS = 150  # after this many, wavelengths with a grazing order get a looser tolerance
CHUNK_VALUES = 4_000_000  # raw monitor samples held at once


# A side (0 is below), a polarisation (0 is TM, and 1 TE), and an (x, y) diffraction order.
Port = tuple[int, int, int, int]


@dataclass(frozen=True)
class Run:
    """One time-domain simulation: a scene lit from below, at one in-plane wavevector.

    Attributes:
        scene: The structure on the grid, with only this run's wavelengths.
        whole: The same with all wavelengths. The grid is chosen from it, so that a band's runs
            share one.
        bloch: The in-plane wavevector (kx, ky).
        cuts: The planes on which field maps are wanted.
        band: The scene with all wavelengths over which its media's poles hold, if those are more.
        exteriors: What really lies below and above, where thick layers were left off the grid.
        ports: The diffraction orders that those layers send back. `ports.py` explains them.
        source: The current that drives the run. The default is the incident wave, along x.
        closeness: A factor on the tolerance to which the run must settle.
        focus: The indices of the only wavelengths that must settle, if not all of them must.
        find_mirrors: Whether the grid is laid out on the cell's mirror planes.
    """

    scene: Scene
    whole: Scene
    bloch: Pair = (0.0, 0.0)
    cuts: tuple[Cut, ...] = ()
    band: Scene | None = None
    exteriors: tuple[Exterior | None, Exterior | None] = (None, None)
    ports: frozenset[Port] = frozenset()
    source: Source = field(default_factory=Source)
    closeness: float = 1.0
    focus: tuple[int, ...] = ()
    find_mirrors: bool = True

    @property
    def wanted(self) -> Integers:
        """The indices of the wavelengths that the source must drive, and that must settle."""
        return np.array(self.focus or range(len(self.scene.light.wavelengths)))

    @property
    def fitted(self) -> Scene:
        """The scene over all wavelengths for which its media's poles were fitted."""
        return self.band or self.scene

    @property
    def outer_scene(self) -> Scene:
        """The scene with its exteriors put back."""
        below, above = (
            exterior or Exterior((), medium)
            for exterior, medium in zip(
                self.exteriors, (self.scene.below, self.scene.above), strict=True
            )
        )
        layers = (*below.layers[::-1], *self.scene.layers, *above.layers)
        return replace(self.scene, below=below.medium, above=above.medium, layers=layers)

    def transposed(self) -> Run:
        """Return the run of the same scene with x and y exchanged."""
        scene = self.scene.transposed()
        return replace(
            self,
            scene=scene,
            whole=scene if self.whole is self.scene else self.whole.transposed(),
            bloch=self.bloch[::-1],
            cuts=tuple(cut.transposed() for cut in self.cuts),
            band=self.band and self.band.transposed(),
            ports=frozenset((side, kind, n, m) for side, kind, m, n in self.ports),
        )

    def mirrors(self) -> list[float | None]:
        """The x and y of the mirror planes that both the cell and the light respect."""
        return [
            None
            if self.bloch[at] or self.scene.envelope.uniform[at] or not self.find_mirrors
            else find_mirror(self.scene, at)
            for at in (0, 1)
        ]

    def padding(self, mesh: Mesh) -> list[int]:
        """The extra cells that the cuts need below and above the layers."""
        reach = np.max([(0, 0), *(cut.reach(self.scene.height) for cut in self.cuts)], axis=0)
        return [math.ceil(length / dz) for length, dz in zip(reach, mesh.outer, strict=True)]


@dataclass(frozen=True)
class Outcome:
    """The answer at one in-plane wavevector, or over a band.

    Attributes:
        cell_steps: A single run's work, as grid cells times time steps.
        monitors: A single run's fields below and above the layers, from which `scattering` came.
        maps: The fields on the run's cuts. A single run's have the same scale as its monitors.
    """

    scattering: Scattering
    converged: bool
    cell_steps: int = 0
    monitors: tuple[Monitor, ...] = ()
    maps: tuple[FieldMap, ...] = ()

    def transposed(self) -> Outcome:
        """Return the outcome with x and y exchanged."""
        return replace(
            self,
            scattering=self.scattering.transposed(),
            monitors=tuple(monitor.transposed() for monitor in self.monitors),
            maps=tuple(found.transposed() for found in self.maps),
        )


def joined(pieces: list[tuple[Integers, Outcome]]) -> Outcome:
    """Put the spectra for parts of a band together, given each part's wavelength indices."""
    order = np.argsort(np.concatenate([part for part, _ in pieces]))
    columns = zip(*(outcome.scattering.arrays() for _, outcome in pieces), strict=True)
    return Outcome(
        Scattering(*(np.concatenate(column)[order] for column in columns)),
        all(outcome.converged for _, outcome in pieces),
    )


class Stepper(Protocol):
    """A solver's fields, ready to be stepped. Its monitors are in the cells next to the two faces.

    Attributes:
        cells: How many grid cells are stepped.
        samples: Where Ex and Hy are sampled along x and y, and then where Ey and Hx are.
    """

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


@dataclass(frozen=True)
class Recording:
    """The result of stepping one run.

    Attributes:
        monitors: The fields below and above the layers, at the last check of the spectrum.
        earlier: The same at the check before, which shows how much they were still changing.
        settled: Whether the spectrum met its tolerance before the run reached its cap.
        resolved: Whether the grid was fine enough for the cell's narrowest metal part or gap.
    """

    monitors: list[Monitor]
    earlier: list[Monitor]
    settled: bool
    resolved: bool
    cell_steps: int
    maps: tuple[FieldMap, ...]


def settle(run: Run, stepper: Stepper, settings: Settings) -> Recording:
    """Step until the spectrum stops changing and conserves energy, or until the run's cap."""
    scene, pulse, dt = run.scene, stepper.pulse, stepper.mesh.dt
    record = _Record(run, stepper)
    period = 2 * np.pi / scene.light.omega.mean() / (pulse.every * dt)  # in samples
    # Light must have crossed the layers and come back before its absence means anything.
    quiet_from = pulse.samples + 1
    first = quiet_from + max(12, math.ceil(2 * optical_depth(scene) / (pulse.every * dt)))
    last = max(first, math.ceil(level_of(settings).max_periods * period))
    tolerance = run.closeness * settings.settling_tolerance
    # An order at its cut-off never leaves the cell, so its wavelengths settle only roughly.
    lenience = np.where(grazing(scene, run.bloch), 5, 1)
    has_spectrum = run.source == Source() and not any(run.exteriors)

    earlier, previous, settled, target, still = None, None, False, first, 0
    while True:
        record.extend(target)
        weights = fourier_weights(record.traces, quiet_from, record.turns)
        monitors = record.monitors(weights)
        current = scatter(scene, run.bloch, *monitors) if has_spectrum else None
        if earlier:
            moved = (
                current.distance(previous) if current and previous else _change(monitors, earlier)
            )
            worst = (moved / (lenience if target > STRICT_PERIODS * period else 1))[
                run.wanted
            ].max()
            # A spectrum can pause before it has converged. The energy balance shows whether it has.
            balanced = not current or settings.conserves(scene, current)[run.wanted].all()
            still = still + 1 if worst < tolerance / 10 else 0
            # More steps will not improve a spectrum that has long stopped changing.
            settled = bool((worst < tolerance and balanced) or still >= STALLED_CHECKS)
        if settled or target >= last:
            break
        earlier, previous = monitors, current
        target = min(last, max(target + 6, math.ceil(target * GROWTH)))
    maps = record.maps(weights) if run.cuts else ()
    cell_steps = stepper.cells * target * pulse.every
    return Recording(
        monitors, earlier or monitors, settled, stepper.mesh.resolved, cell_steps, maps
    )


def _change(monitors: list[Monitor], earlier: list[Monitor]) -> Real:
    """How far the monitors' fields have moved at each wavelength, as a share of the largest."""
    now, before = (
        np.hstack([f.reshape(len(f), -1) for monitor in check for f in (monitor.e, monitor.h)])
        for check in (monitors, earlier)
    )
    return abs(now - before).max(axis=1) / abs(now).max(axis=1)


def optical_depth(scene: Scene) -> float:
    """The optical path through all layers, along each one's densest dielectric."""
    omega = scene.light.omega
    return sum(
        layer.thickness
        * max((m.index(omega).real.max() for m in layer.media if not m.is_metal(omega)), default=1)
        for layer in scene.layers
    )


def _last_orders(run: Run) -> tuple[int, int]:
    """The highest orders along x and y that are ports, or that could be guided by the layers.

    A guided order's evanescent tail reaches the absorbing boundary, and a sharp resonance is
    changed by the slightest gain or loss there. So such orders are recorded too.
    """
    scene, omega = run.outer_scene, run.scene.light.omega
    guides = [] if scene.macrocell or is_damped(run.whole) else scene.media
    clear = [(omega * m.index(omega).real)[~m.is_opaque(omega)].max(initial=0) for m in guides]
    reach = (max(clear, default=0) + np.abs(run.bloch)) * scene.period / (2 * np.pi)
    orders = np.abs([(bool(guides),) * 2, reach, *(port[2:] for port in run.ports)])
    x, y = orders.max(axis=0).astype(int).tolist()
    return x, y


class _Record:
    """The time traces that have been sampled so far, and their Fourier transforms."""

    def __init__(self, run: Run, stepper: Stepper) -> None:
        scene, mesh = run.scene, stepper.mesh
        self.run, self.stepper = run, stepper
        axes, least = (mesh.x, mesh.y), _last_orders(run)
        self.probes = [
            Probe(scene, medium, run.bloch, axes, stepper.samples, readout=readout, least=least)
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
        """Step until there are `target` samples."""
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
            raise FieldsDiverged("The fields diverged. Try another --accuracy, or --solver rcwa.")

    def monitors(self, weights: Complex) -> list[Monitor]:
        mesh = self.stepper.mesh
        spectra = np.hsplit(weights @ self.traces, [math.prod(self.probes[0].shape)])
        monitors = []
        for probe, spectrum, dz in zip(self.probes, spectra, mesh.outer, strict=True):
            fields = probe.orders(spectrum)
            h = fields[:, 2:] * self.h_delay * np.array([1, -1])[:, None, None]
            steps = mesh.x.effective_step, mesh.y.effective_step, dz
            monitors.append(Monitor(fields[:, :2], h, dz / 2, steps))
        return monitors

    def maps(self, weights: Complex) -> tuple[FieldMap, ...]:
        weights = weights.astype(np.complex64)
        maps = []
        for cut, pieces, axes in zip(self.run.cuts, self.cuts, self.stepper.cut_axes, strict=True):
            parts = np.hsplit(weights, np.cumsum([len(piece) for piece in pieces])[:-1])
            fields = reduce(np.add, map(np.tensordot, parts, pieces, repeat(1)))
            maps.append(FieldMap(cut, *axes, fields[:, :3], fields[:, 3:] * self.h_delay))
        return tuple(maps)

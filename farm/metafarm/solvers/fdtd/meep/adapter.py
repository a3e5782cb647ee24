"""Sets one run up in MEEP, and steps it there."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.response import GRAZING
from metafarm.scene import Medium
from metafarm.solvers.fdtd.grid.basis import Basis
from metafarm.solvers.fdtd.grid.cuts import cell_heights, locate
from metafarm.solvers.fdtd.grid.mesh import plan_mesh
from metafarm.solvers.fdtd.grid.planes import stack_planes
from metafarm.solvers.fdtd.grid.probes import Samples
from metafarm.solvers.fdtd.grid.pulse import design_pulse
from metafarm.solvers.fdtd.grid.run import Run, Stepper
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.meep.install import find_meep
from metafarm.solvers.fdtd.meep.pixels import geometry
from metafarm.solvers.fdtd.meep.process import MeepProcess
from metafarm.solvers.fdtd.time_domain import TimeDomainSolver
from metafarm.solvers.settings import Settings

GROWTH = 1.2  # the factor by which the z step grows from cell to cell, on the way to the PML
PML_REFLECTION = 1e-14  # the nominal reflected power; orders at steep angles need the margin
# Indices into (Ex, Ey, Ez, Hx, Hy, Hz); −1 only pads the row.
TANGENTIAL, ALL = (0, 1, 4, 3, -1, -1), (0, 1, 2, 3, 4, 5)


class MeepSolver(TimeDomainSolver):
    """Steps each run in one long-lived MEEP process, and starts another if that one dies."""

    cell_steps_per_second = 2e7
    bytes_per_cell = 500

    def __init__(self, settings: Settings | None = None, threads: int = 1) -> None:
        super().__init__(settings, threads)
        self._meep = find_meep()
        self._process: MeepProcess | None = None
        self._earlier_seconds = 0.0

    @classmethod
    def check(cls) -> str:
        return str(find_meep())

    @contextmanager
    def start(self, run: Run) -> Iterator[Stepper]:
        if self._process is None or not self._process.alive:
            self.close()
            self._process = MeepProcess(self._meep, self.threads if self._meep.launcher else 1)
        try:
            yield MeepStepper(run, self.settings, self._process)
        finally:
            if self._process.alive:
                self._process.ask({})

    def cpu_seconds(self) -> float:
        child = self._process.cpu_seconds if self._process else 0.0
        return time.process_time() + self._earlier_seconds + child

    def close(self) -> None:
        if self._process:
            self._earlier_seconds += self._process.cpu_seconds
            self._process.close()
            self._process = None


class MeepStepper:
    """The `Stepper` whose fields are in a MEEP process."""

    def __init__(self, run: Run, settings: Settings, process: MeepProcess) -> None:
        self.run, self.settings, self._process = run, settings, process
        # MEEP's mirrors pass through its origin, and it needs two pixels along every axis.
        mesh = plan_mesh(run.whole, settings, mirrors := run.mirrors())
        x, y = (replace(axis, cells=max(axis.cells, 2)) for axis in (mesh.x, mesh.y))
        self.mesh = mesh = replace(mesh, x=x, y=y)
        self.pulse = design_pulse(
            run.scene.light.omega[run.wanted], mesh.dt, oblique=any(run.bloch)
        )
        # MEEP returns fields at the centres of its pixels.
        along_x, along_y = (
            Samples(a.nodes(0.5 - a.cells // 2), stretch=np.roll(a.stretch(0.5), a.cells // 2))
            for a in (x, y)
        )
        self.samples = [
            (along_x, replace(along_y, blurred=True)),
            (replace(along_x, blurred=True), along_y),
        ]

        basis = Basis(run.fitted, mesh.dt, conductivity=False)
        stack = stack_planes(run.fitted, mesh, basis)
        pad = run.padding(mesh)
        self._steps = np.pad(stack.steps, pad, "edge")
        lower, low_pml = self._half_space(run.scene.below, mesh.outer[0])
        upper, high_pml = self._half_space(run.scene.above, mesh.outer[1])
        # An even count keeps MEEP's origin on a node.
        upper = np.pad(upper, (0, (len(lower) + len(self._steps) + len(upper)) % 2), "edge")
        under, over = len(lower) + pad[0], len(upper) + pad[1]
        kinds = [0] * under + stack.kinds + [len(stack.planes) - 1] * over
        self._first = len(lower) - len(kinds) // 2
        monitors = self._first + pad[0] + np.array([0, len(stack.kinds) - 1])

        halved = [settings.symmetry and mirror is not None for mirror in mirrors]
        self.cells = x.cells * y.cells * len(kinds) // 2 ** sum(halved)
        self._slices = [locate(c, mesh, cell_heights(self._steps, pad[0] + 1)) for c in run.cuts]
        self.cut_axes = [where.axes for where in self._slices]
        columns, rows = (np.arange(axis.cells) - axis.cells // 2 for axis in (x, y))
        self._boxes = [(np.array([k]), rows, columns) for k in monitors]
        self._boxes += [(z + self._first, j, i) for z, j, i in (s.cells for s in self._slices)]
        process.ask(
            geometry(mesh, stack.planes, kinds, np.concatenate([lower[::-1], self._steps, upper]))
            | {
                "size": [x.cells, y.cells, len(kinds)],
                "k": np.multiply(run.bloch, (x.step, y.step)) / (2 * np.pi),
                "dt": mesh.dt / x.step,
                "poles": basis.poles * x.step / (2 * np.pi),
                "current": self.pulse.current,
                "source": self._first + (len(self._steps) + 1 if run.source.side else -1),
                "component": run.source.component,
                "profile": run.source.profile((x, y), run.bloch, mirrors),
                "mirrors": halved,
                "pml": [low_pml, high_pml],
            }
        )

    def _half_space(self, medium: Medium, step: float) -> tuple[Real, tuple[int, float]]:
        """The z steps going outwards, and the PML's cells and nominal reflection."""
        level, omega = level_of(self.settings), self.run.scene.light.omega
        if medium.pec:
            return np.full(4, step), (2, 0.5)
        index = medium.index(omega)
        k = omega * np.maximum(abs(index), 1)
        coarse = max(step, 2 * np.pi / k.max() / (2.5 * level.points_per_wavelength))
        pml = round(0.5 * level.points_per_wavelength) + 8
        # MEEP's PML does not absorb evanescent orders, so they need room to fade.
        depth = self._evanescent_depth(medium) * math.log(1 / self.settings.settling_tolerance) / 2
        ramp = step * GROWTH ** np.arange(math.ceil(math.log(coarse / step, GROWTH)))
        count = max(pml + 3, math.ceil((depth - ramp.sum()) / coarse))
        # MEEP grades its PML for a wave that crosses one pixel in unit time.
        slowness = coarse / self.mesh.x.step * max(index.real.min(), 1)
        steps = np.concatenate([[step], ramp, np.full(count, coarse)])
        return steps, (pml, max(PML_REFLECTION ** (1 / slowness), 1e-300))

    def _evanescent_depth(self, medium: Medium) -> float:
        """The decay length, in a medium, of the evanescent order that reaches furthest."""
        omega = self.run.scene.light.omega
        k2 = (omega**2 * medium.permittivity(omega).real)[:, None]
        kx, ky = (
            k + 2 * np.pi * np.fft.fftfreq(a.cells, a.step) if not a.uniform else np.array([k])
            for k, a in zip(self.run.bloch, (self.mesh.x, self.mesh.y), strict=True)
        )
        across = np.unique(kx**2 + ky[:, None] ** 2)
        nearest = across[np.searchsorted(across, k2).clip(max=len(across) - 1)]
        decay2 = np.maximum(nearest - k2, (2 * GRAZING) ** 2 * abs(k2))[nearest > k2]
        return float(decay2.min(initial=np.inf) ** -0.5)

    def advance(self, count: int) -> tuple[Complex, list[Complex]]:
        answer = self._process.ask(
            {
                "count": count,
                "every": self.pulse.every,
                "boxes": [_box(cells) for cells in self._boxes],
                "components": [TANGENTIAL] * 2 + [ALL] * len(self._slices),
            }
        )
        # MEEP's arrays run [x, y, z], and its fields are scaled with the pixels.
        boxes = [
            answer[f"box{at}"].reshape(count, -1, *map(len, cells[::-1])).swapaxes(2, 4)
            for at, cells in enumerate(self._boxes)
        ]
        sy = self.mesh.y.step / self.mesh.x.step
        monitors = (
            np.stack(boxes[:2], axis=1)[:, :, :, 0]
            / np.array([1, sy, sy, 1], np.float32)[:, None, None]
        )
        cuts = []
        for where, box in zip(self._slices, boxes[2:], strict=True):
            sz = self._steps[where.cells[0]] / self.mesh.x.step
            along_y, along_x = (
                axis.stretch(0.5).take(cells, mode="wrap")
                for axis, cells in zip((self.mesh.y, self.mesh.x), where.cells[1:], strict=True)
            )
            lengths = np.broadcast_arrays(along_x, sy * along_y[:, None], sz[:, None, None])
            scale = np.array(lengths * 2, np.float32)
            cuts.append(np.array([where.interpolate(sample / scale) for sample in box]))
        return monitors, cuts


def _box(cells: tuple[Integers, Integers, Integers]) -> list[float]:
    """The centre and size of the box whose corners are the centres of the outermost cells."""
    low, high = (np.array([axis[at] for axis in cells[::-1]]) + 0.5 for at in (0, -1))
    return [*((low + high) / 2), *(high - low)]

"""Sets one run up, in the same way for the CPU and for a GPU."""

from abc import ABC, abstractmethod

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.scene import Medium
from metafarm.solvers.fdtd.grid.axis import Axis
from metafarm.solvers.fdtd.grid.basis import Basis
from metafarm.solvers.fdtd.grid.cuts import Slice, cell_heights, locate
from metafarm.solvers.fdtd.grid.mesh import plan_mesh
from metafarm.solvers.fdtd.grid.planes import stack_planes
from metafarm.solvers.fdtd.grid.probes import Samples
from metafarm.solvers.fdtd.grid.pulse import design_pulse, excited_band
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.yee.boundary import allowed_reflections, design_boundary, z_terms
from metafarm.solvers.fdtd.yee.memory import Memory, Traversal
from metafarm.solvers.settings import Settings

# The (z, y, x) along which Ex, Ey, Ez, Hx, Hy and Hz lie half a cell short of a cell's centre.
OFF_CENTRE = ((1, 1, 0), (1, 0, 1), (0, 1, 1), (0, 0, 1), (0, 1, 0), (1, 0, 0))


class Domain(ABC):
    """A run's mesh, materials, boundaries and source: all of a `Stepper` except `advance`."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.run = run
        # The x mirror lies on nodes and the y mirror between them, even when they are not used,
        # so that symmetry never changes the answer.
        x_mirror, y_mirror = mirrors = run.mirrors()
        self.mesh = mesh = plan_mesh(run.whole, settings, mirrors, staggered=True)
        x, y = mesh.x, mesh.y
        if run.cuts or not settings.symmetry:
            x_mirror = y_mirror = None
        self.samples = [
            (_samples(x, 0.5, x_mirror, +1), _samples(y, 0.0, y_mirror, +1)),
            (_samples(x, 0.0, x_mirror, -1), _samples(y, 0.5, y_mirror, -1)),
        ]
        self.pulse = design_pulse(
            run.scene.light.omega[run.wanted], mesh.dt, oblique=any(run.bloch)
        )

        basis = Basis(run.fitted, mesh.dt, conductivity=True)
        stack = stack_planes(run.fitted, mesh, basis)
        pad = run.padding(mesh)
        steps = np.pad(stack.steps, pad, "edge")
        reflections = allowed_reflections(run.whole, level_of(settings).reflection)
        lower = self._boundary(run.scene.below, mesh.outer[0], reflections[0])[::-1]
        upper = self._boundary(run.scene.above, mesh.outer[1], reflections[1])
        # Half cells alternate: E's at the lower wall, H's above it, and so on up.
        inner = np.stack([(steps + np.roll(steps, 1)) / 2, steps], axis=1).ravel()[1:]
        halves = [lower[:1], lower, z_terms(inner, 0 * inner, 0.0, mesh.dt), upper]
        self._z = np.vstack(halves).reshape(-1, 2, 3)[:, ::-1].astype(np.float32, order="C")
        self._first = len(lower) // 2
        under, over = self._first + pad[0], len(upper) // 2 + pad[1]
        kinds = [0] * under + stack.kinds + [len(stack.planes) - 1] * over
        self._monitors = np.array([under, under + len(stack.kinds) - 1])

        halved = (x_mirror is not None, y_mirror is not None)
        nx, ny = x.cells // (1 + halved[0]), y.cells // (1 + halved[1])
        source_plane = self._first + run.source.side * len(steps)
        # The kernel adds the current straight to E, which is stored times its cell's length.
        lengths = y.stretch(0.5)[:, None] if run.source.component else x.stretch(0.5)
        profile = run.source.profile((x, y), run.bloch, mirrors) * lengths
        source = source_plane, run.source.component, profile
        self.memory = Memory(
            *(mesh, basis, stack.planes, kinds, np.flatnonzero(self._z[:, :, 2].any(axis=1))),
            *(halved, run.bloch, source, self._traversal(nx, ny, len(kinds))),
        )
        self.cells = nx * ny * len(kinds)
        self._slices = [locate(cut, mesh, cell_heights(steps, pad[0] + 1)) for cut in run.cuts]
        self.cut_axes = [where.axes for where in self._slices]

    @abstractmethod
    def _traversal(self, nx: int, ny: int, planes: int) -> Traversal: ...

    def _boundary(self, medium: Medium, step: float, reflection: float) -> Real:
        """The kernel's z coefficients for the absorbing boundary in one half-space."""
        omega, axes = self.run.scene.light.omega, (self.mesh.x, self.mesh.y)
        lattice = tuple(0.0 if a.uniform else 2 * np.pi / a.period for a in axes)
        # The runs of a cell and of its transpose share one design.
        order = -1 if abs(self.run.bloch[1]) > abs(self.run.bloch[0]) else 1
        band, excited = (omega.min(), omega.max()), excited_band(omega)
        design = design_boundary(
            medium, step, band, excited, self.run.bloch[::order], lattice[::order], reflection
        )
        return z_terms(*design, self.mesh.dt)

    def _positions(self, where: Slice) -> Integers:
        """Where in the memory a cut's fields are, as [z, component, y, x]."""
        z, y, x = _corners(where)
        return self.memory.positions(z + self._first, np.arange(6), y, x)

    def _centred(self, where: Slice, block: Complex) -> Complex:
        """All six components on a cut, from the fields at its `_positions`."""
        g, (_, y, x) = self.memory.layout, _corners(where)
        if g.parts > 1:
            phase = g.phase_y ** (y // g.ny)[:, None] * g.phase_x ** (x // g.nx)
            block = block * phase.astype(np.complex64)
        # On a graded grid, a component is stored times its cell's length along it.
        along_x, along_y = (
            [
                axis.stretch(offset).take(cells, mode="wrap").astype(np.float32)
                for offset in (0.5, 0)
            ]
            for axis, cells in ((self.mesh.x, x), (self.mesh.y, y[:, None]))
        )
        lengths = (along_x[0], along_y[0], 1, along_x[1], along_y[1], 1)
        centred = []
        for stored, length, offsets in zip(block.swapaxes(0, 1), lengths, OFF_CENTRE, strict=True):
            field = stored / length
            for axis, off in enumerate(offsets):
                near, far = np.delete(field, -1, axis), np.delete(field, 0, axis)
                field = (near + far) / 2 if off else near
            centred.append(field)
        return where.interpolate(np.array(centred))


def _corners(where: Slice) -> list[Integers]:
    return [np.append(cells, cells[-1] + 1) for cells in where.cells]


def _samples(axis: Axis, offset: float, mirror: float | None, parity: int) -> Samples:
    if mirror is None:
        return Samples(axis.nodes(offset), stretch=axis.stretch(offset))
    half = slice(axis.cells // 2)
    return Samples(axis.nodes(offset)[half], parity, mirror, stretch=axis.stretch(offset)[half])

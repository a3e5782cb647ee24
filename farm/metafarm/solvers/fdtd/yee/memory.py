"""Lays a stack of planes out in the one array that the kernel steps."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from metafarm.common.arrays import Complex, Integers, Pair, Real
from metafarm.solvers.fdtd.grid.basis import CONDUCTIVITY, EPS_INF, POLES, Basis
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.fdtd.grid.planes import Plane
from metafarm.solvers.fdtd.yee import equations
from metafarm.solvers.fdtd.yee.simd import WIDTH

WHOLE = 1 << 30  # more rows than any plane has


class Traversal(NamedTuple):
    """The order in which a kernel will visit the cells."""

    at_once: int  # neighbouring planes that may be in the middle of an update
    band: int = WHOLE  # rows that are swept up the z axis together
    strip: int = WHOLE  # and those of them whose H and E are updated together


class Layout(NamedTuple):
    """The sizes and offsets that the kernel needs to find its way in `Memory.f`."""

    nx: int
    ny: int
    row: int  # nx, plus the ghost column; in bands, rounded up to whole vectors
    size: int  # ny rows, rounded up to whole vectors
    stride: int  # from one component to the next
    parts: int  # 2 for complex fields
    part_stride: int
    periodic_x: bool
    periodic_y: bool
    cx: float  # dt / dx
    cy: float
    phase_x: complex  # across one period
    phase_y: complex
    source_plane: int
    source_component: int  # 0 if the current drives Ex, and 1 if Ey
    source: int  # where its profile starts in `f`
    band: int
    strip: int
    skew: int  # rows by which a step trails the last: H reads one ahead, and so does a coupling


class Memory:
    """The kernel's arguments: `f`, `table`, `poles` and `layout`.

    Attributes:
        changing: Where the constants end. The fields follow, then the boundaries' memory, which
            ends at `absorbed`, then the poles' state and the scratch space.
    """

    def __init__(
        self,
        mesh: Mesh,
        basis: Basis,
        planes: list[Plane],
        kinds: list[int],
        absorbing: Integers,
        halved: tuple[bool, bool],
        bloch: Pair,
        source: tuple[int, int, Complex],
        order: Traversal,
    ) -> None:
        """`source` is the current's plane, its component, and its profile as [y, x]."""
        self.mesh, self.halved = mesh, halved
        self.nx, self.ny = mesh.x.cells // (1 + halved[0]), mesh.y.cells // (1 + halved[1])
        self._columns = self.nx + (not halved[0])
        self.row = _whole(self._columns) if order.band < self.ny else self._columns
        self.size, self.lead = _whole(self.ny * self.row), _whole(self.row + 1)
        # An odd number of cache lines keeps the components out of each other's cache sets.
        self.stride = (self.lead + self.size + _whole(self.row + 1)) | WIDTH
        self._filled: list[tuple[int, Real]] = []
        self._end = 0

        frequency, damping = basis.poles.T
        self._drive = mesh.dt**2 / (1 + damping * mesh.dt / 2)
        keep = (1 - damping * mesh.dt / 2) / (1 + damping * mesh.dt / 2)
        self.poles = np.column_stack([keep, frequency**2 * self._drive]).astype(np.float32).ravel()
        table = np.array([self._coefficients(plane) for plane in planes])[kinds]
        profile = self._constant(np.array([source[2].real, source[2].imag]))

        self.changing = self._end
        # A plane of zeros lies at each end. The upper one is the metal wall there.
        self.start = self._reserve(6 * (len(kinds) + 2) * self.stride) + 6 * self.stride + self.lead
        table[:, equations.FIELDS] = self.start + 6 * self.stride * np.arange(len(kinds))
        for k in absorbing:
            table[k, equations.MEMORY] = self._reserve(4 * self.size)
        self.absorbed = self._end
        for k in np.flatnonzero(table[:, equations.POLE_COUNT]):
            table[k, equations.POLARIZATION] = self._reserve(
                6 * self.size * table[k, equations.POLE_COUNT]
            )
        # Planes that threads update at the same time must not share their scratch space.
        coupled = np.flatnonzero(table[:, equations.COUPLING])
        for slot in np.unique(coupled % order.at_once):
            table[slot :: order.at_once, equations.SCRATCH] = (
                self._reserve(2 * self.stride) + self.lead
            )
        parts, part_stride = 1 + any(bloch), self._end - self.changing

        self.table = table
        self.layout = Layout(
            *(self.nx, self.ny, self.row, self.size, self.stride, parts, int(part_stride)),
            *(not halved[0], not halved[1], mesh.dt / mesh.x.step, mesh.dt / mesh.y.step),
            complex(np.exp(1j * bloch[0] * mesh.x.cells * mesh.x.step)),
            complex(np.exp(1j * bloch[1] * mesh.y.cells * mesh.y.step)),
            *(source[0], source[1], profile, order.band, order.strip, 1 + bool(len(coupled))),
        )

    @cached_property
    def f(self) -> Real:
        """The constants, and fields at rest. A run on a GPU has no need of it."""
        size = self.changing + self.layout.parts * self.layout.part_stride
        buffer = np.zeros(size + WIDTH, np.float32)
        f = buffer[-buffer.ctypes.data // 4 % WIDTH :]  # starts on a cache line
        self.move_constants(f)
        return f

    def move_constants(self, to: Real) -> None:
        """Write them into the start of an array of zeros, and keep no copy."""
        for at, values in self._filled:
            to[at : at + values.size] = values.ravel()
        self._filled.clear()

    def positions(self, z: Integers, components: Integers, y: Integers, x: Integers) -> Integers:
        """Where in `f` these fields are, as [z, component, y, x]. x and y wrap round."""
        z, components, y, x = np.ix_(z, components, y % self.ny, x % self.nx)
        return self.start + (6 * z + components) * self.stride + y * self.row + x

    def _reserve(self, size: int) -> int:
        self._end += int(size)
        return self._end - int(size)

    def _constant(self, values: Real, *, walls: bool = False, nodes: bool = False) -> int:
        """Store [..., y, x] coefficients.

        Args:
            walls: They come as (x, y, z) triples, and vanish where a mirror forbids that component.
            nodes: They are also read one row and one column past the end.
        """
        whole = (self.mesh.y.cells, self.mesh.x.cells)
        values = np.broadcast_to(values, values.shape[:-2] + whole)
        if nodes:
            values = np.pad(values, (0, 1), "wrap")[: self.ny + 1, : self._columns].copy()
            values[:, 0] *= not self.halved[0]
        else:
            values = values[..., : self.ny, : self.nx]
        rows, columns = values.shape[-2:]
        padded = np.zeros((*values.shape[:-2], self.stride), np.float32)
        inside = padded[..., self.lead : self.lead + rows * self.row]
        inside = inside.reshape(*values.shape[:-2], rows, self.row)
        inside[..., :columns] = values
        if walls and self.halved[0]:
            inside[..., 1:, :, 0] = 0
        if walls and self.halved[1]:
            inside[..., 1, -1, :] = 0
        at = self._reserve(padded.size)
        self._filled.append((at, padded))
        return at + self.lead

    def _flag_last(self, *offsets: int) -> None:
        """After the constants last stored, add flags that let the kernel skip vectors of zeros."""
        used = self._filled[-1][1].reshape(-1, self.stride).any(axis=0)
        near = np.any([np.roll(used, -offset) for offset in offsets], axis=0)
        flags = near.reshape(-1, WIDTH).any(axis=1).repeat(WIDTH)
        self._filled.append((self._reserve(self.stride), flags))

    def _coefficients(self, plane: Plane) -> Integers:
        """Store one kind of plane, and return its row of the table."""
        entry = np.zeros(equations.COLUMNS, np.int64)
        loss = plane.values[CONDUCTIVITY] * self.mesh.dt
        entry[equations.INVERSE] = self._constant(
            1 / (plane.values[EPS_INF] + loss / 2), walls=True
        )
        if loss.any():
            entry[equations.LOSS] = self._constant(loss, walls=True)
        if plane.coupling is not None:
            entry[equations.COUPLING] = self._constant(plane.coupling / 4, nodes=True)
            self._flag_last(0, 1, self.row)
        if plane.mu is not None:
            entry[equations.MU] = self._constant(1 / plane.mu)
        used = np.flatnonzero(plane.values[POLES:].any(axis=(1, 2, 3)))
        if len(used):
            span = slice(used[0], used[-1] + 1)
            strengths = plane.values[POLES:][span] * self._drive[span, None, None, None]
            entry[equations.STRENGTH] = self._constant(strengths, walls=True)
            self._flag_last(0)
            entry[equations.FIRST_POLE], entry[equations.POLE_COUNT] = used[0], len(strengths)
        return entry


def _whole(count: int) -> int:
    """Round a count up to a whole number of vectors."""
    return -(-count // WIDTH) * WIDTH

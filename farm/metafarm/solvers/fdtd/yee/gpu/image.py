"""Lays one run out as the block of device memory that the CUDA kernel steps."""

from typing import Any, NamedTuple

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.solvers.fdtd.grid.pulse import Pulse
from metafarm.solvers.fdtd.yee.equations import COUPLING, FIRST_POLE
from metafarm.solvers.fdtd.yee.memory import Memory

HUGE = 1 << 31  # float32s in a run, from which positions need 64 bits
WARP = 32  # threads that move together, and float32s in one of the device's cache lines

_LAYOUT = ("nx", "ny", "row", "stride", "source_plane", "source_component")
_INTEGERS = (
    *_LAYOUT,
    *("size", "planes", "every", "pulse_steps"),
    "copy",  # from the first copy of the fields to the second
    *(
        "fields",
        "z",
        "phases",
        "currents",
        "profile",
        "table",
        "walls",
        "probes",
    ),  # where these start
    *("wall_cells", "values"),  # how many items each phase has
    *("start", "stop", "done", "height", "out"),  # set for each launch
)
# What the kernel is told of a run.
RUN = np.dtype([*((name, np.int64) for name in _INTEGERS), ("cx", "f4"), ("cy", "f4")], align=True)


class Kind(NamedTuple):
    """What a kernel is compiled for. Each kind of run has a kernel of its own."""

    oblique: bool  # its fields are complex
    huge: bool  # its positions need 64 bits

    @property
    def field(self) -> np.dtype[Any]:
        return np.dtype(np.complex64 if self.oblique else np.float32)


def place(p: Any) -> Any:
    """Where the Ex of a plane's cell p is. Its other components follow, WARP apart.

    At fixed distances they share one address, and 64-bit addresses are slow to work out.
    """
    return 6 * (p & -WARP) + (p & (WARP - 1))


class Image:
    """One run's block of device memory.

    It holds `Memory`'s constants, then its state, a second copy of the fields, and the tables.

    Attributes:
        pieces: What to write, as (start, float32s). The rest of the `length` starts as zeros.
    """

    def __init__(self, memory: Memory, z: Real, pulse: Pulse, probes: Integers) -> None:
        """Each value of a sample is the mean of the fields at a pair of `Memory.positions`."""
        g, planes = memory.layout, len(memory.table)
        self.kind = Kind(g.parts > 1, huge=False)
        self.cells, self.every = g.nx * g.ny * planes, pulse.every
        constants = np.zeros(memory.changing, np.float32)
        memory.move_constants(constants)
        self._tables: list[Real] = []
        size, copy = _aligned(g.size), _aligned(g.part_stride)
        first = self.length = _aligned(g.parts * (memory.absorbed + copy))

        table, walls = memory.table.copy(), _walls(memory, constants)
        fields = _aligned(memory.changing) + 6 * g.stride * np.arange(planes + 1)
        plane, rest = np.divmod(probes - memory.start, 6 * g.stride)
        probes = fields[plane] + rest // g.stride * WARP + place(rest % g.stride)
        table[:, FIRST_POLE] += self._append(memory.poles) // 2
        cosine, sine = (constants[at : at + g.size] for at in (g.source, g.source + g.stride))
        values = {name: getattr(g, name) for name in (*_LAYOUT, "cx", "cy")} | {
            "size": size,
            "fields": fields[0],
            "planes": planes,
            "every": pulse.every,
            "pulse_steps": len(pulse.current),
            "copy": copy,
            "z": self._append(z),
            "phases": self._append_fields([1, g.phase_x, g.phase_y * g.periodic_y]),
            "currents": self._append_fields(pulse.current),
            "profile": self._append_fields(cosine + 1j * sine),
            "table": self._append(table),
            "walls": self._append(walls),
            "probes": self._append(probes),
            "wall_cells": len(walls),
            "values": len(probes),
        }
        self.run = np.array([tuple(values.get(name, 0) for name in RUN.names or ())], RUN)
        self.pieces = [(0, constants), (first, np.concatenate(self._tables))]
        self._tables.clear()
        self.kind = self.kind._replace(huge=self.length >= HUGE)

    def _append(self, array: Real) -> int:
        """Add a table, and return its start in units of its own type."""
        start, words = self.length, array.ravel().view(np.float32)
        self._tables += [words, np.zeros(-len(words) % WARP, np.float32)]
        self.length += _aligned(len(words))
        return 4 * start // array.itemsize

    def _append_fields(self, values: Any) -> int:
        return self._append(
            np.array(values if self.kind.oblique else np.real(values), self.kind.field)
        )


def _walls(memory: Memory, constants: Real) -> Integers:
    """The cells that have an off-diagonal term, as rows of (plane, cell)."""
    g, starts = memory.layout, memory.table[:, COUPLING]
    cells = (np.arange(g.ny)[:, None] * g.row + np.arange(g.nx)).ravel()
    found = [np.empty((0, 2), np.int64)]
    for start in np.unique(starts[starts > 0]):
        near = np.any([constants[start + cells + offset] for offset in (0, 1, g.row)], axis=0)
        pairs = np.meshgrid(np.flatnonzero(starts == start), cells[near], indexing="ij")
        found.append(np.stack(pairs, axis=-1).reshape(-1, 2))
    return np.concatenate(found)


def _aligned(count: int) -> int:
    return count + -count % WARP

"""The GPU's memory and launches. Only one thread at a time may use it."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from metafarm.arrays import Complex
from metafarm.errors import SetupError
from metafarm.solvers.yee.equations import Function
from metafarm.solvers.yee.gpu import REMEDY, kernel
from metafarm.solvers.yee.gpu.image import WARP, Image
from metafarm.solvers.yee.gpu.target import SIMULATED, cuda, fill_device

POOL_BYTES = 2 << 30  # taken at once, for all the runs that share the device
USABLE = 0.9  # of the free memory


@dataclass(eq=False)
class Resident:
    """A run, and how far the device has taken it."""

    image: Image
    start: int | None = None  # in the pool, once it is there
    done: int = 0  # time steps
    limit: int = 0  # the time step at which it should pause
    samples: list[Complex] = field(default_factory=list)  # those that are yet to be taken
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class Launch:
    """Where each run's samples will be in the output, counted in field values."""

    places: list[tuple[Resident, int, int]]
    field: np.dtype[Any]
    length: int  # of the output, in float32s


@cache
def compiled(field: np.dtype[Any]) -> Function:
    return fill_device(kernel.advance, kernel.signature(field))


class Device:
    def __init__(self) -> None:
        self._pool: Any = ()
        self._out: Any = ()
        self._pinned: Any = ()

    def admit(self, run: Resident, others: list[Resident]) -> bool:
        """Find room for a run beside the others and write it there, or say that it must wait."""
        length, start = run.image.length, 0
        for at, taken in sorted((o.start, o.image.length) for o in others if o.start is not None):
            if at - start >= length:
                break
            start = at + taken
        if start + length > len(self._pool):
            if start:
                return False
            self._allocate(length)
        self._pool[start : start + length] = np.float32(0)
        for at, words in run.image.pieces:
            self._pool[start + at : start + at + len(words)].copy_to_device(words)
        run.image.pieces.clear()
        run.start = start
        return True

    def launch(self, batch: dict[Resident, int]) -> Launch:
        """Start each run on its number of time steps. All must have fields of one type."""
        runs, places, end = np.concatenate([run.image.run for run in batch]), [], 0
        for row, (run, steps) in zip(runs, batch.items(), strict=True):
            row["start"], row["done"], row["steps"] = run.start, run.done, steps
            row["stop"] = row["start"] + run.image.length
            first, last = (t // row["every"] * row["values"] for t in (run.done, run.done + steps))
            row["out"] = end - first  # where the run's very first sample would be
            places.append((run, end, end := end + int(last - first)))
            run.done += steps
        field = next(iter(batch)).image.field
        length = (end * field.itemsize // 4 // WARP + 1) * WARP
        if length > len(self._out):
            self._out = cuda.device_array(2 * length, np.float32)
        pool, coupled = self._pool, bool(runs["wall_cells"].any())
        arrays = pool, pool.view(field), pool.view(np.int64), self._out.view(field)
        compiled(field)(*arrays, cuda.to_device(runs), max(batch.values()), coupled)
        return Launch(places, field, length)

    def fetch(self, launch: Launch) -> Complex:
        """Wait for a launch's output. It is valid until the next call."""
        if launch.length > len(self._pinned):
            self._pinned = cuda.pinned_array(2 * launch.length, np.float32)
        host = self._pinned[: launch.length]
        self._out[: launch.length].copy_to_host(host)
        return host.view(launch.field)

    def release(self) -> None:
        """Give all memory back. No run may be resident."""
        context = cuda.current_context()  # this thread needs one, to free anything
        self._pool = self._out = self._pinned = ()
        if not SIMULATED:
            context.memory_manager.deallocations.clear()  # Numba would wait for more to be freed

    def _allocate(self, length: int) -> None:
        self.release()
        free = USABLE * cuda.current_context().get_memory_info().free
        if 4 * length > free:
            raise SetupError(
                f"One structure needs {4 * length / 1e9:.1f} GB on the GPU, which has "
                f"{free / 1e9:.1f} GB to spare. Use a coarser accuracy or a smaller cell. {REMEDY}"
            )
        shared = int(min(POOL_BYTES, free / 2)) // 4 // WARP * WARP
        self._pool = cuda.device_array(max(length, shared), np.float32)

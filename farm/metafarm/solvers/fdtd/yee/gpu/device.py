"""The GPU's memory and launches. Only one thread at a time may use it."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from metafarm.common.arrays import Complex
from metafarm.errors import SetupError
from metafarm.solvers.fdtd.yee.gpu import REMEDY, kernel, target
from metafarm.solvers.fdtd.yee.gpu.image import WARP, Image, Kind
from metafarm.solvers.fdtd.yee.gpu.target import SIMULATED, cuda, fill_device

POOL_BYTES = 2 << 30  # taken at once, for all the runs that share the device
STAGE_BYTES = 32 << 20  # the page-locked memory through which one launch's inputs are copied
HEIGHT = 12  # cells in a thread's column, at most; the H under each column is worked out twice
USABLE = 0.9  # the share of the free memory that may be taken


@dataclass(eq=False)
class Resident:
    """A run that is held on the GPU, and how far it has been stepped."""

    image: Image
    start: int | None = None  # in the pool, once it is there
    done: int = 0  # time steps
    limit: int = 0  # the time step at which it should pause
    slack: int = 0  # time steps by which it may pass that, to keep up with other runs
    samples: list[Complex] = field(default_factory=list)  # those that are yet to be taken
    cpu_seconds: float = 0.0


@dataclass(eq=False)
class Launch:
    """One launch's page-locked memory, which the device copies without holding up the host.

    Attributes:
        places: Where each run's samples will be in `output`, counted in field values.
    """

    stage: Any = field(default_factory=lambda: cuda.pinned_array(STAGE_BYTES // 4, np.float32))
    staged: int = 0
    pinned: Any = ()
    output: Any = ()
    places: list[tuple[Resident, int, int]] = field(default_factory=list)
    finished: Any = field(default_factory=cuda.event)


@cache
def compiled(kind: Kind) -> tuple[Any, int]:
    return fill_device(*kernel.build_kernel(kind))


class Device:
    """The GPU. Work is queued in order on one stream, and only `fetch` waits for it."""

    def __init__(self) -> None:
        self._pool: Any = ()
        self._buffers: dict[str, Any] = {}
        self._spare: list[Launch] = []  # the first takes what is sent before the next launch

    @cached_property
    def _stream(self) -> Any:
        return cuda.stream()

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
        target.clear(self._pool[start : start + length], self._stream)
        for at, words in run.image.pieces:
            self._send(words, self._pool[start + at : start + at + len(words)])
        run.image.pieces.clear()
        run.start = start
        return True

    def launch(self, batch: list[Resident], steps: int) -> Launch:
        """Queue a number of time steps of some runs, which must be of one kind."""
        kind, runs = batch[0].image.kind, np.concatenate([run.image.run for run in batch])
        advance, blocks = compiled(kind)
        runs["start"], runs["done"] = np.transpose([(run.start, run.done) for run in batch])
        runs["stop"] = runs["start"] + [run.image.length for run in batch]
        runs["height"] = _heights(runs, blocks * target.THREADS)
        first, last = ((runs["done"] + t) // runs["every"] * runs["values"] for t in (0, steps))
        ends = np.cumsum(last - first)
        runs["out"] = ends - last  # where each run's very first sample would be
        length = (int(ends[-1]) * kind.field.itemsize // 4 // WARP + 1) * WARP
        out = self._buffer("out", length, np.float32)
        tables = [self._upload("runs", runs), self._upload("plan", kernel.make_plan(runs, steps))]
        arrays = self._pool, out.view(kind.field), *tables
        advance[blocks, target.THREADS, self._stream](*arrays, np.int32(len(runs)), np.int32(steps))

        launch = self._spare.pop(0)
        if length > len(launch.pinned):
            launch.pinned = cuda.pinned_array(2 * length, np.float32)
        out.copy_to_host(launch.pinned[:length], self._stream)
        launch.finished.record(self._stream)
        launch.output = launch.pinned[:length].view(kind.field)
        launch.places = list(zip(batch, ends - (last - first), ends, strict=True))
        for run in batch:
            run.done += steps
        return launch

    def fetch(self, launch: Launch) -> Complex:
        """Wait for a launch's output, which is valid until `recycle`."""
        launch.finished.synchronize()
        return launch.output

    def recycle(self, launch: Launch) -> None:
        launch.staged, launch.places = 0, []
        self._spare.append(launch)

    def release(self) -> None:
        """Give all memory back. No run may be resident."""
        context = cuda.current_context()  # this thread needs one, to free anything
        if len(self._pool):
            self._stream.synchronize()
        self._pool, self._buffers, self._spare = (), {}, []
        if not SIMULATED:
            context.memory_manager.deallocations.clear()  # Numba would wait for more to be freed

    def _buffer(self, name: str, length: int, dtype: Any) -> Any:
        """A device array that launches take turns with, since allocating one would be slow."""
        if length > len(self._buffers.get(name, ())):
            self._stream.synchronize()  # a launch may be using the old one
            self._buffers[name] = cuda.device_array(max(2 * length, 4096), dtype)
        return self._buffers[name][:length]

    def _upload(self, name: str, array: Any) -> Any:
        self._send(array, to := self._buffer(name, len(array), array.dtype))
        return to

    def _send(self, array: Any, to: Any) -> None:
        """Queue a copy to the device. One too large to be staged waits for earlier launches."""
        if not self._spare:
            self._spare.append(Launch())
        launch, words = self._spare[0], array.nbytes // 4
        if launch.staged + words <= len(launch.stage):
            staged = launch.stage[launch.staged : launch.staged + words].view(array.dtype)
            staged[:], array = array, staged
            launch.staged += words + -words % WARP
        to.copy_to_device(array, self._stream)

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


def _heights(runs: Any, threads: int) -> Any:
    """Choose each run's column height: short enough that every thread has work."""
    most = np.clip(-(-(runs["size"] * runs["planes"]).sum() // threads), 1, HEIGHT)
    tiers = -(-runs["planes"] // most)
    return -(-runs["planes"] // tiers)

"""The CUDA kernel. One launch takes many time steps of many runs.

A time step has up to three phases. Each phase is a list of items from all the runs, which are
dealt out to the threads in turn. `cells.py` says what is done to an item.
"""

from typing import Any

import numba
import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.solvers.fdtd.yee.equations import Function
from metafarm.solvers.fdtd.yee.gpu.cells import compile_tasks
from metafarm.solvers.fdtd.yee.gpu.image import RUN, Kind
from metafarm.solvers.fdtd.yee.gpu.target import cuda, entry, meet, plain, viewer

UPDATE, COUPLE, RECORD = range(3)  # the phases of a time step


def make_plan(runs: Any, steps: int) -> Integers:
    """Tell the kernel where each run's items begin, and at which steps a sample is due.

    Returns:
        For each phase, every run's first item and then the number of items. After those comes a
        flag for each step.
    """
    columns = runs["size"] * -(-runs["planes"] // runs["height"])
    counts = [columns, runs["wall_cells"], runs["values"]]
    firsts = np.cumulative_sum(counts, axis=1, include_initial=True)
    due = ((runs["done"] + np.arange(1, steps + 1)[:, None]) % runs["every"] == 0).any(axis=1)
    return np.concatenate([firsts.ravel(), due], dtype=np.int64)


@entry
def _first(plan: Integers, count: int, phase: int, run: int) -> Any:
    """A run's first item in a phase. With `count` as the run, it is the number of items."""
    return np.int32(plan[np.uint32(phase * (count + 1) + run)])


@entry
def _owner(plan: Integers, count: int, phase: int, item: int) -> Any:
    """Find the run that an item belongs to, by bisection."""
    low, high = np.int32(0), np.int32(count)
    while low + 1 < high:
        middle = np.int32((low + high) >> 1)
        low, high = (middle, high) if _first(plan, count, phase, middle) <= item else (low, middle)
    return low


def build_kernel(kind: Kind) -> tuple[Function, tuple[Any, ...]]:
    """Return the kernel for runs of one kind, and the types of its arguments."""
    update, couple, record = compile_tasks(kind)
    as_floats, as_fields = viewer(np.float32), viewer(kind.field.type)
    as_integers = viewer(np.int64)

    @entry
    def share(phase: int, arrays: Any, count: int, step: int, item: Any, threads: int) -> None:
        """Do one thread's part of a phase."""
        pool, out, runs, plan = arrays
        total = _first(plan, count, phase, count)
        while item < total:
            owner = _owner(plan, count, phase, item)
            run, own = runs[np.uint32(owner)], np.int32(item - _first(plan, count, phase, owner))
            block, time = (
                pool[np.uint64(run.start) : np.uint64(run.stop)],
                np.int32(run.done + step),
            )
            f, u, n = as_floats(block), as_fields(block), as_integers(block)
            if phase == UPDATE:
                update(f, u, n, run, own, time)
            elif phase == COUPLE:
                couple(f, u, n, run, own, time)
            else:
                record(u, n, out, run, own, time)
            item = np.int32(item + threads)

    def advance(
        pool: Real, out: Complex, runs: Any, plan: Integers, count: int, steps: int
    ) -> None:
        arrays = plain(pool), plain(out), plain(runs), plain(plan)
        thread, threads = np.int32(cuda.grid(1)), np.int32(cuda.gridsize(1))
        for step in range(steps):
            share(UPDATE, arrays, count, step, thread, threads)
            meet()
            if _first(arrays[3], count, COUPLE, count):
                share(COUPLE, arrays, count, step, thread, threads)
                meet()
            # The next step leaves this copy of the fields alone, so it need not wait.
            if arrays[3][3 * (count + 1) + step]:
                share(RECORD, arrays, count, step, thread, threads)

    kinds: Any = (np.float32, kind.field, RUN, np.int64)
    arrays = (numba.types.Array(numba.from_dtype(np.dtype(each)), 1, "C") for each in kinds)
    return advance, (*arrays, numba.types.int32, numba.types.int32)

"""Runs jobs in the calling process: one after another on the CPU, or many at once on a GPU."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import islice

from threadpoolctl import threadpool_limits

from metafarm.jobs.work import Results, Work, attempt
from metafarm.solvers import GpuSolver, Solver, SolverSpec


def in_process[Job, Result](
    work: Work[Job, Result], solver: SolverSpec, jobs: Iterator[Job], count: int
) -> Results[Result]:
    """Run the jobs here. This `Executor` needs no Ray, and has no time-out or retry."""
    with closing(solver.build()) as built:
        yield from run_jobs(work, built, jobs, solver)


def run_jobs[Job, Result](
    work: Work[Job, Result], solver: Solver, jobs: Iterator[Job], spec: SolverSpec
) -> Results[Result]:
    """Run the jobs on a solver that has already been built from `spec`."""
    if not isinstance(solver, GpuSolver):
        for job in jobs:
            yield from attempt(work, solver, job)
        return
    width = max(1, work.estimate(spec).at_once)
    running: set[Future[list[Result]]] = set()
    # Each run limits BLAS too, but runs that end out of order would restore the wrong number.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(width) as pool:
        while True:
            for job in islice(jobs, width - len(running)):
                running.add(pool.submit(attempt, work, solver, job))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield from future.result()

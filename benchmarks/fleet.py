"""How busy the fleet keeps its workers, what each job costs the driver, and a million rows.

python benchmarks/fleet.py [busy dispatch thousand million cpu]
"""

import asyncio
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import ray

TESTS = Path(__file__).parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "plugins")]
os.environ["PYTHONPATH"] = os.pathsep.join([str(TESTS / "plugins"), os.getenv("PYTHONPATH", "")])

import metafarm  # noqa: E402
from helpers import scripted_study  # noqa: E402
from metafarm.common.storage import Folder  # noqa: E402
from metafarm.dataset import Row  # noqa: E402
from metafarm.fleet import Fleet, connect, pool  # noqa: E402
from metafarm.fleet.worker import Answer  # noqa: E402
from metafarm.jobs.rows import Rows  # noqa: E402
from metafarm.run.generate import generate  # noqa: E402
from metafarm.solvers import SolverSpec  # noqa: E402


class Measured(Exception):
    """Ends a run before its jobs run out, and so before its batches shrink."""


def steady(folder, study, executor, first, last):
    """Measure rows a second, and the driver's CPU seconds for each, from row `first` to `last`."""
    study, seen = metafarm.load_study(study), []

    def watch(progress):
        if progress.written == (last if seen else first):
            seen.append((progress.written, time.perf_counter(), time.process_time()))
            if len(seen) == 2:
                raise Measured

    points, spec = np.linspace(0, 800, 10 * last)[:, None], SolverSpec("scripted", study.settings())
    with suppress(Measured):
        generate(study, spec, points, Folder.at(folder), executor, watch)
    rows, wall, cpu = np.subtract(seen[1], seen[0])
    return rows / wall, cpu / rows


def busy(folder):
    for workers in (2, 16):
        study, fleet = scripted_study(200), Fleet(workers=workers)
        rate, cpu = steady(folder / str(workers), study, fleet, 150 * workers, 300 * workers)
        print(
            f"{workers} workers, 0.2 s jobs: {rate * 0.2 / workers:.1%} busy; "
            f"driver {cpu * 1e3:.2f} ms a job"
        )


def dispatch(folder):
    rate, cpu = steady(folder, scripted_study(), Fleet(workers=2), 10_000, 50_000)
    print(f"Jobs that do nothing: {rate:,.0f} a second; driver {cpu * 1e6:.0f} us a job")


@ray.remote(num_cpus=0, max_concurrency=10_000)
class ManyWorkers:
    """Answers for many workers from one process. Each waits for its jobs' time, call by call."""

    def __init__(self, work, job_seconds):
        self.work, self.rng = work, np.random.default_rng(0)
        self.job_seconds, self.turns = job_seconds, defaultdict(asyncio.Lock)

    async def start(self):
        return ray.get_runtime_context().get_node_id()

    async def run(self, worker, jobs, _):
        jobs, study = pickle.loads(jobs), self.work.study
        seconds = len(jobs) * self.job_seconds
        async with self.turns[worker]:
            await asyncio.sleep(seconds)
        shape = len(study.outputs), len(jobs), len(study.light.wavelengths)
        values = self.rng.random(shape, np.float32).swapaxes(0, 1)  # as hard to compress as any
        rows = [
            Row(job.point, dict(zip(study.outputs, own, strict=True)), True, self.job_seconds, 0.0)
            for job, own in zip(jobs, values, strict=True)
        ]
        return pickle.dumps(Answer(len(jobs), self.work.pack(rows), seconds, None))

    async def stop(self):
        pass


def thousand(folder, workers=1000, seconds=0.2):
    """The real driver, from planning to Parquet, against 1,000 workers that share one process.

    The calls go through Ray at their real rate and size. What is left out is the upkeep of 1,000
    connections, and any delay of a network.
    """
    with connect():
        for wavelengths in (2, 101):
            study = scripted_study()
            study["light"] |= {"wavelengths": {"min": 2000, "max": 3000, "points": wavelengths}}
            host, numbers = ManyWorkers.remote(Rows(metafarm.load_study(study)), seconds), count()

            def start_actor(_, host=host, numbers=numbers):
                run = SimpleNamespace(remote=partial(host.run.remote, next(numbers)))
                start = SimpleNamespace(remote=lambda *_: host.start.remote())
                return SimpleNamespace(start=start, run=run, stop=host.stop)

            with (
                patch.object(pool, "start_actor", start_actor),
                patch.object(pool, "live_nodes", lambda: [{"CPU": workers}]),
                patch.object(ray, "kill", lambda actor: None),
            ):
                rate, cpu = steady(folder / str(wavelengths), study, Fleet(), 30_000, 130_000)
            ray.kill(host)
            print(
                f"{workers:,} emulated workers, {seconds} s jobs, {wavelengths} wavelengths: "
                f"{rate * seconds / workers:.1%} busy; driver {cpu * 1e6:.0f} us a job, "
                f"{cpu * rate:.0%} of a core"
            )


def million(folder):
    study = metafarm.load_study(scripted_study())
    spec, values = SolverSpec("scripted"), dict.fromkeys(study.outputs, np.zeros(2, np.float32))
    points, process = np.linspace(0, 800, 1_000_000)[:, None], psutil.Process()
    marks, memory = [], []

    def instant(work, solver, jobs, count):
        marks.append(time.perf_counter())
        for at, job in enumerate(jobs):
            if at % 100_000 == 0:
                memory.append(process.memory_info().rss >> 20)
            yield Row(job.point, values, True, 0.0, 0.0)

    began = time.perf_counter()
    generate(study, spec, points, Folder.at(folder), instant)
    written = time.perf_counter()
    generate(study, spec, points, Folder.at(folder), instant)
    resumed = time.perf_counter()
    rows = len(metafarm.open_dataset(folder).table())
    print(
        f"{rows:,} rows in {len(list(folder.glob('*.parquet')))} shards: "
        f"plan {marks[0] - began:.1f} s, "
        f"write {written - marks[0]:.0f} s, resume {resumed - written:.1f} s, "
        f"read {time.perf_counter() - resumed:.1f} s; MB at each tenth: {memory}"
    )


def cpu(folder):
    """The dataset's `cpu_seconds` against the operating system's figures. Run nothing else."""
    code = (
        "from metafarm import load_study; from metafarm.run.generate import *;"
        "from metafarm.study.sampling import sample; s = load_study('absorber');"
        f"generate(s, SolverSpec(), sample(s.space, 60), Folder.at('{folder / 'alone'}'))"
    )
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", code], check=True)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    print(f"One process: rows say {metafarm.summarise(folder / 'alone').cpu_seconds:.1f} s", end="")
    print(f", the OS {used:.1f} s")
    busy_before = sum(psutil.cpu_times()[:3])  # user, nice and system
    said = metafarm.simulate("absorber", folder / "fleet", samples=300).cpu_seconds
    used = sum(psutil.cpu_times()[:3]) - busy_before
    print(f"On Ray: rows say {said:.1f} s, the whole machine used {used:.1f} s")


CASES = {"busy": busy, "dispatch": dispatch, "thousand": thousand, "million": million, "cpu": cpu}
if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](Path(scratch))

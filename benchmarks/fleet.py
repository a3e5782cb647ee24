"""How busy the fleet keeps its workers, how many jobs one driver feeds, and a million rows.

python benchmarks/fleet.py [busy dispatch million cpu]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

TESTS = Path(__file__).parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "plugins")]
os.environ["PYTHONPATH"] = str(TESTS / "plugins")

import metafarm  # noqa: E402
from helpers import scripted_study  # noqa: E402
from metafarm.common.storage import Folder  # noqa: E402
from metafarm.dataset import Row  # noqa: E402
from metafarm.run.generate import generate  # noqa: E402
from metafarm.solvers import SolverSpec  # noqa: E402


def steady(folder, milliseconds, samples, workers):
    """Rows a second and the driver's CPU seconds for each, once all the workers have started."""
    seen = []

    def watch(progress):
        seen.append((progress.written, time.perf_counter(), time.process_time()))

    study = scripted_study(milliseconds)
    metafarm.simulate(
        study, folder, samples=samples, solver="scripted", workers=workers, watch=watch
    )
    first, last = (next(s for s in seen if s[0] >= share * samples) for share in (0.3, 0.95))
    rows, wall, cpu = np.subtract(last, first)
    return rows / wall, cpu / rows


def busy(folder):
    for workers in (2, 8):
        rate, cpu = steady(folder / str(workers), 200, 100 * workers, workers)
        print(
            f"{workers} workers, 0.2 s jobs: {rate * 0.2 / workers:.1%} busy; "
            f"driver {cpu * 1e3:.1f} ms a job"
        )


def dispatch(folder):
    rate, cpu = steady(folder, 0, 40_000, 2)
    print(f"Jobs that do nothing: {rate:,.0f} a second; driver {cpu * 1e3:.2f} ms a job")


def million(folder):
    study = metafarm.load_study(scripted_study())
    spec, values = SolverSpec("scripted"), dict.fromkeys(study.outputs, np.zeros(2, np.float32))
    points, process = np.linspace(0, 800, 1_000_000)[:, None], psutil.Process()
    marks, memory = [], []

    def instant(study, solver, jobs, count):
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


CASES = {"busy": busy, "dispatch": dispatch, "million": million, "cpu": cpu}
if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](Path(scratch))

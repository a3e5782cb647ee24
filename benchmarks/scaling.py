"""Throughput as test hosts are added to a cluster, with a solver that only waits. Run it as root.

python benchmarks/scaling.py
"""

import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "plugins")]

from hosts.lab import Lab  # noqa: E402

HOSTS, CORES, JOB_SECONDS, JOBS_PER_CORE = (1, 2, 4, 8), 2, 0.5, 100
MEASURE = """
import time, metafarm, numpy
from helpers import scripted_study
seen, began = [], time.perf_counter()
metafarm.simulate(
    scripted_study({milliseconds}), "rows-{jobs}", samples={jobs}, solver="scripted",
    address="auto", watch=lambda progress: seen.append((progress.written, time.perf_counter())),
)
whole = {jobs} / (time.perf_counter() - began)
rows, seconds = numpy.transpose([s for s in seen if 0.4 * {jobs} <= s[0] <= 0.9 * {jobs}])
result = numpy.polyfit(seconds, rows, 1)[0], whole
"""

with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
    head, workers = lab.add("head"), []
    head.start_head()
    print(f"Each host has {CORES} workers, and each job waits {JOB_SECONDS} s.")
    print("hosts  steady rows/s  of linear  of the ideal  whole command, rows/s")
    for count in HOSTS:
        while len(workers) < count:
            workers.append(lab.add(f"host{len(workers)}"))
            workers[-1].join(head, CORES)
        jobs = count * CORES * JOBS_PER_CORE
        steady, whole = head.evaluate(MEASURE.format(milliseconds=1000 * JOB_SECONDS, jobs=jobs))
        if count == 1:
            one = steady
        linear, ideal = steady / (count * one), steady * JOB_SECONDS / (count * CORES)
        print(f"{count:5}  {steady:13.2f}  {linear:9.1%}  {ideal:12.1%}  {whole:21.2f}", flush=True)

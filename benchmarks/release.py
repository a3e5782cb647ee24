"""Times the papers' cells on this checkout and on an earlier commit, side by side.

    python benchmarks/release.py COMMIT

Each version solves the same structures in a process of its own, in turn, and the least of several
rounds counts. Both processes have solved every structure once before, so no set-up is timed.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from common import header, row

ROOT = Path(__file__).parents[1]
ROUNDS = 2
CASES = [  # study, accuracy and structures
    ("absorber", "draft", 8),
    ("absorber", "standard", 2),
    ("pillar", "draft", 12),
    ("pillar", "standard", 6),
    ("nanofin", "draft", 6),
    ("nanofin", "standard", 2),
    ("double-ellipse", "standard", 6),
    ("dual-band", "draft", 1),
    ("macrocell-diameter", "draft", 1),
]
WORKER = """
import sys, time
from importlib import import_module
from metafarm import load_study
from metafarm.study.sampling import sample
for line in sys.stdin:
    name, accuracy, count = line.split()
    study = load_study(name)
    solver = import_module(sys.argv[1]).YeeSolver(study.settings(accuracy))
    points, began = sample(study.space, int(count)), time.process_time()
    found = [solver.solve(study.scene(point)).scattering["x"] for point in points]
    most = max((s.transmittance + s.reflectance).max() for s in found)
    print((time.process_time() - began) / len(points), most, flush=True)
"""


def start(farm):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(farm)}
    (engine,) = farm.glob("metafarm/solvers/**/yee")
    module = ".".join(engine.relative_to(farm).parts)
    return subprocess.Popen([sys.executable, "-c", WORKER, module], env=environment, **pipes)


def ask(worker, case):
    print(*case, file=worker.stdin, flush=True)
    return [float(word) for word in worker.stdout.readline().split()]


def main(commit):
    archive = subprocess.check_output(["git", "archive", commit, "farm"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        with start(Path(folder, "farm")) as old, start(ROOT / "farm") as new:
            header("Study", "Then, s", "Now, s", "Ratio", "Largest R + T then", "Now")
            for case in CASES:
                rounds = [(ask(old, case), ask(new, case)) for _ in range(1 + ROUNDS)][1:]
                then, now = map(min, zip(*rounds, strict=True))
                gains = (f"{found[1]:.3f}" for found in (then, now))
                row(f"{case[0]}, {case[1]}", then[0], now[0], now[0] / then[0], *gains)


if __name__ == "__main__":
    main(*sys.argv[1:])

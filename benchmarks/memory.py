"""The peak memory of the commands that read or write large files, at several sizes.

Usage: python benchmarks/memory.py [STRUCTURES ...]

Each structure has the gallery pillar's wavelengths. Each command runs in a process of its own.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = Path(__file__).parent.parent.resolve() / "gallery" / "pillar" / "model"
MAIN = "from metafarm.cli import main; main()"


def prepare(count):
    """Write a long table of the model's predictions, the same as a dataset, and their points."""
    import numpy as np
    import pandas as pd
    import yaml

    import metafarm
    from metafarm.common.storage import Folder
    from metafarm.dataset import Row, open_writer
    from metafarm.dataset.schema import Header
    from metafarm.solvers import SolverSpec
    from metafarm.study.sampling import sample

    model = metafarm.load_surrogate(MODEL)
    study, names = model.study, list(model.study.spec.parameters)
    Path("study.yaml").write_text(yaml.safe_dump(study.spec.model_dump(mode="json")))
    points = sample(study.space, count, "random", 1).round(4)
    spectra = study.split(model.evaluate(points)[0])
    with open_writer(Folder.at("test"), Header(study, SolverSpec("imported"), 1)) as writer:
        for at, point in enumerate(points):
            writer.add(Row(point, {name: own[at] for name, own in spectra.items()}, True, 0, 0))
    band = pd.DataFrame({"wavelength": np.array(study.light.wavelengths).round(4)})
    sweep = pd.DataFrame(points, columns=names).merge(band, how="cross")
    sweep["transmittance_x"] = spectra["transmittance_x"].ravel()
    sweep.to_csv("sweep.csv", index=False)
    pd.DataFrame(points, columns=names).to_csv("points.csv", index=False)
    size = Path("sweep.csv").stat().st_size / 1e6
    print(f"\n{count:,} structures of {study.output_count:,} values;", end=" ")
    print(f"the table has {len(sweep):,} lines and {size:.0f} MB", flush=True)


def measure(*words):
    process = subprocess.Popen([sys.executable, "-c", MAIN, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    result = f"{usage.ru_maxrss / 1024:6.0f} MB {usage.ru_utime + usage.ru_stime:6.1f} CPU s"
    print(f"  {words[0]:9}{'failed' if status else result}", flush=True)


if __name__ == "__main__":
    for count in [*map(int, sys.argv[1:])] or [300, 3000, 30_000]:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            # This process stays small, since a child's peak starts from its parent's size.
            child = multiprocessing.get_context("fork").Process(target=prepare, args=(count,))
            child.start()
            child.join()
            measure("import", "sweep.csv", "--study", "study.yaml", "--out", "imported")
            measure("export", "test", "--out", "test.npz")
            measure("evaluate", str(MODEL), "--test", "test")
            measure("predict", str(MODEL), "--points", "points.csv", "--out", "predicted.parquet")
            os.chdir(MODEL)

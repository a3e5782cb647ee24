"""Wall time of the commands.

    python benchmarks/commands.py --small-jobs    # only the first table, in about three minutes
    python benchmarks/commands.py

The first table has the small jobs and the demo, beside their targets. The second has each command
and its function, on a small input and on one ten times as large. The functions run in this process,
after their imports.
"""

import argparse
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import yaml

import metafarm
from common import HERE, header, row
from metafarm.common.scratch import scratch_folder

GALLERY, PROGRAM = HERE.parent / "gallery", Path(sys.executable).with_name("metafarm")
SHAPE = {"type": "ellipse", "size": ["a", "b"], "material": "film"}
STUDY = {
    "name": "holes",
    "unit": "nm",
    "parameters": {"a": {"min": 150, "max": 420}, "b": {"min": 120, "max": 380}},
    "materials": {"film": {"n": 2.4}, "glass": {"n": 1.45}},
    "cell": {
        "period": [500, 500],
        "below": "glass",
        "layers": [{"thickness": 420, "shapes": [SHAPE]}],
    },
    "light": {"from": "below", "wavelengths": {"min": 800, "max": 1100, "points": 31}},
}
FUNCTIONS = {
    "new": "new_study",
    "materials": "search_materials",
    "import": "import_dataset",
    "export": "export_dataset",
    "info": "summarise",
    "design tolerance": "sweep_tolerance",
    "doctor": "diagnose",
    "design angles": "sweep_angles",
    "design parts": "sweep_parts",
    "design fields": "draw_fields",
}


SMALL_JOBS = {  # each with its target, in seconds
    "simulate pillar --samples 32 --accuracy draft --out rows": 4,
    "train rows --recipe quick --out quick-model": 10,
    "campaign holes.yaml --budget 16 --out small-campaign": 15,
}
DEMO_TARGET = 120


def small_jobs():
    """The median of three runs of each small job, and one run of the Makefile's demo."""

    def seconds(command):
        words = [PROGRAM, *shlex.split(command)]
        return timed(subprocess.run, words, check=True, capture_output=True)

    for study in ("pillar", "absorber"):  # compiles the kernels, if that is still to do
        seconds(f"simulate {study} --samples 1 --accuracy draft --out warm-{study}")
    header("command", "seconds", "target")
    for command, target in SMALL_JOBS.items():
        times = [seconds(command + suffix) for suffix in ("", "-2", "-3")]
        row(f"`{command.partition(' --out')[0]}`", float(np.median(times)), target)
    recipe = re.search(r"^demo:.*\n((?:\t.*\n)+)", (HERE.parent / "Makefile").read_text(), re.M)[1]
    spent = sum(map(seconds, re.findall(r"^\t\S+/metafarm (.*)", recipe, re.M)))
    error = json.loads(Path("runs/demo/summary.json").read_text())["rounds"][-1]["test_mse"]
    row(f"`make demo`, to a test MSE of {error:.1e}", spent, DEMO_TARGET)


def cases(n, fresh):
    """Each command, with its arguments and its options. `n` is 1 or 10."""
    data, model, side = f"data-{n}", f"model-{n}", n**0.5
    arrays = {
        f"{name}s": GALLERY / f"macrocell-{name}" / "model" for name in ("diameter", "position")
    }
    yield "new", [fresh("yaml")], {}
    yield "doctor", [], {}
    yield "materials", ["TiO2"], {}
    yield "show", ["holes.yaml"], {"out": fresh("png")}
    yield "simulate", ["holes.yaml"], {"samples": 32 * n, "out": fresh(first=data)}
    yield "audit", [data], {"rows": n, "plot": fresh("png")}
    yield "train", [data], {"out": fresh(first=model)}
    yield "predict", [model], {"points": f"points-{n}.csv", "out": fresh("parquet")}
    yield "import", [f"sweep-{n}.csv"], {"study": "holes.yaml", "out": fresh(first=f"old-{n}")}
    yield "info", [f"old-{n}"], {}
    yield "export", [f"old-{n}"], {"out": fresh("csv")}
    yield "evaluate", ["model-1"], {"test": f"fresh-{n}", "out": fresh()}
    yield "invert", ["inverse"], {"wanted": f"phases-{n}.csv", "out": fresh("parquet")}
    yield "compare", [data], {"recipes": ["quick"], "seeds": n, "out": fresh()}
    yield "tune", [data], {"trials": n, "effort": 0.1, "out": fresh()}
    yield "campaign", ["holes.yaml"], {"budget": 16 * n, "out": fresh()}
    yield "design best", [model], {"accuracy": "draft", "out": fresh(first=f"best-{n}")}
    checks = {"accuracy": "draft", "solvers": ["yee"]}
    yield "design spectrum", [model, f"target-{n}.csv"], checks | {"out": fresh()}
    line = {"wavelength": 1250, "q": 30 * n, "out": fresh()}
    yield "design resonance", [GALLERY / "double-ellipse" / "model"], checks | line
    tilted = {"angles": [25], "wavelengths": 3 * n, "accuracy": "draft", "out": fresh()}
    yield "design angles", [f"best-{n}"], tilted
    yield "design parts", [f"parts-{n}.yaml"], {"out": fresh()}
    yield "design tolerance", [f"best-{n}"], {"out": fresh()}
    yield "design fields", [f"best-{n}"], {"out": fresh()}
    large = {"size": round(44 * side), "iterations": 20, "out": fresh()}
    yield "design hologram", ["text:Q"], arrays | large
    lens = {"diameter": 16_000 * side, "focal_length": 16_000 * side, "out": fresh()}
    yield "design metalens", [GALLERY / "nanofin" / "model"], lens
    grating = {"sites": round(3 * side), "iterations": 20, "errors": [5], "out": fresh()}
    yield "design deflector", [], arrays | grating
    array = {"size": round(20 * side), "levels": round(2 * side), "out": fresh()}
    yield "design dual-band", [GALLERY / "dual-band" / "model", ["text:Q", "text:7"]], array


def prepare():
    random = np.random.default_rng(0)
    for n in (1, 10):
        points = pd.DataFrame(random.uniform(200, 350, (10_000 * n, 2)), columns=["a", "b"])
        points.to_csv(f"points-{n}.csv", index=False)
        band = pd.DataFrame({"wavelength (nm)": np.linspace(800, 1100, 31)})
        sweep = points[: 1000 * n].merge(band, how="cross")
        sweep.assign(transmittance_x=random.random(len(sweep))).to_csv(
            f"sweep-{n}.csv", index=False
        )
        metafarm.simulate("holes.yaml", f"fresh-{n}", samples=16 * n, seed=1, accuracy="draft")
        phases = pd.DataFrame({"t_xx@950 (deg)": random.uniform(0, 360, 1000 * n)})
        phases.to_csv(f"phases-{n}.csv", index=False)
        band = np.linspace(800, 1100, 30 * n)
        target = pd.DataFrame({"wavelength (nm)": band, "value": np.sin(band / 100) ** 2})
        target.to_csv(f"target-{n}.csv", index=False)
        shapes = [SHAPE | {"size": [150, 300]}, SHAPE | {"type": "rectangle", "size": [400, 90]}]
        cell = STUDY["cell"] | {"layers": [{"thickness": 420, "shapes": shapes}]}
        light = STUDY["light"] | {"wavelengths": band.tolist()}
        parts = {"parameters": {}, "cell": cell, "light": light}
        Path(f"parts-{n}.yaml").write_text(yaml.safe_dump(STUDY | parts))
    Path("inverse.yaml").write_text("{base: quick, inverse: {phases: [t_xx], at: [950]}}")
    metafarm.train("fresh-10", "inverse", recipe="inverse.yaml")


def timed(function, *arguments, **options):
    began = time.monotonic()
    function(*arguments, **options)
    return time.monotonic() - began


def as_command(name, arguments, options):
    words = [PROGRAM, *name.split(), *np.hstack([[], *map(np.array, arguments)])]
    for key, value in options.items():
        flag = f"--{key.replace('_', '-')}"
        # An option that is given once for each value has a singular name.
        pairs = [(flag[:-1], one) for one in value] if isinstance(value, list) else [(flag, value)]
        words += itertools.chain(*pairs)
    return timed(subprocess.run, [*map(str, words)], check=True, capture_output=True)


def first_page(folder):
    """From starting the server to its answer."""
    command = [PROGRAM, "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stderr.readline())[0]
            urlopen(f"{url}/api/datasets/{folder}/rows").read()
        finally:
            server.terminate()


def as_function(name, arguments, options):
    function = getattr(metafarm, FUNCTIONS.get(name, re.sub("[ -]", "_", name)))
    if name == "doctor":  # it works as its findings are read
        return timed(list, function())
    return timed(function, *arguments, **options)


def every_command():
    numbers = itertools.count()

    def fresh(suffix=None, first=None):
        """A name for a result. Later commands read the `first` one."""
        return first if first and not Path(first).exists() else f"{next(numbers)}.{suffix or 'out'}"

    prepare()
    header("command", "small, s", "large, s", "its function: small, s", "large, s")
    runs = [(how, cases(n, fresh)) for how in (as_command, as_function) for n in (1, 10)]
    for name, *_ in cases(1, fresh):
        row(name, *(how(*next(listed)) for how, listed in runs))
    row("serve", *(timed(first_page, f"old-{n}") for n in (1, 10)), "", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time the commands.")
    parser.add_argument("--small-jobs", action="store_true", help="Only the first table.")
    only_small = parser.parse_args().small_jobs
    with scratch_folder() as scratch:
        os.chdir(scratch)
        Path("holes.yaml").write_text(yaml.safe_dump(STUDY))
        small_jobs()
        if not only_small:
            print()
            every_command()

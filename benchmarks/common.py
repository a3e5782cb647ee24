"""The structures that the benchmarks share, and how they reach the peers."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import yaml

from metafarm import load_study
from metafarm.run.conformance import cell_study
from metafarm.solvers import SolverSpec
from metafarm.solvers.fdtd.meep.install import environment, find_meep
from metafarm.solvers.settings import Settings
from metafarm.study.loading import BUILT_IN

HERE = Path(__file__).parent
FAMILIES = {
    "nanofin": {"period": 400, "height": 180, "n": 3.882, "substrate": 1.5, "wavelengths": [632]},
    "pillar": {"period": 400, "height": 600, "n": 3.48, "substrate": 1.444}
    | {"wavelengths": np.linspace(1100, 1600, 101).tolist()},
    "cylinder": {"period": 350, "height": 500, "n": 3.69, "substrate": 1.76, "wavelengths": [800]},
}


def pillar_study(case, polarizations="both"):
    shape = {key: case[key] for key in ("type", "size", "angle")} | {"material": "pillar"}
    layers = [{"thickness": case["height"], "shapes": [shape]}]
    period = (case["period"],) * 2
    study = cell_study(
        layers, case["wavelengths"], below="glass", period=period, polarizations=polarizations
    )
    return study | {"materials": {"pillar": {"n": case["n"]}, "glass": {"n": case["substrate"]}}}


def structure(family, size, kind="rectangle", angle=0):
    return FAMILIES[family] | {"type": kind, "size": list(size), "angle": angle}


def absorber(chromium="Cr/Rakic-BB"):
    study = yaml.safe_load((BUILT_IN / "absorber.yaml").read_text())
    study["materials"]["cr"] = {"library": chromium}
    return load_study(study)


def timed(study, point=None, solver="yee", threads=1, **settings):
    """A response, and the CPU seconds of all that a worker does for it, from the geometry on."""
    study = load_study(study)
    with closing(SolverSpec(solver, Settings(**settings)).build_on_cpu(threads)) as built:
        began = built.cpu_seconds()
        response = built.solve(study.scene(point))
        return response, built.cpu_seconds() - began


def warm_up():
    """Load the compiled kernels, which a worker does once and not for each structure."""
    timed(pillar_study(structure("cylinder", (100, 100))), accuracy="draft")


def peer(script, *arguments, given=None):
    """Run a peer on one core. fmmax and FDTDX need the Python that PEERS_PYTHON names."""
    python = (
        find_meep().python if "meep" in script else os.environ.get("PEERS_PYTHON", sys.executable)
    )
    core = {max(os.sched_getaffinity(0))}
    ran = subprocess.run(
        [python, HERE / "peers" / script, *map(str, arguments)],
        input=json.dumps(given),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        env=environment(),
        preexec_fn=lambda: os.sched_setaffinity(0, core),
    )
    return json.loads(ran.stdout.splitlines()[-1])


def rcwa(cases, terms):
    """Each structure's Jones matrices, and CPU seconds, from fmmax."""
    answers = peer("rcwa.py", given=[case | {"terms": terms} for case in cases])
    return [(np.array(a["re"]) + 1j * np.array(a["im"]), a["seconds"]) for a in answers]


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*titles):
    row(*titles)
    row(*["---"] * len(titles))

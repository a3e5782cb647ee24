"""Measures the Fourier modal solver against fmmax, `yee` and an earlier release, at equal error.

    python benchmarks/modal.py accuracy
    PEERS_PYTHON=/path/to/python python benchmarks/modal.py fmmax
    python benchmarks/modal.py fin
    python benchmarks/modal.py oblique
    python benchmarks/modal.py map --commit COMMIT

Times are CPU seconds on one thread, for both polarisations, from the geometry to the checked
answer. An error is the largest |Δt| in a Jones matrix, from this solver's answer with many more
terms. `accuracy` also shows how far those answers are from other codes'.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from common import header, pillar_study, rcwa, row, structure, timed, warm_up
from metafarm import load_study
from metafarm.solvers.rcwa import RcwaSolver
from metafarm.solvers.rcwa.spectrum import Spectrum
from metafarm.solvers.rcwa.truncation import problems
from metafarm.solvers.settings import ACCURACIES, Settings

ROOT = Path(__file__).parents[1]
MIRRORED_TERMS, TURNED_TERMS, OBLIQUE_TERMS = 2000, 1000, 600
FMMAX_TERMS = (100, 200, 350, 600)
RELEASED = """
import json, sys, time
import numpy as np
from metafarm import load_study
from metafarm.solvers.yee import YeeSolver
solver = YeeSolver()
for study in json.load(sys.stdin):
    scene, began = load_study(study).scene(), time.process_time()
    t = solver.solve(scene).jones()
    print(json.dumps([time.process_time() - began, t.real.tolist(), t.imag.tolist()]))
"""


def fins(seed, count):
    rng = np.random.default_rng([seed, 0])
    return [structure("nanofin", rng.uniform(40, 360, 2).tolist()) for _ in range(count)]


def pillars(seed, count):
    """Turned rectangles and ellipses, each at one wavelength."""
    rng, kinds = np.random.default_rng([seed, 1]), ["rectangle", "ellipse"]
    return [
        structure("pillar", rng.uniform(100, 280, 2).tolist(), kinds[at % 2], rng.uniform(0, 90))
        | {"wavelengths": [rng.uniform(1100, 1600)]}
        for at in range(count)
    ]


def converged(study, terms, indices=slice(None)):
    """The Jones matrices with this many terms, with each wavelength solved on its own."""
    scene = load_study(study).scene().lit_from_below()
    omega = scene.light.omega[indices]
    found = Spectrum(next(problems(scene, Settings(terms=terms))), omega, 0).at(omega)
    return np.stack([found[name].t for name in "xy"], axis=2)


@cache
def _truth(text):
    case = json.loads(text)
    return converged(pillar_study(case), TURNED_TERMS if case["angle"] else MIRRORED_TERMS)


def error(case, jones):
    return abs(jones - _truth(json.dumps(case))).max()


def measure(cases, solver, accuracy):
    """Each structure's error, CPU seconds, and whether it converged, as [structure, 3]."""
    results = [timed(pillar_study(case), solver=solver, accuracy=accuracy) for case in cases]
    pairs = zip(cases, results, strict=True)
    return np.array([(error(c, r.jones()), seconds, r.converged) for c, (r, seconds) in pairs])


def seconds_at(wanted, errors, seconds):
    """The time that a solver needs for an error, from a power law through its measured ladder."""
    return float(np.exp(np.polyval(np.polyfit(np.log(errors), np.log(seconds), 1), np.log(wanted))))


def accuracy(options):
    header(
        "Structures",
        "Accuracy",
        "Median error",
        "90%",
        "Largest",
        "Not converged",
        "Median s",
        "Mean s",
    )
    for name, cases in (
        ("fins", fins(options.seed, 2 * options.count)),
        ("pillars", pillars(options.seed, options.count)),
    ):
        for level in ACCURACIES:
            errors, seconds, ok = measure(cases, "rcwa", level).T
            spread = np.percentile(errors, [50, 90, 100]).tolist()
            row(
                f"{len(cases)} {name}",
                level,
                *spread,
                int((ok == 0).sum()),
                np.median(seconds),
                seconds.mean(),
            )
    known = json.loads((ROOT / "tests" / "solvers" / "rcwa.json").read_text())["cases"]
    misses = []
    for c in (c for c in known if c["family"] == "nanofin"):
        right = [[complex(*c["t"][a + b]) for b in "xy"] for a in "xy"]
        misses.append(error(structure("nanofin", c["size_nm"]), np.array(right)))
    print(
        f"\nOn {len(misses)} fins, the answers with {MIRRORED_TERMS} terms differ from those of "
        f"Li's rule with 2,809 terms by a median of {np.median(misses):.2g}, and by at most "
        f"{max(misses):.2g}."
    )


def fmmax(options):
    header("Structures", "Solver", "Median error", "Median s", "fmmax at that error, over rcwa")
    for name, cases in (
        ("fins", fins(options.seed, options.count)),
        ("pillars", pillars(options.seed, options.count)),
    ):
        ours, ladder = np.median(measure(cases, "rcwa", "standard"), axis=0), []
        for terms in FMMAX_TERMS:
            answers = zip(cases, rcwa(cases, terms), strict=True)
            ladder.append(
                np.median([(error(c, t), seconds) for c, (t, seconds) in answers], axis=0)
            )
            row(name, f"fmmax, {terms} terms", *ladder[-1], "")
            if ladder[-1][0] < ours[0] and len(ladder) > 1:
                break
        row(name, "rcwa", *ours[:2], seconds_at(ours[0], *np.transpose(ladder[-2:])) / ours[1])


def fin(options):
    cases = fins(options.seed, options.count)
    header("Solver", "Accuracy", "Median error", "Largest", "Median s", "Mean s")
    for solver in ("yee", "rcwa"):
        for level in ACCURACIES[:2]:
            errors, seconds, _ = measure(cases, solver, level).T
            row(solver, level, np.median(errors), errors.max(), np.median(seconds), seconds.mean())


def lossy_cell(rng):
    """An absorbing elliptical pillar, over 61 wavelengths at an angle of 10° to 40°."""
    case = structure("cylinder", rng.uniform(120, 240, 2).tolist(), "ellipse")
    study = pillar_study(case | {"height": 200, "wavelengths": np.linspace(700, 1000, 61).tolist()})
    study["materials"] = {"pillar": {"n": 3.7, "k": 0.05}, "glass": {"n": 1.5}}
    study["light"]["angle"] = rng.uniform(10, 40)
    return study


def oblique(options):
    rng = np.random.default_rng([options.seed, 2])
    studies, judged = [lossy_cell(rng) for _ in range(options.dear)], np.arange(5, 61, 17)
    truths = [converged(study, OBLIQUE_TERMS, judged) for study in studies]
    header("Solver", "Accuracy", "Median error", "Largest", "Median s")
    for solver in ("yee", "rcwa"):
        for level in ACCURACIES[:2]:
            results = [timed(study, solver=solver, accuracy=level) for study in studies]
            found = np.array([response.jones()[judged] for response, _ in results])
            errors = abs(found - truths).max(axis=(2, 3))
            row(solver, level, np.median(errors), errors.max(), np.median([s for _, s in results]))


def angle_map(options):
    """A pillar at 41 angles and 101 wavelengths. The earlier release solves only some angles."""
    rng = np.random.default_rng([options.seed, 3])
    case = structure("pillar", rng.uniform(150, 280, 2).tolist(), "ellipse")
    study = pillar_study(case)
    studies = [study | {"light": study["light"] | {"angle": angle}} for angle in range(41)]
    sampled = np.linspace(0, 40, 2 * options.dear + 1)[1::2].round().astype(int)
    judged = np.arange(5, 101, 18)
    truths = [converged(studies[at], OBLIQUE_TERMS, judged) for at in sampled]

    def report(name, seconds, jones):
        errors = abs(np.array(jones)[:, judged] - truths).max(axis=(2, 3))
        row(name, seconds, np.median(errors), errors.max())

    header("Solver", "CPU s for the map", "Median error", "Largest")
    for level in ACCURACIES:
        scene, solver = load_study(study).scene(), RcwaSolver(Settings(accuracy=level))
        lights, began = [replace(scene.light, angle=a) for a in range(41)], time.process_time()
        found = [solver.solve(replace(scene, light=light)).jones() for light in lights]
        report(f"rcwa, {level}", time.process_time() - began, [found[at] for at in sampled])

    archive = subprocess.check_output(["git", "archive", options.commit, "farm"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        # The first study only loads the kernels.
        first = study | {"light": study["light"] | {"angle": 5, "wavelengths": [1500]}}
        given = json.dumps([first, *(studies[at] for at in sampled)])
        environment = os.environ | {"PYTHONPATH": str(Path(folder, "farm"))}
        said = subprocess.check_output(
            [sys.executable, "-c", RELEASED], input=given, env=environment, text=True
        )
    seconds, real, imaginary = map(
        np.array, zip(*map(json.loads, said.splitlines()[1:]), strict=True)
    )
    report(
        f"yee at {options.commit}, from {len(sampled)} angles",
        41 * seconds.mean(),
        real + 1j * imaginary,
    )


def main():
    parts = {"accuracy": accuracy, "fmmax": fmmax, "fin": fin, "oblique": oblique, "map": angle_map}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--count", type=int, default=20, help="Random fins, and random pillars.")
    parser.add_argument("--dear", type=int, default=3, help="Oblique cells, and sampled angles.")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--commit", default="4ec2253", help="The earlier release, for `map`.")
    options = parser.parse_args()
    if {"fin", "oblique"} & set(options.parts):
        warm_up()
    timed(pillar_study(structure("cylinder", (100, 100))), solver="rcwa")
    for name in options.parts:
        parts[name](options)
        print()


if __name__ == "__main__":
    main()

"""yee against plain MEEP and FDTDX, side by side, in CPU seconds with set-up included.

python benchmarks/speed.py [nanofin pillar absorber macrocell threads fdtdx start]
"""

import json
import subprocess
import sys
import time

import numpy as np

from common import HERE, absorber, header, peer, pillar_study, row, structure, timed, warm_up
from metafarm import load_study

REFERENCE = json.loads((HERE.parent / "tests" / "solvers" / "rcwa.json").read_text())["cases"]


def meep_seconds(report):
    stepping = (
        report.get("cpu_300fs_extrapolated_s") or report["cpu_setup_s"] + report["cpu_stepping_s"]
    )
    return stepping + report.get("cpu_normalisation_s", 0)


def compare(case, setting, theirs, ours):
    """Each side is (CPU seconds, error, cell-steps per second)."""
    row(
        case,
        setting,
        theirs[0],
        ours[0],
        f"{theirs[0] / ours[0]:.0f}x",
        theirs[1],
        ours[1],
        f"{ours[2] / theirs[2]:.0f}x",
    )


def pillars(family, resolution, sizes, exact, typical, steps=(None,)):
    theirs = []
    for size, t in zip(sizes, exact, strict=True):
        report = peer("meep_baseline.py", family, resolution, "--size", *size)
        found = np.array(report["t_real"]) + 1j * np.array(report["t_imag"])
        theirs.append(
            (meep_seconds(report), abs(found - t).max(), report["mcell_steps_per_s"] * 1e6)
        )
    for step in steps:
        first = timed(pillar_study(structure(family, sizes[0]), "x"), step=step)[1]
        print(f"A worker's first {family}, with its boundaries' design: {first:.3f} s")
        # One after another, as a worker takes them: starting a peer leaves this process cold.
        ours = []
        for size, t in zip(sizes, exact, strict=True):
            response, seconds = timed(pillar_study(structure(family, size), "x"), step=step)
            error = abs(response.scattering["x"].t[:, 0] - t).max()
            ours.append((seconds, error, response.cell_steps / seconds))
        sides = (np.transpose(theirs), np.transpose(ours))
        label = f"{family}, {step} nm" if step else family
        compare(
            label, f"{resolution} px/um", *((s.mean(), typical(e), r.mean()) for s, e, r in sides)
        )


def nanofin():
    """Every third fin of the RCWA reference. The error is the median |Δt|."""
    cases = [case for case in REFERENCE if case["family"] == "nanofin"][::3]
    exact = [complex(*case["t"]["xx"]) for case in cases]
    pillars("nanofin", 150, [case["size_nm"] for case in cases], exact, np.median)


def pillar():
    """The error is the structures' mean of the largest |Δt| in the band, against a 4 nm grid."""
    sizes = [(240, 160), *np.random.default_rng(2027).uniform(100, 280, (5, 2)).round(1).tolist()]
    runs = [
        timed(pillar_study(structure("pillar", s), "x"), accuracy="fine", step=4)[0] for s in sizes
    ]
    pillars(
        "pillar", 75, sizes, [run.scattering["x"].t[:, 0] for run in runs], np.mean, (None, 15.5)
    )


def absorber_case():
    """Design C, with MEEP's own Cr. The error is the mean |ΔA| against a 6 nm grid."""
    study, point = absorber("Cr/Rakic-LD"), np.array([50.0, 50, 90, 90, 200])

    def run(**options):
        response, seconds = timed(study, point, **options)
        return 1 - response.scattering["x"].reflectance, seconds, response.cell_steps / seconds

    report, exact = peer("meep_baseline.py", "absorber", 100), run(step=6)[0]
    error = abs(report["absorptance"] - exact).mean()
    theirs = (meep_seconds(report), error, report["mcell_steps_per_s"] * 1e6)
    for label, step in (("absorber", None), ("absorber, 16 nm", 16)):
        run(step=step)  # designs the absorbing boundaries, once for a whole study
        found, spent, rate = run(step=step)
        compare(label, "100 px/um", theirs, (spent, abs(found - exact).mean(), rate))
    adapter = run(solver="meep", step=10)[0]
    print(f"The MEEP adapter's error at 100 px/um: {abs(adapter - exact).mean():.3g}")


def macrocell_study():
    study = pillar_study(structure("cylinder", ("d", "d"), "ellipse"), "x")
    study["cell"]["array"] = {"shape": [9, 9], "readout": 100}
    return load_study(study | {"parameters": {"d": {"min": 100, "max": 240, "shape": [9, 9]}}})


def macrocell():
    """The error is the mean |Δfield| over the sites, against an 11 nm grid."""
    study, point = macrocell_study(), np.random.default_rng(0).uniform(100, 240, (9, 9)).T.ravel()

    def run(**options):
        response, seconds = timed(study, point, accuracy="draft", **options)
        return response.scattering["x"].field[0, 0], seconds, response.cell_steps / seconds

    report = peer("meep_baseline.py", "macrocell", 50)
    ours = {step: run(step=step) for step in (20, 18.5)}
    exact, adapter = run(step=11)[0], run(solver="meep", step=20)[0]
    theirs = (meep_seconds(report), abs(adapter - exact).mean(), report["mcell_steps_per_s"] * 1e6)
    for step, (found, spent, rate) in ours.items():
        label = f"9x9 macrocell, {step} nm"
        compare(label, "50 px/um", theirs, (spent, abs(found - exact).mean(), rate))


def threads():
    study = macrocell_study()
    point, walls = np.random.default_rng(0).uniform(100, 240, 81), []
    timed(study, point, threads=2, accuracy="draft", step=50)  # compiles the threaded kernel
    for count in (1, 2):
        began = time.perf_counter()
        timed(study, point, threads=count, accuracy="draft", step=20)
        walls.append(time.perf_counter() - began)
    print(f"A macrocell on two threads: {walls[0] / walls[1]:.2f} times as fast as on one")


def fdtdx():
    """Whole cells, with no symmetry. yee's time includes its set-up and post-processing."""
    study = pillar_study(structure("nanofin", (200, 100)), "x")
    for across in (40, 80):
        for _ in range(2):
            response, seconds = timed(study, step=400 / across, symmetry=False)
        planes, ours = 18 * across // 40 + 14, response.cell_steps / seconds
        theirs = peer("fdtdx_throughput.py", across, planes, 1000)["rate"]
        print(
            f"{across}x{across}x{planes}: yee {ours / 1e6:.0f}, "
            f"FDTDX {theirs / 1e6:.0f} M cell-steps/s, {ours / theirs:.1f}x"
        )


def start():
    code = "from metafarm.run.doctor import _try_solver; _try_solver('yee')"
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    print(f"A new process solves its first structure after {time.perf_counter() - began:.1f} s")


CASES = {"nanofin": nanofin, "pillar": pillar, "absorber": absorber_case, "macrocell": macrocell}
CASES |= {"threads": threads, "fdtdx": fdtdx, "start": start}
if __name__ == "__main__":
    warm_up()
    header(
        "Case",
        "MEEP's setting",
        "MEEP, s",
        "yee, s",
        "Speed-up",
        "MEEP's error",
        "yee's error",
        "Cell-steps/s",
    )
    for name in sys.argv[1:] or CASES:
        CASES[name]()

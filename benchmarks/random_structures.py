"""Solves random stacks and gratings through the public API, and judges them by another method.

    python benchmarks/random_structures.py [--draws 500] [--seed 1]
    python benchmarks/random_structures.py --time-stepping --draws 60 --max-seconds 5
    python benchmarks/random_structures.py --solver meep --draws 60 --max-seconds 20

A draw is right if R and T are within 0.02 of the reference at each of its four wavelengths. The
draws and the reference are in tests/solvers. Its answers are kept in runs/, so that other solvers
and settings can be judged on the same draws without waiting for them again.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import metafarm
from common import header, row
from metafarm.errors import InputError, SolverError, StudyError

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests" / "solvers"))
import reference_modal  # noqa: E402
from random_draws import TOLERANCE, as_study, draw, power_error, reference_powers  # noqa: E402

RIGHT, NOT_OK, REFUSED, WRONG = "right", "not `ok`", "refused", "wrong as `ok`"
UNSETTLED, SKIPPED, STOPPED = "`ok`, but the reference did not settle", "over the cap", "stopped"
OVERRUN = 20  # a draw is stopped once it has run for this many times the cap, by the clock


@dataclass
class Trial:
    verdict: str
    note: str = ""
    error: float = np.nan
    seconds: float = np.nan
    estimate: float = np.nan


def cached_reference(structure, folder):
    """The reference's [T, R] at each wavelength. A change to the reference renews the cache."""
    known = json.dumps(structure).encode() + Path(reference_modal.__file__).read_bytes()
    path = folder / f"{hashlib.sha256(known).hexdigest()[:20]}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(reference_powers(structure)))
    return json.loads(path.read_text())


def cpu_seconds():
    """This process's CPU time, with that of its finished children, such as MEEP."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def attempt(structure, options):
    how = {"solver": options.solver, "accuracy": options.accuracy}
    overrides = {"solver": {"time_stepping": True}} if options.time_stepping else {}
    try:
        study = metafarm.load_study(as_study(structure) | overrides)
        estimate = metafarm.show(study, **how).estimate.seconds
        if options.max_seconds and estimate > options.max_seconds:
            return Trial(SKIPPED, estimate=estimate)
        signal.setitimer(signal.ITIMER_REAL, OVERRUN * options.max_seconds)
        began = cpu_seconds()
        response = metafarm.solve(study, **how)
        seconds = cpu_seconds() - began
    except (StudyError, InputError) as error:
        return Trial(REFUSED, str(error))
    except SolverError as error:
        return Trial(NOT_OK, str(error))
    except TimeoutError:
        return Trial(STOPPED, estimate=estimate)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)

    reference = cached_reference(structure, options.cache)
    error = power_error(structure, response, reference)
    found = response.scattering[structure["polarization"]]
    if not response.converged:
        verdict = NOT_OK
    elif error > TOLERANCE or (found.transmittance + found.reflectance).max() > 1.005:
        verdict = WRONG
    else:
        verdict = RIGHT if all(reference) else UNSETTLED
    note = "" if all(reference) else f"no reference at {reference.count(None)} wavelengths"
    return Trial(verdict, note, error, seconds, estimate)


def report(trials):
    counts = Counter(trial.verdict for trial in trials)
    header("Outcome", "Draws", "Share")
    for verdict in (RIGHT, NOT_OK, REFUSED, WRONG, UNSETTLED, SKIPPED, STOPPED):
        if counts[verdict] or verdict not in (SKIPPED, STOPPED):
            row(verdict, counts[verdict], f"{counts[verdict] / len(trials):.1%}")
    solved = [trial for trial in trials if np.isfinite(trial.seconds)]
    if not solved:
        return
    ratios = np.array([trial.seconds / trial.estimate for trial in solved])
    figures = {
        "Error in R or T, of `ok` draws": [t.error for t in solved if t.verdict != NOT_OK],
        "CPU seconds": [trial.seconds for trial in solved],
        "CPU seconds over `show`'s estimate": ratios,
    }
    print()
    header("", "Least", "Median", "90%", "Largest")
    for name, values in figures.items():
        row(name, *np.percentile(values if len(values) else np.nan, [0, 50, 90, 100]).tolist())
    close = np.count_nonzero((ratios > 1 / 3) & (ratios < 3))
    print(f"\nThe estimate is within a factor of three for {close} of {len(solved)} draws.")


def stop(*_):
    raise TimeoutError


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=500, help="How many structures to draw.")
    parser.add_argument("--seed", type=int, default=1, help="More draws begin with the same ones.")
    parser.add_argument("--solver", default="yee")
    parser.add_argument("--accuracy", default="standard", choices=["draft", "standard", "fine"])
    parser.add_argument("--time-stepping", action="store_true", help="Make yee step in time.")
    parser.add_argument(
        "--max-seconds",
        type=float,
        default=0,
        help=f"Skip a draw that `show` puts above this, and stop one at {OVERRUN} times it.",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=ROOT / "runs" / "random-references",
        help="The folder that keeps the reference's answers.",
    )
    parser.add_argument("--verbose", action="store_true", help="List the right draws too.")
    options = parser.parse_args()
    signal.signal(signal.SIGALRM, stop)

    # The first solve of a process loads libraries and kernels, which a worker does only once.
    glass = {"layers": [(100, "air", [(0, 150, "silica")])], "period": 300, "angle": 0}
    attempt(draw(0, 0) | glass | {"below": "air", "above": "air"}, options)
    trials = []
    for number in range(options.draws):
        trials.append(trial := attempt(draw(options.seed, number), options))
        if options.verbose or trial.verdict not in (RIGHT, SKIPPED):
            print(
                f"Draw {number}: {trial.verdict}; error {trial.error:.2g}; {trial.seconds:.3g} s, "
                f"estimated {trial.estimate:.3g} s. {trial.note}",
                flush=True,
            )
    print()
    report(trials)


if __name__ == "__main__":
    main()

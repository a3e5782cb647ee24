"""Active learning against Sobol, replayed from rows that were simulated beforehand.

python benchmarks/active.py POOL TEST OUT --budget N [--drafts DRAFT_POOL K] [--strategies ...]

POOL must be in Sobol order. Each seed starts the sequence at another quarter of it. The rounds are
a campaign's own, with the same model and effort for every strategy; only Ray is left out.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

from common import header, row
from metafarm import open_dataset
from metafarm.generate import find_rows
from metafarm.plots import png
from metafarm.replay import Replay
from metafarm.storage import Folder
from metafarm.study.sampling import sample
from metafarm_training.active import rounds
from metafarm_training.active.campaign import Options, make_plan
from metafarm_training.active.record import RECORD, Record
from metafarm_training.report.figures import learning_curves
from metafarm_training.report.page import compare_curves
from metafarm_training.training import in_process


def curve(given, strategy, seed, drafts=0):
    pool, test = open_dataset(given.pool), open_dataset(given.test)
    study, points = pool.study, pool.points()
    ordered = sample(study.space, len(points))
    ordered = ordered[find_rows(ordered, points) >= 0]
    quarter = 1 << (len(ordered).bit_length() - 3)
    options = Options(
        budget=given.budget // (given.fewer if drafts else 1),
        effort=given.effort,
        rounds=given.rounds,
        drafts=drafts,
        accuracy=pool.header.solver.settings.accuracy,
        candidates=np.roll(ordered, -seed * quarter, axis=0),
    )
    folder = Folder.at(given.out) / f"{strategy}-{drafts}-{seed}"
    sources = [pool, test, *([open_dataset(given.drafts[0])] if drafts else [])]
    plan = replace(make_plan(study, folder, options), executor=Replay(sources))
    if not folder.has(RECORD):
        plan.simulate(test.points(), "test")
        Record(strategy, seed, len(test.points())).save(folder)
    record = Record.load(folder)
    while not plan.limits.reached(record):
        record = rounds.run_round(plan, in_process)
    return record.curve(given.output or study.main_output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("pool", "test", "out"):
        parser.add_argument(name)
    parser.add_argument("--budget", type=int, required=True)
    parser.add_argument("--strategies", nargs="+", default=["sobol", "variance", "lcmd", "top"])
    parser.add_argument("--drafts", nargs=2, help="a pool of drafts, and how many for each run")
    parser.add_argument("--fewer", type=int, default=8, help="accurate runs, with drafts")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--effort", type=float, default=0.25)
    parser.add_argument("--output")
    given = parser.parse_args()
    torch.set_num_threads(1)
    rounds.WARM_EFFORT = 1  # or the last round of a curve would be trained longer than the others
    seeds = range(given.seeds)
    curves = {name: [curve(given, name, seed) for seed in seeds] for name in given.strategies}
    if given.drafts:
        curves["drafts"] = [curve(given, "active", seed, int(given.drafts[1])) for seed in seeds]
    found = compare_curves(curves)
    keys = list(next(iter(found.values())))
    header("strategy", *keys)
    for name, figures in found.items():
        row(name, *(figures[key] for key in keys))
    output = given.output or open_dataset(given.pool).study.main_output
    Folder.at(given.out).write("curves.png", png(learning_curves(curves, output)))

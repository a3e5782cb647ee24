"""Active learning against Sobol.

python benchmarks/active.py POOL TEST OUT --budget N [--strategies ...] [--drafts K ROWS]

Rows that POOL or an earlier run has are replayed, at their recorded cost, and the others are
simulated. Each seed starts the Sobol sequence further on. The rounds are a campaign's own, with the
same model and effort for every strategy; only Ray is left out.

Solver time is compared only with --drafts. POOL must then have been simulated on this machine.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

from common import header, row
from metafarm import jobs, open_dataset
from metafarm.common.storage import Folder
from metafarm.formats.campaign import RECORD, Record
from metafarm.plots import png
from metafarm.run.replay import Replay
from metafarm.study.sampling import sample
from metafarm_training.campaigns import rounds
from metafarm_training.campaigns.options import Options, make_plan
from metafarm_training.campaigns.report import compare_curves
from metafarm_training.evaluation.figures import learning_curves
from metafarm_training.fitting.placement import in_process


def curve(given, sources, strategy, seed, drafts=0, budget=None):
    pool, test = sources[:2]
    ordered = sample(pool.study.space, len(pool.points()) if given.only_pool else 32_768)
    options = Options(
        budget=budget or given.budget,
        recipe=given.recipe,
        effort=given.effort,
        rounds=given.rounds,
        drafts=drafts,
        accuracy=pool.header.solver.settings.accuracy,
        candidates=np.roll(ordered, -seed * given.budget, axis=0),
    )
    folder, study = Folder.at(given.out) / f"{strategy}-{drafts}-{seed}", pool.study
    plan = replace(make_plan(study, folder, options), executor=Replay(sources, jobs.in_process))
    if not folder.has(RECORD):
        plan.simulate(test.points(), "test")
        Record(strategy, seed, len(test.points())).save(folder)
    record = Record.load(folder)
    while not plan.limits.reached(record):
        record = rounds.run_round(plan, in_process)
    sources += [open_dataset(folder / name) for name in ("dataset", "draft")[: 1 + bool(drafts)]]
    return record.curve(given.output or study.main_output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("pool", "test", "out"):
        parser.add_argument(name)
    parser.add_argument("--budget", type=int, required=True)
    parser.add_argument("--strategies", nargs="+", default=["sobol", "variance", "lcmd", "top"])
    parser.add_argument("--drafts", nargs=2, type=int, help="for each accurate run, and those runs")
    parser.add_argument("--only-pool", action="store_true", help="pick among POOL's Sobol points")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--effort", type=float, default=0.25)
    parser.add_argument("--output")
    given = parser.parse_args()
    torch.set_num_threads(1)
    rounds.EARLY_EFFORT = 1  # or the last round of a curve would be trained longer than the others
    seeds, sources = range(given.seeds), [open_dataset(given.pool), open_dataset(given.test)]
    curves = {name: [curve(given, sources, name, n) for n in seeds] for name in given.strategies}
    if given.drafts:
        curves["drafts"] = [curve(given, sources, "active", n, *given.drafts) for n in seeds]
    found = compare_curves(curves)
    cost = "solver_cpu_seconds" if given.drafts else "rows"
    keys = ["test_mse", "lowest", "highest", f"share_of_sobol_{cost}"]
    header("strategy", *keys)
    for name, figures in found.items():
        row(name, *(figures.get(key) for key in keys))
    output = given.output or sources[0].study.main_output
    Folder.at(given.out).write("curves.png", png(learning_curves(curves, output, [cost])))

"""Runs campaigns on Ray Tune. Each campaign is a trial, and each of its rounds is a step."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import ray
from ray import tune

from metafarm.common.storage import Folder
from metafarm.errors import MetafarmError
from metafarm.fleet import Fleet
from metafarm.fleet.cluster import is_private, possible_nodes
from metafarm_training.campaigns.plan import Plan
from metafarm_training.campaigns.rounds import run_round
from metafarm_training.fitting.distributed import has_gpus, training_group
from metafarm_training.fitting.experiments import run_trials
from metafarm_training.fitting.placement import Fitter, choosing_fitter

CORES_PER_TRIAL = 4  # the cluster's cores for each campaign that runs at the same time


def run_campaigns(plans: dict[str, Plan], folder: Folder, watch: Callable[[], None] | None) -> None:
    """Run each plan to its end, several at once if the cluster has enough cores."""
    cores = int(sum(node["CPU"] for node in possible_nodes()))
    # Each campaign picks its points, and without a GPU also trains, on a core of this node.
    at_once = min(len(plans), max(1, cores // CORES_PER_TRIAL), os.process_cpu_count() or 1)
    # Where nobody else wants the cores, the solver's actors need not start anew in every round.
    keep_actors = at_once == 1 and is_private() and not has_gpus(1)
    plans = {name: replace(plan, overlap=cores > 2 or keep_actors) for name, plan in plans.items()}
    # A trial holds no CPU, or it would wait for ever for the cores of its own fleet. It stays on
    # this node, which can reach the campaign's folder.
    here = next(n for n in ray.nodes() if n["NodeID"] == ray.get_runtime_context().get_node_id())
    bundle = {name: 0.001 for name in here["Resources"] if name.startswith("node:")}
    trainable = tune.with_parameters(Rounds, plans=plans, keep_actors=keep_actors)
    run_trials(
        tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
        {"campaign": tune.grid_search(list(plans))},
        tune.TuneConfig(max_concurrent_trials=at_once, reuse_actors=True),
        folder,
        watch,
    )


class Rounds(tune.Trainable):
    """A trial that runs one campaign. It needs no checkpoint: its state is in its folder."""

    def setup(self, config: dict[str, Any], plans: dict[str, Plan], keep_actors: bool) -> None:  # type: ignore[override]
        if keep_actors:
            fleet = Fleet(**vars(next(iter(plans.values())).executor), idle=[])
            plans = {name: replace(plan, executor=fleet) for name, plan in plans.items()}
        self.plans, self.plan, self.held = plans, plans[config["campaign"]], ExitStack()
        self.fitter: Fitter | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.plan = self.plans[new_config["campaign"]]
        return True

    def step(self) -> dict[str, Any]:
        try:
            if has_gpus(1):  # the GPU is released after each fit, so that the solvers can use it
                with choosing_fitter(1, None) as fitter:
                    record = run_round(self.plan, fitter)
            else:
                # One group does every fit, and starts while the first points are simulated.
                self.fitter = self.fitter or self.held.enter_context(
                    training_group(1, None, own_cores=False)
                )
                record = run_round(self.plan, self.fitter)
        except MetafarmError as error:
            return {"done": True, "refusal": str(error)}
        last = record.curve(self.plan.header.study.main_output)[-1]
        return last | {"done": self.plan.is_finished(record)}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        return None

    def cleanup(self) -> None:
        self.held.close()

"""`tune`: searches for a recipe's best settings on Ray Tune, judged on the validation rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import yaml
from ray import tune as ray_tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from metafarm.common.arrays import Integers, Real
from metafarm.common.progress import progress_bar
from metafarm.common.ranges import require_in_range
from metafarm.common.storage import Folder, Location, as_json
from metafarm.errors import InputError
from metafarm.fleet.cluster import connect
from metafarm_training.data.examples import Datasets, Shard, open_examples
from metafarm_training.fitting.distributed import has_gpus
from metafarm_training.fitting.experiments import LOGS, run_trials
from metafarm_training.fitting.loop import MEMORY_MB, Diverged, Task, fit
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.fitting.search_space import default_space, read_space, setting, with_settings
from metafarm_training.fitting.train import plan_task
from metafarm_training.models.loading import kind_of, load_model
from metafarm_training.recipes.recipe import DEFAULT_RECIPE, RecipeSource, load_recipe

FORMAT_VERSION = 1
TRIALS, BEST = "trials.json", "recipe.yaml"
GRACE = 5  # validations before a trial may be stopped


def tune(
    datasets: Datasets,
    out: Location,
    *,
    recipe: RecipeSource = DEFAULT_RECIPE,
    space: Mapping[str, Any] | str | PathLike[str] | None = None,
    trials: int = 16,
    effort: float = 1.0,
    start: Location | None = None,
    seed: int = 0,
    address: str | None = None,
    watch: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """Search for a recipe's best settings on Ray Tune, and stop poor trials early.

    The first trial is the recipe as it stands. Trials are judged on the validation rows, and the
    best is written to `out/recipe.yaml`, which `train` takes as its recipe.

    Args:
        datasets: The datasets to learn from, as folders or URLs. They must have the same study,
            solver and accuracy.
        out: The folder for `recipe.yaml`, `trials.json` and TensorBoard's logs, or
            s3://bucket/prefix.
        recipe: A recipe file, or a built-in recipe's name. `default` is chosen to suit the study.
        space: A YAML file (from Python, also a dictionary) of the settings to vary, such as
            `stages.0.learning_rate`. Each has a list of choices, or a `{min, max}` range that is
            searched on a log scale. By default the learning rates, batch sizes and weight decays
            vary, and the network's width and depth.
        trials: How many combinations of settings to try.
        effort: A factor on the recipe's training steps and epochs.
        start: A model whose weights every trial begins from.
        seed: The seed of the settings that are tried, and of the first weights.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        watch: A function without arguments that is called now and then while the trials run.

    Returns:
        The content of `trials.json`. `trials` lists each trial's `settings`, `validation_mse` (None
        if it was stopped early) and `seconds`, and `best` is the one with the lowest error.
    """
    require_in_range(trials=trials, effort=effort, seed=seed)
    examples, folder = open_examples(datasets), Folder.at(out)
    base = load_recipe(recipe, examples.study).scaled(effort)
    settings = base.model_dump(mode="json")
    ranges = default_space(base) if space is None else read_space(space, settings)
    # Every trial gets the rows through Ray, so a large dataset is thinned to what memory allows.
    copies = 1 + len(examples.twins)
    most = max(
        16, int((base.memory_mb or MEMORY_MB) * 2**20 / (4 * copies * examples.study.output_count))
    )
    examples = examples.take(slice(None, None, math.ceil(max(1, len(examples)) / most)))
    task = plan_task(examples, base, seed, load_model(start) if start else None)
    folder.require_own(TRIALS, BEST)
    if not folder.has(TRIALS):
        folder.require_empty("a search", besides=[LOGS])
    rows = {}
    for number, shard in enumerate(task.examples.shards):
        places = np.unique(task.examples.origins[task.examples.origins[:, 0] == number, 1])
        if len(places):
            rows[shard.name] = places, shard.read(list(task.examples.study.outputs), places)
    first = {key: setting(settings, key) for key in ranges}
    with progress_bar(f"searching {trials} trials"), connect(address):
        trainable = ray_tune.with_parameters(_trial, task=task, rows=rows)
        results = run_trials(
            ray_tune.with_resources(trainable, {"gpu": 1} if has_gpus(1) else {"cpu": 1}),
            {key: _domain(values) for key, values in ranges.items()},
            ray_tune.TuneConfig(
                num_samples=trials,
                reuse_actors=True,
                search_alg=BasicVariantGenerator([first], random_state=seed),
                scheduler=ASHAScheduler(
                    metric="validation_loss",
                    mode="min",
                    max_t=10**9,
                    grace_period=GRACE,
                    reduction_factor=2,
                ),
            ),
            folder,
            watch,
        )
    found: list[dict[str, Any]] = [
        {
            "settings": result.config,
            "validation_mse": (result.metrics or {}).get("validation_mse"),
            "seconds": (result.metrics or {}).get("seconds"),
        }
        for result in results
    ]
    complete = [trial for trial in found if trial["validation_mse"] is not None]
    if not complete:
        raise InputError("Every trial diverged. Search lower learning rates.")
    best = min(complete, key=lambda trial: trial["validation_mse"])
    chosen = with_settings(settings, best["settings"]).model_dump(
        mode="json", exclude_defaults=True
    )
    result = {
        "format_version": FORMAT_VERSION,
        "rows": len(examples),
        "best": best,
        "trials": found,
    }
    # trials.json is written first, since it is what marks recipe.yaml as metafarm's own file.
    folder.commit({TRIALS: as_json(result), BEST: yaml.safe_dump(chosen, sort_keys=False).encode()})
    return result


def _trial(config: dict[str, Any], task: Task, rows: dict[str, tuple[Integers, Real]]) -> None:
    """Fit one combination of settings. `rows` has each shard's row numbers and their outputs."""

    def read(shard: Shard, columns: list[str], places: Integers) -> Real:
        held, values = rows[shard.name]
        return values[held.searchsorted(places)]

    try:
        recipe = with_settings(task.recipe.model_dump(mode="json"), config)
        held: list[dict[str, float]] = []

        def report(metrics: dict[str, float]) -> None:
            # Reports lag by one, so that Tune cannot stop a trial that has done all of its work.
            if held:
                ray_tune.report(held.pop())
            held.append(metrics)

        fitted = fit(replace(task, recipe=recipe), TrainingProcess(read=read, report=report))
    except Diverged:
        return ray_tune.report({"validation_loss": math.inf})
    except InputError as error:
        return ray_tune.report({"refusal": str(error)})
    header = task.examples.header
    model = kind_of(recipe).assemble(header, recipe, fitted.weights, header.study.space.bounds, {})
    ray_tune.report(held.pop() | model.validated(fitted.validation).provenance)


def _domain(values: Any) -> Any:
    """Convert a list of choices, or a {min, max} range, to Ray Tune's form."""
    if isinstance(values, list):
        return ray_tune.choice(values)
    low, high = values["min"], values["max"]
    return (
        ray_tune.lograndint(low, high + 1)
        if isinstance(low, int)
        else ray_tune.loguniform(low, high)
    )

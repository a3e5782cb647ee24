"""`tune`: searches a recipe's settings on Ray Tune. It sees validation rows only."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import ValidationError
from ray import tune as ray_tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from metafarm.common.arrays import Integers, Real
from metafarm.common.errors import InputError, StudyError
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder, Location, as_json
from metafarm.fleet.cluster import connect
from metafarm.study.messages import explain, suggestion
from metafarm.study.yamlfile import read_yaml
from metafarm_training.data.examples import Datasets, Shard, open_examples
from metafarm_training.fitting.arguments import require_in_range
from metafarm_training.fitting.distributed import has_gpus
from metafarm_training.fitting.experiments import LOGS, run_trials
from metafarm_training.fitting.loop import MEMORY_MB, Diverged, Task, fit
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.fitting.train import plan_task
from metafarm_training.models.loading import kind_of, load_model
from metafarm_training.recipes.recipe import DEFAULT_RECIPE, Recipe, RecipeSource, load_recipe

FORMAT_VERSION = 1
TRIALS, BEST = "trials.json", "recipe.yaml"
FIXED = ("validation", "outputs", "symmetry")  # they change the rows that trials are judged on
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
    ranges = _default_space(base) if space is None else _read_space(space, settings)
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
    first = {key: _place(settings, key)[0][_place(settings, key)[1]] for key in ranges}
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
    chosen = _changed(settings, best["settings"]).model_dump(mode="json", exclude_defaults=True)
    result = {
        "format_version": FORMAT_VERSION,
        "rows": len(examples),
        "best": best,
        "trials": found,
    }
    # The record goes first, since it is what proves the recipe to be metafarm's.
    folder.commit({TRIALS: as_json(result), BEST: yaml.safe_dump(chosen, sort_keys=False).encode()})
    return result


def _trial(config: dict[str, Any], task: Task, rows: dict[str, tuple[Integers, Real]]) -> None:
    def read(shard: Shard, columns: list[str], places: Integers) -> Real:
        held, values = rows[shard.name]
        return values[held.searchsorted(places)]

    try:
        recipe = _changed(task.recipe.model_dump(mode="json"), config)
        held: list[dict[str, float]] = []

        def report(metrics: dict[str, float]) -> None:
            # One behind, so that a trial which has done all of its work is not stopped.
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


def _default_space(recipe: Recipe) -> dict[str, Any]:
    space: dict[str, Any] = {}
    for at, stage in enumerate(recipe.stages):
        rate = stage.learning_rate
        space[f"stages.{at}.learning_rate"] = {"min": rate / 5, "max": rate * 5}
        space[f"stages.{at}.batch"] = [-(-stage.batch // 2), stage.batch, 2 * stage.batch]
        space[f"stages.{at}.weight_decay"] = sorted({stage.weight_decay, 0.0, 0.01, 0.1})
    if width := recipe.model.get("width"):
        space["model.width"] = [-(-width // 2), width, min(4096, 2 * width)]
    if depth := recipe.model.get("depth"):
        space["model.depth"] = sorted({max(1, depth - 1), depth, min(32, depth + 1)})
    return space


def _read_space(
    source: Mapping[str, Any] | str | PathLike[str], settings: dict[str, Any]
) -> Mapping[str, Any]:
    try:
        space = source if isinstance(source, Mapping) else read_yaml(Path(source))
    except StudyError as error:
        raise InputError(f"{source}: {error}") from None
    if not isinstance(space, Mapping) or not space:
        raise InputError(
            "A search space is `setting: [choices]` or `setting: {min, max}`, a line each."
        )
    checked = {}
    for key, values in space.items():
        if key in FIXED:
            raise InputError(f"{key} cannot be searched: trials must be judged on the same rows.")
        is_range = isinstance(values, Mapping) and set(values) == {"min", "max"}
        if not (is_range or (isinstance(values, list) and values)):
            raise InputError(f"{key}: give a list of choices, or a range as {{min, max}}.")
        # The recipe says what each value means, such as that 1e-3 is a number.
        tried = [values["min"], values["max"]] if is_range else values
        dumps = [_changed(settings, {key: value}).model_dump(mode="json") for value in tried]
        found = [place[last] for place, last in (_place(dump, key) for dump in dumps)]
        if is_range and not (
            all(isinstance(v, int | float) for v in found) and 0 < found[0] < found[1]
        ):
            raise InputError(f"{key}: a range needs 0 < min < max.")
        checked[key] = {"min": found[0], "max": found[1]} if is_range else found
    return checked


def _domain(values: Any) -> Any:
    if isinstance(values, list):
        return ray_tune.choice(values)
    low, high = values["min"], values["max"]
    return (
        ray_tune.lograndint(low, high + 1)
        if isinstance(low, int)
        else ray_tune.loguniform(low, high)
    )


def _place(settings: Any, key: str) -> tuple[Any, Any]:
    """The container of a dotted key, and the last part's name or index in it."""
    *path, _ = parts = [int(part) if part.isdecimal() else part for part in str(key).split(".")]
    for depth, part in enumerate(parts):
        known = range(len(settings)) if isinstance(settings, list) else settings
        known = known if isinstance(known, range | dict) else ()
        if part not in known:
            raise InputError(f"The recipe has no {key}. {suggestion(str(part), map(str, known))}")
        settings = settings[part] if depth < len(path) else settings
    return settings, parts[-1]


def _changed(settings: dict[str, Any], changes: Mapping[str, Any]) -> Recipe:
    settings = deepcopy(settings)
    for key, value in changes.items():
        place, last = _place(settings, key)
        place[last] = value
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"The search space gives a bad recipe: {explain(error)}") from None

"""`compare`: trains several recipes with several seeds on the same rows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metafarm.common.progress import progress_bar
from metafarm.common.ranges import require_in_range
from metafarm.common.storage import Folder, Location, as_json
from metafarm.errors import InputError
from metafarm.formats.model import HISTORY
from metafarm.plots import png
from metafarm.study import Study
from metafarm_training.data.examples import Datasets, open_examples
from metafarm_training.evaluation import figures
from metafarm_training.evaluation.evaluate import examine, require_room, unseen
from metafarm_training.fitting.placement import choosing_fitter
from metafarm_training.fitting.train import train_on
from metafarm_training.models.loading import load_model
from metafarm_training.models.model_folder import Model
from metafarm_training.recipes.recipe import ADAPTIVE, Recipe, family, load_recipe

FORMAT_VERSION = 1
COMPARISON = "comparison.json"


def compare(
    datasets: Datasets,
    out: Location,
    recipes: Sequence[str],
    *,
    test: Datasets | None = None,
    hold_out: float = 0.3,
    seeds: int = 1,
    effort: float = 1.0,
    start: Location | None = None,
    output: str | None = None,
    workers: int = 1,
    address: str | None = None,
    watch: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Train several recipes with several seeds on the same rows, and tabulate their errors.

    Running it again continues it. Recipes that begin with the same stages share that part of the
    training.

    Args:
        datasets: The datasets to learn from, as folders or URLs. They must have the same study,
            solver and accuracy.
        out: The folder for `comparison.json`, `losses.png` and every model, or s3://bucket/prefix.
        recipes: Recipe files, or built-in recipes' names. A family's name, such as `absorber`,
            stands for all of its recipes.
        test: A dataset of other structures, on which the errors are measured.
        hold_out: Without `test`, this share of the structures, between 0 and 1, is kept out of
            training and tested on.
        seeds: How many times to train each recipe, with the seeds 0, 1 and so on.
        effort: A factor on the recipe's training steps and epochs.
        start: The model to begin from, for those recipes that train only a part of their network.
        output: The column whose errors are compared. By default the study's main output, or else
            the first that all recipes predict.
        workers: The number of Ray Train workers that share each batch. Each takes a GPU if there
            are enough, and otherwise a core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        watch: A function that is called with a line of text before each fit.

    Returns:
        The content of `comparison.json`. `runs` has the errors of each recipe and seed, and `table`
        has a header and then a row of text for each recipe, with means and standard deviations.
    """
    require_in_range(seeds=seeds, effort=effort, workers=workers)
    examples, folder = open_examples(datasets), Folder.at(out)
    if test is None:
        if not 0 < hold_out < 1:
            raise InputError(f"hold_out is a share, between 0 and 1, not {hold_out}.")
        examples, held = examples.split(round(hold_out * examples.structures), from_end=True)
    else:
        held = open_examples(test)
    names = [full for name in recipes for full in (name not in ADAPTIVE and family(name)) or [name]]
    chosen = {name: load_recipe(name, examples.study).scaled(effort) for name in names}
    places = {name: "-".join(Path(name).with_suffix("").parts[-2:]) for name in chosen}
    if not chosen or len(set(places.values())) < len(places):
        raise InputError("Give one or more recipes, each with a name of its own.")
    for recipe in chosen.values():
        require_room(len(held), held.study.keeping(recipe.outputs))
    folder.require_own(COMPARISON, "losses.png")
    if not folder.has(COMPARISON):  # written first, so that an interrupted one can continue
        folder.require_empty("a comparison")
        folder.write_json(COMPARISON, {"format_version": FORMAT_VERSION})
    shared = _shared_output(chosen, examples.study, output)
    pretrained = load_model(start) if start else None

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in chosen}
    histories: dict[str, list[dict[str, float]]] = {}
    with progress_bar("comparing") as bar, choosing_fitter(workers, address) as fitter:
        for seed in range(seeds):
            done: list[Model] = []
            for name, recipe in sorted(chosen.items(), key=lambda item: len(item[1].stages)):
                bar.heading = f"{name}, seed {seed}"
                if watch:
                    watch(f"training {name}, seed {seed}")
                place = folder / places[name] / f"seed-{seed}"
                # A recipe that only adds stages to one that is done starts from that one's model.
                before = next((m for m in done if _continues(recipe, m.recipe)), None)
                first = before or (pretrained if recipe.needs_start else None)
                skipped = len(before.recipe.stages) if before else 0
                model = train_on(examples, place, recipe, seed, fitter, first, first_stage=skipped)
                done.append(model)
                found = examine(model, unseen(model, held), shared, None)
                seconds = sum(m.provenance["training_seconds"] for m in (model, before) if m)
                runs[name].append(found.headline | {"training_seconds": seconds})
                earlier = next(
                    (histories[n] for n in histories if before and chosen[n] == before.recipe), []
                )
                histories.setdefault(name, earlier + place.read_json(HISTORY))
    result = {
        "format_version": FORMAT_VERSION,
        "output": shared,
        "effort": effort,
        "training_rows": len(examples),
        "test_rows": len(held),
        "runs": runs,
        "table": _table(runs),
    }
    losses = png(figures.losses({name: histories[name] for name in chosen}))
    folder.commit({"losses.png": losses, COMPARISON: as_json(result)})
    return result


def _table(runs: dict[str, list[dict[str, float]]]) -> list[list[str]]:
    """Return a header, and then each recipe's mean and standard deviation over the seeds."""
    keys = list(dict.fromkeys(key for own in runs.values() for key in own[0]))

    def cell(values: list[float]) -> str:
        spread = f" ± {np.std(values, ddof=1):.1g}" if len(values) > 1 else ""
        return f"{np.mean(values):.3g}{spread}" if values else ""

    return [["recipe", *(key.replace("_", " ") for key in keys)]] + [
        [name, *(cell([run[key] for run in own if key in run]) for key in keys)]
        for name, own in runs.items()
    ]


def _shared_output(recipes: dict[str, Recipe], study: Study, wanted: str | None) -> str:
    """Return the column to compare, which every recipe must predict."""
    kept = [study.keeping(recipe.outputs).outputs for recipe in recipes.values()]
    shared = [n for n in (study.main_output, *study.outputs) if all(n in own for own in kept)]
    if not shared or (wanted and wanted not in shared):
        raise InputError(f"The recipes do not all predict {wanted or 'any one column'}.")
    return wanted or shared[0]


def _continues(recipe: Recipe, earlier: Recipe) -> bool:
    """Say whether a recipe is the `earlier` one with further stages."""
    count = len(earlier.stages)
    beginning = recipe.model_copy(update={"stages": recipe.stages[:count]})
    return count < len(recipe.stages) and beginning == earlier

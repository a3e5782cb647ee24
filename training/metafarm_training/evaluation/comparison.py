"""`compare`: several recipes, over several seeds, on the same rows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metafarm.common.errors import InputError
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder, Location, as_json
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
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Train each recipe with each seed, and tabulate their errors. Calling again continues.

    Args:
        recipes: Files, names, or a paper's family, such as `absorber`, for all of its recipes.
        test: Without it, a `hold_out` share of the structures is kept from training.
        start: The model that recipes which train only a part begin from.
    """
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
    if not folder.has(COMPARISON):  # the mark lets an interrupted comparison continue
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
                watch(f"training {name}, seed {seed}")
                place = folder / places[name] / f"seed-{seed}"
                # Recipes that begin alike share those stages.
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
    """A header, and each recipe's mean and standard deviation over the seeds."""
    keys = list(dict.fromkeys(key for own in runs.values() for key in own[0]))

    def cell(values: list[float]) -> str:
        spread = f" ± {np.std(values, ddof=1):.1g}" if len(values) > 1 else ""
        return f"{np.mean(values):.3g}{spread}" if values else ""

    return [["recipe", *(key.replace("_", " ") for key in keys)]] + [
        [name, *(cell([run[key] for run in own if key in run]) for key in keys)]
        for name, own in runs.items()
    ]


def _shared_output(recipes: dict[str, Recipe], study: Study, wanted: str | None) -> str:
    kept = [study.keeping(recipe.outputs).outputs for recipe in recipes.values()]
    shared = [n for n in (study.main_output, *study.outputs) if all(n in own for own in kept)]
    if not shared or (wanted and wanted not in shared):
        raise InputError(f"The recipes do not all predict {wanted or 'any one column'}.")
    return wanted or shared[0]


def _continues(recipe: Recipe, earlier: Recipe) -> bool:
    count = len(earlier.stages)
    beginning = recipe.model_copy(update={"stages": recipe.stages[:count]})
    return count < len(recipe.stages) and beginning == earlier

"""`train`: fits a recipe to datasets, and saves the model."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.locks import exclusive
from metafarm.common.progress import progress_bar
from metafarm.common.ranges import require_in_range
from metafarm.common.storage import Folder, Location, as_json
from metafarm.dataset.schema import differences, digest
from metafarm.errors import DatasetError, InputError
from metafarm.formats.model import HISTORY, MODEL, WEIGHTS
from metafarm.study import Study
from metafarm_training.data.examples import Datasets, Examples, open_examples
from metafarm_training.fitting.loop import SAMPLE_ROWS, Task
from metafarm_training.fitting.placement import Fitter, choosing_fitter
from metafarm_training.models.loading import kind_of, load_model
from metafarm_training.models.model_folder import Model, study_differences
from metafarm_training.models.resonances import learn_resonances
from metafarm_training.recipes.recipe import DEFAULT_RECIPE, Recipe, RecipeSource, load_recipe

MIN_STRUCTURES, MIN_VALIDATION = 4, 8
CHECKPOINT = "_checkpoint-"


def train(
    datasets: Datasets,
    out: Location,
    *,
    recipe: RecipeSource = DEFAULT_RECIPE,
    effort: float = 1.0,
    start: Location | None = None,
    drafts: Datasets | None = None,
    workers: int = 1,
    address: str | None = None,
    seed: int = 0,
    include_unconverged: bool = False,
) -> Model:
    """Train a surrogate or an inverse model on one or more datasets, and save it.

    A small network is trained in this process, and any other on Ray Train. Running it again resumes
    an interrupted fit. A model of the same study that is already in `out` is kept if it has the
    same rows, recipe and seed, and is otherwise replaced. Other files in `out` are never changed.

    Args:
        datasets: The datasets to learn from, as folders or URLs. They must have the same study,
            solver and accuracy.
        out: The model's folder, or s3://bucket/prefix.
        recipe: A recipe file, or a built-in recipe's name. `default` is chosen to suit the study.
        effort: A factor on the recipe's training steps and epochs.
        start: A model whose weights to begin from. It may be of another study: weights of another
            shape are left out.
        drafts: Datasets of the same study at a lower accuracy, to learn from as well. The model
            predicts `datasets`, and is validated on them alone.
        workers: The number of Ray Train workers that share each batch. Each takes a GPU if there
            are enough, and otherwise a core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        seed: The seed of the first weights and of the order of the batches.
        include_unconverged: Also learn from rows whose simulation stopped before it had converged.

    Returns:
        A `Surrogate`, or an `Inverse` if the recipe has the key `inverse`.
    """
    require_in_range(effort=effort, workers=workers, seed=seed)
    examples = open_examples(datasets, unconverged=include_unconverged)
    chosen = load_recipe(recipe, examples.study).scaled(effort)
    first = load_model(start) if start else None
    coarse = open_examples(drafts, unconverged=include_unconverged) if drafts else None
    with progress_bar("training"), choosing_fitter(workers, address) as fitter:
        return train_on(examples, Folder.at(out), chosen, seed, fitter, first, coarse=coarse)


def plan_task(
    examples: Examples,
    recipe: Recipe,
    seed: int,
    start: Model | None = None,
    coarse: Examples | None = None,
) -> Task:
    """Split the rows into training and validation rows, and return the task that fits them.

    The drafts in `coarse` and the symmetric copies are added to the training rows only.
    """
    examples = examples.keeping(recipe.outputs)
    recipe = recipe.sized(len(examples) + len(coarse or ()))
    if (count := examples.structures) < MIN_STRUCTURES:
        raise InputError(
            f"There are {count} distinct structures with status ok, and training needs "
            f"{MIN_STRUCTURES}. Simulate more."
        )
    recipe.build(examples.study)  # a network that does not suit is refused before Ray starts
    if recipe.needs_start and not start:
        raise InputError(
            f"The recipe trains only `{recipe.stages[0].trains}`. Give the rest with --start MODEL."
        )
    wanted = max(round(recipe.validation * count), min(MIN_VALIDATION, count // 4))
    # Rows that the starting model was fitted to would flatter it, so they do not validate it.
    related = start and not any(study_differences(start.study, examples.study))
    spared = start.has_seen(examples.points, "fitted") if start and related else None
    training, validation = examples.split(min(wanted, SAMPLE_ROWS), spared=spared)
    parts = [training]
    if coarse is not None:
        if not recipe.kind.takes_drafts:
            raise InputError("Only the mlp and rational architectures learn from drafts.")
        for found in study_differences(coarse.study, examples.study):
            raise DatasetError(f"The drafts are of another study: {found}.")
        coarse = coarse.keeping(list(examples.study.outputs))
        shifted = replace(coarse, origins=coarse.origins + np.array([len(examples.shards), 0, 0]))
        parts.append(shifted.take(~np.isin(coarse.structure_keys, validation.structure_keys)))
        examples = replace(examples, shards=[*examples.shards, *coarse.shards])
    parts = [part if recipe.symmetry == "none" else part.with_twins() for part in parts]
    points, origins = (
        np.vstack([getattr(p, n) for p in (*parts, validation)]) for n in ("points", "origins")
    )
    if coarse is not None:
        marks = np.repeat([0, 1, 0], [*map(len, parts), len(validation)])
        points = np.column_stack([points, marks])
    joined = replace(examples, points=points, origins=origins)
    return Task(recipe, joined, sum(map(len, parts)), seed, start.weights() if start else None)


def train_on(
    examples: Examples,
    folder: Folder,
    recipe: Recipe,
    seed: int,
    fitter: Fitter,
    start: Model | None = None,
    *,
    first_stage: int = 0,
    coarse: Examples | None = None,
    notes: dict[str, Any] | None = None,
) -> Model:
    """Fit a recipe to rows that are already open, and save the model in `folder`.

    If the folder holds the result of this very fit, that model is returned without training.

    Args:
        examples: The rows to learn from.
        folder: The model's folder.
        recipe: The recipe, with any effort applied.
        seed: The seed of the first weights and of the order of the batches.
        fitter: Runs the training loop, in this process or on Ray Train.
        start: A model whose weights to begin from.
        first_stage: The index of the first stage to run. `start` has been through the earlier ones.
        coarse: Draft rows to learn from as well.
        notes: Further entries for the model's provenance.
    """
    task = replace(plan_task(examples, recipe, seed, start, coarse), first_stage=first_stage)
    header, points, recipe = task.examples.header, task.examples.points, task.recipe
    key = [header.identity(), digest(points.tobytes()), recipe.model_dump(), seed]
    key += [start and start.provenance["job"], coarse is not None and coarse.header.identity()]
    # The points alone do not identify the rows: an import can give the same ones other spectra.
    job = _digest([*key, examples.fingerprint, coarse is not None and coarse.fingerprint])
    points = points[:, : examples.study.space.size]
    folder.require_own(MODEL, HISTORY)
    if not folder.own_names(MODEL, HISTORY, f"{WEIGHTS}*", f"{CHECKPOINT}*"):
        folder.require_empty("a model")
    with exclusive(folder):
        if folder.read_if_present(MODEL):  # an interrupted upload may have left it empty
            existing = load_model(folder)
            made = existing.provenance
            sources = [examples.sources, coarse.sources if coarse is not None else None]
            # Release 0.1 hashed no spectra into `job`, so its models are matched by snapshot.
            same_data = [made["datasets"], made.get("drafts")] == sources
            if made["job"] == job or (made["job"] == _digest(key) and same_data):
                return existing
            for found in differences(existing.header.identity(), header.identity()):
                raise DatasetError(
                    f"{folder} holds a model of other data: {found}. Choose another folder."
                )
        fitted = fitter(task, folder, f"{CHECKPOINT}{job}.safetensors")
        provenance = {
            "job": job,
            "datasets": examples.sources,
            "rows": len(examples),
            "seed": seed,
            "started_from": start and start.provenance["job"],
            "training_seconds": fitted.seconds,
            "data_error": examples.measured_error(),
        } | (notes or {})
        if coarse is not None:
            provenance |= {"drafts": coarse.sources, "draft_rows": len(coarse)}
        bounds = _trained_ranges(examples.study, points, len(examples) + len(coarse or ()))
        model = kind_of(recipe).assemble(header, recipe, fitted.weights, bounds, provenance)
        model = model.validated(fitted.validation).with_seen_points(points, task.training, start)
        model = replace(model, measured=model.measured | learn_resonances(examples))
        model.save(folder, {HISTORY: as_json(fitted.history)})
    return model


def _digest(key: list[Any]) -> str:
    return digest(json.dumps(key, sort_keys=True).encode())


def _trained_ranges(study: Study, points: Real, rows: int) -> Real:
    """Return the range of each parameter that the rows cover, shape (2, parameters).

    An end of the study's range counts as covered if the gap to it is no more than sampling with so
    many rows would leave.
    """
    whole = study.space.bounds
    seen = np.array([points.min(axis=0), points.max(axis=0)])
    slack = min(0.3, 8 / rows) * (whole[1] - whole[0])
    return np.where(abs(seen - whole) <= slack, whole, seen)

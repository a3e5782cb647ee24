"""`campaign` and `compare_campaigns`: simulate and train in rounds."""

from collections.abc import Sequence
from typing import Any

from metafarm.common.storage import Folder, Location
from metafarm.dataset.points import Points
from metafarm.errors import InputError
from metafarm.formats.campaign import RECORD, REPORT, SUMMARY, Record
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study import load_study
from metafarm.study.loading import StudySource
from metafarm_training.campaigns.acquisition import Strategy
from metafarm_training.campaigns.options import DEFAULT_ROUNDS, Options, Watch
from metafarm_training.campaigns.report import write_comparison
from metafarm_training.campaigns.running import run_to_the_end
from metafarm_training.recipes.recipe import DEFAULT_RECIPE, RecipeSource


def campaign(
    study: StudySource,
    out: Location,
    *,
    strategy: Strategy = "active",
    seed: int = 0,
    budget: int | None = None,
    solver_seconds: float | None = None,
    target_error: float | None = None,
    rounds: int = DEFAULT_ROUNDS,
    test_points: int | None = None,
    test: Location | None = None,
    recipe: RecipeSource = DEFAULT_RECIPE,
    effort: float = 1.0,
    drafts: int = 0,
    goal: str | None = None,
    output: str | None = None,
    minimize: bool = False,
    candidates: Points | None = None,
    from_dataset: Location | None = None,
    from_model: Location | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    workers: int | None = None,
    address: str | None = None,
    timeout: float | None = None,
    watch: Watch | None = None,
) -> Record:
    """Simulate where the model is least sure, and train it, in rounds.

    Each round picks new structures, simulates them, and trains the model further. The campaign
    stops at the first limit that it reaches, and writes `report.html`. Running it again continues
    it, and a larger budget extends it. A finished campaign is trained again if its recipe or its
    rows have changed. A small campaign runs in this process, and any other on Ray Tune.

    Args:
        study: A study file or a built-in study's name. From Python, also a dictionary or a `Study`.
        out: The campaign's folder, or s3://bucket/prefix.
        strategy: How each round's points are picked. `active` picks where the model is unsure, by
            the method `variance`; `lcmd` and `top` are other such methods. `sobol` and `random`
            ignore the model.
        seed: The seed of the sampled points and of the first weights.
        budget: Stop at this many simulated structures, which are the rows of `out/dataset`. A
            campaign needs this or `solver_seconds`.
        solver_seconds: Stop after about this many CPU seconds of simulation. Structures that are
            slow to simulate are then picked less often.
        target_error: Stop early when the mean squared error on the validation rows, over all
            columns, is this low.
        rounds: The number of rounds that the budget is divided into. There are fewer if the rounds
            would be very small.
        test_points: How many structures to simulate outside the budget, only to measure the error.
            By default a quarter of the budget, and at most 200.
        test: A dataset to take the test rows from, instead of simulating them.
        recipe: A recipe file, or a built-in recipe's name. It must predict spectra with an ensemble
            of two or more networks.
        effort: A factor on the recipe's training steps and epochs.
        drafts: How many structures to simulate at draft accuracy for each one at `accuracy`. One
            model learns from both.
        goal: Pick structures where this objective may be highest. It is `mean`, `coverage` or
            `bandwidth` of the `output` spectrum, or an expression such as
            `mean(reflectance_x, 635, 685)`. Without it, the model is made accurate everywhere.
        output: The column that `goal` measures, such as `reflectance_x`. By default the study's
            main output.
        minimize: Look for the lowest value of `goal`, instead of the highest.
        candidates: Pick only among these points: a table, a Parquet file or a dataset, with a
            column for each parameter, in the study's units.
        from_dataset: A dataset to begin with, of the same study, solver and accuracy. Its rows are
            copied, and count towards the budget.
        from_model: A model of the same study, which picks the first round's points and gives the
            first weights.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: The solver's accuracy: draft, standard or fine.
        workers: The most structures to simulate at once. By default one for each core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        timeout: Give a structure up after this many seconds. Without it, a study whose structures
            would each take hours is refused.
        watch: A function that is called with the campaign's folder now and then while the rounds
            run.

    Returns:
        The campaign's record. Its `finished` list has each round's points, errors and times.
    """
    options = Options(
        budget=budget,
        solver_seconds=solver_seconds,
        target_error=target_error,
        rounds=rounds,
        test_points=test_points,
        test=test,
        recipe=recipe,
        effort=effort,
        drafts=drafts,
        goal=goal,
        output=output,
        minimize=minimize,
        candidates=candidates,
        from_dataset=from_dataset,
        from_model=from_model,
        solver=solver,
        accuracy=accuracy,
        workers=workers,
        address=address,
        timeout=timeout,
        watch=watch,
    )
    folder = Folder.at(out)
    run_to_the_end(load_study(study), folder, {folder: (strategy, seed)}, options)
    return Record.load(folder)


def compare_campaigns(
    study: StudySource,
    out: Location,
    strategies: Sequence[Strategy] = ("active", "sobol"),
    seeds: Sequence[int] = (0, 1, 2),
    *,
    budget: int | None = None,
    solver_seconds: float | None = None,
    target_error: float | None = None,
    rounds: int = DEFAULT_ROUNDS,
    test_points: int | None = None,
    test: Location | None = None,
    recipe: RecipeSource = DEFAULT_RECIPE,
    effort: float = 1.0,
    drafts: int = 0,
    goal: str | None = None,
    output: str | None = None,
    minimize: bool = False,
    candidates: Points | None = None,
    from_dataset: Location | None = None,
    from_model: Location | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    workers: int | None = None,
    address: str | None = None,
    timeout: float | None = None,
    watch: Watch | None = None,
) -> dict[str, Any]:
    """Run a campaign for each strategy and seed, and compare their errors in one report.

    All campaigns share one test set, and run as the trials of one Ray Tune experiment. Each has the
    whole budget. Running it again continues them.

    Args:
        study: A study file or a built-in study's name. From Python, also a dictionary or a `Study`.
        out: The folder for the report, or s3://bucket/prefix. Each campaign is in `STRATEGY-SEED`
            within it.
        strategies: The ways of picking points to compare. `campaign` describes them.
        seeds: The seeds with which each strategy is run.
        budget: Stop at this many simulated structures, which are the rows of a campaign's
            `dataset`. A campaign needs this or `solver_seconds`.
        solver_seconds: Stop after about this many CPU seconds of simulation. Structures that are
            slow to simulate are then picked less often.
        target_error: Stop early when the mean squared error on the validation rows, over all
            columns, is this low.
        rounds: The number of rounds that the budget is divided into. There are fewer if the rounds
            would be very small.
        test_points: How many structures to simulate outside the budget, only to measure the error.
            By default a quarter of the budget, and at most 200.
        test: A dataset to take the test rows from, instead of simulating them.
        recipe: A recipe file, or a built-in recipe's name. It must predict spectra with an ensemble
            of two or more networks.
        effort: A factor on the recipe's training steps and epochs.
        drafts: How many structures to simulate at draft accuracy for each one at `accuracy`. One
            model learns from both.
        goal: Pick structures where this objective may be highest. It is `mean`, `coverage` or
            `bandwidth` of the `output` spectrum, or an expression such as
            `mean(reflectance_x, 635, 685)`. Without it, the model is made accurate everywhere.
        output: The column that `goal` measures, such as `reflectance_x`. By default the study's
            main output.
        minimize: Look for the lowest value of `goal`, instead of the highest.
        candidates: Pick only among these points: a table, a Parquet file or a dataset, with a
            column for each parameter, in the study's units.
        from_dataset: A dataset to begin with, of the same study, solver and accuracy. Its rows are
            copied, and count towards the budget.
        from_model: A model of the same study, which picks the first round's points and gives the
            first weights.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: The solver's accuracy: draft, standard or fine.
        workers: The most structures to simulate at once. By default one for each core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        timeout: Give a structure up after this many seconds. Without it, a study whose structures
            would each take hours is refused.
        watch: A function that is called with the campaign's folder now and then while the rounds
            run.

    Returns:
        The content of `summary.json`. `strategies` has each strategy's last test error, and the
        share of Sobol's cost at which it reached Sobol's last error. `curves` has the cost and the
        error of every round.
    """
    options = Options(
        budget=budget,
        solver_seconds=solver_seconds,
        target_error=target_error,
        rounds=rounds,
        test_points=test_points,
        test=test,
        recipe=recipe,
        effort=effort,
        drafts=drafts,
        goal=goal,
        output=output,
        minimize=minimize,
        candidates=candidates,
        from_dataset=from_dataset,
        from_model=from_model,
        solver=solver,
        accuracy=accuracy,
        workers=workers,
        address=address,
        timeout=timeout,
        watch=watch,
    )
    folder = Folder.at(out)
    trials = {folder / f"{name}-{seed}": (name, seed) for seed in seeds for name in strategies}
    if not trials:
        raise InputError("A comparison needs at least one strategy and one seed.")
    folder.require_own(SUMMARY, REPORT)
    if not folder.has(SUMMARY) or folder.has(RECORD):
        folder.require_empty("a comparison of campaigns")
    run_to_the_end(study := load_study(study), folder, trials, options)
    return write_comparison(folder, study, list(trials))

"""`campaign`: simulate and train in rounds, once or for several strategies and seeds."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, get_args

from metafarm.common.errors import DatasetError, InputError
from metafarm.common.locks import exclusive
from metafarm.common.progress import Bar, progress_bar
from metafarm.common.storage import Folder, Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.points import Points, read_points
from metafarm.dataset.schema import METADATA, Header
from metafarm.dataset.writer import require_same
from metafarm.formats.campaign import RECORD, REPORT, SUMMARY, Record
from metafarm.formats.model import HISTORY, MODEL
from metafarm.objectives.spectra import Broadband, Measure, spectrum_named
from metafarm.run.generate import generate
from metafarm.run.placement import Automatic, estimate_for
from metafarm.run.replay import Replay
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study, load_study
from metafarm.study.loading import StudySource
from metafarm_training.campaign.acquisition import Strategy
from metafarm_training.campaign.plan import SIMULATING, Limits, Plan
from metafarm_training.campaign.report import write_comparison, write_report
from metafarm_training.campaign.rounds import run_round
from metafarm_training.campaign.watching import FolderWatcher
from metafarm_training.fitting.placement import in_process, is_small, one_thread
from metafarm_training.fitting.train import MIN_STRUCTURES
from metafarm_training.models.loading import kind_of, load_surrogate
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.recipes.recipe import RecipeSource, load_recipe

SMALL_ROWS = 64  # the largest budget, drafts included, that may run without Ray
Watch = Callable[[Folder], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    """
    Attributes:
        budget: Rows in `out/dataset`. The campaign stops at it, at `solver_seconds` of CPU time,
            or at a validation MSE of `target_error`, whichever comes first.
        test_points: Simulated outside the budget, only to measure the error. By default a quarter
            of the budget, and at most 200.
        test: A dataset to take the test rows from instead.
        drafts: Draft runs for each accurate one, all learnt by one surrogate.
        goal: Spend the rounds where this measure of `output` promises to be best.
        candidates: The only points that may be picked.
        from_dataset: Rows to begin with. They are copied, and count towards the budget.
        from_model: A model to begin from.
        workers: The most structures to simulate at once. By default, one for each core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.
        timeout: Seconds that one structure may take. Without it, a study whose structures would
            each take hours is refused.
    """

    budget: int | None = None
    solver_seconds: float | None = None
    target_error: float | None = None
    rounds: int = 8
    test_points: int | None = None
    test: Location | None = None
    recipe: RecipeSource = "default"
    effort: float = 1.0
    drafts: int = 0
    goal: Measure | None = None
    output: str | None = None
    minimize: bool = False
    candidates: Points | None = None
    from_dataset: Location | None = None
    from_model: Location | None = None
    solver: str = DEFAULT_SOLVER
    accuracy: Accuracy = "standard"
    workers: int | None = None
    address: str | None = None
    timeout: float | None = None
    watch: Watch | None = None  # called now and then while the rounds run


def campaign(
    study: StudySource,
    out: Location,
    *,
    strategy: Strategy = "active",
    seed: int = 0,
    **options: Any,
) -> Record:
    """Simulate and train in rounds, write a report, and return the record of the rounds.

    Calling again continues the campaign. A finished one is trained again if its recipe or its rows
    have changed. A small campaign runs in this process, and any other on Ray Tune.

    Args:
        study: A study file, a built-in study's name, a dictionary or a `Study`.
        out: The campaign's folder, or s3://bucket/prefix.
        strategy: How each round's points are picked: `active`, `sobol` or `random`.
        seed: Decides the sampled points and the first weights.
        options: The attributes of `Options`, such as `budget`.
    """
    folder = Folder.at(out)
    _run(load_study(study), folder, {folder: (strategy, seed)}, Options(**options))
    return Record.load(folder)


def compare_campaigns(
    study: StudySource,
    out: Location,
    strategies: Sequence[Strategy] = ("active", "sobol"),
    seeds: Sequence[int] = (0, 1, 2),
    **options: Any,
) -> dict[str, Any]:
    """One campaign for each strategy and seed, as the trials of one experiment, with one report."""
    folder = Folder.at(out)
    folder.require_own(SUMMARY, REPORT)
    if not folder.has(SUMMARY) or folder.has(RECORD):
        folder.require_empty("a comparison of campaigns")
    trials = {folder / f"{name}-{seed}": (name, seed) for seed in seeds for name in strategies}
    _run(study := load_study(study), folder, trials, Options(**options))
    return write_comparison(folder, study, list(trials))


def _run(
    study: Study, root: Folder, trials: dict[Folder, tuple[Strategy, int]], options: Options
) -> None:
    for strategy, _ in trials.values():
        if strategy not in get_args(Strategy):
            known = ", ".join(get_args(Strategy))
            raise InputError(f"There is no strategy {strategy!r}. Use one of: {known}.")
    plan = make_plan(study, root, options)
    given = {"test": options.test, "dataset": options.from_dataset}
    sources = {name: open_dataset(place) for name, place in given.items() if place}
    for source in sources.values():
        require_same(source.header, plan.header, source.folder)
    size = options.test_points or min(200, max(4, (options.budget or 256) // 4))
    size = len(sources["test"].points()) if options.test else size
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar("starting"))
        if root not in trials and not root.has(SUMMARY):
            root.write_json(SUMMARY, {})
        pending = {}
        for folder, (strategy, seed) in trials.items():
            folder.require_own(RECORD, SUMMARY, REPORT)
            (folder / "model").require_own(MODEL, HISTORY)
            if not folder.has(RECORD):
                folder.require_empty("a campaign")
            stack.enter_context(exclusive(folder))
            wanted, own = Record(strategy, seed, size), replace(plan, folder=folder)
            record = _continued(
                folder, plan.header, wanted, bool(options.test_points or options.test)
            )
            if "dataset" in sources:
                copy_rows(sources["dataset"], folder / "dataset")
            if not own.is_finished(record):
                pending[folder.uri.rpartition("/")[2]] = own
        on_ray = pending and (root not in trials or not _is_small(plan, options, size))
        if on_ray:
            from metafarm.fleet import connect

            stack.enter_context(connect(options.address, cpus=options.workers))
        if pending and root not in trials and not options.test:  # the trials share one test set
            plan.simulate(plan.test_points(size), "test")
            sources["test"] = open_dataset(root / "test")
        for own in pending.values() if "test" in sources else ():
            copy_rows(sources["test"], own.folder / "test")
        if on_ray:
            _run_on_tune(pending, root, [FolderWatcher(bar), *filter(None, [options.watch])])
        elif pending:
            _run_here(plan, bar, options.watch)
        bar.heading = ""
        bar.show("writing the report")
        for folder in trials:
            write_report(folder)


def _is_small(plan: Plan, options: Options, test_points: int) -> bool:
    """Say whether the whole campaign would take less time than Ray adds to it."""
    study, solver, limits = plan.header.study, plan.header.solver, plan.limits
    executor = Automatic(options.address, options.workers, timeout=options.timeout)
    affordable = (limits.seconds or math.inf) / max(estimate_for(study, solver).seconds, 1e-3)
    rows = math.ceil(min(limits.rows or math.inf, affordable)) * (1 + plan.drafts)
    missing = max(1, rows + test_points - sum(len(plan.stored(name)[0]) for name in SIMULATING))
    return (
        rows <= SMALL_ROWS
        and executor.without_ray(study, solver, missing) is not None
        and is_small(plan.recipe.sized(rows), study.keeping(plan.recipe.outputs), rows)
    )


def _run_here(plan: Plan, bar: Bar, watch: Watch | None) -> None:
    record = Record.load(plan.folder)
    while not plan.is_finished(record):
        bar.heading = f"round {len(record.finished) + 1}"
        bar.show("picking points")
        with one_thread():
            record = run_round(plan, in_process)
        if watch:
            watch(plan.folder)


def _run_on_tune(plans: dict[str, Plan], root: Folder, watchers: list[Watch]) -> None:
    from metafarm_training.campaign.trials import run_campaigns

    def watch() -> None:
        *earlier, last = plans.values()
        going = (plan for plan in earlier if not plan.limits.reached(Record.load(plan.folder)))
        folder = next(going, last).folder
        for watcher in watchers:
            watcher(folder)

    run_campaigns(plans, root, watch)


def make_plan(study: Study, folder: Folder, options: Options) -> Plan:
    """Check the options before anything is started."""
    if not study.space.size:
        raise InputError(f"{study.name} has no parameters, so there is nothing to learn. Add some.")
    limits = Limits(options.budget, options.solver_seconds, options.target_error)
    if (limits.rows or MIN_STRUCTURES) < MIN_STRUCTURES or not (limits.rows or limits.seconds):
        raise InputError(
            f"A campaign needs a --budget of {MIN_STRUCTURES} rows or more, or --solver-seconds."
        )
    recipe = load_recipe(options.recipe, study).scaled(options.effort)
    if kind_of(recipe) is not Surrogate or recipe.members < 2:
        raise InputError("A campaign needs a recipe that predicts spectra with 2 or more members.")
    learnt = study.keeping(recipe.outputs)
    recipe.build(learnt)
    if options.drafts and (options.accuracy == "draft" or not recipe.kind.takes_drafts):
        raise InputError("--drafts needs an accuracy above draft, and an mlp or rational recipe.")
    spec = choose_solver(study, options.solver, options.accuracy, options.address)
    Automatic(options.address, timeout=options.timeout).require_feasible(study, spec)
    candidates = None
    if options.candidates is not None:
        candidates = study.space.rounded(read_points(study, options.candidates)[0])
        study.space.check(candidates, "Correct the candidate, or change the study.")
    goal = options.goal and Broadband(
        learnt, spectrum_named(learnt, options.output), options.goal, options.minimize
    )
    if options.from_model:
        load_surrogate(options.from_model).require_study(study)
    return Plan(
        folder,
        Header(study, spec, spec.kind.revision),
        limits,
        options.rounds,
        recipe,
        Automatic(workers=options.workers, timeout=options.timeout),
        options.drafts,
        candidates,
        goal,
        Folder.at(options.from_model) if options.from_model else None,
    )


def copy_rows(source: Dataset, folder: Folder) -> None:
    generate(source.study, source.header.solver, source.points(), folder, Replay([source]))


def _continued(folder: Folder, header: Header, wanted: Record, fixed_test: bool) -> Record:
    if not folder.has(RECORD):
        wanted.save(folder)
    for part in (folder / "dataset", folder / "test"):
        if part.has(METADATA):
            require_same(open_dataset(part).header, header, folder)
    record = Record.load(folder)
    for name in ("strategy", "seed", "test_points")[: 2 + fixed_test]:
        if getattr(record, name) != getattr(wanted, name):
            raise DatasetError(
                f"{folder} was started with {name} {getattr(record, name)}, not "
                f"{getattr(wanted, name)}. Use that, or choose another folder."
            )
    return record

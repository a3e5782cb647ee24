"""`campaign`: simulate and train in rounds, once or for several strategies and seeds."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, get_args

from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import METADATA, Header
from metafarm.dataset.writer import require_same
from metafarm.errors import DatasetError, InputError
from metafarm.generate import generate
from metafarm.locks import exclusive
from metafarm.points import Points, read_points
from metafarm.replay import Replay
from metafarm.simulation import StudySource, choose_solver, on_fleet
from metafarm.solvers.settings import Accuracy
from metafarm.storage import Folder, Location
from metafarm.study import Study, load_study
from metafarm_training.active.acquisition import Strategy
from metafarm_training.active.plan import Limits, Plan
from metafarm_training.active.record import RECORD, Record
from metafarm_training.design.objectives import Broadband, Measure, spectrum_named
from metafarm_training.loading import kind_of, load_surrogate
from metafarm_training.recipe import RecipeSource, load_recipe
from metafarm_training.report.page import SUMMARY, write_comparison, write_report
from metafarm_training.surrogate import Surrogate
from metafarm_training.training import MIN_STRUCTURES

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
    solver: str = "yee"
    accuracy: Accuracy = "standard"
    workers: int | None = None
    address: str | None = None
    watch: Watch | None = None  # called now and then while the rounds run


def campaign(
    study: StudySource,
    out: Location,
    *,
    strategy: Strategy = "active",
    seed: int = 0,
    **options: Any,
) -> Record:
    """Simulate and train in rounds. Calling again continues. `Options` lists the other keywords."""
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
    if not folder.has(SUMMARY) or folder.has(RECORD):
        folder.require_empty("a comparison of campaigns")
    trials = {folder / f"{name}-{seed}": (name, seed) for seed in seeds for name in strategies}
    _run(study := load_study(study), folder, trials, Options(**options))
    return write_comparison(folder, study, list(trials))


def _run(
    study: Study, root: Folder, trials: dict[Folder, tuple[Strategy, int]], options: Options
) -> None:
    from metafarm.fleet import connect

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
        if root not in trials:
            root.write_json(SUMMARY, {})
        pending = {}
        for folder, (strategy, seed) in trials.items():
            if not folder.has(RECORD):
                folder.require_empty("a campaign")
            stack.enter_context(exclusive(folder))
            wanted = Record(strategy, seed, size)
            record = _continued(
                folder, plan.header, wanted, bool(options.test_points or options.test)
            )
            if not plan.limits.reached(record):
                pending[folder.uri.rpartition("/")[2]] = replace(plan, folder=folder)
        if pending:
            from metafarm_training.active.trials import run_campaigns

            stack.enter_context(connect(options.address, cpus=options.workers))
            if root not in trials and not options.test:  # the trials share one test set
                plan.simulate(plan.test_points(size), "test")
                sources["test"] = open_dataset(root / "test")
            for own in pending.values():
                for name, source in sources.items():
                    copy_rows(source, own.folder / name)
            watch = options.watch
            run_campaigns(pending, root, watch and (lambda: watch(_current(plan, pending))))
        for folder in trials:
            write_report(folder)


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
        on_fleet(workers=options.workers),
        options.drafts,
        candidates,
        goal,
        Folder.at(options.from_model) if options.from_model else None,
    )


def copy_rows(source: Dataset, folder: Folder) -> None:
    generate(source.study, source.header.solver, source.points(), folder, Replay([source]))


def _current(plan: Plan, pending: dict[str, Plan]) -> Folder:
    folders = [own.folder for own in pending.values()]
    return next((f for f in folders[:-1] if not plan.limits.reached(Record.load(f))), folders[-1])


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

"""Prepares the folders of one or more campaigns, runs their rounds, and writes the reports."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import get_args

from metafarm.common.locks import exclusive
from metafarm.common.progress import Bar, progress_bar
from metafarm.common.ranges import require_in_range
from metafarm.common.storage import Folder
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import METADATA, Header
from metafarm.dataset.writer import require_same
from metafarm.errors import DatasetError, InputError
from metafarm.formats.campaign import RECORD, REPORT, SUMMARY, Record
from metafarm.formats.model import HISTORY, MODEL
from metafarm.jobs.rows import Rows
from metafarm.run.dataset_error import warn_if_large
from metafarm.run.generate import generate
from metafarm.run.placement import Automatic, estimate_for
from metafarm.run.replay import Replay
from metafarm.study import Study
from metafarm_training.campaigns.acquisition import Strategy
from metafarm_training.campaigns.options import Options, Watch, make_plan
from metafarm_training.campaigns.plan import SIMULATING, Plan
from metafarm_training.campaigns.progress import FolderWatcher
from metafarm_training.campaigns.report import write_report
from metafarm_training.campaigns.rounds import run_round
from metafarm_training.fitting.placement import in_process, is_small, one_thread

SMALL_ROWS = 64  # the largest budget, drafts included, that may run without Ray


def run_to_the_end(
    study: Study, root: Folder, trials: dict[Folder, tuple[Strategy, int]], options: Options
) -> None:
    """Run or continue campaigns until each has reached a limit, and write their reports.

    Args:
        study: The study of all the campaigns.
        root: The folder that the user named: the only campaign's, or the one that holds them all.
        trials: The strategy and the seed of each campaign, by its folder.
        options: The options that they share.
    """
    for strategy, seed in trials.values():
        require_in_range(seed=seed)
        if strategy not in get_args(Strategy):
            known = ", ".join(get_args(Strategy))
            raise InputError(f"There is no strategy {strategy!r}. Use one of: {known}.")
    plan = make_plan(study, root, options, trials)
    given = {"test": options.test, "dataset": options.from_dataset}
    sources = {name: open_dataset(place) for name, place in given.items() if place}
    for source in sources.values():
        require_same(source.header, plan.header, source.folder)
    test_size = options.test_points or min(200, max(4, (options.budget or 256) // 4))
    test_size = len(sources["test"].points()) if options.test else test_size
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
            wanted, trial_plan = Record(strategy, seed, test_size), replace(plan, folder=folder)
            record = _open_record(
                folder, plan.header, wanted, bool(options.test_points or options.test)
            )
            if "dataset" in sources:
                copy_rows(sources["dataset"], folder / "dataset")
            if not trial_plan.is_finished(record):
                pending[folder.uri.rpartition("/")[2]] = trial_plan
        on_ray = pending and (root not in trials or not _is_small(plan, options, test_size))
        if on_ray:
            from metafarm.fleet import connect

            stack.enter_context(connect(options.address, cpus=options.workers))
        if pending and root not in trials and not options.test:  # the trials share one test set
            plan.simulate(plan.test_points(test_size), "test")
            sources["test"] = open_dataset(root / "test")
        for trial_plan in pending.values() if "test" in sources else ():
            copy_rows(sources["test"], trial_plan.folder / "test")
        if on_ray:
            _run_on_tune(pending, root, [FolderWatcher(bar), *filter(None, [options.watch])])
        elif pending:
            _run_here(plan, bar, options.watch)
        bar.heading = ""
        bar.show("writing the report")
        for folder in trials:
            write_report(folder)
            warn_if_large(folder / "dataset")


def _is_small(plan: Plan, options: Options, test_points: int) -> bool:
    """Say whether the whole campaign would take less time than starting Ray adds to it."""
    study, solver, limits = plan.header.study, plan.header.solver, plan.limits
    executor = Automatic(options.address, options.workers, timeout=options.timeout)
    affordable = (limits.seconds or math.inf) / max(estimate_for(study, solver).seconds, 1e-3)
    rows = math.ceil(min(limits.rows or math.inf, affordable)) * (1 + plan.drafts)
    missing = max(1, rows + test_points - sum(len(plan.stored(name)[0]) for name in SIMULATING))
    return (
        rows <= SMALL_ROWS
        and executor.without_ray(Rows(study), solver, missing) is not None
        and is_small(plan.recipe.sized(rows), study.keeping(plan.recipe.outputs), rows)
    )


def _run_here(plan: Plan, bar: Bar, watch: Watch | None) -> None:
    """Run one campaign's remaining rounds in this process."""
    record = Record.load(plan.folder)
    while not plan.is_finished(record):
        bar.heading = f"round {len(record.finished) + 1}"
        bar.show("picking points")
        with one_thread():
            record = run_round(plan, in_process)
        if watch:
            watch(plan.folder)


def _run_on_tune(plans: dict[str, Plan], root: Folder, watchers: list[Watch]) -> None:
    """Run campaigns as Ray Tune trials. The watchers see the first that is unfinished."""
    from metafarm_training.campaigns.trials import run_campaigns

    def watch() -> None:
        *earlier, last = plans.values()
        going = (plan for plan in earlier if not plan.limits.reached(Record.load(plan.folder)))
        folder = next(going, last).folder
        for watcher in watchers:
            watcher(folder)

    run_campaigns(plans, root, watch)


def copy_rows(source: Dataset, folder: Folder) -> None:
    """Add a dataset's rows to the dataset in `folder`, without simulating them again."""
    generate(source.study, source.header.solver, source.points(), folder, Replay([source]))


def _open_record(folder: Folder, header: Header, wanted: Record, fixed_test: bool) -> Record:
    """Return the campaign's record, which is created if the campaign is new.

    An existing campaign is refused if its study, solver, strategy or seed differs, or, with
    `fixed_test`, its number of test points.
    """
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

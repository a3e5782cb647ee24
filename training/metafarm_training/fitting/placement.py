"""Decides where a network is trained: a small one in this process, any other on Ray Train.

Both run the same loop and keep the same checkpoints, so either can resume what the other began.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits

from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder
from metafarm.run.placement import uses_cluster
from metafarm.study import Study
from metafarm_training.fitting.loop import Fitted, Task, fit
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.recipes.recipe import Recipe

SMALL_STEPS, SMALL_WEIGHTS = 5000, 1_000_000
# Fits a task. It may keep its progress in the named file of the folder.
Fitter = Callable[[Task, Folder, str], Fitted]


def is_small(recipe: Recipe, study: Study, rows: int) -> bool:
    """Say whether training on so many rows is too short to be worth Ray Train's start."""
    if sum(stage.length(-(-rows // stage.batch)) for stage in recipe.stages) > SMALL_STEPS:
        return False
    with torch.random.fork_rng(devices=[]):
        return sum(w.numel() for w in recipe.build(study).parameters()) <= SMALL_WEIGHTS


@contextmanager
def choosing_fitter(workers: int, address: str | None) -> Iterator[Fitter]:
    """A `Fitter` for any number of fits. Ray Train starts when a fit first needs it."""
    with ExitStack() as stack:
        started: list[Fitter] = []

        def fitter(task: Task, folder: Folder, checkpoint: str) -> Fitted:
            alone = workers == 1 and not uses_cluster(address)
            if alone and is_small(task.recipe, task.examples.study, task.training):
                return in_process(task, folder, checkpoint)
            with progress_bar("starting Ray Train"):
                from metafarm_training.fitting.distributed import training_group

                if not started:
                    started.append(stack.enter_context(training_group(workers, address)))
                return started[0](task, folder, checkpoint)

        yield fitter


def in_process(task: Task, folder: Folder, checkpoint: str) -> Fitted:
    """A `Fitter` that needs no Ray. It uses this machine's GPU, if there is one."""
    with one_thread(), progress_bar("training") as bar:
        return fit(task, TrainingProcess(advance=bar.show).resuming(folder, checkpoint))


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute on one thread, as a Ray worker does, so that both give the same numbers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)

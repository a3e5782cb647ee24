"""Runs trials on Ray Tune, quietly, and keeps their metrics for TensorBoard."""

from collections.abc import Callable
from typing import Any

from ray import tune

from metafarm.common.scratch import scratch_folder
from metafarm.common.storage import Folder
from metafarm.errors import MetafarmError, SetupError
from metafarm.fleet.cluster import environment, root_cause

RESTARTS = 2  # of a trial whose process died
LOGS = "_tune"
SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would wait for the trial, and then report success
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output cannot be silenced
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a refusal has no metric
}


def run_trials(
    trainable: Any,
    space: dict[str, Any],
    config: tune.TuneConfig,
    folder: Folder,
    watch: Callable[[], None] | None,
) -> list[tune.Result]:
    """Run the trials and return their results, calling `watch` now and then meanwhile.

    A trial that meets bad input reports the message as the metric `refusal`, so that Tune does
    not retry it. That message is raised here.
    """
    with scratch_folder() as scratch, environment(SETTINGS):
        grid = tune.Tuner(
            trainable,
            param_space=space,
            tune_config=config,
            run_config=tune.RunConfig(
                storage_path=folder.path(LOGS) if folder.is_local else str(scratch),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # a notebook's would leave an empty display
                callbacks=[_Watcher(watch)] if watch else [],
                failure_config=tune.FailureConfig(RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    results = [grid[at] for at in range(len(grid))]
    for result in results:
        if result.error:
            raise SetupError(f"A trial failed: {root_cause(result.error)}") from result.error
        if result.metrics and "refusal" in result.metrics:
            raise MetafarmError(result.metrics["refusal"])
    return results


class _Watcher(tune.Callback):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks, and a progress bar cannot be

"""Commands that simulate."""

from metafarm.cli.commands import Call, app, setup
from metafarm.cli.output import print_table
from metafarm.common.progress import duration, progress_bar
from metafarm.errors import SolverError
from metafarm.jobs.helper_process import start_early


def start_helper(call: Call) -> None:
    """Start a helper process early, if the job may turn out small enough to run without Ray."""
    asks_for_ray = call["address"] or call["workers"] or call["timeout"]
    if not asks_for_ray and call["solver"] not in ("meep", "lumerical"):
        start_early(call["solver"])


@app.wraps("simulate")
def simulate(call: Call, outputs: str | None = None) -> None:
    """Simulate a study's points into a dataset. Running it again continues it.

    Args:
        outputs: The columns to keep, separated by commas. By default, all of the study's.
    """
    start_helper(call)
    from metafarm.common.storage import Folder
    from metafarm.formats.measured_error import MeasuredError

    with progress_bar("starting"):
        done = call(outputs=outputs and outputs.replace(" ", "").split(","))
    out, samples = call["out"], call["samples"]
    print(
        f"{out}: {done.done:,} of {done.wanted:,} points have a row. {done.written:,} are new "
        f"({done.derived:,} by symmetry), for {duration(done.cpu_seconds)} of CPU time."
    )
    if error := MeasuredError.load(Folder.at(out)):
        print(f"Dataset error: {error.describe()}.")
    if samples and done.wanted < samples:
        print(f"The study has only {done.wanted:,} distinct point(s).")
    if done.unconverged:
        print(
            f"{done.unconverged:,} did not settle and are marked unconverged; training leaves them "
            "out. With rcwa, use a finer --accuracy or --solver yee. In time stepping, raise "
            "solver.max_periods in the study."
        )
    if done.done < done.wanted:
        causes = ", ".join(f"{cause}: {count}" for cause, count in done.failures.items())
        raise SolverError(
            f"{done.failed:,} point(s) failed ({causes}). The last said: {done.last_failure} "
            f"See {out}/_failures.jsonl, and run the command again to retry them."
        )


@app.wraps("audit")
def audit(call: Call, plot: str = "audit.png") -> None:
    """Simulate a sample of a dataset's rows again, and report the differences."""
    with progress_bar():
        result = call(plot=plot)
    print(f"{len(result.ids)} rows against {result.solver} at {result.accuracy} accuracy:")
    print_table(
        (
            (name, f"{d.mean():.2e}", f"{d.max():.2e}", result.ids[d.max(axis=1).argmax()])
            for name, d in result.differences().items()
        ),
        ("column", "mean |difference|", "largest", "in row"),
    )
    if result.unconverged:
        print(f"{result.unconverged} of the fresh runs did not settle.")
    print(f"Plot: {plot}")


@setup.wraps("setup_meep", positional=())
def meep(call: Call) -> None:
    """Install MEEP from conda-forge. No conda is needed."""
    with progress_bar():
        print(call())

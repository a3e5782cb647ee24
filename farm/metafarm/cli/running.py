"""Commands that simulate."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import metafarm
from metafarm.cli.common import (
    Accuracy,
    AccuracyOption,
    AddressOption,
    OutOption,
    SeedOption,
    SolverOption,
    StudyArgument,
    TimeoutOption,
    WorkersOption,
    app,
    duration,
    print_table,
)
from metafarm.common.errors import SolverError
from metafarm.common.progress import progress_bar
from metafarm.jobs.helper_process import start_early

setup = typer.Typer(help="Install a solver.", no_args_is_help=True)
app.add_typer(setup, name="setup")


@app.command()
def simulate(
    study: StudyArgument,
    out: OutOption,
    samples: Annotated[int | None, typer.Option(min=1, help="Sample this many points.")] = None,
    sampler: Literal["sobol", "lhs", "random"] = "sobol",
    seed: SeedOption = 0,
    grid: Annotated[bool, typer.Option("--grid", help="Every point of the study's grid.")] = False,
    points: Annotated[str | None, typer.Option(help="A table of points, or a dataset.")] = None,
    outputs: Annotated[str | None, typer.Option(help="Keep only these columns: a,b,c.")] = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "standard",
    workers: WorkersOption = None,
    address: AddressOption = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Cores for each structure.")] = None,
    timeout: TimeoutOption = None,
) -> None:
    """Simulate a study's points into a dataset. Running it again continues it."""
    if solver == "yee" and not (address or workers or timeout):
        start_early()
    with progress_bar("starting"):
        done = metafarm.simulate(
            study,
            out,
            samples=samples,
            sampler=sampler,
            seed=seed,
            grid=grid,
            points=points,
            outputs=outputs and outputs.replace(" ", "").split(","),
            solver=solver,
            accuracy=accuracy,
            workers=workers,
            address=address,
            threads=threads,
            timeout=timeout,
        )
    print(
        f"{out}: {done.done:,} of {done.wanted:,} points have a row. {done.written:,} are new "
        f"({done.derived:,} by symmetry), for {duration(done.cpu_seconds)} of CPU time."
    )
    if samples and done.wanted < samples:
        print(f"The study has only {done.wanted:,} distinct point(s).")
    if done.unconverged:
        print(
            f"{done.unconverged:,} did not settle and are marked unconverged; training leaves them "
            "out. To run longer, raise solver.max_periods in the study."
        )
    if done.done < done.wanted:
        causes = ", ".join(f"{cause}: {count}" for cause, count in done.failures.items())
        raise SolverError(
            f"{done.failed:,} point(s) failed ({causes}). The last said: {done.last_failure} "
            f"See {out}/_failures.jsonl, and run the command again to retry them."
        )


@app.command()
def audit(
    dataset: str,
    solver: Annotated[str | None, typer.Option(help="Default: the dataset's.")] = None,
    accuracy: Annotated[
        Accuracy | None, typer.Option(help="Default: one level finer, or the same with --solver.")
    ] = None,
    rows: Annotated[int, typer.Option(min=1)] = 8,
    seed: SeedOption = 0,
    plot: Path = Path("audit.png"),
    workers: WorkersOption = None,
    address: AddressOption = None,
) -> None:
    """Simulate a sample of a dataset's rows again, and report the differences."""
    with progress_bar():
        result = metafarm.audit(
            dataset,
            rows=rows,
            seed=seed,
            solver=solver,
            accuracy=accuracy,
            plot=plot,
            workers=workers,
            address=address,
        )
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


@setup.command()
def meep(
    python: Annotated[Path | None, typer.Option(help="Use the MEEP that this Python has.")] = None,
    mpi: Annotated[
        bool, typer.Option("--mpi", help="The build that can use several cores.")
    ] = False,
) -> None:
    """Install MEEP from conda-forge. No conda is needed."""
    with progress_bar():
        print(metafarm.setup_meep(python, mpi=mpi))

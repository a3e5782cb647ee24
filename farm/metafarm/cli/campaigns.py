"""The campaign command."""

from typing import Annotated, Any

import typer

import metafarm
from metafarm.cli.common import (
    AccuracyOption,
    AddressOption,
    EffortOption,
    Measure,
    OutOption,
    OutputOption,
    RecipeOption,
    SeedOption,
    SolverOption,
    StudyArgument,
    TimeoutOption,
    WorkersOption,
    app,
    print_figures,
)
from metafarm.common.progress import progress_bar
from metafarm.jobs.helper_process import start_early


@app.command()
def campaign(
    study: StudyArgument,
    out: OutOption,
    budget: Annotated[
        int | None, typer.Option(min=1, help="Rows to simulate for training.")
    ] = None,
    solver_seconds: Annotated[
        float | None, typer.Option(min=1e-3, help="Stop after this many CPU seconds of simulation.")
    ] = None,
    target_error: Annotated[
        float | None, typer.Option(min=0, help="Stop early at this validation MSE.")
    ] = None,
    strategy: Annotated[
        list[str] | None,
        typer.Option(help="active (the default), sobol or random. Give several to compare them."),
    ] = None,
    seed: SeedOption = 0,
    seeds: Annotated[int, typer.Option(min=1, help="Repeat with so many seeds.")] = 1,
    rounds: Annotated[int, typer.Option(min=1, help="Fewer, if they would be tiny.")] = 8,
    test_points: Annotated[
        int | None,
        typer.Option(min=1, help="Outside the budget. Default: a quarter of it, up to 200."),
    ] = None,
    test: Annotated[str | None, typer.Option(help="A dataset to test on instead.")] = None,
    recipe: RecipeOption = "default",
    effort: EffortOption = 1.0,
    drafts: Annotated[int, typer.Option(min=0, help="Draft runs for each accurate one.")] = 0,
    goal: Annotated[Measure | None, typer.Option(help="Sample where this may be best.")] = None,
    output: OutputOption = None,
    minimize: Annotated[bool, typer.Option("--minimize", help="The goal is the lowest.")] = False,
    candidates: Annotated[str | None, typer.Option(help="The only points to pick from.")] = None,
    from_dataset: Annotated[str | None, typer.Option(help="Rows to begin with.")] = None,
    from_model: Annotated[str | None, typer.Option(help="A model to begin from.")] = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "standard",
    workers: WorkersOption = None,
    address: AddressOption = None,
    timeout: TimeoutOption = None,
) -> None:
    """Simulate where the model is least sure, and train, in rounds. Run it again to continue."""
    own = ("study", "out", "strategy", "seed", "seeds")
    options: dict[str, Any] = {
        name: value for name, value in locals().items() if name not in (*own, "own")
    }
    if solver == "yee" and not (address or workers or timeout):
        start_early()
    loaded = metafarm.load_study(study)  # a bad file is refused before torch and Ray are imported
    strategies: Any = list(dict.fromkeys(strategy or ["active"]))
    with progress_bar("starting"):
        if len(strategies) * seeds > 1:
            each = range(seed, seed + seeds)
            table = metafarm.compare_campaigns(loaded, out, strategies, each, **options)[
                "strategies"
            ]
        else:
            record = metafarm.campaign(loaded, out, strategy=strategies[0], seed=seed, **options)
            table = {
                str(at): {key: entry[key] for key in ("rows", "failed", "validation_mse")}
                | {
                    f"test MSE of {n}": e["mse"]
                    for n, e in entry["test"].items()
                    if n == loaded.main_output
                }
                for at, entry in enumerate(record.finished, 1)
            }
    print_figures(table, "strategy" if len(strategies) * seeds > 1 else "round")
    print(f"Report: {out}/report.html")

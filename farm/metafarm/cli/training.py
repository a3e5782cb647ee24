"""Commands that train models, and measure them."""

from pathlib import Path
from typing import Annotated

import typer

import metafarm
from metafarm.cli.common import (
    AddressOption,
    EffortOption,
    ModelArgument,
    OutOption,
    OutputOption,
    RecipeOption,
    SeedOption,
    app,
    duration,
    print_figures,
    print_table,
)
from metafarm.common.progress import progress_bar

DatasetsArgument = Annotated[list[str], typer.Argument(help="Of one study, solver and accuracy.")]
TrainersOption = Annotated[int, typer.Option(min=1, help="Each takes a GPU if there are enough.")]
StartOption = Annotated[str | None, typer.Option(help="A model whose weights to begin from.")]


@app.command()
def train(
    datasets: DatasetsArgument,
    out: OutOption,
    recipe: RecipeOption = "default",
    effort: EffortOption = 1.0,
    start: StartOption = None,
    drafts: Annotated[
        list[str] | None, typer.Option(help="A coarser dataset to learn from as well.")
    ] = None,
    workers: TrainersOption = 1,
    address: AddressOption = None,
    seed: SeedOption = 0,
    include_unconverged: Annotated[bool, typer.Option("--include-unconverged")] = False,
) -> None:
    """Train a surrogate, or an inverse model. Running it again resumes it."""
    with progress_bar("starting"):
        made = metafarm.train(
            datasets,
            out,
            recipe=recipe,
            effort=effort,
            start=start,
            drafts=drafts,
            workers=workers,
            address=address,
            seed=seed,
            include_unconverged=include_unconverged,
        ).provenance
    print(
        f"{out}: trained on {made['rows']:,} rows in {duration(made['training_seconds'])}. "
        f"Validation MSE over all columns: {made['validation_mse']:.2e}."
    )


@app.command()
def predict(
    model: ModelArgument,
    points: Annotated[str, typer.Option(help="A table, a Parquet file or a dataset.")],
    out: Annotated[Path, typer.Option(help="A .parquet file.")],
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Allow points outside the trained ranges.")
    ] = False,
) -> None:
    """Predict spectra, with their uncertainty."""
    print(f"{out}: {metafarm.predict(model, points, out, extrapolate=extrapolate):,} rows.")


@app.command()
def invert(
    model: Annotated[str, typer.Argument(help="An inverse model's folder.")],
    wanted: Annotated[str, typer.Option(help="A table of responses, or a dataset.")],
    out: Annotated[Path, typer.Option(help="A .parquet file, which `simulate --points` takes.")],
) -> None:
    """Propose a structure for each wanted response."""
    print(f"{out}: {len(metafarm.invert(model, wanted, out)):,} structures.")


@app.command()
def evaluate(
    model: ModelArgument,
    test: Annotated[str | None, typer.Option(help="A dataset. Default: the campaign's.")] = None,
    out: Annotated[str, typer.Option(help="A folder for the figures and pictures.")] = "evaluation",
    output: OutputOption = None,
    address: AddressOption = None,
) -> None:
    """Measure a model's errors and uncertainty on rows that it has not seen."""
    with progress_bar():
        found = metafarm.evaluate(model, test, out, output=output, address=address)
    seen = found["rows_seen_in_training"]
    print(f"{found['rows']:,} test rows" + f"; {seen:,} seen in training are left out" * bool(seen))
    for title, table in found["tables"].items():
        print_figures(table, title)
    print(f"Written to {out}")


@app.command()
def compare(
    datasets: DatasetsArgument,
    out: OutOption,
    recipe: Annotated[list[str], typer.Option(help="A recipe, or a paper's family of them.")],
    test: Annotated[str | None, typer.Option(help="A dataset of fresh points.")] = None,
    hold_out: Annotated[float, typer.Option(help="The share to test on, without --test.")] = 0.3,
    seeds: Annotated[int, typer.Option(min=1)] = 1,
    effort: EffortOption = 1.0,
    start: StartOption = None,
    output: OutputOption = None,
    workers: TrainersOption = 1,
    address: AddressOption = None,
) -> None:
    """Train several recipes over several seeds, and tabulate their errors."""
    with progress_bar() as bar:
        result = metafarm.compare(
            datasets,
            out,
            recipe,
            test=test,
            hold_out=hold_out,
            seeds=seeds,
            effort=effort,
            start=start,
            output=output,
            workers=workers,
            address=address,
            watch=bar.show,
        )
    header, *rows = result["table"]
    print_table(rows, header)
    print(f"Written to {out}")


@app.command()
def tune(
    datasets: DatasetsArgument,
    out: OutOption,
    recipe: RecipeOption = "default",
    space: Annotated[Path | None, typer.Option(help="A YAML file of settings to search.")] = None,
    trials: Annotated[int, typer.Option(min=1)] = 16,
    effort: EffortOption = 1.0,
    start: StartOption = None,
    seed: SeedOption = 0,
    address: AddressOption = None,
) -> None:
    """Search a recipe's settings on Ray Tune, stopping poor trials early."""
    with progress_bar("starting"):
        result = metafarm.tune(
            datasets,
            out,
            recipe=recipe,
            space=space,
            trials=trials,
            effort=effort,
            start=start,
            seed=seed,
            address=address,
        )
    print_figures(
        {
            str(at): trial["settings"] | {"validation MSE": trial["validation_mse"] or "stopped"}
            for at, trial in enumerate(result["trials"], 1)
        },
        "trial",
    )
    print(f"The best is in {out}/recipe.yaml. Give that to `metafarm train --recipe`.")

"""Commands that train models, use them and measure them."""

from metafarm.cli.commands import Call, app
from metafarm.cli.output import print_data_error, print_figures, print_table
from metafarm.common.progress import duration, progress_bar


@app.wraps("train")
def train(call: Call) -> None:
    """Train a surrogate, or an inverse model. Running it again resumes it."""
    with progress_bar("starting"):
        made, out = call().provenance, call["out"]
    print(
        f"{out}: trained on {made['rows']:,} rows in {duration(made['training_seconds'])}. "
        f"Validation MSE over all columns: {made['validation_mse']:.2e}."
    )
    print_data_error(made.get("data_error"))


@app.wraps("predict")
def predict(call: Call) -> None:
    """Predict spectra, with their uncertainty."""
    print(f"{call['out']}: {call():,} rows.")


@app.wraps("invert")
def invert(call: Call, out: str) -> None:
    """Propose a structure for each wanted response."""
    print(f"{out}: {len(call(out=out)):,} structures.")


@app.wraps("evaluate")
def evaluate(call: Call, out: str = "evaluation") -> None:
    """Measure a model's errors and uncertainty on rows that it has not seen."""
    with progress_bar():
        found = call(out=out)
    seen = found["rows_seen_in_training"]
    print(f"{found['rows']:,} test rows" + f"; {seen:,} seen in training are left out" * bool(seen))
    for title, table in found["tables"].items():
        print_figures(table, title)
    print_data_error(found["data_error"])
    print(f"Written to {out}")


@app.wraps("compare", flags={"recipes": "--recipe"})
def compare(call: Call) -> None:
    """Train several recipes over several seeds, and tabulate their errors."""
    with progress_bar() as bar:
        header, *rows = call(watch=bar.show)["table"]
    print_table(rows, header)
    print(f"Written to {call['out']}")


@app.wraps("tune")
def tune(call: Call) -> None:
    """Search a recipe's settings on Ray Tune, stopping poor trials early."""
    with progress_bar("starting"):
        result, out = call(), call["out"]
    print_figures(
        {
            str(at): trial["settings"] | {"validation MSE": trial["validation_mse"] or "stopped"}
            for at, trial in enumerate(result["trials"], 1)
        },
        "trial",
    )
    print(f"The best is in {out}/recipe.yaml. Give that to `metafarm train --recipe`.")

"""Commands that start a study, and bring data in or out."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import metafarm
from metafarm.cli.common import OutOption, app, parse_values, print_table
from metafarm.common.errors import InputError


@app.command()
def new(
    file: Annotated[Path, typer.Argument(help="The study file to write.")],
    like: Annotated[str | None, typer.Option(help="A built-in study to start from.")] = None,
) -> None:
    """Start a commented study file, with a schema that gives editors completion."""
    path = metafarm.new_study(file, like)
    print(f"Edit {path}, and then look at it with `metafarm show {path}`.")


@app.command()
def materials(
    query: Annotated[str, typer.Argument(help="Words to find; with --plot, a page or a file.")],
    band: Annotated[tuple[float, float] | None, typer.Option(help="From and to.")] = None,
    unit: Literal["nm", "um", "mm"] = "nm",
    plot: Annotated[Path | None, typer.Option(help="Draw n, k and their fit in a PNG.")] = None,
) -> None:
    """Search the library of materials, or plot one with its fit."""
    if plot and not band:
        raise InputError("A fit is over a band. Give one, as in --band 400 700.")
    if plot and band:
        fitted = metafarm.plot_material(query, band, plot, unit)
        print(f"{plot}: {len(fitted.medium.poles)} pole(s), ε within {fitted.fit_error:.2%}.")
    elif found := metafarm.search_materials(query, band, unit):
        rows = ((name, f"{low:g}", f"{high:g}") for name, (low, high) in found.items())
        print_table(rows, ("library", f"from ({unit})", "to"))
    else:
        raise InputError(f"No page has {query!r}{' and covers that band' * bool(band)}.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A text table, or an .npz, .mat or .h5 file.")],
    study: Annotated[str, typer.Option(help="A study file that describes the structures.")],
    out: OutOption,
    column: Annotated[
        list[str] | None,
        typer.Option(help="THEIRS=OURS renames a column. OURS may add a unit, such as (dB)."),
    ] = None,
    output: Annotated[str | None, typer.Option(help="What a wide table holds.")] = None,
    unit: Annotated[
        str | None, typer.Option(help="The unit of its wavelengths or frequencies.")
    ] = None,
    convention: Annotated[
        Literal["physics", "engineering"] | None,
        typer.Option(help="The time convention of its phases: exp(-iωt) or exp(+jωt)."),
    ] = None,
    origin: Annotated[str, typer.Option(help="Where it comes from, for the record.")] = "",
    axes: Annotated[
        str | None,
        typer.Option(help="An array's axes in order, such as wavelength,row or a,b,wavelength."),
    ] = None,
    at: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE, for a parameter that the file lacks.")
    ] = None,
) -> None:
    """Turn another program's sweep into a dataset."""
    options: Any = {"output": output, "unit": unit, "convention": convention, "origin": origin}
    for pair in (pair for pair in column or () if "=" not in pair):
        raise InputError(f"--column takes THEIRS=OURS, such as T=transmittance_x, not {pair!r}.")
    columns = dict(pair.rpartition("=")[::2] for pair in column or ())
    options |= {"columns": columns, "axes": axes, "at": parse_values(at)}
    count = metafarm.import_dataset(file, study, out, **options)
    print(f"{out}: {count:,} new rows.")


@app.command()
def export(
    source: Annotated[str, typer.Argument(help="A dataset, or a model.")],
    out: Annotated[Path, typer.Option(help="For a dataset .csv, .npz or .h5; for a model .pt2.")],
) -> None:
    """Write a dataset or a model in another program's format."""
    (metafarm.export_model if out.suffix == ".pt2" else metafarm.export_dataset)(source, out)
    print(f"Written to {out}")

"""Commands that start a study, and exchange files with other programs."""

from pathlib import Path

import metafarm
from metafarm.cli.commands import Call, app
from metafarm.cli.output import print_table
from metafarm.errors import InputError


@app.wraps("new_study")
def new(call: Call) -> None:
    """Start a commented study file, with a schema that gives editors completion."""
    path = call()
    print(f"Edit {path}, and then look at it with `metafarm show {path}`.")


@app.wraps("search_materials")
def materials(call: Call, plot: str | None = None) -> None:
    """Search the library of materials, or plot one.

    Args:
        plot: Draw n and k over the band in this PNG file, with the fit that FDTD uses. QUERY is
            then a page of the library, such as Au/Johnson, or a file.
    """
    query, band, unit = call["query"], call["band"], call["unit"]
    if plot and not band:
        raise InputError("A plot needs a band of wavelengths. Give one, as in --band 400 700.")
    if plot and band:
        fitted = metafarm.plot_material(query, band, plot, unit)
        print(f"{plot}: {len(fitted.medium.poles)} pole(s), ε within {fitted.fit_error:.2%}.")
    elif found := call():
        rows = ((name, f"{low:g}", f"{high:g}") for name, (low, high) in found.items())
        print_table(rows, ("library", f"from ({unit})", "to"))
    else:
        raise InputError(f"No page has {query!r}{' and covers that band' * bool(band)}.")


@app.wraps("import_dataset", name="import", flags={"columns": "--column"})
def import_(call: Call, axes: str | None = None) -> None:
    """Turn another program's sweep into a dataset."""
    print(f"{call['out']}: {call(axes=axes):,} new rows.")


@app.wraps("export_dataset", flags={"dataset": "SOURCE"})
def export(call: Call, dataset: str, out: str) -> None:
    """Write a dataset or a model in another program's format.

    Args:
        dataset: The folder of a dataset, or of a model.
        out: The file to write: .csv, .npz or .h5 for a dataset, and .pt2 for a model.
    """
    is_model = Path(out).suffix == ".pt2"
    (metafarm.export_model if is_model else metafarm.export_dataset)(dataset, out)
    print(f"Written to {out}")


@app.wraps("lumerical_script")
def script(call: Call, out: str = "cell.lsf") -> None:
    """Write the Lumerical script that builds one structure. No Lumerical is needed.

    Args:
        out: The file to write the script to.
    """
    text = call()
    try:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        Path(out).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    print(f"Wrote {out}. Run it in Lumerical FDTD to build the project.")

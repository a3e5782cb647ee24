"""The Lumerical script of one structure. Writing it needs no Lumerical."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import metafarm
from metafarm.cli.common import Accuracy, AccuracyOption, StudyArgument, app
from metafarm.common.errors import InputError

if TYPE_CHECKING:
    from metafarm.study.loading import StudySource


def lumerical_script(
    study: StudySource,
    at: Mapping[str, Any] | None = None,
    *,
    polarization: Literal["x", "y"] | None = None,
    accuracy: Accuracy = "standard",
) -> str:
    """The script that builds one structure as the `lumerical` solver does.

    A parameter that `at` leaves out takes a typical value, as in `show`. The polarisation defaults
    to the study's first.
    """
    from metafarm.common.units import NANOMETRES
    from metafarm.run.simulate import choose_solver
    from metafarm.solvers.fdtd.lumerical.export import scene_script

    if polarization not in (None, "x", "y"):
        raise InputError(f"There is no polarisation {polarization!r}. Use x or y.")
    study = metafarm.load_study(study)
    # Every solver has the same settings, and this one needs no installation.
    settings = choose_solver(study, "yee", accuracy, None).settings
    seen = metafarm.show(study, at, accuracy=accuracy)
    return scene_script(
        seen.scene,
        settings,
        polarization or study.light.polarizations[0],
        metres=NANOMETRES[study.spec.unit] * 1e-9,
        title=f"{study.name}: {study.space.describe(seen.point)}",
    )


@app.command()
def script(
    study: StudyArgument,
    at: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, once for each.")] = None,
    out: Annotated[Path, typer.Option(help="Where to write the script.")] = Path("cell.lsf"),
    polarization: Annotated[
        Literal["x", "y"] | None, typer.Option(help="Default: the study's first.")
    ] = None,
    accuracy: AccuracyOption = "standard",
) -> None:
    """Write the Lumerical script that builds one structure. No Lumerical is needed."""
    values = dict(pair.partition("=")[::2] for pair in at or ())
    text = lumerical_script(study, values, polarization=polarization, accuracy=accuracy)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    print(f"Wrote {out}. Run it in Lumerical FDTD to build the project.")

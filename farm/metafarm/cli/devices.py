"""Commands that design arrays of many cells."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import metafarm
from metafarm.cli.common import (
    Accuracy,
    AccuracyOption,
    AddressOption,
    ModelArgument,
    OutOption,
    SeedOption,
    SolverOption,
    design,
    print_figures,
)

PICTURE = "An image file, bright where light should be; or text:ABC for those letters."
DiametersOption = Annotated[str, typer.Option(help="A model of a study like macrocell-diameter.")]
PositionsOption = Annotated[
    str, typer.Option(help="A model like macrocell-position, or `none` to keep pillars centred.")
]
IterationsOption = Annotated[
    int | None, typer.Option(min=1, help="Of each stage. Default: 100, or fewer on large arrays.")
]
StepOption = Annotated[float | None, typer.Option(min=1e-9, help="Default: the study's step.")]
GapOption = Annotated[float | None, typer.Option(min=0, help="Between pillars. Default: 50 nm.")]
ErrorsOption = Annotated[
    list[float] | None, typer.Option("--error", help="Of all diameters. Default: ±5 and ±10 nm.")
]
CheckOption = Annotated[
    bool | None, typer.Option(help="Simulate the whole device. Default: if it is small.")
]
BUILT_IN = "built-in"


def _device(function: Callable[..., Any], **options: Any) -> None:
    if options.get("positions") == "none":
        options["positions"] = None
    record = function(**options)
    titles = {"figures": "", "phases": "at", "sensitivity": "diameter error", "sweep": "wavelength"}
    for key, title in titles.items():
        if record.get(key):
            print_figures(record[key], title)
    print(f"Written to {options['out']}: device.json, layout.gds, layout.parquet and pictures")


@design.command()
def hologram(
    image: Annotated[str, typer.Argument(help=PICTURE)],
    out: OutOption = "hologram",
    diameters: DiametersOption = BUILT_IN,
    positions: PositionsOption = BUILT_IN,
    size: Annotated[int, typer.Option(help="Pillars on a side.")] = 100,
    field_of_view: Annotated[float, typer.Option(help="Degrees across the image.")] = 90,
    iterations: IterationsOption = None,
    position_step: StepOption = None,
    gap: GapOption = None,
    errors: ErrorsOption = None,
    check: CheckOption = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "draft",
    seed: SeedOption = 0,
) -> None:
    """A Fourier hologram whose zero order is suppressed by a nonlocal surrogate."""
    _device(metafarm.design_hologram, **locals())


@design.command()
def deflector(
    out: OutOption = "deflector",
    diameters: DiametersOption = BUILT_IN,
    positions: PositionsOption = BUILT_IN,
    sites: Annotated[int, typer.Option(help="Pillars in one period.")] = 4,
    iterations: IterationsOption = None,
    position_step: StepOption = None,
    gap: GapOption = None,
    errors: ErrorsOption = None,
    check: CheckOption = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "draft",
) -> None:
    """A beam deflector, corrected by a nonlocal surrogate."""
    _device(metafarm.design_deflector, **locals())


@design.command()
def metalens(
    model: ModelArgument,
    out: OutOption = "metalens",
    kind: Literal["single", "bifocal", "two-wavelength", "four-wavelength"] = "single",
    diameter: Annotated[float | None, typer.Option(help="Default: the paper's.")] = None,
    focal_length: Annotated[float | None, typer.Option(help="Default: the paper's.")] = None,
    wavelengths: Annotated[list[float] | None, typer.Option("--wavelength")] = None,
    period: Annotated[
        float | None, typer.Option(min=1e-9, help="Simulates and learns the cell anew.")
    ] = None,
    inverse: Annotated[
        list[str] | None, typer.Option(help="A tandem model that chooses the cells instead.")
    ] = None,
    sweep: Annotated[list[float] | None, typer.Option(help="A wavelength to show it at.")] = None,
    check: CheckOption = None,
    corrections: Annotated[int, typer.Option(min=0, help="Of the focus, each simulated.")] = 2,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "draft",
    address: AddressOption = None,
) -> None:
    """A lens with one focus, one for each hand of circular light, or four regions."""
    _device(metafarm.design_metalens, **locals())


@design.command()
def dual_band(
    model: ModelArgument,
    images: Annotated[list[str], typer.Argument(help=PICTURE)],
    out: OutOption = "dual-band",
    at: Annotated[
        list[float] | None, typer.Option(help="Each image's frequency. Default: 8.6 and 13.6.")
    ] = None,
    size: Annotated[int, typer.Option(help="Cells on a side.")] = 20,
    distance: Annotated[float | None, typer.Option(help="Default: 61 mm.")] = None,
    levels: Annotated[int, typer.Option(help="Of phase, at each frequency.")] = 8,
    check: Annotated[bool, typer.Option(help="Simulate the whole array too.")] = False,
    solver: SolverOption = "yee",
    accuracy: Annotated[Accuracy | None, typer.Option(help="Default: the model's.")] = None,
    address: AddressOption = None,
) -> None:
    """One array that shows a picture at each of two frequencies."""
    _device(metafarm.design_dual_band, **locals())

"""Commands that design one unit cell, and probe it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import metafarm
from metafarm.cli.common import (
    AccuracyOption,
    AddressOption,
    AtOption,
    Measure,
    ModelArgument,
    OutputOption,
    SolverOption,
    design,
    parse_values,
    print_figures,
)

SolversOption = Annotated[
    list[str] | None,
    typer.Option("--solver", help="To check with. Default: yee, and MEEP if that is quick."),
]
HomeOption = Annotated[str | None, typer.Option(help="Default: the campaign's or design's folder.")]
SourceArgument = Annotated[str, typer.Argument(help="A design's folder, or a study with --at.")]


def _design(function: Callable[..., Any], **options: Any) -> None:
    found = function(**options)
    scalars = {name: v for name, v in found["parameters"].items() if not isinstance(v, list)}
    print(f"For {found['goal']}: " + ", ".join(f"{n} = {v:.5g}" for n, v in scalars.items()))
    print_figures(found["figures"], "source")
    print(f"Written to {options['out'] or options['model']}/design.json and design.png")


@design.command()
def best(
    model: ModelArgument,
    objective: Measure = "mean",
    threshold: Annotated[float, typer.Option(help="For coverage and bandwidth.")] = 0.9,
    minimize: Annotated[bool, typer.Option("--minimize", help="Lower values are better.")] = False,
    output: OutputOption = None,
    solvers: SolversOption = None,
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
    address: AddressOption = None,
) -> None:
    """Find the best mean, coverage or continuous bandwidth, and simulate it again."""
    _design(metafarm.design_best, **locals())


@design.command()
def spectrum(
    model: ModelArgument,
    target: Annotated[Path, typer.Argument(help="A table of wavelength and value.")],
    output: OutputOption = None,
    solvers: SolversOption = None,
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
    address: AddressOption = None,
) -> None:
    """Find the structure that is closest to a target spectrum, and simulate it again."""
    _design(metafarm.design_spectrum, **locals())


@design.command()
def resonance(
    model: ModelArgument,
    wavelength: Annotated[float, typer.Option()],
    q: float | None = None,
    output: OutputOption = None,
    solvers: SolversOption = None,
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
    address: AddressOption = None,
) -> None:
    """Find a structure with a resonance of this wavelength and Q, and simulate it again."""
    _design(metafarm.design_resonance, **locals())


def _sweep(function: Callable[..., Any], name: str, at: list[str] | None, **options: Any) -> None:
    found = function(at=parse_values(at), **options)
    print_figures(found["figures"], found["output"])
    print(f"Written to {options['out'] or options['source']}/{name}.json and {name}.png")


@design.command()
def tolerance(
    source: SourceArgument,
    error: Annotated[
        float | None, typer.Option(help="In the study's unit. Default: 10 nm.")
    ] = None,
    parameters: Annotated[
        list[str] | None, typer.Option("--parameter", help="Default: the lateral sizes.")
    ] = None,
    at: AtOption = None,
    output: OutputOption = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
    address: AddressOption = None,
) -> None:
    """Simulate a structure with its sizes off by plus and minus an error."""
    _sweep(metafarm.sweep_tolerance, "tolerance", **locals())


@design.command()
def angles(
    source: SourceArgument,
    angles: Annotated[
        list[float] | None, typer.Option("--angle", help="Default: 0 to 50° in steps of 10.")
    ] = None,
    wavelengths: Annotated[int, typer.Option(min=2, help="How many of the study's to use.")] = 30,
    at: AtOption = None,
    output: OutputOption = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
    address: AddressOption = None,
) -> None:
    """Simulate a structure under TE and TM light at several angles, and recheck each angle."""
    _sweep(metafarm.sweep_angles, "angles", **locals())


@design.command()
def parts(
    source: SourceArgument,
    at: AtOption = None,
    output: OutputOption = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
    address: AddressOption = None,
) -> None:
    """Simulate each type of shape without the others."""
    _sweep(metafarm.sweep_parts, "parts", **locals())


@design.command()
def fields(
    source: SourceArgument,
    wavelength: Annotated[list[float] | None, typer.Option(help="Default: three.")] = None,
    at: AtOption = None,
    solver: SolverOption = "yee",
    accuracy: AccuracyOption = "standard",
    out: HomeOption = None,
) -> None:
    """Draw the electric and magnetic fields in planes through the shapes."""
    names = metafarm.draw_fields(
        source, wavelength, at=parse_values(at), out=out, solver=solver, accuracy=accuracy
    )
    print(f"Written to {out or source}: {', '.join(names)}")

"""Commands that design one unit cell, and test how it behaves."""

from metafarm.cli.commands import Call, design
from metafarm.cli.output import print_figures

SOLVERS = {"solvers": "--solver"}


def _design(call: Call) -> None:
    found = call()
    scalars = {name: v for name, v in found["parameters"].items() if not isinstance(v, list)}
    print(f"For {found['goal']}: " + ", ".join(f"{n} = {v:.5g}" for n, v in scalars.items()))
    print_figures(found["figures"], "source")
    print(f"Written to {call['out'] or call['model']}/design.json and design.png")


@design.wraps("design_best", flags=SOLVERS)
def best(call: Call) -> None:
    """Find the structure with the best figure of merit, and check it by simulation."""
    _design(call)


@design.wraps("design_spectrum", positional=("model", "target"), flags=SOLVERS)
def spectrum(call: Call) -> None:
    """Find the structure that is closest to a target spectrum, and check it by simulation."""
    _design(call)


@design.wraps("design_resonance", flags=SOLVERS)
def resonance(call: Call) -> None:
    """Find a structure with a resonance of a given wavelength and Q, and check it by simulation."""
    _design(call)


def _sweep(call: Call, name: str) -> None:
    found = call()
    print_figures(found["figures"], found["output"])
    print(f"Written to {call['out'] or call['source']}/{name}.json and {name}.png")


@design.wraps("sweep_tolerance", flags={"parameters": "--parameter"})
def tolerance(call: Call) -> None:
    """Simulate a structure with its sizes made too large and too small by a fabrication error."""
    _sweep(call, "tolerance")


@design.wraps("sweep_angles", flags={"angles": "--angle"})
def angles(call: Call) -> None:
    """Simulate a structure under TE and TM light at several angles of incidence."""
    _sweep(call, "angles")


@design.wraps("sweep_parts")
def parts(call: Call) -> None:
    """Simulate each type of shape in a cell without the others."""
    _sweep(call, "parts")


@design.wraps("draw_fields", flags={"wavelengths": "--wavelength"})
def fields(call: Call) -> None:
    """Draw the electric and magnetic fields in planes through a cell's shapes."""
    print(f"Written to {call['out'] or call['source']}: {', '.join(call())}")

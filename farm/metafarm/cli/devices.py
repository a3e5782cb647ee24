"""Commands that design arrays of many cells."""

from metafarm.cli.commands import Call, design
from metafarm.cli.output import print_figures

ERRORS = {"errors": "--error"}


def _device(call: Call) -> None:
    record = call()
    titles = {"figures": "", "phases": "at", "sensitivity": "diameter error", "sweep": "wavelength"}
    for key, title in titles.items():
        if record.get(key):
            print_figures(record[key], title)
    for note in record.get("notes", ()):
        print(note)
    print(f"Written to {call['out']}: device.json, layout.gds, layout.parquet and pictures")


@design.wraps("design_metalens", flags={"model": "LIBRARY", "wavelengths": "--wavelength"})
def metalens(call: Call) -> None:
    """Lay out a metalens, and measure its focus."""
    _device(call)


@design.wraps("design_hologram", flags=ERRORS)
def hologram(call: Call) -> None:
    """Design a Fourier hologram, corrected for the coupling between its pillars."""
    _device(call)


@design.wraps("design_deflector", positional=(), flags=ERRORS)
def deflector(call: Call) -> None:
    """Design a beam deflector, corrected for the coupling between its pillars."""
    _device(call)


@design.wraps("design_dual_band", positional=("model", "images"))
def dual_band(call: Call) -> None:
    """Design one array that shows a different picture at each of two frequencies."""
    _device(call)

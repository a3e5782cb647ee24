"""Commands that design arrays of many cells."""

from metafarm.cli.commands import Call, design
from metafarm.cli.output import print_figures

ERRORS = {"errors": "--error"}
LENS_FLAGS = {"model": "LIBRARY", "wavelengths": "--wavelength", "field_angles": "--field-angle"}


def _device(call: Call) -> None:
    record = call()
    titles = {"figures": "", "match": "exit field", "phases": "at", "sensitivity": "diameter error"}
    titles |= {"spectrum": "wavelength", "field": "field angle", "sweep": "wavelength"}
    for key, title in titles.items():
        if record.get(key):
            print_figures(record[key], title)
    for source, efficiency in record.get("mean_efficiency", {}).items():
        print(f"Mean efficiency over the wavelengths, {source}: {efficiency:.3f}")
    for note in record.get("notes", ()):
        print(note)
    print(f"Written to {call['out']}: device.json, the layout and the pictures")


@design.wraps("design_metalens", flags=LENS_FLAGS)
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

"""`design dual-band`: one array that shows a picture at each of two frequencies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Real
from metafarm.common.errors import InputError
from metafarm.common.storage import Location
from metafarm.common.units import NANOMETRES
from metafarm.devices.foci import incident
from metafarm.devices.full_wave import exit_field, exit_wavelengths
from metafarm.devices.layout import Layout
from metafarm.devices.results import new_device, picture_grid
from metafarm.optics.images import likeness, read_target
from metafarm.optics.propagation import Beam, Waves, retrieve_phase
from metafarm.plots import png
from metafarm.response import circular
from metafarm.run import checks
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study.spec import MAX_SITES
from metafarm_training.design.arrays.fins import jones
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.loading import load_model, load_surrogate
from metafarm_training.networks.inverse_inputs import InverseInputs

FREQUENCIES = (8.6, 13.6)
DISTANCE_NM, ITERATIONS, PIXELS_PER_SITE = 61e6, 200, 4
TOLERANCE = 0.05  # of the worst sample. Coupled slots ring for a hundred periods and more


def design_dual_band(
    model: Location,
    images: Sequence[str | PathLike[str]],
    out: Location = "dual-band",
    *,
    at: Sequence[float] | None = None,
    size: int = 20,
    distance: float | None = None,
    levels: int = 8,
    check: bool = False,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy | None = None,
    address: str | None = None,
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Design one array that shows a different picture at each of two frequencies.

    Left circular light goes in, and the pictures appear in the right circular light. Each cell is
    chosen from its wanted phases alone, and every distinct cell is then simulated.

    Args:
        model: A trained model of a cell that sets the phase at each frequency independently, like
            the study dual-band.
        images: For each frequency, an image file that is bright where the light should be, or
            `text:ABC` for those letters.
        out: The folder for `device.json`, the layout and the pictures.
        at: The frequency in GHz or the wavelength of each image, whichever the study lists. By
            default 8.6 and 13.6 GHz.
        size: The number of cells on each side of the square array.
        distance: The distance to the image plane, in the study's unit of length. By default 61 mm.
        levels: The number of phase levels at each frequency, from 2 to 64.
        check: Simulate the whole array too.
        solver: The solver for the cells and the check.
        accuracy: The accuracy of those simulations. By default that of the model's dataset.
        address: The address of a Ray cluster to simulate on. By default this machine is used.
        watch: Called with a description of each step as it begins.

    Returns:
        The content of `device.json`. Its `figures` compare each image with its target, and its
        `phases` give the cells' phase errors in degrees.
    """
    at = at or FREQUENCIES
    if len(images) != len(at) or len(set(at)) < len(at):
        raise InputError(f"Give each of the {len(images)} images a frequency of its own with --at.")
    if not 4 <= size <= MAX_SITES or not 2 <= levels <= 64:
        raise InputError(f"size runs from 4 to {MAX_SITES}, and levels from 2 to 64.")
    inverse = _inverse(model, InverseInputs(phases=("t_rl",), at=tuple(at)))
    study, accuracy = inverse.study, accuracy or inverse.header.solver.settings.accuracy
    samples, targets = inverse.response.samples(study), [read_target(i, size) for i in images]
    band = tuple(study.light.wavelengths[sample] for sample in samples)
    blank = Layout(study, np.tile(inverse.bounds[0], (size, size, 1)))
    pitch, inside = blank.pitch, exit_wavelengths(blank, band)
    distance = DISTANCE_NM / NANOMETRES[study.spec.unit] if distance is None else distance
    if not 0 < distance <= 10 * size * pitch.max():
        raise InputError(
            f"The image plane, at {distance:g}, must be within ten widths of the array."
        )
    direction = 1 if study.light.side == "below" else -1
    hands = {"incoming": direction, "outgoing": direction}

    with new_device(out, "dual-band hologram", ["images.png"], watch) as device:
        folder, record = device.folder, device.record
        codes = [
            _encode(t, pitch, w, distance, levels) for t, w in zip(targets, inside, strict=True)
        ]
        distinct, which = np.unique(
            np.stack(codes, -1).reshape(size**2, -1), axis=0, return_inverse=True
        )
        wanted, which = 2 * np.pi / levels * distinct, which.reshape(size, size)
        points = inverse.propose(wanted[:, None])
        layout = replace(blank, sites=points[which])
        device.files.update(layout.files())
        device.show(f"simulating {len(points)} distinct cells")
        spec = choose_solver(study, solver, accuracy, address)
        again = jones(study, checks.check(study, points, folder, spec, address).trusted())
        t = circular(again[:, samples], **hands)[..., 1, 0]
        # Exact angles would give the wanted phases, and all but the same amplitudes.
        cells = {"exact": abs(t) * np.exp(1j * wanted), "designed": t}
        exits = {name: np.moveaxis(values[which], -1, 0) for name, values in cells.items()}
        if check:
            device.show("simulating the whole array")
            whole = exit_field(
                layout,
                band,
                ("x", "y"),
                folder,
                tolerance=TOLERANCE,
                solver=solver,
                accuracy=accuracy,
            )
            exits["full-wave"] = circular(whole.transpose(0, 3, 4, 2, 1), **hands)[..., 1, 0]

        x, y = (
            np.linspace(-1, 1, PIXELS_PER_SITE * size) * (size - 1 / PIXELS_PER_SITE) * p / 2
            for p in pitch
        )
        errors = abs(np.angle(t * np.exp(-1j * wanted), deg=True))
        pictures: dict[str, tuple[Real, Real, Real]] = {}
        record |= {"sites": size, "distinct_cells": len(points), "figures": {}, "phases": {}}
        for number, label in enumerate(f"{value:g}" for value in at):
            shown = {"target": read_target(images[number], len(x))}
            for name, field in exits.items():
                shown[name] = _image(
                    field[number], size * pitch, inside[number], direction, x, y, distance
                )
            for name, reference in (
                ("designed", "exact"),
                ("designed", "target"),
                ("full-wave", "designed"),
                ("full-wave", "target"),
            ):
                if name in shown:
                    record["figures"][f"{label}: {name} against {reference}"] = likeness(
                        shown[name], shown[reference]
                    )
            record["phases"][label] = {
                "mean_error_deg": float(errors[which, number].mean()),
                "largest_error_deg": float(errors[:, number].max()),
                "mean_amplitude": float(abs(t)[which, number].mean()),
            }
            pictures |= {f"{label}: {name}": (x, y, image) for name, image in shown.items()}
        labels = (f"x ({study.spec.unit})", f"y ({study.spec.unit})")
        device.files["images.png"] = png(picture_grid(pictures, labels, len(shown)))
    return record


def _inverse(location: Location, response: InverseInputs) -> Inverse:
    """The model itself if it inverts these phases, and otherwise a search of its surrogate."""
    model = load_model(location)
    if isinstance(model, Inverse) and model.response == response:
        return model
    surrogate = load_surrogate(model)
    return replace(
        surrogate, recipe=surrogate.recipe.model_copy(update={"inverse": response})
    ).as_kind(Inverse)


def _encode(target: Real, pitch: Real, wavelength: float, distance: float, levels: int) -> Real:
    """Each site's phase level, by the angular spectrum."""
    size = len(target)
    wide = fft.next_fast_len(2 * size + int(2 * distance / pitch.min()))
    delay = Waves((wide, wide), pitch, wavelength).delay(distance)

    def there(field: Complex) -> Complex:
        return fft.ifft2(fft.fft2(field, (wide, wide)) * delay)

    def back(image: Complex) -> Complex:
        return fft.ifft2(fft.fft2(image) * delay.conj())[:size, :size]

    amplitudes = np.pad(np.sqrt(target), (0, wide - size))
    return retrieve_phase(back(amplitudes), amplitudes, True, there, back, levels, ITERATIONS)


def _image(
    field: Complex, width: Real, wavelength: float, direction: int, x: Real, y: Real, z: float
) -> Real:
    split = 2 if len(field) <= len(x) // PIXELS_PER_SITE else 1
    field = field.repeat(split, 0).repeat(split, 1)
    beam = Beam(
        np.multiply.outer(incident("right", direction), field), width / len(field), wavelength, z
    )
    return (abs(beam.field(x, y, z)[:2]) ** 2).sum(axis=0)

"""`design dual-band`: one array that shows a picture at each of two frequencies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, get_args

import numpy as np

from metafarm.common.storage import Location
from metafarm.common.units import NANOMETRES
from metafarm.devices.lattice import Lattice
from metafarm.devices.layout import Layout
from metafarm.devices.library import jones_matrices
from metafarm.devices.near_field import NearFieldHologram
from metafarm.devices.results import new_device
from metafarm.errors import InputError
from metafarm.run import checks
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study.spec import MAX_SITES
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.loading import load_model, load_surrogate
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.papers.devices import (
    DUAL_BAND_AMPLITUDE,
    DUAL_BAND_DISTANCE_NM,
    DUAL_BAND_GHZ,
)

Amplitude = Literal["t_rl", "t_lr", "t_ll", "t_rr", "t_xx", "t_yy", "t_xy", "t_yx"]
LIGHTS = {"x": "x", "y": "y", "l": "left", "r": "right"}


def design_dual_band(
    model: Location,
    images: Sequence[str | PathLike[str]],
    out: Location = "dual-band",
    *,
    at: Sequence[float] | None = None,
    amplitude: Amplitude = DUAL_BAND_AMPLITUDE,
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

    Each cell is chosen from its wanted phases alone, and every distinct cell is then simulated.

    Args:
        model: A trained model of a cell that sets the phase at each frequency independently, like
            the study dual-band.
        images: For each frequency, an image file that is bright where the light should be, or
            `text:ABC` for those letters.
        out: The folder for `device.json`, the layout and the pictures.
        at: The frequency in GHz or the wavelength of each image, whichever the study lists. By
            default 8.6 and 13.6 GHz.
        amplitude: The Jones element whose phase makes the pictures. The default is for left
            circular light in, and right circular light out.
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
    at = at or DUAL_BAND_GHZ
    if len(images) != len(at) or len(set(at)) < len(at):
        raise InputError(f"Give each of the {len(images)} images a frequency of its own with --at.")
    if not 4 <= size <= MAX_SITES or not 2 <= levels <= 64:
        raise InputError(f"--size runs from 4 to {MAX_SITES}, and --levels from 2 to 64.")
    if amplitude not in get_args(Amplitude):
        raise InputError(f"--amplitude must be one of: {', '.join(get_args(Amplitude))}.")
    inverse = _inverse(model, InverseInputs(phases=(amplitude,), at=tuple(at)))
    study, accuracy = inverse.study, accuracy or inverse.header.solver.settings.accuracy
    lattice, samples = Lattice.of(study), inverse.response.samples(study)
    if lattice.hexagonal:
        raise study.refusal("each cell is one pixel of the pictures, so it cannot be hexagonal")
    distance = DUAL_BAND_DISTANCE_NM / NANOMETRES[study.spec.unit] if distance is None else distance
    if not 0 < distance <= 10 * size * lattice.pitch.max():
        raise InputError(
            f"The image plane, at {distance:g}, must be within ten widths of the array. Set "
            f"--distance, in {study.spec.unit}."
        )
    hologram = NearFieldHologram(
        study,
        images={f"{value:g}": image for value, image in zip(at, images, strict=True)},
        wavelengths=tuple(study.light.wavelengths[sample] for sample in samples),
        leaving=LIGHTS[amplitude[2]],
        arriving=LIGHTS[amplitude[3]],
        size=size,
        distance=distance,
    )
    wanted, cells = hologram.phases(levels)
    spec = choose_solver(study, solver, accuracy, address)

    with new_device(out, "dual-band hologram", ["images.png"], watch) as device:
        points = inverse.propose(wanted[:, None])
        layout = Layout(study, points[cells])
        device.show(f"simulating {len(points)} distinct cells")
        outputs = checks.check(study, points, device.folder, spec, address).trusted()
        t = hologram.amplitudes(jones_matrices(study, outputs)[:, samples])
        # The `exact` image has the simulated amplitudes, but exactly the wanted phases.
        fields = {"exact": (abs(t) * np.exp(1j * wanted))[cells], "designed": t[cells]}
        if check:
            device.show("simulating the whole array")
            fields["full-wave"] = hologram.simulated(
                layout, device.folder, solver, accuracy, address
            )
        distinct, placed = layout.placed()
        device.add_layout(study, distinct, [placed])
        figures, device.files["images.png"] = hologram.compared(fields)
        errors = abs(np.angle(t * np.exp(-1j * wanted), deg=True))
        phases = {
            label: {
                "mean_error_deg": float(errors[cells, number].mean()),
                "largest_error_deg": float(errors[:, number].max()),
                "mean_amplitude": float(abs(t)[cells, number].mean()),
            }
            for number, label in enumerate(hologram.images)
        }
        device.record.update(sites=size, distinct_cells=len(points), figures=figures, phases=phases)
    return device.record


def _inverse(location: Location, response: InverseInputs) -> Inverse:
    """Return the model if it inverts these phases, or else one that searches its surrogate."""
    model = load_model(location)
    if isinstance(model, Inverse) and model.response == response:
        return model
    surrogate = load_surrogate(model)
    return replace(
        surrogate, recipe=surrogate.recipe.model_copy(update={"inverse": response})
    ).as_kind(Inverse)

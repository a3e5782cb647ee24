"""Fourier holograms and beam deflectors, corrected for the coupling between their pillars."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from metafarm.common.progress import progress_bar
from metafarm.common.storage import Location
from metafarm.errors import InputError
from metafarm.optics.far_field import FarField
from metafarm.optics.images import read_target
from metafarm.optics.phase_retrieval import far_field_levels
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm_training.design.arrays.hologram_steps import PillarArray
from metafarm_training.design.arrays.pillar_models import BUILT_IN, PillarModels
from metafarm_training.papers.devices import HOLOGRAM_LEVELS

MOST_SITES, LONGEST_PERIOD = 2000, 32  # pillars on a side, of a hologram and of a deflector


@progress_bar("finding the hologram's phases")
def design_hologram(
    image: str | PathLike[str],
    out: Location = "hologram",
    *,
    size: int = 100,
    field_of_view: float = 90,
    diameters: Location = BUILT_IN,
    positions: Location | None = BUILT_IN,
    iterations: int | None = None,
    position_step: float | None = None,
    gap: float | None = None,
    errors: Sequence[float] | None = None,
    check: bool | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "draft",
    seed: int = 0,
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Design a Fourier hologram, and remove the zero order that coupling between pillars causes.

    Args:
        image: An image file that is bright where the far field should be, or `text:ABC` for those
            letters.
        out: The folder for `device.json`, the layout and the pictures.
        size: The number of pillars on each side of the square array, from 8 to 2,000.
        field_of_view: The angle across the image, in degrees, up to 90.
        diameters: A model of a macrocell in which each pillar has its own size, like the study
            macrocell-diameter. `built-in` is a model of silicon pillars on sapphire at 800 nm.
        positions: A model of the same pillars with listed sizes and with shifts, like the study
            macrocell-position, or `none` to keep the pillars centred. `built-in` has shifts for
            the built-in pillars only, and leaves any others centred.
        iterations: The number of gradient steps for the diameters, and again for the positions.
            By default 100, and fewer on more than 30,000 pillars.
        position_step: The grid on which pillars are shifted, in the study's unit of length. By
            default the `step` of the study's shifts.
        gap: The least distance between two pillars, in the study's unit of length. By default
            50 nm.
        errors: Fabrication errors of all the diameters at once, in the study's unit of length.
            The figures are reported for each. By default ±5 and ±10 nm.
        check: Simulate the whole array, before and after it is optimised. By default this is done
            for up to 40 pillars on a side.
        solver: The solver for the uniform arrays that give the first diameters, and for the check.
        accuracy: The accuracy of those simulations.
        seed: Seeds the random phases that the phase retrieval starts from.
        watch: Called with a description of each step as it begins.

    Returns:
        The content of `device.json`. Its `figures` are the efficiency, the transmittance and the
        zero order's share, before and after the optimisation.
    """
    if not 8 <= size <= MOST_SITES or not 0 < field_of_view <= 90:
        raise InputError(f"--size runs from 8 to {MOST_SITES:,}, and --field-of-view up to 90°.")
    array = PillarArray(
        models=PillarModels(diameters, positions),
        size=size,
        iterations=iterations,
        position_step=position_step,
        gap=gap,
        errors=errors,
        check=check,
        solver=solver,
        accuracy=accuracy,
        seed=seed,
        watch=watch,
    )
    waves = array.waves
    pixels = int(
        2 * np.sin(np.radians(field_of_view / 2)) * size * waves.step.min() / waves.wavelength
    )
    if not 3 <= pixels <= size:
        raise InputError(
            f"{size} sites give {pixels} pixels across {field_of_view:g}°, and an image needs from "
            f"3 to {size}. Change --size or --field-of-view."
        )
    goal = FarField.showing(read_target(image, pixels), waves)
    if not goal.wanted.any():
        raise InputError(
            f"At {pixels} pixels, all of {image} falls on the zero order. Raise --size."
        )
    return array.design(out, "hologram", goal, far_field_levels(goal.wanted, HOLOGRAM_LEVELS, seed))


def design_deflector(
    out: Location = "deflector",
    *,
    sites: int = 4,
    diameters: Location = BUILT_IN,
    positions: Location | None = BUILT_IN,
    iterations: int | None = None,
    position_step: float | None = None,
    gap: float | None = None,
    errors: Sequence[float] | None = None,
    check: bool | None = None,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "draft",
    seed: int = 0,
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Design a grating that sends its light into the first order, allowing for coupling.

    Args:
        out: The folder for `device.json`, the layout and the pictures.
        sites: The number of pillars in one period of the grating, from 2 to 32.
        diameters: A model of a macrocell in which each pillar has its own size, like the study
            macrocell-diameter. `built-in` is a model of silicon pillars on sapphire at 800 nm.
        positions: A model of the same pillars with listed sizes and with shifts, like the study
            macrocell-position, or `none` to keep the pillars centred. `built-in` has shifts for
            the built-in pillars only, and leaves any others centred.
        iterations: The number of gradient steps for the diameters, and again for the positions.
            By default 100, and fewer on more than 30,000 pillars.
        position_step: The grid on which pillars are shifted, in the study's unit of length. By
            default the `step` of the study's shifts.
        gap: The least distance between two pillars, in the study's unit of length. By default
            50 nm.
        errors: Fabrication errors of all the diameters at once, in the study's unit of length.
            The figures are reported for each. By default ±5 and ±10 nm.
        check: Simulate the whole array, before and after it is optimised. By default this is done
            for up to 40 pillars on a side.
        solver: The solver for the uniform arrays that give the first diameters, and for the check.
        accuracy: The accuracy of those simulations.
        seed: Seeds the choice of the windows in `candidates-*.parquet`.
        watch: Called with a description of each step as it begins.

    Returns:
        The content of `device.json`. Its `figures` are the efficiency, the transmittance and the
        zero order's share, before and after the optimisation.
    """
    if not 2 <= sites <= LONGEST_PERIOD:
        raise InputError(
            f"A deflector's period runs from 2 to {LONGEST_PERIOD} sites, not {sites}."
        )
    array = PillarArray(
        models=PillarModels(diameters, positions),
        size=sites,
        iterations=iterations,
        position_step=position_step,
        gap=gap,
        errors=errors,
        check=check,
        solver=solver,
        accuracy=accuracy,
        seed=seed,
        watch=watch,
    )
    if not array.waves.cosine[0, 1]:
        raise InputError(
            f"A period of {sites} sites is shorter than the wavelength, so it deflects nothing."
        )
    wanted = np.zeros((sites, sites))
    wanted[0, 1] = 1
    ramp = np.rint(np.arange(sites) * HOLOGRAM_LEVELS / sites).astype(int) % HOLOGRAM_LEVELS
    goal = FarField(array.waves, wanted, wanted > 0)
    return array.design(out, "deflector", goal, np.tile(ramp, (sites, 1)))

"""Fourier holograms and beam deflectors, corrected for the coupling between their pillars."""

from os import PathLike
from typing import Any

import numpy as np

from metafarm.common.errors import InputError
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Location
from metafarm.optics.far_field import FarField
from metafarm.optics.images import read_target
from metafarm_training.design.arrays.correction import LEVELS, Designer, Options

MOST_SITES, LONGEST_PERIOD = 2000, 32  # on a side


@progress_bar("finding the hologram's phases")
def design_hologram(
    image: str | PathLike[str],
    out: Location,
    *,
    size: int = 100,
    field_of_view: float = 90,
    **options: Any,
) -> dict[str, Any]:
    """A `size` × `size` array whose far field is the image, `field_of_view` degrees across."""
    if not 8 <= size <= MOST_SITES or not 0 < field_of_view <= 90:
        raise InputError(f"size runs from 8 to {MOST_SITES:,}, and field_of_view up to 90°.")
    designer = Designer(Options(**options), size)
    waves = designer.waves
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
    return designer.run(out, "hologram", goal, goal.levels(LEVELS, designer.options.seed))


def design_deflector(out: Location, *, sites: int = 4, **options: Any) -> dict[str, Any]:
    """A grating with a period of so many sites, which sends its light into the order (1, 0)."""
    if not 2 <= sites <= LONGEST_PERIOD:
        raise InputError(
            f"A deflector's period runs from 2 to {LONGEST_PERIOD} sites, not {sites}."
        )
    designer, wanted = Designer(Options(**options), sites), np.zeros((sites, sites))
    wanted[0, 1] = 1
    if not designer.waves.cosine[0, 1]:
        raise InputError(
            f"A period of {sites} sites is below the wavelength, and deflects nothing."
        )
    ramp = np.tile((np.arange(sites) * LEVELS / sites).round() % LEVELS, (sites, 1))
    return designer.run(out, "deflector", FarField(designer.waves, wanted, wanted > 0), ramp)

"""What a lens is asked to do, and the measures of its foci."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import minimize

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.common.errors import InputError
from metafarm.optics.propagation import Beam

Kind = Literal["single", "bifocal", "two-wavelength", "four-wavelength"]
# The paper's diameter, focal length and wavelengths, in nm. Regions run lower left, lower right,
# upper left, upper right.
PAPER: dict[Kind, tuple[float, float, tuple[float, ...]]] = {
    "single": (11_200, 9000, (632,)),
    "bifocal": (11_200, 8000, (632,)),
    "two-wavelength": (22_400, 8000, (532, 632)),
    "four-wavelength": (22_400, 8000, (532, 582, 632, 682)),
}
# Each region's two foci about its middle, in units of a quarter of the focal length. The paper's
# table is not available; it has them even in the first and third regions, and uneven in the others.
PAIRS = (((1, 0), (-1, 0)), ((0, 1), (0, -0.5)), ((0, 1), (0, -1)), ((1, 0), (-0.5, 0)))
SPOT = 1.5  # the radius, in FWHM, within which power counts as focused


@dataclass(frozen=True)
class Zone:
    """Part of a lens. `foci` are by incident light: x alone, or left and right circular."""

    sites: Flags
    wavelength: float
    foci: dict[str, Real]


def plan_zones(
    kind: Kind, centers: Real, diameter: float, focal_length: float, wavelengths: Sequence[float]
) -> list[Zone]:
    if len(wavelengths) != len(PAPER[kind][2]):
        raise InputError(f"A {kind} lens takes {len(PAPER[kind][2])} wavelength(s).")
    inside = np.linalg.norm(centers, axis=-1) <= diameter / 2

    def pair(middle: Real, offsets: Sequence[Sequence[float]]) -> dict[str, Real]:
        places = middle + np.multiply(offsets, focal_length / 4)
        return {
            hand: np.append(xy, focal_length)
            for hand, xy in zip(("left", "right"), places, strict=True)
        }

    if kind == "single":
        return [Zone(inside, wavelengths[0], {"x": np.array([0, 0, focal_length], float)})]
    if kind == "bifocal":
        return [Zone(inside, wavelengths[0], pair(np.zeros(2), PAIRS[0]))]
    each = wavelengths if len(wavelengths) == 4 else [*wavelengths, *wavelengths[::-1]]
    region = (centers[..., 0] >= 0) + 2 * (centers[..., 1] >= 0)
    masks = [inside & (region == at) for at in range(4)]
    return [
        Zone(m, w, pair(centers[m].mean(axis=0), p))
        for m, w, p in zip(masks, each, PAIRS, strict=True)
    ]


def lens_phase(centers: Real, focus: Real, wavelength: float) -> Real:
    path = np.hypot(np.linalg.norm(centers - focus[:2], axis=-1), focus[2])
    return -2 * np.pi / wavelength * (path - np.linalg.norm(focus))


def incident(light: str, direction: int) -> Complex:
    """The Jones vector of x, left or right polarised light along ±z."""
    across = {"x": 0, "left": 1j, "right": -1j}[light] * direction
    return np.array([1, across]) / np.hypot(1, abs(across))


def find_peak(beam: Beam, near: Real) -> Real:
    scale = beam.waves.wavelength

    def darkness(place: Real) -> float:
        return -float(beam.intensity(place[:1] * scale, place[1:2] * scale, place[2] * scale)[0, 0])

    simplex = near / scale + np.vstack([np.zeros(3), np.diag([0.15, 0.15, -0.5])])
    options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": np.inf}
    return minimize(darkness, simplex[0], method="Nelder-Mead", options=options).x * scale


def measure_focus(
    beam: Beam, wanted: Real, others: Sequence[Real], area: float
) -> dict[str, float]:
    """Efficiency is of the light that falls on `area`. `others` are foci that should be dark."""
    x, y, z = peak = find_peak(beam, wanted)
    line = np.linspace(-1, 1, 801) * max(3 * beam.waves.wavelength, z / 4)
    profiles = beam.intensity(x + line, peak[1:2], z), beam.intensity(peak[:1], y + line, z)
    widths = [_width(line, profile.ravel()) for profile in profiles]
    disc = np.linspace(-1, 1, 81) * SPOT * np.mean(widths)

    def power(place: Real) -> float:
        flux = beam.flux(place[0] + disc, place[1] + disc, z)
        return float(
            flux[np.hypot(disc, disc[:, None]) <= disc[-1]].sum() * (disc[1] - disc[0]) ** 2
        )

    found = dict(
        zip(("x", "y", "z", "fwhm_x", "fwhm_y"), map(float, (*peak, *widths)), strict=True)
    )
    found |= {"focal_error": float(z / wanted[2] - 1), "efficiency": power(peak) / area}
    return found | ({"crosstalk": max(map(power, others)) / power(peak)} if len(others) else {})


def _width(line: Real, profile: Real) -> float:
    """The full width at half of the middle sample's height."""
    middle, width = len(line) // 2, 0.0
    for side in (profile[middle:], profile[middle::-1]):
        falling = np.minimum.accumulate(side)
        width += np.interp(-side[0] / 2, -falling, line[middle:])
    return float(width)

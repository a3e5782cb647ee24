"""The colour of a reflectance or transmittance spectrum, as the CIE 1931 2° observer sees it."""

from functools import cache

import numpy as np

from metafarm.common.arrays import Real
from metafarm.errors import InputError

ILLUMINANTS = ("D65", "A", "E")  # daylight, an incandescent lamp, and equal power everywhere
VISIBLE_NM = np.arange(360, 831)  # where the CIE tabulates the observer
NEEDED_NM = 400, 700  # the eye has over 99% of each of its three responses here
WIDEST_STEP_NM = 25


def tristimulus_weights(wavelengths_nm: Real, illuminant: str = "D65") -> Real:
    """Return the [wavelength, 3] matrix for which `spectrum @ matrix` is CIE X, Y and Z.

    A perfect reflector has Y = 1. The spectrum is interpolated linearly between its samples, and
    keeps its end values beyond them.

    Args:
        wavelengths_nm: The spectrum's wavelengths, in any order.
        illuminant: The CIE illuminant that lights the structure: `D65`, `A` or `E`.
    """
    if illuminant not in ILLUMINANTS:
        raise InputError(f"There is no illuminant {illuminant!r:.40}. Use 'D65', 'A' or 'E'.")
    order = wavelengths_nm.argsort()
    _require_visible(known := wavelengths_nm[order])
    place, seen = np.interp(VISIBLE_NM, known, np.arange(len(known))), _seen_under(illuminant)
    weights, share = np.zeros((len(known), 3)), place[:, None] % 1
    np.add.at(weights, order[np.floor(place).astype(int)], seen * (1 - share))
    np.add.at(weights, order[np.ceil(place).astype(int)], seen * share)
    return weights


def chromaticity(xyz: Real) -> Real:
    """Convert [..., 3] tristimulus values to CIE (x, y). Black has none, and gives NaN."""
    with np.errstate(invalid="ignore"):
        return xyz[..., :2] / xyz.sum(axis=-1, keepdims=True)


def srgb(xyz: Real) -> Real:
    """Convert [..., 3] tristimulus values to gamma-encoded sRGB, clipped to the range 0 to 1."""
    from skimage.color import xyz2rgb

    return xyz2rgb(xyz)


def colour_difference(xyz: Real, rgb: Real) -> Real:
    """Return the CIEDE2000 difference of [row, 3] tristimulus values from one sRGB colour."""
    from skimage.color import deltaE_ciede2000, rgb2lab, xyz2lab

    return deltaE_ciede2000(xyz2lab(xyz), np.broadcast_to(rgb2lab(rgb), xyz.shape))


@cache
def _seen_under(illuminant: str) -> Real:
    """Return the illuminant's power times the three colour-matching functions, at `VISIBLE_NM`."""
    from coloraide.cmfs import CIE_1931_2DEG
    from coloraide.illuminants import D65

    if illuminant == "D65":
        power = np.interp(VISIBLE_NM, list(D65), list(D65.values()))
    elif illuminant == "A":  # The CIE defines it by Planck's law with these two constants.
        power = (560 / VISIBLE_NM) ** 5 / np.expm1(1.435e7 / (2848 * VISIBLE_NM))
    else:
        power = np.ones(len(VISIBLE_NM))
    seen = power[:, None] * np.array([CIE_1931_2DEG[nm] for nm in VISIBLE_NM.tolist()])
    return seen / seen[:, 1].sum()


def _require_visible(known: Real) -> None:
    low, high = NEEDED_NM
    steps = np.diff(known.clip(low, high), prepend=low, append=high).round(6)
    if steps[0] or steps[-1] or steps.max() > WIDEST_STEP_NM:
        raise InputError(
            f"A colour needs wavelengths from {low} to {high} nm, at most {WIDEST_STEP_NM} nm "
            f"apart. The study has {len(known)}, from {known[0]:g} to {known[-1]:g} nm."
        )

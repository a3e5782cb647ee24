"""The units that a user's file may state, and how they convert to metafarm's."""

import unicodedata
from typing import Any

import numpy as np

from metafarm.common.arrays import Real
from metafarm.errors import InputError

NANOMETRES_TIMES_GHZ = 299_792_458.0
NANOMETRES_TIMES_EV = 1239.841984
# How many nanometres, gigahertz or radians each unit is.
NANOMETRES = {"pm": 1e-3, "angstrom": 0.1, "nm": 1.0, "um": 1e3, "mm": 1e6, "cm": 1e7, "m": 1e9}
GIGAHERTZ = {"hz": 1e-9, "khz": 1e-6, "mhz": 1e-3, "ghz": 1.0, "thz": 1e3, "phz": 1e6} | {
    "rad/s": 1e-9 / (2 * np.pi),
    "ev": NANOMETRES_TIMES_GHZ / NANOMETRES_TIMES_EV,
    "mev": NANOMETRES_TIMES_GHZ / NANOMETRES_TIMES_EV / 1e3,
    "cm-1": NANOMETRES_TIMES_GHZ / 1e7,
}
RADIANS = {"rad": 1.0, "deg": np.pi / 180}
RATIOS = ("1", "%", "db")
KNOWN = {*NANOMETRES, *GIGAHERTZ, *RADIANS, *RATIOS}
SLACK = 0.05  # how far an imported power or amplitude may lie outside its physical range

_PREFIXES = {"nano": "nm", "micro": "um", "milli": "mm", "centi": "cm", "": "m"}
_SPELLINGS = {
    **{
        prefix + word: unit
        for prefix, unit in _PREFIXES.items()
        for word in ("metre", "metres", "meter", "meters")
    },
    **dict.fromkeys(("μm", "micron", "microns"), "um"),
    **dict.fromkeys(("å", "angstroms", "ångström"), "angstrom"),
    **dict.fromkeys(("1/cm", "cm^-1", "cm^{-1}", "cm−1"), "cm-1"),
    **dict.fromkeys(("radian", "radians"), "rad"),
    **dict.fromkeys(("°", "degree", "degrees", "deg."), "deg"),
    **dict.fromkeys(("percent", "per cent", "pct", "percentage"), "%"),
    **dict.fromkeys(("-", "linear", "fraction", "unitless", "dimensionless"), "1"),
    **dict.fromkeys(("decibel", "decibels"), "db"),
}


def unit_named(text: str | None) -> str | None:
    """Return our spelling of a unit, such as `um` for `µm`. An unknown unit is lower-cased."""
    spelling = unicodedata.normalize("NFKC", text or "").casefold().strip()
    return _SPELLINGS.get(spelling, spelling) or None


def to_wavelengths(source: object, values: Real, stated: str, unit: str) -> Real:
    """Convert wavelengths, frequencies or photon energies in `stated` to wavelengths in `unit`.

    `source` names the file in an error.
    """
    if stated not in NANOMETRES | GIGAHERTZ:
        raise InputError(
            f"{source}: {stated!r} is not a unit of wavelength or frequency. Use nm, um, mm, m, "
            "Hz, GHz, THz, eV or cm-1."
        )
    if (values <= 0).any():
        raise InputError(f"{source}: {values.min():g} {stated} is not positive. Remove it.")
    if stated in GIGAHERTZ:
        return NANOMETRES_TIMES_GHZ / (values * GIGAHERTZ[stated]) / NANOMETRES[unit]
    return values * NANOMETRES[stated] / NANOMETRES[unit]


def to_ratio(source: object, values: Any, stated: str | None, *, power: bool) -> Any:
    """Convert a power or an amplitude, in per cent or decibels, to a plain ratio.

    Two more units describe a power: `amplitude` for a column that holds its square root, and
    `negated` for one that holds its negative, as a monitor does when light travels along −z.
    """
    match stated:
        case None | "1":
            return values
        case "%":
            return values / 100
        case "db":
            with np.errstate(over="ignore"):
                return 10.0 ** (values / (10 if power else 20))
        case "amplitude" if power:
            return abs(values) ** 2
        case "negated" if power:
            return -values
    raise InputError(f"{source} is in {stated!r}. Give a plain ratio, or one in (%) or (dB).")


def to_radians(source: object, values: Real, stated: str | None) -> Real:
    """Convert a phase, whose unit must be stated, to radians."""
    if stated not in RADIANS:
        found = f"is in {stated!r}" if stated else "has no unit"
        raise InputError(f"{source} {found}. Put (deg) or (rad) after its name.")
    return values * RADIANS[stated]


def require_passive(source: object, values: Any, lowest: float = 0) -> None:
    """Refuse real values that lie far outside `lowest` to 1, as no passive structure's do."""
    if values.size and (values.min() < lowest - SLACK or values.max() > 1 + SLACK):
        raise InputError(
            f"{source} runs from {values.min():g} to {values.max():g}, not {lowest:g} to 1. If it "
            "is in per cent or decibels, put (%) or (dB) after its name; or else correct its sign "
            "or its normalisation."
        )

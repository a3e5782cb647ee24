"""Phase profiles: a spherical wave, a Binary 2 polynomial, an expression, a table or a function.

A profile is the phase in radians that the surface adds. Fields vary as exp(−iωt), so a delay is a
positive phase, and the phase of a converging lens falls from its centre outwards.
"""

import ast
import inspect
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np
from scipy.interpolate import RegularGridInterpolator, make_interp_spline

from metafarm.common.arrays import Real
from metafarm.common.tables import Table, read_table
from metafarm.common.units import NANOMETRES, to_radians
from metafarm.errors import InputError
from metafarm.study.constraints import evaluate_on_arrays
from metafarm.study.expressions import RESERVED, parse

# Takes the [(x, y), site] places, the vacuum wavelength and the wavelength in the exit medium.
Profile = Callable[[Real, float, float], Real]
ProfileSource = str | PathLike[str] | Callable[..., Real]
BINARY_2, TABLE_SUFFIXES = "binary2:", (".csv", ".tsv", ".txt", ".dat")


def lens_phase(places: Real, focus: Real, wavelength: float) -> Real:
    """Return the phase at [(x, y), ...] places that sends a plane wave to a focus (x, y, z)."""
    path = np.sqrt((places[0] - focus[0]) ** 2 + (places[1] - focus[1]) ** 2 + focus[2] ** 2)
    return -2 * np.pi / wavelength * (path - np.linalg.norm(focus))


def read_profile(source: ProfileSource, unit: str, focal_length: float | None) -> Profile:
    """Return the profile that a user describes. It refuses to give a phase that is not finite.

    Args:
        source: `binary2:R,A1,A2,…`, an expression, the path of a table, or a function of the arrays
            x and y, which is also given `wavelength` if it has an argument of that name.
        unit: The unit of all lengths.
        focal_length: The value of `f` in an expression, if there is one.
    """
    if callable(source):
        profile = _function(source)
    elif isinstance(source, PathLike) or source.lower().endswith(TABLE_SUFFIXES):
        profile = _tabulated(read_table(Path(source), ["phase"]), unit)
    elif source.lower().startswith(BINARY_2):
        profile = _binary_2(source[len(BINARY_2) :])
    else:
        profile = _expression(source, focal_length)

    def checked(places: Real, vacuum: float, inside: float) -> Real:
        with np.errstate(all="ignore"):
            phases = np.asarray(profile(places, vacuum, inside))
        if np.iscomplexobj(phases) or phases.shape not in ((), places.shape[1:]):
            raise InputError("The profile must give one real phase, in radians, for each x and y.")
        phases = np.broadcast_to(phases, places.shape[1:])
        for x, y in places.T[~np.isfinite(phases)][:1]:
            raise InputError(f"The profile gives no finite phase at x = {x:g}, y = {y:g} {unit}.")
        return phases

    return checked


def _function(function: Callable[..., Real]) -> Profile:
    if "wavelength" in inspect.signature(function).parameters:
        return lambda places, vacuum, _: function(*places, wavelength=vacuum)
    return lambda places, *_: function(*places)


def _binary_2(text: str) -> Profile:
    """Return A1 (r/R)² + A2 (r/R)⁴ + …, from the text `R,A1,A2,…`."""
    try:
        radius, *terms = map(float, text.split(","))
    except ValueError:
        radius, terms = 0, []
    if not (radius > 0 and terms):
        raise InputError(
            f"Write the profile as {BINARY_2}R,A1,A2,…, with a positive normalisation radius R and "
            f"coefficients in radians, not {BINARY_2}{text}."
        )
    polynomial = np.polynomial.Polynomial([0, *terms])
    return lambda places, *_: polynomial((places**2).sum(axis=0) / radius**2)


def _expression(text: str, focal_length: float | None) -> Profile:
    try:
        tree = parse(text)
    except ValueError as error:
        raise InputError(f"Cannot read the profile {text!r:.80}: {error}.") from None
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - RESERVED
    for name in sorted(used - {"x", "y", "r", "theta", "wavelength", "k", "f", "lens"}):
        raise InputError(
            f"The profile uses {name!r}, which is none of x, y, r, theta, wavelength, k, f and "
            f"lens. The name of a table must end in one of {', '.join(TABLE_SUFFIXES)}."
        )
    if used & {"f", "lens"} and focal_length is None:
        raise InputError("A profile that uses `f` or `lens` needs --focal-length.")

    def profile(places: Real, vacuum: float, inside: float) -> Real:
        (x, y), k = places, 2 * np.pi / inside
        values = {"x": x, "y": y, "wavelength": vacuum, "k": k, "f": focal_length, "pi": np.pi}
        derived: dict[str, Callable[[], Real]] = {
            "r": lambda: np.sqrt(x**2 + y**2),
            "theta": lambda: np.arctan2(y, x),
            "lens": lambda: lens_phase(places, np.array([0, 0, focal_length]), inside),
        }
        return evaluate_on_arrays(tree, values | {n: derived[n]() for n in used & derived.keys()})

    return profile


def _tabulated(table: Table, unit: str) -> Profile:
    """Interpolate a table with the columns `r` and `phase`, or `x`, `y` and `phase`."""
    phase, radius = table.column("phase"), table.column("r", "radius")
    axes = [radius] if radius else [table.column("x"), table.column("y")]
    columns = [column for column in axes if column]
    if not phase or len(columns) < len(axes):
        raise InputError(f"{table.path} needs the columns r and phase, or x, y and phase.")
    for column in columns:
        if (column.unit or unit) not in NANOMETRES:
            raise InputError(f"{table.path}: {column.unit!r} is not a unit of length.")
    values = to_radians(f"{table.path}: the phase", table.numbers([phase.at])[:, 0], phase.unit)
    scales = [NANOMETRES[column.unit or unit] / NANOMETRES[unit] for column in columns]
    given = (table.numbers([column.at for column in columns]) * scales).T
    grids, indices = zip(*(np.unique(each, return_inverse=True) for each in given), strict=True)
    phases = np.full([len(grid) for grid in grids], np.nan)
    phases[indices] = values
    if phases.size != len(values) or np.isnan(phases).any() or min(phases.shape) < 2:
        raise InputError(
            f"{table.path} must list each {'radius' if radius else 'point of a rectangular grid'} "
            "once, with at least two values on each axis."
        )
    wrapped = np.ptp(values) <= 2 * np.pi * (1 + 1e-3)
    if radius:
        order = min(3, len(values) - 1)
        curve = make_interp_spline(grids[0], np.unwrap(phases) if wrapped else phases, order)
    else:
        method = "nearest" if wrapped else "cubic" if min(phases.shape) > 3 else "linear"
        curve = RegularGridInterpolator(grids, phases, method, bounds_error=False, fill_value=None)
    # The table reaches half a step beyond its outermost points, as the pixels of a picture do.
    low, high = np.array([[1.5 * g[0] - g[1] / 2, 1.5 * g[-1] - g[-2] / 2] for g in grids]).T

    def profile(places: Real, *_: float) -> Real:
        asked = np.hypot(*places)[:, None] if radius else places.T
        for x, y in places.T[((asked < low) | (asked > high)).any(axis=1)][:1]:
            raise InputError(
                f"{table.path} does not reach the site at x = {x:g}, y = {y:g} {unit}. Extend it, "
                "state its unit as in `r (um)`, or lower --diameter."
            )
        return curve(asked).ravel()

    return profile

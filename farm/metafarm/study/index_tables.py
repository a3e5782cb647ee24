"""Reads a material's table: its refractive index or its permittivity, along a spectral axis."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.common.columns import AXES, axis_unit, find_axis, find_meaning, meaning
from metafarm.common.tables import Table, read_table
from metafarm.common.units import KNOWN, NANOMETRES, to_wavelengths, unit_named
from metafarm.errors import InputError

QUANTITIES = ("n", "k", "eps_re", "eps_im", "loss_tangent")
EDGE = 1e-9  # the share by which a wavelength may lie outside its data, through rounding
Curve = tuple[Real, Complex]  # ascending wavelengths, and the values there
# J. A. Woollam's material files name their columns in one word, under a line with the unit.
_ONE_WORD = {"nk": ["n", "k"], "e1e2": ["e1", "e2"]}


def read_permittivity(path: Path, given: str | None, wavelengths: Real, unit: str) -> Complex:
    """Return a table's complex permittivity at `wavelengths`, which are in `unit`.

    The table's own quantities are interpolated linearly in wavelength. `given` is the unit of its
    spectral axis, for a header that does not state one.
    """
    sections = _with_header(read_table(path), given).sections()
    if not given and _is_from_database(sections, wavelengths, unit):
        given = "um"
    curves: dict[str, Curve] = {}
    for section in sections:
        for name, curve in _curves(section, given, unit).items():
            if curves.setdefault(name, curve) is not curve:
                raise InputError(f"{path} has two tables of {name}. Keep one.")

    def at(name: str) -> Complex:
        known, values = curves[name]
        remedy = "Extend the table, or if its unit differs, say so: `unit: um`."
        check_covers(str(path), (known[0], known[-1]), wavelengths, unit, remedy)
        return np.interp(wavelengths, known, values)

    real = "n" if "n" in curves else "eps_re"
    losses = [name for name in (("k",) if real == "n" else QUANTITIES[3:]) if name in curves]
    titles = [title for section in sections for title in section.header]
    has_loss = losses or (real in curves and curves[real][1].imag.any())
    # A column that went unrecognised may be the loss.
    if real not in curves or not (has_loss or all(meaning(t)[0] in (real, *AXES) for t in titles)):
        raise _unnamed(path, titles)
    if losses and curves[real][1].imag.any():
        raise InputError(f"{path} gives the loss twice: {real} is complex already. Keep one.")
    values = at(real) + 0j
    if losses:
        values += 1j * at(losses[0]) * (abs(values) if losses[0] == "loss_tangent" else 1)
    return values**2 if real == "n" else values


def check_covers(
    source: str, covered: tuple[float, float], wavelengths: Real, unit: str, remedy: str
) -> None:
    """Refuse data that spans only `covered`, if the light's `wavelengths` reach beyond it."""
    if not _covers(covered, wavelengths):
        raise InputError(
            f"{source} covers {covered[0]:g} to {covered[1]:g} {unit}, but the light spans "
            f"{wavelengths.min():g} to {wavelengths.max():g} {unit}. {remedy}"
        )


def _covers(covered: tuple[float, float], wavelengths: Real) -> bool:
    low, high = covered[0] * (1 - EDGE), covered[1] * (1 + EDGE)
    return bool(low <= wavelengths.min() and wavelengths.max() <= high)


def _with_header(table: Table, given: str | None) -> Table:
    """Give a table a header if it has none: the wavelength, n and perhaps k."""
    above = [text.strip().casefold() for text in (*table.notes, *table.header)]
    if len(above) > 1 and (words := [word for word in above[-2:] if word in _ONE_WORD]):
        (stated,) = set(above[-2:]) - set(words)
        return replace(table, header=[stated, *_ONE_WORD[words[0]]])
    if table.header:
        return table
    if table.width not in (2, 3):
        raise InputError(
            f"{table.path} has {table.width} columns and no header. Add a first line that names "
            "them, such as `wavelength (nm), n, k`."
        )
    table.require_no_hint(["wavelength", "n", "k", *(AXES if given else ())], unit_named(given))
    kind = next((kind for kind in AXES if unit_named(given) in AXES[kind]), "wavelength")
    return replace(table, header=[kind, "n", "k"][: table.width])


def _is_from_database(sections: list[Table], wavelengths: Real, unit: str) -> bool:
    """Whether the table was saved from refractiveindex.info, and so is in micrometres.

    That site saves a section `wl,n` and then, if there is loss, a section `wl,k`.
    """
    headers = [{title.casefold() for title in section.header} for section in sections]
    if headers != [{"wl", "n"}]:
        return len(headers) == 2 and headers[0] >= {"wl", "n"} and headers[1] >= {"wl", "k"}
    axis = sections[0].numbers([sections[0].find("wl") or 0])
    scale = NANOMETRES["um"] / NANOMETRES[unit]
    as_um, as_own = (_covers((s * axis.min(), s * axis.max()), wavelengths) for s in (scale, 1))
    if as_um and as_own and unit != "um":
        raise InputError(
            f"{sections[0].path} may be in um, as refractiveindex.info's tables are, or in {unit}. "
            "Say which with the material's `unit`."
        )
    return as_um


def _curves(table: Table, given: str | None, unit: str) -> dict[str, Curve]:
    """Read each of the `QUANTITIES` that one section of a table has, by ascending wavelength."""
    path = table.path
    if not (found := find_axis(path, table.header)):
        raise _unnamed(path, table.header)
    kind, axis = found
    stated = axis_unit(path, kind, axis.unit, given, "the material's `unit`")
    if not stated and kind != "wavelength":
        raise InputError(
            f"{path} does not give the unit of its {kind}. Put it in the header, as in "
            "`frequency (THz)` or `energy (eV)`, or in the material's `unit`."
        )
    listed, curves = table.numbers([axis.at])[:, 0], {}
    known = to_wavelengths(path, listed, stated or unit, unit)
    _, first, same = np.unique(known, return_index=True, return_inverse=True)
    for name in QUANTITIES:
        if not (column := find_meaning(path, table.header, name)):
            continue
        # `n (TiO2)` names its material, but `k (1/cm)` or `k (x1000)` is another quantity.
        if column.unit not in (None, "1") and (
            column.unit in KNOWN or not re.fullmatch(r"(?!x\d)[a-z][a-z\d ]*", column.unit)
        ):
            raise InputError(f"{path} gives {name} in {column.unit!r}, but it has no unit.")
        read = table.values if name in ("n", "eps_re") else table.numbers
        values = read([column.at])[:, 0]
        for row in np.flatnonzero(values != values[first][same])[:1]:
            raise InputError(f"{path} has two different rows for {kind} {listed[row]:g}. Keep one.")
        for row in np.flatnonzero((values.imag < 0) | (values.real < 0) & (name != "eps_re"))[:1]:
            raise InputError(
                f"{path}, line {table.rows[row][0]}: {name} is {values[row]:g}. Loss is a positive "
                "k, as in n + ik, or a positive imaginary permittivity, and n is positive."
            )
        curves[name] = known[first], values[first]
    return curves


def _unnamed(path: Path, titles: list[str]) -> InputError:
    return InputError(
        f"{path} has the columns {', '.join(titles)}. Name them wavelength, n and k; or "
        "wavelength, eps_re and eps_im."
    )

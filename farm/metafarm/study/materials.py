"""Reads a material's permittivity from the refractiveindex.info library, a file or a constant."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from metafarm.common.arrays import Complex, Real
from metafarm.errors import InputError, StudyError
from metafarm.study.index_tables import check_covers, read_permittivity
from metafarm.study.messages import suggestion
from metafarm.study.spec import MaterialSpec, Unit
from metafarm.study.yamlfile import read_yaml

COLUMNS = {"tabulated n": 2, "tabulated k": 2, "tabulated nk": 3}  # in a page's blocks of data


def permittivity(spec: MaterialSpec, wavelengths: Real, unit: Unit, folder: Path) -> Complex:
    """Return ε at each wavelength, for an isotropic material with no expressions left in it."""
    if spec.library is not None:
        return _from_library(spec.library, wavelengths, unit)
    if spec.file is not None and spec.file.lower().endswith((".yml", ".yaml")):
        return _from_page_file(folder / spec.file, wavelengths, unit)
    if spec.file is not None:
        return read_permittivity(folder / spec.file, spec.unit, wavelengths, unit)
    if spec.permittivity is not None:
        eps = complex(real := float(spec.permittivity), abs(real) * float(spec.loss_tangent or 0))
    else:
        eps = complex(float(spec.n or 0), float(spec.k or 0)) ** 2
    return np.full(len(wavelengths), eps)


def _from_library(name: str, wavelengths: Real, unit: Unit) -> Complex:
    import refractiveindex  # reading its catalogue takes a moment that constants need not pay

    pages = refractiveindex.search()
    found = [p for p in pages if name in (f"{p.book}/{p.page}", f"{p.shelf}/{p.book}/{p.page}")]
    if not found:
        book = name.split("/")[0].casefold()
        near = [p for p in pages if p.book.casefold() == book] or pages
        names = [f"{p.book}/{p.page}" for p in near]
        remedy = suggestion(name, names) if near is not pages else ""
        remedy = remedy or "Write it as book/page from refractiveindex.info, such as Si/Green-2008."
        raise InputError(f"{name!r} is not in the library. {remedy}")
    return _from_page(name, found[0].material(), wavelengths, unit)


def _from_page_file(path: Path, wavelengths: Real, unit: Unit) -> Complex:
    """Read a page that was saved from refractiveindex.info.

    The library reads only whole databases, so the page is put into a temporary one.
    """
    import refractiveindex

    catalog = [{"SHELF": "a", "content": [{"BOOK": "a", "content": [{"PAGE": "a", "data": "a"}]}]}]
    try:
        page = read_yaml(path)
    except StudyError as error:
        raise InputError(f"{path}: {error}") from None
    _check_blocks(path, page)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "data").mkdir()
        Path(scratch, "data", "a").write_text(yaml.safe_dump(page))
        Path(scratch, "catalog-nk.yml").write_text(yaml.safe_dump(catalog))
        try:
            material = refractiveindex.RefractiveIndexMaterial("a", "a", "a", db_path=scratch)
        except Exception as error:  # the library raises no narrower type
            raise InputError(f"{path} is not a page of refractiveindex.info: {error!r}.") from None
    return _from_page(str(path), material, wavelengths, unit)


def _check_blocks(path: Path, page: Any) -> None:
    """Refuse a block or a column that the library would skip, because it may hold the loss."""
    blocks = page.get("DATA") if isinstance(page, dict) else None
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise InputError(f"{path} is not a page of refractiveindex.info: it has no list DATA.")
    for block in blocks:
        kind = " ".join(str(block.get("type")).split())
        if kind not in COLUMNS and not re.fullmatch(r"formula [1-9]", kind):
            raise InputError(
                f"{path} has data of the type {kind!r:.40}. Use {', '.join(COLUMNS)}, or formula "
                "1 to 9."
            )
        for row in map(str.split, str(block.get("data")).splitlines() if kind in COLUMNS else ()):
            if row and len(row) != COLUMNS[kind]:
                raise InputError(
                    f"{path}: `{kind}` needs {COLUMNS[kind]} numbers in each row, not "
                    f"{' '.join(row)!r:.60}."
                )


def _from_page(name: str, material: Any, wavelengths: Real, unit: Unit) -> Complex:
    try:
        covered = material.get_wl_range(unit)
    except Exception as error:  # the library raises no narrower type
        raise InputError(f"{name} cannot be used: {error}. Choose another page.") from None
    check_covers(name, covered, wavelengths, unit, "Choose another page, or narrow the band.")
    eps = np.asarray(material.get_epsilon(wavelengths, unit), complex)
    if not np.isfinite(eps).all():
        raise InputError(f"{name} has no value at some of these wavelengths. Choose another page.")
    return eps

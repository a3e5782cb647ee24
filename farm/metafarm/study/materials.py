"""Looks a study's materials up over its band."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from metafarm.arrays import Complex, Real
from metafarm.errors import InputError, StudyError
from metafarm.study.index_tables import check_covers, read_permittivity
from metafarm.study.messages import suggestion
from metafarm.study.spec import MaterialSpec, Unit
from metafarm.study.yamlfile import read_yaml


def permittivity(spec: MaterialSpec, wavelengths: Real, unit: Unit, folder: Path) -> Complex:
    if spec.library is not None:
        return _from_library(spec.library, wavelengths, unit)
    if spec.file is not None and spec.file.lower().endswith((".yml", ".yaml")):
        return _from_page_file(folder / spec.file, wavelengths, unit)
    if spec.file is not None:
        return read_permittivity(folder / spec.file, spec.unit, wavelengths, unit)
    if spec.permittivity is not None:
        eps = complex(spec.permittivity, abs(spec.permittivity) * (spec.loss_tangent or 0))
    else:
        eps = complex(spec.n or 0, spec.k or 0) ** 2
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
    """A page that was saved from refractiveindex.info. The library reads only whole databases."""
    import refractiveindex

    catalog = [{"SHELF": "a", "content": [{"BOOK": "a", "content": [{"PAGE": "a", "data": "a"}]}]}]
    try:
        page = read_yaml(path)
    except StudyError as error:
        raise InputError(f"{path}: {error}") from None
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "data").mkdir()
        Path(scratch, "data", "a").write_text(yaml.safe_dump(page))
        Path(scratch, "catalog-nk.yml").write_text(yaml.safe_dump(catalog))
        try:
            material = refractiveindex.RefractiveIndexMaterial("a", "a", "a", db_path=scratch)
        except Exception as error:  # the library raises no narrower type
            raise InputError(f"{path} is not a page of refractiveindex.info: {error!r}.") from None
    return _from_page(str(path), material, wavelengths, unit)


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

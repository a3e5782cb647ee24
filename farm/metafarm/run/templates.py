"""Starts a study: writes a file to edit, and searches and plots the library of materials."""

import json
import warnings
from os import PathLike
from pathlib import Path

import numpy as np

from metafarm.common.storage import Folder
from metafarm.errors import InputError
from metafarm.plots import BLUE, ORANGE, new_figure, save_png
from metafarm.solvers.fdtd.poles import PoleFit, fit_whole_band
from metafarm.study import materials
from metafarm.study.loading import BUILT_IN, built_in_studies
from metafarm.study.media import medium_of
from metafarm.study.messages import suggestion
from metafarm.study.schema import study_schema
from metafarm.study.spec import MaterialSpec, Unit

SCHEMA = "study.schema.json"


def new_study(path: str | PathLike[str], like: str | None = None) -> Path:
    """Write a study file to edit, and beside it the JSON schema that editors check it with.

    Args:
        path: The new file. `.yaml` is added if it is missing.
        like: The built-in study to copy. By default the file is a small commented example.

    Returns:
        The new file's path.
    """
    path = Path(path)
    path = path if path.suffix in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml")
    if like is not None and like not in built_in_studies():
        raise InputError(f"There is no study {like!r}. {suggestion(like, built_in_studies())}")
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name.")
    source = BUILT_IN / f"{like}.yaml" if like else BUILT_IN.parent / "template.yaml"
    rest = source.read_text("utf-8").partition("\n")[2]
    head = f"# yaml-language-server: $schema={SCHEMA}\nname: {json.dumps(path.stem)}\n"
    folder = Folder.at(path.parent)
    folder.write_json(SCHEMA, study_schema())
    folder.write(path.name, (head + rest).encode())
    return path


def search_materials(
    query: str, band: tuple[float, float] | None = None, unit: Unit = "nm"
) -> dict[str, tuple[float, float]]:
    """Search the library of materials, which is the refractiveindex.info database.

    Args:
        query: Words that a page's name or description must all contain.
        band: The shortest and the longest wavelength that a page must cover.
        unit: The unit of the wavelengths.

    Returns:
        For each page's name, as a study's `library` takes it, the wavelengths that it covers.
    """
    import refractiveindex

    with warnings.catch_warnings(action="ignore"):  # about pages that it leaves out
        pages = refractiveindex.search(query, quantity="epsilon", wavelength=band, unit=unit)
        ranges = {f"{page.book}/{page.page}": page.material().get_wl_range(unit) for page in pages}
    return {name: (float(low), float(high)) for name, (low, high) in ranges.items()}


def plot_material(
    source: str, band: tuple[float, float], out: str | PathLike[str], unit: Unit = "nm"
) -> PoleFit:
    """Draw a material's n and k, with the sum of poles that time stepping would fit to them.

    Args:
        source: A page of the library, such as Si/Green-2008, or a material's file.
        band: The shortest and the longest wavelength.
        out: The PNG file to write.
        unit: The unit of the wavelengths.

    Returns:
        The fitted `medium`, and as `fit_error` its largest relative error in ε.
    """
    if not 0 < band[0] < band[1] < np.inf:
        raise InputError(f"A band runs from one wavelength up to another, not {band}.")
    given = {"file": source} if Path(source).is_file() else {"library": source}
    spec, wavelengths = MaterialSpec.model_validate(given), np.linspace(*band, 200)
    eps = materials.permittivity(spec, wavelengths, unit, Path())
    fitted = fit_whole_band(medium_of(source, wavelengths, eps, spec.max_fit_error))
    if fitted.medium.pec:
        raise InputError(f"Over this band {source} is simulated as a perfect conductor.")
    figure, panels = new_figure(2)
    index = np.sqrt(fitted.medium.permittivity(2 * np.pi / wavelengths))
    for axes, name, part in zip(panels, "nk", (np.real, np.imag), strict=True):
        axes.plot(wavelengths, part(np.sqrt(eps)), color=BLUE, label="data")
        axes.plot(wavelengths, part(index), "--", color=ORANGE, label="fit")
        axes.set(xlabel=f"wavelength ({unit})", ylabel=name)
    panels[0].legend(frameon=False)
    figure.suptitle(source, parse_math=False)
    save_png(figure, out)
    return fitted

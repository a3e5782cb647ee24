"""`new` and `materials`: what comes before a first simulation."""

import json
import warnings
from os import PathLike
from pathlib import Path

import numpy as np

from metafarm.common.errors import InputError
from metafarm.common.storage import Folder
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
    """Write a commented study file, or a copy of a built-in one, and its schema beside it."""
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
    """The library's pages that have all the words and cover the band, each with its range."""
    import refractiveindex

    with warnings.catch_warnings(action="ignore"):  # about pages that it leaves out
        pages = refractiveindex.search(query, quantity="epsilon", wavelength=band, unit=unit)
        ranges = {f"{page.book}/{page.page}": page.material().get_wl_range(unit) for page in pages}
    return {name: (float(low), float(high)) for name, (low, high) in ranges.items()}


def plot_material(
    source: str, band: tuple[float, float], out: str | PathLike[str], unit: Unit = "nm"
) -> PoleFit:
    """Draw a library page's or a file's n and k, with the poles that are fitted over the band."""
    if not 0 < band[0] < band[1] < np.inf:
        raise InputError(f"A band runs from one wavelength up to another, not {band}.")
    given = {"file": source} if Path(source).is_file() else {"library": source}
    spec, wavelengths = (
        MaterialSpec.model_validate(given | {"max_fit_error": 1e9}),
        np.linspace(*band, 200),
    )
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

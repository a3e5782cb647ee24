"""Draws a dataset against one parameter: as a map of spectra, and as phase and transmission."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from textwrap import fill
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.common.storage import Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import matrix
from metafarm.errors import InputError
from metafarm.plots.style import new_figure, png, save_png
from metafarm.plots.sweep_rows import column_of, longest_line, rows_at, swept_parameter
from metafarm.study import Study
from metafarm.study.dimensions import unit_of
from metafarm.study.messages import suggestion
from metafarm.study.outputs import AMPLITUDE_OF

MAP_WAVELENGTHS = 5  # with fewer, each wavelength is drawn as a curve and there is no map
LONG_LINE = 8  # rows; a shorter line among many sampled points is only a coincidence
MOST_DOTS = 5000  # rows that are drawn when they do not lie on a line


@dataclass(frozen=True)
class Sweep:
    """The numbers that `plot_sweep` drew. A notebook shows it as the picture.

    Attributes:
        output: The name of what is shown.
        against: The parameter that varies.
        fixed: The other parameters' values. It is None if they vary too, as among sampled points.
        positions: The values of `against`, as [row], in ascending order.
        values: The output as [row, wavelength], at all of the study's wavelengths.
        phase: The matching amplitude's phase in degrees, as [row, wavelength], if it is stored.
        unconverged: How many of the rows have not converged.
        figure: The matplotlib figure.
    """

    output: str
    against: str
    fixed: dict[str, float] | None
    positions: Real = field(repr=False)
    values: Real = field(repr=False)
    phase: Real | None = field(repr=False)
    unconverged: int
    figure: Figure = field(repr=False)

    def describe(self) -> str:
        """Say in a phrase which rows are shown."""
        held = ", ".join(f"{name} = {value:.6g}" for name, value in (self.fixed or {}).items())
        where = " whose other parameters vary too" if self.fixed is None else held and f" at {held}"
        doubt = f" ({self.unconverged} unconverged)" * bool(self.unconverged)
        return f"{self.output} against {self.against}, from {len(self.values):,} rows{where}{doubt}"

    def _repr_png_(self) -> bytes:
        return png(self.figure)


def plot_sweep(
    dataset: Location | Dataset,
    against: str | None = None,
    *,
    output: str | None = None,
    at: Mapping[str, float] | None = None,
    wavelengths: Sequence[float] | None = None,
    out: str | PathLike[str] | None = None,
) -> Sweep:
    """Draw a dataset against one of its parameters. Nothing is simulated or interpolated.

    A band is drawn as a map of the spectrum against the parameter. Curves of the output and its
    phase are drawn for a size, for chosen wavelengths, and when there are under five wavelengths.
    Sampled points, of which no two differ in that parameter alone, are drawn as dots.

    Args:
        dataset: A dataset's folder, s3://bucket/prefix, or a server's URL for it.
        against: The parameter that varies. By default it is the angle of incidence if that
            varies, and otherwise the parameter with the most values.
        output: A column such as reflectance_y, or an amplitude such as t_yx, whose power and phase
            are drawn. By default it is the study's main column.
        at: The values of the other parameters. Those left out are held near their middle.
        wavelengths: Draw curves at this wavelength of the study (or frequency, if it lists those),
            in place of the map.
        out: The PNG file to write.

    Returns:
        The rows that were drawn, and the figure.
    """
    dataset = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    study, points = dataset.study, dataset.points()
    if not len(points):
        raise InputError(f"{dataset.folder} has no rows yet. Simulate some first.")
    column, amplitude = _columns(study, output)
    samples = [study.sample_at(value) for value in wavelengths or ()]
    matching = rows_at(study, points, at or {})
    against = against or swept_parameter(study, points[matching])
    along = points[:, column_of(study, against)]
    if np.ptp(along[matching]) == 0:
        raise InputError(f"{against} has one value in these rows. Draw against another parameter.")
    rows, fixed = matching[longest_line(study, points[matching], against)], None
    if len(rows) >= max(2, min(LONG_LINE, len(np.unique(along[matching])) / 2)):
        named = study.space.named(points[rows[0]]).items()
        fixed = {name: v for name, v in named if name != against and not isinstance(v, list)}
    else:
        rows = matching[:MOST_DOTS][along[matching[:MOST_DOTS]].argsort()]
    values, complex_values, unconverged = _read(dataset, rows, column, amplitude)
    phase = None if complex_values is None else np.angle(complex_values, deg=True)

    count = len(study.light.wavelengths)
    has_map = fixed is not None and count >= MAP_WAVELENGTHS and not samples
    has_curves = not has_map or (phase is not None and unit_of(study, against) == study.spec.unit)
    few = fixed is not None and count < MAP_WAVELENGTHS
    samples = samples or (list(range(count)) if few else [count // 2])
    panels = has_map + has_curves * (1 + (phase is not None))
    figure, axes = new_figure(panels, width=2.5 + 3.6 * panels)
    figure.set_figheight(4.2)
    name = column or f"|{amplitude}|²"
    sweep = Sweep(name, against, fixed, along[rows], values, phase, unconverged, figure)
    if has_map:
        _draw_map(axes[0], study, sweep)
    if has_curves:
        _draw_curves(axes[has_map:], study, sweep, samples, str(amplitude))
    unit = {None: "", "1": "", "degree": " (degrees)"}.get(
        unit_of(study, against), f" ({study.spec.unit})"
    )
    for panel in axes:
        panel.set_xlabel(against + unit)
    title = fill(f"{study.name}: {sweep.describe()}", 30 + 40 * panels)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    if out is not None:
        save_png(figure, out)
    return sweep


def _columns(study: Study, wanted: str | None) -> tuple[str | None, str | None]:
    """Return the column to show, or None for an amplitude's power, and the amplitude if stored."""
    spectra = {n: o for n, o in study.outputs.items() if o.quantity != "field"}
    stems = [n[:-3] for n in spectra if n.endswith("_re") and f"{n[:-3]}_im" in spectra]
    if not spectra:
        raise study.refusal("it stores only a macrocell's fields, which are no spectra")
    name = wanted or study.main_output
    if not wanted and name[:-3] in stems:
        name = name[:-3]
    if name in stems:
        return None, name
    if name not in spectra:
        raise InputError(
            f"The dataset has no output {name!r}. {suggestion(name, [*spectra, *stems])}"
        )
    output = spectra[name]
    stem = f"{AMPLITUDE_OF.get(output.quantity)}_{output.source * 2}"
    return name, stem if stem in stems and not output.order else None


def _read(
    dataset: Dataset, rows: Integers, column: str | None, amplitude: str | None
) -> tuple[Real, Complex | None, int]:
    """Read some rows, one shard at a time: their values, amplitudes and unconverged count."""
    parts = [f"{amplitude}_{part}" for part in ("re", "im") if amplitude]
    start, kept = 0, []
    for table in dataset.tables(["status", *filter(None, [column]), *parts]):
        kept.append(table.filter(np.isin(start + np.arange(len(table)), rows)))
        start += len(table)
    table = pa.concat_tables(kept).take(rows.argsort().argsort())
    joined = matrix(table[parts[0]]) + 1j * matrix(table[parts[1]]) if parts else None
    values = matrix(table[column]) if column else abs(np.asarray(joined)) ** 2
    return values, joined, len(rows) - table["status"].to_pylist().count("ok")


def _draw_map(axes: Any, study: Study, sweep: Sweep) -> None:
    spectral, name, unit = study.axis
    order = spectral.argsort()
    mesh = axes.pcolormesh(sweep.positions, spectral[order], sweep.values[:, order].T)
    sweep.figure.colorbar(mesh, label=sweep.output)
    axes.set_ylabel(f"{name} ({unit})")


def _draw_curves(
    panels: list[Any], study: Study, sweep: Sweep, samples: list[int], amplitude: str
) -> None:
    """Draw the output and its phase at each of the sampled wavelengths."""
    spectral, _, unit = study.axis
    on_line = sweep.fixed is not None
    look = {"marker": ".", "markersize": 4, "linestyle": "-" if on_line else ""}
    for at in samples:
        panels[0].plot(
            sweep.positions, sweep.values[:, at], label=f"{spectral[at]:.6g} {unit}", **look
        )
        if sweep.phase is not None:
            phase = np.unwrap(sweep.phase[:, at], period=360) if on_line else sweep.phase[:, at]
            panels[1].plot(sweep.positions, phase, **look)
            panels[1].set_ylabel(f"phase of {amplitude} (degrees)")
    panels[0].set_ylabel(sweep.output)
    sweep.figure.legend(loc="outside lower center", ncols=6, frameon=False)

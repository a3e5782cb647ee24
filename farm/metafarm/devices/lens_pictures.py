"""Draws a lens's foci, and the charts of its report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import fft

from metafarm.common.arrays import Integers, Real
from metafarm.devices.lens import Lens, Response
from metafarm.devices.lens_report import Figures, Task
from metafarm.devices.pictures import Picture, picture_grid
from metafarm.optics.exit_light import ExitLight
from metafarm.optics.focus import Focus
from metafarm.optics.polarization import jones_element
from metafarm.optics.propagation import Waves
from metafarm.plots import BLUE, GREY, ORANGE, new_figure, png

PIXELS, PLANES = 161, 81
MOST_WAVELENGTHS = 4  # that a picture shows


def _view(light: ExitLight, focus: Real) -> tuple[Real, Real, Real]:
    """Return the x, y and z to draw: all of a small lens's beam, or the focus of a large one."""
    line = np.linspace(-1, 1, PIXELS)
    if light.is_small:
        across = line * light.x.max()
        return across, across, np.linspace(0, 1.5 * focus[2], PLANES)
    across = line * 6 * light.spot_size(focus)
    depth = min(3 * light.depth_of_focus(focus), focus[2] / 2)
    return focus[0] + across, focus[1] + across, focus[2] + np.linspace(-depth, depth, PLANES)


def beam_pictures(lens: Lens, response: Response, source: str) -> dict[str, bytes]:
    """Draw |E|² along the axis and in the focal plane, and return the PNG files by name."""
    lights, unit = list(lens.zones[0].foci), lens.library.study.spec.unit
    lights += ["x"] * (len(lights) == 2)  # it holds both hands, and so shows both foci
    along: dict[str, Picture] = {}
    across: dict[str, Picture] = {}
    shown = np.unique(np.linspace(0, len(lens.wavelengths) - 1, MOST_WAVELENGTHS).round())
    for wavelength in (lens.wavelengths[int(at)] for at in shown):
        foci = next(zone.foci for zone in lens.zones if wavelength in zone.wavelengths)
        for name in lights:
            light, focus = response(wavelength, name), foci.get(name, foci[lights[0]])
            assert focus is not None
            beam, (x, y, z), title = (
                light.beam(focus),
                _view(light, focus),
                f"{wavelength:g}, {name}",
            )
            rows = [beam.intensity(x, focus[1:2], depth)[0] for depth in z]
            along[f"{title}, y = {focus[1]:.4g}"] = (x, z, np.array(rows))
            across[f"{title}, z = {focus[2]:g}"] = (x, y, beam.intensity(x, y, focus[2]))
    columns = len(lights) if len(lights) > 1 else len(along)
    return {
        f"{source}-x{axis}.png": picture_grid(
            pictures,
            (f"x ({unit})", f"{axis} ({unit})"),
            columns,
            stretched=axis == "z" and not light.is_small,
        )
        for axis, pictures in (("z", along), ("y", across))
    }


def sweep_picture(response: Response, band: Sequence[float], focus: Real, unit: str) -> bytes:
    """Draw the plane of a focus under x light, at each of some wavelengths."""
    pictures = {}
    for wavelength in band:
        light = response(wavelength, "x")
        x, y, _ = _view(light, focus)
        pictures[f"{wavelength:g}"] = (x, y, light.beam(focus).intensity(x, y, focus[2]))
    return picture_grid(pictures, (f"x ({unit})", f"y ({unit})"), min(5, len(band)), shared=True)


def psf_of(focus: Focus) -> Picture:
    """Return |E|² round a peak, against the distance from it, over that of a perfect lens."""
    (x, y, z), line = focus.peak, np.linspace(-6, 6, 97) * focus.spot_size
    return line, line, focus.beam.intensity(x + line, y + line, z) / focus.perfect_peak


def psf_picture(psfs: Mapping[str, Picture], unit: str) -> bytes:
    labels = (f"x from the peak ({unit})", f"y ({unit})")
    return picture_grid(psfs, labels, min(4, len(psfs)), decades=3, shared=True)


def far_field_picture(lights: Mapping[str, ExitLight]) -> bytes:
    """Draw the share of the incident power that leaves in each direction, for each light."""
    pictures = {}
    for title, light in lights.items():
        grid = light.gridded()
        ny, nx = (max(n, 256) for n in grid.shape[1:])
        waves = Waves((ny, nx), light.step / light.split, light.wavelength)
        lit = len(light.x) * light.split**2
        powers = waves.powers(fft.fft2(grid, (ny, nx), norm="ortho")) / lit
        x, y = (fft.fftshift(sines).ravel() for sines in waves.sines)
        inside = np.ix_(abs(y) <= 1, abs(x) <= 1)
        pictures[title] = (x[abs(x) <= 1], y[abs(y) <= 1], fft.fftshift(powers)[inside])
    return picture_grid(pictures, ("sin θx", "sin θy"), min(3, len(pictures)), decades=3)


def report_picture(
    lens: Lens, task: Task, used: Integers, focus: Focus | None, record: Mapping[str, Any]
) -> bytes:
    """Chart the library and, for one focus, its PSF, its MTF and the tables of `record`."""
    unit = lens.library.study.spec.unit
    tables = {
        label: record[key]
        for key, label in (("spectrum", f"wavelength ({unit})"), ("field", "field angle (°)"))
        if len(record.get(key, ())) > 1
    }
    count = 2 + 2 * bool(focus) + len(tables)
    figure, panels = new_figure(count, 10, 2)
    figure.suptitle(f"{task.name}, with each cell taken as in a uniform array", fontsize="medium")
    _draw_library(panels[:2], lens, task, used)
    if focus:
        _draw_focus(panels[2:4], focus, record["mtf"][f"surrogate, {task.name}"], unit)
    for axes, (label, table) in zip(panels[4:], tables.items(), strict=True):
        _draw_table(axes, table, label)
    return png(figure)


def _draw_library(panels: Sequence[Any], lens: Lens, task: Task, used: Integers) -> None:
    library = lens.library
    leaving = {"x": "x", "left": "right", "right": "left"}[task.light]
    t = jones_element(library.at(task.wavelength), leaving, task.light, library.direction)
    phase, power = np.angle(t, deg=True) % 360, abs(t) ** 2
    sizes = {
        name: library.points[:, at.start]
        for name, at in library.study.space.slices.items()
        if np.ptp(library.points[:, at])
    }
    if len(sizes) == 2:
        (x_name, x), (y_name, y) = sizes.items()
        first = (x, y, x_name, y_name)
    else:
        name, size = next(iter(sizes.items()), ("cell", np.arange(len(t))))
        first = (size, phase, name, "phase (°)")
    views = (first, (phase, power, "phase (°)", f"transmittance, {task.light} to {leaving}"))
    for axes, (x, y, x_name, y_name) in zip(panels, views, strict=True):
        axes.plot(x, y, ".", color=GREY, markersize=3, label="library")
        axes.plot(x[used], y[used], "o", color=BLUE, markersize=4, label="used")
        axes.set(xlabel=x_name, ylabel=y_name)
    panels[1].set(xlim=(0, 360), ylim=(0, 1.05))
    panels[1].legend(fontsize="small")


def _draw_focus(panels: Sequence[Any], focus: Focus, mtf: Mapping[str, Any], unit: str) -> None:
    line, along_x, along_y = focus.cuts(focus.beam)
    perfect = focus.cuts(focus.perfect_beam)[1]
    frequency = np.array(mtf["frequency"]) * {"nm": 1e6, "um": 1e3, "mm": 1}[unit]
    curves = (
        (line, np.array([along_x, along_y, perfect]) / perfect.max()),
        (frequency, [mtf["x"], mtf["y"], mtf["perfect"]]),
    )
    for axes, (x, (first, second, limit)) in zip(panels, curves, strict=True):
        axes.plot(x, first, color=BLUE, label="along x")
        axes.plot(x, second, color=ORANGE, label="along y")
        axes.plot(x, limit, "--", color=GREY, label="perfect lens")
        axes.set_ylim(0, 1.05)
    panels[0].set(xlabel=f"distance from the peak ({unit})", ylabel="PSF")
    panels[1].set(xlabel="cycles per mm", ylabel="MTF")
    panels[1].legend(fontsize="small")


def _draw_table(axes: Any, table: Figures, label: str) -> None:
    rows = sorted(table.items(), key=lambda row: float(row[0]))
    for name, title, colour in (
        ("strehl", "Strehl ratio", BLUE),
        ("efficiency", "efficiency", ORANGE),
    ):
        x, y = [float(key) for key, _ in rows], [figures[name] for _, figures in rows]
        axes.plot(x, y, "o-", color=colour, label=title)
    axes.set(xlabel=label, ylim=(0, 1.05))
    axes.legend(fontsize="small")

"""Takes a lens from its library and its zones to a finished folder: layout, check and report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metafarm.common.arrays import Integers
from metafarm.devices import lens_pictures, lens_report
from metafarm.devices.full_wave import exit_field
from metafarm.devices.lattice import Aperture
from metafarm.devices.lens import Lens, Response, aim
from metafarm.devices.lens_report import Task, focus_figures, focus_of, tasks_of
from metafarm.devices.library import Library
from metafarm.devices.matching import Lookup, Matcher, Rules, Search
from metafarm.devices.results import Device
from metafarm.devices.wanted import Zone
from metafarm.optics.focus import Focus
from metafarm.solvers.settings import Accuracy

PICTURES = ("report.png", "surrogate-xz.png", "surrogate-xy.png")
AIMS = 5  # the most layouts that are predicted, to put the peaks on the foci
PADDING = 2.5  # wavelengths of empty space round a lens that is simulated whole
FAR_OFF = 0.1  # a peak that misses its depth by more than this share gets a note


def lay_out(
    rules: Rules, aperture: Aperture, zones: Sequence[Zone], given: Mapping[float, Integers]
) -> Lens:
    """Match the library to the zones, and aim the lens so that its predicted peaks are in place.

    Args:
        rules: The library, and what its cells must keep to.
        aperture: The sites.
        zones: The wanted fields.
        given: By wavelength, the cell to use for each phase level, if an inverse model chose them.
            Such a lens is not aimed, and nor is one whose phase is a user's profile.
    """
    places, aims = aperture.sample(), np.ones((len(zones), len(zones[0].foci)))

    def matcher(zone: Zone) -> Matcher:
        wavelengths, geometric = list(zone.wavelengths), list(zone.foci) == ["left"]
        if given:
            return Lookup.given(rules, given[wavelengths[0]], turned=len(zone.foci) == 2)
        phases = zone.phases(places[:, zone.covers(places)], aims[0])
        if geometric or len(wavelengths) > 1:
            return Search.best(rules, wavelengths, phases, geometric=geometric)
        return Lookup.best(rules, wavelengths[0], phases)

    lens = Lens(rules.library, aperture, zones, [*map(matcher, zones)], aims)
    return aim(lens, Lens.predicted, 1 if given or zones[0].profile else AIMS)[0]


def check_whole(
    device: Device, lens: Lens, tries: int, solver: str, accuracy: Accuracy, address: str | None
) -> tuple[Lens, Response]:
    """Simulate the whole lens, and aim it anew if a peak is off, in up to `tries` simulations."""
    lights: Any = ("x",) if list(lens.zones[0].foci) == ["x"] else ("x", "y")

    def simulated(lens: Lens) -> Response:
        device.show("simulating the whole lens")
        fields = exit_field(
            lens.layout(),
            tuple(lens.wavelengths),
            lights,
            device.folder,
            padding=PADDING * max(lens.wavelengths),
            solver=solver,
            accuracy=accuracy,
            address=address,
        )
        return lens.simulated(fields)

    lens, response, device.record["full_wave_runs"] = aim(lens, simulated, tries)
    return lens, response


@dataclass(frozen=True)
class Spectrum:
    """The wavelengths at which a lens is measured besides its own.

    Attributes:
        wavelengths: Vacuum wavelengths.
        library_of: Gives the library of some of the lens's cells at them.
        drawn: Whether to draw the focal plane at each, and to list the intensity at every focus.
    """

    wavelengths: Sequence[float]
    library_of: Callable[[Integers], Library]
    drawn: bool

    def response(self, lens: Lens) -> Response:
        used = np.unique(lens.sample.cells)
        some = self.library_of(used)
        t = np.zeros((len(lens.library.points), *some.t.shape[1:]), complex)
        t[used] = some.t
        return lens.predicted(replace(some, points=lens.library.points, t=t))


def write_lens(
    device: Device,
    lens: Lens,
    rules: Rules,
    *,
    whole: Response | None,
    spectrum: Spectrum,
    field_angles: Sequence[float] | None,
    gds: bool,
) -> None:
    """Write a lens's layout, measure it, and fill in the device's record and pictures.

    Args:
        whole: The light that a simulation of the whole lens found, if there was one.
        field_angles: In degrees. If None, some are chosen for a lens with a single focus.
    """
    library, record, tasks = lens.library, device.record, list(tasks_of(lens))
    counts = device.add_layout(library.study, library.points, lens.strips(), gds=gds)
    used, coverage = np.flatnonzero(counts), lens_report.coverage_of(lens, rules)
    record.update(unit=library.study.spec.unit, sites=lens.aperture.across, cells=int(counts.sum()))
    record.update(distinct_cells=len(used), smallest_gap=lens_report.smallest_gap(lens, used))
    record.update(phase_coverage_deg=coverage, figures={}, match={}, mtf={})
    record["wanted"] = {task.name: task.focus.tolist() for task in tasks if task.focus is not None}
    record["notes"] += lens_report.warnings_for(lens, coverage)

    predicted = lens.predicted()
    foci = _measure(device, lens, tasks, predicted, "surrogate")
    if whole:
        _measure(device, lens, tasks, whole, "full-wave")
    middle = len(tasks) // 2 if len(lens.zones[0].wavelengths) > 1 else 0
    task, focus = tasks[middle], foci[middle] if foci else None
    if focus:
        _measure_variations(device, lens, task, focus, spectrum, field_angles)
        if abs(error := record["figures"][f"surrogate, {task.name}"]["focal_error"]) > FAR_OFF:
            record["notes"].append(
                f"The light is brightest at z = {focus.peak[2]:.4g}, {abs(error):.0%} from the "
                "focal length, and is measured there."
                + " A narrow lens cannot focus far away."
                * (error < 0 and not task.zone.profile)
            )
    device.files["report.png"] = lens_pictures.report_picture(lens, task, used, focus, record)


def _measure(
    device: Device, lens: Lens, tasks: Sequence[Task], response: Response, source: str
) -> list[Focus]:
    """Record how well one response does each task, draw it, and return its foci."""
    device.show(f"measuring the {source} foci")
    record, foci = device.record, []
    for task in tasks:
        name = f"{source}, {task.name}"
        record["match"][name] = lens_report.match_figures(lens, task, response)
        if task.focus is not None:
            foci.append(focus := focus_of(task, response))
            record["figures"][name] = focus_figures(task, focus, tasks)
            record["mtf"][name] = focus.mtf()
    if foci:
        device.files.update(lens_pictures.beam_pictures(lens, response, source))
    elif lens.aperture.block == 1:  # a sample of the sites would give a speckled far field
        lights = {f"{source}, {t.name}": response(t.wavelength, t.light) for t in tasks}
        device.files["far-field.png"] = lens_pictures.far_field_picture(lights)
    if foci and len(lens.zones[0].wavelengths) > 1:
        each = [record["figures"][f"{source}, {task.name}"]["efficiency"] for task in tasks]
        record.setdefault("mean_efficiency", {})[source] = float(np.mean(each))
    return foci


def _measure_variations(
    device: Device,
    lens: Lens,
    task: Task,
    focus: Focus,
    spectrum: Spectrum,
    field_angles: Sequence[float] | None,
) -> None:
    """Record how one task's focus changes with the wavelength and the field angle."""
    record, tasks, unit = device.record, list(tasks_of(lens)), lens.library.study.spec.unit
    assert task.focus is not None
    response, alone = lens.predicted(), len(lens.zones) * len(task.zone.foci) == 1
    others = spectrum.wavelengths if alone or spectrum.drawn else ()
    if others:
        device.show("sweeping the wavelength")
        response = spectrum.response(lens)
    if others and spectrum.drawn:
        record["sweep"] = {
            f"{w:g}": lens_report.intensities_at_foci(tasks, response, w) for w in others
        }
        device.files["sweep.png"] = lens_pictures.sweep_picture(response, others, task.focus, unit)
    psfs = {}

    def measured(key: str, title: str, found: Focus) -> dict[str, float]:
        record["mtf"][key], psfs[title] = found.mtf(), lens_pictures.psf_of(found)
        return focus_figures(task, found)

    if alone:
        own = {t.wavelength: record["figures"][f"surrogate, {t.name}"] for t in tasks}
        for w in sorted(set(others) - own.keys()):
            own[w] = measured(f"wavelength {w:g}", f"{w:g} {unit}", focus_of(task, response, w))
        record["spectrum"] = {f"{w:g}": own[w] for w in sorted(own)}
    if field_angles is None:
        field_angles = lens_report.default_field_angles(task, lens.aperture.diameter) * alone
    if field_angles:
        device.show("tilting the light")
        record["field"] = {
            f"{angle:g}": measured(
                f"angle {angle:g}",
                f"{task.wavelength:g} {unit}, {angle:g}°",
                lens_report.at_field_angle(task, focus, angle),
            )
            for angle in sorted({0, *field_angles})
        }
    if psfs:
        device.files["psf.png"] = lens_pictures.psf_picture(psfs, unit)

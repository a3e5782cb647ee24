"""Measures a lens: its foci, and how they change with the wavelength and the field angle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Real
from metafarm.devices import spacing
from metafarm.devices.lens import Lens, Response, peak_of
from metafarm.devices.matching import Rules, phase_coverage, useful_amplitudes
from metafarm.devices.wanted import Zone
from metafarm.optics.focus import Focus, find_peak_in_plane

Figures = dict[str, dict[str, float]]
ENOUGH_COVERAGE = 300  # degrees of phase; six evenly spaced levels just reach it
WIDEST_DEFAULT_ANGLE, DEFAULT_COMA = 20, 2  # in degrees, and in waves at the lens's edge


@dataclass(frozen=True)
class Task:
    """One thing that a lens should do: shape one light of one wavelength, with one of its zones."""

    name: str
    zone: Zone
    wavelength: float
    light: str
    focus: Real | None


def tasks_of(lens: Lens) -> Iterator[Task]:
    for at, zone in enumerate(lens.zones, 1):
        for wavelength in zone.wavelengths:
            for light, focus in zone.foci.items():
                name = f"R{at} " * (len(lens.zones) > 1) + f"{wavelength:g} {light}"
                yield Task(name, zone, wavelength, light, focus)


def focus_of(task: Task, response: Response, wavelength: float | None = None) -> Focus:
    """Find a task's peak, at its own wavelength or at another."""
    assert task.focus is not None
    wavelength = wavelength or task.wavelength
    light = response(wavelength, task.light)
    peak = peak_of(task.zone, light, wavelength, task.focus)
    return Focus(light, peak, task.zone.covers(np.array([light.x, light.y])))


def focus_figures(task: Task, focus: Focus, others: Sequence[Task] = ()) -> dict[str, float]:
    """Measure a task's focus. Its light should not reach the foci of the `others` that differ."""
    assert task.focus is not None
    dark = [
        other.focus
        for other in others
        if other.focus is not None
        and (other.wavelength, other.light) != (task.wavelength, task.light)
        and not np.array_equal(other.focus, task.focus)
    ]
    return focus.figures(dark) | {"focal_error": float(focus.peak[2] / task.focus[2] - 1)}


def match_figures(lens: Lens, task: Task, response: Response) -> dict[str, float]:
    """Compare the field that leaves a task's zone with the wanted one.

    `overlap` is the share of the incident power that leaves in the wanted wave.
    """
    light, zone = response(task.wavelength, task.light), task.zone
    places = np.array([light.x, light.y])
    own = zone.covers(places)
    aims = next(a for z, a in zip(lens.zones, lens.aims, strict=True) if z is zone)
    at = list(zone.foci).index(task.light), list(zone.wavelengths).index(task.wavelength)
    relative = light.field[:, own] * np.exp(-1j * zone.phases(places[:, own], aims)[at])
    mean = relative.mean(axis=1)
    return {
        "transmittance": float((abs(relative) ** 2).sum(axis=0).mean()),
        "overlap": float((abs(mean) ** 2).sum()),
        "rms_phase_error_deg": float(np.sqrt(np.mean(np.angle(mean.conj() @ relative, True) ** 2))),
    }


def default_field_angles(task: Task, diameter: float) -> list[float]:
    """Return three field angles in degrees, over which coma takes a perfect focus to a poor one."""
    assert task.focus is not None
    radius = diameter / 2
    coma_per_radian = radius**3 / (2 * (task.focus[2] ** 2 + radius**2))
    widest = min(WIDEST_DEFAULT_ANGLE, np.degrees(DEFAULT_COMA * task.wavelength / coma_per_radian))
    return [float(f"{widest:.1g}") * share for share in (0.25, 0.5, 1)]


def at_field_angle(task: Task, focus: Focus, angle: float) -> Focus:
    """Find the focus of light that arrives at an angle from the axis, in the plane of `focus`.

    The angle is in degrees, in air, and leans towards +x. Each cell is taken to transmit as it does
    at normal incidence.
    """
    if not angle:
        return focus
    sine = np.sin(np.radians(angle)) * focus.light.wavelength / task.wavelength
    light = focus.light.tilted(sine)
    chief_ray = focus.peak + np.array([focus.peak[2] * sine / np.sqrt(1 - sine**2), 0, 0])
    return Focus(light, find_peak_in_plane(light, chief_ray), focus.own)


def intensities_at_foci(
    tasks: Sequence[Task], response: Response, wavelength: float
) -> dict[str, float]:
    """Return |E|² at each wanted focus under x light, where the incident light's is 1."""
    light = response(wavelength, "x")
    return {
        task.name: light.beam(f).intensity(f[:1], f[1:2], f[2]).item()
        for task in tasks
        if (f := task.focus) is not None
    }


def smallest_gap(lens: Lens, used: Real) -> float:
    """Return a lower bound on the gap between neighbouring cells, given the cells that are used."""
    library, sample = lens.library, lens.sample
    gaps = np.full((len(library.points), spacing.HALF_TURN), np.inf)
    gaps[used] = spacing.gaps(spacing.reaches(library.study, library.points[used]), library.lattice)
    found = gaps[sample.cells, sample.turns.astype(int)].min()
    return float(found if sample.turns.any() else min(found, gaps[:, 0].min()))


def coverage_of(lens: Lens, rules: Rules) -> dict[str, float]:
    """Return the degrees of phase that the allowed cells cover, by wavelength.

    A lens whose turns alone give the phase needs no coverage, and has no entry.
    """
    found = {}
    for task in tasks_of(lens):
        if list(task.zone.foci) != ["left"]:
            crossed = task.light != "x"
            values = useful_amplitudes(lens.library, task.wavelength, crossed=crossed)
            allowed = rules.allowed(turned=crossed).any(axis=1)
            found[f"{task.wavelength:g}"] = phase_coverage(values[allowed])
    return found


def warnings_for(lens: Lens, coverage: dict[str, float]) -> list[str]:
    """Return a sentence on each thing that keeps the lens from doing what was asked."""
    notes, unit = [], lens.library.study.spec.unit
    if coverage and coverage[worst := min(coverage, key=coverage.__getitem__)] < ENOUGH_COVERAGE:
        notes.append(
            f"The library does not cover 2π: at {worst} {unit} its usable cells span "
            f"{coverage[worst]:.0f}° of phase, so some sites get the wrong phase. Use a taller "
            "cell, a higher index or wider ranges."
        )
    zone, radius = lens.zones[0], lens.aperture.diameter / 2
    if len(lens.zones) == 1 and (focus := next(iter(zone.foci.values()))) is not None:
        sine, pitch = radius / np.hypot(radius, focus[2]), lens.aperture.lattice.pitch.max()
        if pitch > (limit := min(zone.wavelengths.values()) / (2 * sine)):
            notes.append(
                f"The period of {pitch:g} {unit} samples the phase at the lens's edge less than "
                f"twice in 2π, so light goes to other orders. Use {limit:.3g} {unit} or less."
            )
    return notes

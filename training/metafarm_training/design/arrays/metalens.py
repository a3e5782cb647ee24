"""`design metalens`: turns the command's options into wanted fields, a library and a check."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from metafarm.common.arrays import Integers
from metafarm.common.storage import Location
from metafarm.common.units import NANOMETRES
from metafarm.devices.lattice import Aperture, Lattice, Outline
from metafarm.devices.lens_design import PICTURES, Spectrum, check_whole, lay_out, write_lens
from metafarm.devices.library import Library, wavelength_inside
from metafarm.devices.matching import Rules
from metafarm.devices.profiles import ProfileSource, read_profile
from metafarm.devices.results import new_device
from metafarm.devices.wanted import Zone
from metafarm.errors import InputError
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.study.loading import StudySource
from metafarm.study.spec import MAX_SITES
from metafarm_training.design.arrays.lens_cells import Cells, Simulator
from metafarm_training.papers.devices import LENSES, LensKind, LensPreset

Phase = Literal["propagation", "geometric"]
CHECKED_UP_TO = 32  # cells across; by default, a lens this small is simulated whole
MOST_ACROSS, LONGEST_FOCUS = 100_000, 1000  # in cells and in diameters; more is a mistaken unit
BAND_SAMPLES, REPORTED_WAVELENGTHS = 11, 5


def design_metalens(
    model: Location | StudySource,
    out: Location = "metalens",
    *,
    diameter: float | None = None,
    focal_length: float | None = None,
    wavelengths: Sequence[float] | None = None,
    band: tuple[float, float] | None = None,
    phase: Phase = "propagation",
    profile: ProfileSource | None = None,
    outline: Outline = "circle",
    kind: LensKind = "single",
    min_feature: float = 0.0,
    gap: float | None = None,
    samples: int | None = None,
    period: float | None = None,
    inverse: Sequence[Location] | None = None,
    sweep: Sequence[float] | None = None,
    field_angles: Sequence[float] | None = None,
    gds: bool = True,
    check: bool | None = None,
    corrections: int = 2,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "draft",
    address: str | None = None,
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Design a metalens of any size, write its layout, and measure its focus.

    Lengths are in the study's unit, and z is 0 at the face where the light leaves.

    Args:
        model: The library of cells: a study of one cell, which is then swept, or its dataset, its
            model or its campaign.
        out: The folder for `device.json`, the layout and the pictures.
        diameter: The lens's diameter, in the study's unit of length. By default 28 cells, or 56
            for a lens of four regions.
        focal_length: The distance from the lens to its focus, in the study's unit of length. By
            default 22.5 periods for a single focus, and 20 for the other kinds. A profile has
            none unless this is given.
        wavelengths: The vacuum wavelengths to design for, in the study's unit of length. Several
            give an achromat. By default 632 nm, or the middle of a study's band that lacks it.
        band: The shortest and the longest wavelength of an achromat, in place of `wavelengths`.
        phase: `propagation` gives each site its own cell. `geometric` turns a half-wave plate, and
            works on left circular light.
        profile: The phase in radians, in place of a perfect lens's: `binary2:R,A1,A2`, an
            expression such as `lens + 2 * theta`, or a table of r and phase, or of x, y and phase.
            From Python, it may be a function of the arrays x and y.
        outline: The shape of the lens. A square's side is `diameter`.
        kind: `single` has one focus. `bifocal` has one for each hand of circular light.
            `two-wavelength` and `four-wavelength` have four regions, each of them bifocal.
        min_feature: Use no cell with a part narrower than this, in the study's unit of length.
        gap: The least distance between two shapes, in the study's unit of length. By default, that
            which the library's widest cell leaves.
        samples: The number of cells in a library that is made from a study or a model. By default
            a study's grid of steps, or else 64 cells for one parameter and 512 for more; and 4,096
            from a model.
        period: Scale the cell in its plane to this period, in the study's unit of length, and
            simulate it anew. Angles, fill factors and thicknesses stay as they are.
        inverse: Inverse models, one for each wavelength, that choose the cells by phase alone.
            The focal shift of a small lens is then left uncorrected.
        sweep: Vacuum wavelengths at which to simulate the lens's cells and show its focal plane,
            in the study's unit of length. A lens of four regions has ten by default.
        field_angles: Angles of incidence at which to measure the focus, in degrees in air. By
            default three, which are chosen to show the coma.
        gds: Write `layout.gds` as well as the much smaller `layout.oas`.
        check: Simulate the whole lens, which may be up to 200 cells across. By default this is
            done for up to 32.
        corrections: How many times the lens may be aimed anew and simulated again, when the check
            finds its focus at the wrong depth.
        solver: The solver for the cells and for the check. A whole lens is too wide for `rcwa`, so
            that leaves the check to the default solver.
        accuracy: The accuracy of those simulations. The cells of a study are simulated at
            `standard` or better, since the whole lens rests on them.
        address: The address of a Ray cluster to simulate on. By default this machine is used.
        watch: Called with a description of each step as it begins.

    Returns:
        The content of `device.json`. Its `figures` give each focus's place, width, Strehl ratio
        and efficiency, and `spectrum` and `field` give them against wavelength and field angle.
    """
    _require_choices(kind=(kind, LensKind), phase=(phase, Phase), outline=(outline, Outline))
    _require_positive(diameter=diameter, focal_length=focal_length, period=period, samples=samples)
    _require_positive(wavelength=wavelengths, band=band, sweep=sweep)
    _require_positive(min_feature=min_feature or None, gap=gap or None)
    if corrections < 0 or not all(abs(angle) < 90 for angle in field_angles or ()):
        raise InputError("--corrections must be zero or more, and a field angle below 90°.")
    if kind != "single" and (profile is not None or band or phase == "geometric"):
        raise InputError(
            f"A {kind} lens has its own phases. Leave out --profile, --band and --phase."
        )

    cells, preset = Cells.open(model), LENSES[kind]
    study, turned = cells.study, kind != "single" or phase == "geometric"
    _require_suitable(cells, turned=turned)
    lattice, unit = Lattice.of(study), study.spec.unit
    scale = 1.0 if period is None else period / lattice.period
    aperture = Aperture(
        replace(lattice, pitch=scale * lattice.pitch),
        diameter or preset.diameter * lattice.period,
        outline,
    )
    if profile is None:
        focal_length = focal_length or preset.focal_length * lattice.period
    check = aperture.across <= CHECKED_UP_TO if check is None else check
    _require_sizes(aperture, focal_length, unit, check=check)
    design_band = _design_wavelengths(cells, preset, wavelengths, band)
    zones = _zones(study, preset, aperture, focal_length, design_band, phase, profile)
    if (sweep or field_angles) and focal_length is None:
        raise InputError("--sweep and --field-angle measure a focus. Give --focal-length too.")
    if sweep is None and preset.sweep_nm and not wavelengths:
        sweep = [each / NANOMETRES[unit] for each in preset.sweep_nm]
    rescaled = not np.isclose(scale, 1)
    if inverse and (rescaled or phase == "geometric" or len(zones[0].wavelengths) > 1):
        raise InputError("--inverse cannot go with --period, the geometric phase or an achromat.")
    inverses = cells.inverse_models(inverse or (), design_band)
    choose_solver(study, solver, accuracy, address)  # refused before the long work

    with new_device(out, "metalens", PICTURES, watch) as device:
        device.record["kind"] = kind
        simulator = Simulator(device.folder, solver, accuracy, address)
        if rescaled:
            device.show(f"scaling the cell to a period of {period:g}")
            cells = cells.scaled(scale, simulator)
        if accuracy == "draft" and not cells.is_known:
            simulator = replace(simulator, accuracy="standard")
        device.show("making the library")
        library = cells.library(design_band, simulator, samples, both=turned)
        library, proposed = cells.with_proposals(library, inverses, crossed=turned)
        device.show("laying out")
        rules = Rules(library, min_feature, gap)
        lens, whole = lay_out(rules, aperture, zones, proposed), None
        if check:
            tries = 1 if inverses or profile is not None else 1 + corrections
            checker = DEFAULT_SOLVER if solver == "rcwa" else solver
            lens, whole = check_whole(device, lens, tries, checker, accuracy, address)
        others = _reported_wavelengths(cells.study, design_band) if sweep is None else list(sweep)

        def library_of(used: Integers) -> Library:
            if cells.is_known and not sweep:
                return replace(library, points=library.points[used], t=library.t[used])
            return cells.simulated(library.points[used], others, simulator, both=turned)

        spectrum = Spectrum(others, library_of, drawn=bool(sweep))
        write_lens(
            device, lens, rules, whole=whole, spectrum=spectrum, field_angles=field_angles, gds=gds
        )
    return device.record


def _require_choices(**given: tuple[str, Any]) -> None:
    for name, (value, choices) in given.items():
        if value not in get_args(choices):
            raise InputError(
                f"There is no {name} {value!r}. Use one of: {', '.join(get_args(choices))}."
            )


def _require_positive(**given: float | Sequence[float] | None) -> None:
    for name, values in given.items():
        for value in () if values is None else np.ravel(values):
            if not 0 < value < np.inf:
                raise InputError(f"--{name.replace('_', '-')} must be positive, not {value:g}.")


def _require_suitable(cells: Cells, *, turned: bool) -> None:
    study = cells.study
    if study.spec.cell.array:
        raise study.refusal("a lens needs a study of one cell, with no `array`")
    if turned and cells.is_known and len(study.light.polarizations) < 2:
        raise study.refusal("circular light needs `polarizations: [x, y]`")
    if turned and "anisotropy" in study.features:
        raise study.refusal(
            "this lens turns its cells, but the axes of an anisotropic material would not turn "
            "with them. Use a single lens by the propagation phase"
        )


def _require_sizes(
    aperture: Aperture, focal_length: float | None, unit: str, *, check: bool
) -> None:
    if not 4 <= aperture.across <= MOST_ACROSS:
        raise InputError(
            f"A lens is 4 to {MOST_ACROSS:,} cells across, but a diameter of {aperture.diameter:g} "
            f"{unit} gives {aperture.across:,}. Lengths are in the study's unit, which is {unit}."
        )
    if focal_length and not 0.01 <= focal_length / aperture.diameter <= LONGEST_FOCUS:
        raise InputError(
            f"The focal length must be from 0.01 to {LONGEST_FOCUS:,} diameters, not "
            f"{focal_length / aperture.diameter:.3g}. Give both in the study's unit, {unit}."
        )
    if check and aperture.across > MAX_SITES:
        raise InputError(
            f"--check simulates up to {MAX_SITES} cells across, and this lens has "
            f"{aperture.across:,}. Check a smaller lens of the same numerical aperture."
        )


def _design_wavelengths(
    cells: Cells,
    preset: LensPreset,
    given: Sequence[float] | None,
    band: tuple[float, float] | None,
) -> list[float]:
    """Choose the wavelengths to design for. A dataset or a model gives only those that it has."""
    study, own = cells.study, cells.study.light.wavelengths
    if band:
        low, high = band
        if given or low >= high:
            raise InputError("Give --band its shorter wavelength first, and no --wavelength.")
        if not cells.is_known:  # evenly spaced in frequency, as the wanted phases are
            return (1 / np.linspace(1 / low, 1 / high, BAND_SAMPLES)).tolist()
        if low < 0.99 * min(own) or high > 1.01 * max(own):
            raise study.refusal(f"its light runs only from {min(own):g} to {max(own):g}")
        if len(inside := sorted(w for w in own if 0.9999 * low <= w <= 1.0001 * high)) < 2:
            raise study.refusal(f"it has under two wavelengths from {low:g} to {high:g}")
        return _spread(inside, 2 * BAND_SAMPLES)
    chosen = list(given or (each / NANOMETRES[study.spec.unit] for each in preset.wavelengths_nm))
    if not given and len(chosen) == 1 and not np.isclose(own, chosen[0], 1e-5, 0).any():
        return [own[len(own) // 2]]
    if cells.is_known:
        chosen = [own[study.sample_at(each, wavelength=True)] for each in chosen]
    if len(set(chosen)) < len(chosen):
        raise InputError("--wavelength names one wavelength twice.")
    return [*map(float, chosen)]


def _reported_wavelengths(study: Study, design: Sequence[float]) -> list[float]:
    """Return some of the study's own wavelengths, unless the lens is designed for several."""
    spread = _spread(sorted(study.light.wavelengths), REPORTED_WAVELENGTHS)
    return [each for each in spread if each != design[0] and len(design) == 1]


def _spread(values: Sequence[float], most: int) -> list[float]:
    return [values[int(at)] for at in np.unique(np.linspace(0, len(values) - 1, most).round())]


def _zones(
    study: Study,
    preset: LensPreset,
    aperture: Aperture,
    focal_length: float | None,
    band: Sequence[float],
    phase: Phase,
    profile: ProfileSource | None,
) -> list[Zone]:
    wavelengths = {each: wavelength_inside(study, each) for each in band}
    if not preset.regions:
        focus = None if focal_length is None else np.array([0, 0, focal_length], float)
        read = None if profile is None else read_profile(profile, study.spec.unit, focal_length)
        zone = Zone(wavelengths, {"left" if phase == "geometric" else "x": focus}, read)
        zone.phases(aperture.sample(), [1])  # a profile that fails is refused before the sweep
        return [zone]
    if len(band) != (count := len(preset.wavelengths_nm)):
        raise InputError(f"This kind of lens takes {count} of --wavelength, not {len(band)}.")
    assert focal_length
    return [region.zone(aperture.sample(), focal_length, wavelengths) for region in preset.regions]

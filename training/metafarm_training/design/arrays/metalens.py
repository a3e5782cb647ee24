"""`design metalens`: lays a lens out from a unit cell's surrogate, and measures its foci."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np

from metafarm.common.errors import InputError
from metafarm.common.storage import Folder, Location
from metafarm.common.units import NANOMETRES
from metafarm.dataset.schema import Header
from metafarm.devices.foci import PAPER, Kind, plan_zones
from metafarm.devices.full_wave import exit_field
from metafarm.devices.layout import Layout, pitch_of, site_centers
from metafarm.devices.results import new_device
from metafarm.run.checks import place_for
from metafarm.run.simulate import choose_solver, simulate
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.study.scaling import scaled_laterally
from metafarm.study.spec import MAX_SITES
from metafarm_training.design.arrays.fins import Library
from metafarm_training.design.arrays.lens import Exits, Lens
from metafarm_training.fitting.train import train
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.loading import load_inverse, load_surrogate
from metafarm_training.models.surrogate import Surrogate

SWEEP_NM = (500, 532, 550, 582, 600, 632, 650, 682, 700, 732)
PAPER_PITCH, REFOCUSINGS = 400, 5
CHECKED_UP_TO, PADDING = 32, 2.5  # sites a side; wavelengths


def design_metalens(
    model: Location,
    out: Location = "metalens",
    *,
    kind: Kind = "single",
    diameter: float | None = None,
    focal_length: float | None = None,
    wavelengths: Sequence[float] | None = None,
    period: float | None = None,
    inverse: Sequence[Location] | None = None,
    sweep: Sequence[float] | None = None,
    check: bool | None = None,
    corrections: int = 2,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "draft",
    address: str | None = None,
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Design a metalens, write its layout, and measure its focus.

    Lengths are in the study's unit, and z is 0 at the face where the light leaves.

    Args:
        model: A trained model of one unit cell, or a campaign's folder.
        out: The folder for `device.json`, the layout and the pictures.
        kind: `single` has one focus. `bifocal` has one for each hand of circular light.
            `two-wavelength` and `four-wavelength` have four regions, each of them bifocal.
        diameter: The lens's diameter, in the study's unit of length. By default 28 cells, or 56
            for a lens of four regions.
        focal_length: The distance from the lens to its focus, in the study's unit of length. By
            default 22.5 periods for a single focus, and otherwise 20.
        wavelengths: The vacuum wavelengths to design for, in the study's unit of length. By
            default 632 nm, or the middle of a band that lacks it.
        period: Scale the cell in its plane to this period, in the study's unit of length, and
            simulate it anew. Angles, fill factors and thicknesses stay as they are.
        inverse: Inverse models, one for each wavelength, that choose the cells by phase alone.
            The focal shift of a small lens is then left uncorrected.
        sweep: Vacuum wavelengths at which to show the focal plane, in the study's unit of length.
            Each distinct cell is simulated at them. A lens of four regions has ten by default.
        check: Simulate the whole lens. By default this is done for up to 32 cells across.
        corrections: How many times the lens may be aimed anew and simulated again, when the check
            finds its focus at the wrong depth.
        solver: The solver for the sweep and the check.
        accuracy: The accuracy of those simulations.
        address: The address of a Ray cluster to simulate on. By default this machine is used.
        watch: Called with a description of each step as it begins.

    Returns:
        The content of `device.json`. Its `figures` give each focus's place, width and efficiency.
    """
    if kind not in PAPER:
        raise InputError(f"There is no lens {kind!r}. Use one of: {', '.join(get_args(Kind))}.")
    for name, value in {
        "diameter": diameter,
        "focal length": focal_length,
        "period": period,
    }.items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"The {name} must be positive, not {value:g}.")
    if corrections < 0:
        raise InputError(f"--corrections must be zero or more, not {corrections}.")
    surrogate = load_surrogate(model)
    nanometre = 1 / NANOMETRES[surrogate.study.spec.unit]
    band = _band(surrogate.study, kind, wavelengths)
    scale = pitch_of(surrogate.study).min() / PAPER_PITCH
    diameter = diameter or PAPER[kind][0] * scale
    focal_length = focal_length or PAPER[kind][1] * scale
    if sweep is None:
        sweep = (
            np.multiply(SWEEP_NM, nanometre).tolist() if len(band) > 1 and not wavelengths else []
        )
    choosers = [load_inverse(place) for place in inverse or ()]
    if kind != "single" and "y" not in surrogate.study.light.polarizations:
        raise surrogate.study.refusal("circular light needs `polarizations: [x, y]`")
    count = round(diameter / (period or pitch_of(surrogate.study).min()))
    if not 4 <= count <= MAX_SITES or not 0 < focal_length <= 10 * diameter:
        raise InputError(
            f"A lens is 4 to {MAX_SITES} cells across, with a focal length of up to ten diameters. "
            f"This has {count} cells and {focal_length / diameter:.3g}."
        )
    choose_solver(surrogate.study, solver, accuracy, address)  # refused before the long work
    with new_device(out, "metalens", ["surrogate-xz.png", "surrogate-xy.png"], watch) as device:
        folder, record = device.folder, device.record
        if period and not np.isclose(pitch_of(surrogate.study).min(), period):
            device.show(f"learning the cell at a period of {period:g}")
            surrogate = _at_period(surrogate, period, folder, address)
        centers = site_centers(count, count, pitch_of(surrogate.study))
        zones = plan_zones(kind, centers, diameter, focal_length, band)
        lens = Lens(
            Library(surrogate), zones, centers, _by_wavelength(choosers, surrogate.study, band)
        )
        device.show("laying out")
        layout, exits, stretches, _ = lens.focused(
            lens.predicted, np.ones((len(zones), len(zones[0].foci))), REFOCUSINGS
        )
        sources = {"surrogate": exits}

        def simulated(layout: Layout) -> Exits:
            device.show("simulating the whole lens")
            inputs: Any = ("x",) if kind == "single" else ("x", "y")
            options: Any = {"padding": PADDING * max(band), "solver": solver, "accuracy": accuracy}
            fields = exit_field(layout, tuple(exits), inputs, folder, **options)
            return dict(zip(exits, fields, strict=True))

        if count <= CHECKED_UP_TO if check is None else check:
            layout, whole, _, record["full_wave_runs"] = lens.focused(
                simulated, stretches, 1 + corrections
            )
            sources = {"surrogate": lens.predicted(layout), "full-wave": whole}
        device.files.update(layout.files())
        record |= {"kind": kind, "unit": surrogate.study.spec.unit, "sites": count, "figures": {}}
        record["wanted"] = {name: focus.tolist() for name, (_, _, focus) in lens.foci().items()}
        for source, exits in sources.items():
            device.show(f"measuring the {source} foci")
            record["figures"] |= {
                f"{source}, {n}": f for n, f in lens.measured(layout, exits).items()
            }
            device.files.update(lens.pictures(source, layout, exits))
        if sweep:
            device.show("sweeping the wavelength")
            record["sweep"] = lens.sweep(device, layout, sweep, solver, accuracy, address)
    return record


def _band(study: Study, kind: Kind, given: Sequence[float] | None) -> list[float]:
    """By default the paper's wavelengths or, in another band, the middle one."""
    own = study.light.wavelengths
    band = given or [each / NANOMETRES[study.spec.unit] for each in PAPER[kind][2]]
    if not given and len(band) == 1 and not np.isclose(own, band[0], 1e-5, 0).any():
        return [own[len(own) // 2]]
    return [own[study.sample_at(each, wavelength=True)] for each in band]


def _at_period(model: Surrogate, period: float, folder: Folder, address: str | None) -> Surrogate:
    """Scale the cell in its plane to this period, and simulate and learn it anew."""
    study = scaled_laterally(model.study, period / float(pitch_of(model.study).min()))
    name, accuracy = model.header.solver.name, model.header.solver.settings.accuracy
    spec = choose_solver(study, name, accuracy, address)
    header = Header(study, spec, spec.kind.revision)
    dataset = place_for(folder / f"period-{period:g}" / "dataset", header)
    options: dict[str, Any] = {"solver": name, "accuracy": accuracy, "address": address}
    simulate(study, dataset, samples=model.provenance["rows"], **options)
    place = "model".join(dataset.uri.rsplit("dataset", 1))
    return load_surrogate(train(dataset, place, recipe=model.recipe, address=address))


def _by_wavelength(models: list[Inverse], study: Study, band: list[float]) -> dict[float, Inverse]:
    found = {}
    for wavelength in band if models else ():
        wanted = (("t_xx", "t_yy"), [study.sample_at(wavelength, wavelength=True)])
        own = [m for m in models if (m.response.phases, m.response.samples(m.study)) == wanted]
        if not own:
            raise InputError(
                f"No --inverse model takes the phases of t_xx and t_yy at {wavelength:g}."
            )
        own[0].require_study(study)
        found[wavelength] = own[0]
    return found

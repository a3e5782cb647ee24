"""`design metalens`: lays a lens out from a unit cell's surrogate, and measures its foci."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from metafarm.arrays import Complex, Real
from metafarm.dataset.schema import digest
from metafarm.errors import InputError
from metafarm.plots import png
from metafarm.simulation import simulate
from metafarm.solvers.settings import Accuracy
from metafarm.storage import Folder, Location
from metafarm.study import Study, load_study
from metafarm.study.spec import MAX_SITES
from metafarm.tables import NANOMETRES
from metafarm_training.design.checks import simulate_again
from metafarm_training.devices.fins import Library, jones, turned
from metafarm_training.devices.fullwave import exit_field, exit_wavelengths
from metafarm_training.devices.layout import Layout, pitch_of, site_centers
from metafarm_training.devices.lenses import (
    PAPER,
    Kind,
    Zone,
    find_peak,
    incident,
    lens_phase,
    measure_focus,
    plan_zones,
)
from metafarm_training.devices.optics import Beam
from metafarm_training.devices.results import device_folder, picture_grid
from metafarm_training.inverse import Inverse
from metafarm_training.loading import load_inverse, load_surrogate
from metafarm_training.surrogate import Surrogate
from metafarm_training.training import train

SWEEP_NM = (500, 532, 550, 582, 600, 632, 650, 682, 700, 732)
CHECKED_UP_TO, PADDING = 32, 2.5  # sites a side; wavelengths
REFOCUSINGS, SPLIT = 4, 2


def design_metalens(
    model: Location,
    out: Location,
    *,
    kind: Kind = "single",
    diameter: float | None = None,
    focal_length: float | None = None,
    wavelengths: Sequence[float] | None = None,
    period: float | None = None,
    inverse: Sequence[Location] | None = None,
    sweep: Sequence[float] | None = None,
    check: bool | None = None,
    solver: str = "yee",
    accuracy: Accuracy = "draft",
    address: str | None = None,
    watch: Callable[[str], None] = lambda doing: None,
) -> dict[str, Any]:
    """Lengths are in the study's unit, and default to the paper's. z is 0 where light leaves.

    Args:
        period: Another than the model's. The study is scaled to it, simulated and learnt anew.
        inverse: Inverse models, one for each wavelength, that choose the cells by phase alone, as
            the paper does. The focal shift is then left as it is.
        sweep: Wavelengths at which to show the focal plane, from simulations of each distinct
            cell. A lens of four regions has the paper's ten by default.
        check: Simulate the whole lens. By default, up to 32 sites across.
    """
    if kind not in PAPER:
        raise InputError(f"There is no lens {kind!r}. Use one of: {', '.join(get_args(Kind))}.")
    surrogate = load_surrogate(model)
    nanometre = 1 / NANOMETRES[surrogate.study.spec.unit]
    diameter, focal_length = (
        diameter or PAPER[kind][0] * nanometre,
        focal_length or PAPER[kind][1] * nanometre,
    )
    band = list(wavelengths or np.multiply(PAPER[kind][2], nanometre))
    if sweep is None:
        sweep = (
            np.multiply(SWEEP_NM, nanometre).tolist() if len(band) > 1 and not wavelengths else []
        )
    choosers = [load_inverse(place) for place in inverse or ()]
    for wavelength in band:
        surrogate.study.sample_at(wavelength)
    count = round(diameter / (period or pitch_of(surrogate.study).min()))
    if not 4 <= count <= MAX_SITES or not 0 < focal_length <= 10 * diameter:
        raise InputError(
            f"A lens is 4 to {MAX_SITES} cells across, with a focal length of up to ten diameters. "
            f"This has {count} cells and {focal_length / diameter:.3g}."
        )
    with device_folder(out, "metalens") as (folder, record):
        if period and not np.allclose(pitch_of(surrogate.study), period):
            watch(f"learning the cell at a period of {period:g}")
            surrogate = _at_period(surrogate, period, folder, address)
        centers = site_centers(count, count, pitch_of(surrogate.study))
        zones = plan_zones(kind, centers, diameter, focal_length, band)
        lens = _Lens(
            Library(surrogate), zones, centers, _by_wavelength(choosers, surrogate.study, band)
        )
        watch("laying out")
        layout = lens.focused()
        layout.write(folder)
        sources = {"surrogate": lens.predicted(layout)}
        if count <= CHECKED_UP_TO if check is None else check:
            watch("simulating the whole lens")
            inputs: Any = ("x",) if kind == "single" else ("x", "y")
            options: dict[str, Any] = {"solver": solver, "accuracy": accuracy}
            distinct = tuple(dict.fromkeys(band))
            fields = exit_field(
                layout, distinct, inputs, folder, padding=PADDING * max(band), **options
            )
            sources["full-wave"] = dict(zip(distinct, fields, strict=True))
        record |= {"kind": kind, "unit": surrogate.study.spec.unit, "sites": count, "figures": {}}
        record["wanted"] = {name: focus.tolist() for name, (_, _, focus) in lens.foci().items()}
        for source, exits in sources.items():
            watch(f"measuring the {source} foci")
            record["figures"] |= {
                f"{source}, {n}": f for n, f in lens.measured(layout, exits).items()
            }
            lens.draw(folder, source, layout, exits)
        if sweep:
            watch("sweeping the wavelength")
            record["sweep"] = lens.sweep(folder, layout, sweep, solver, accuracy, address)
    return record


def _at_period(model: Surrogate, period: float, folder: Folder, address: str | None) -> Surrogate:
    """Every parameter is taken for a lateral length, and scaled with the period."""
    from metafarm.fleet import connect

    spec, scale = model.study.spec.model_dump(), period / pitch_of(model.study).min()
    for parameter in spec["parameters"].values():
        parameter |= {
            k: np.multiply(v, scale).tolist() for k, v in parameter.items() if v and k != "shape"
        }
    study = _reloaded(
        model.study, parameters=spec["parameters"], cell=spec["cell"] | {"period": (period, period)}
    )
    place, solver = folder / f"period-{period:g}", model.header.solver
    with connect(address):
        options: dict[str, Any] = {"solver": solver.name, "accuracy": solver.settings.accuracy}
        simulate(
            study, place / "dataset", samples=model.provenance["rows"], address=address, **options
        )
        return load_surrogate(train(place / "dataset", place / "model", recipe=model.recipe))


def _reloaded(study: Study, **keys: Any) -> Study:
    """With its materials fitted and its grid chosen anew."""
    return load_study(study.spec.model_dump() | keys)


def _by_wavelength(models: list[Inverse], study: Study, band: list[float]) -> dict[float, Inverse]:
    found = {}
    for wavelength in band if models else ():
        wanted = (("t_xx", "t_yy"), [study.sample_at(wavelength)])
        own = [m for m in models if (m.response.phases, m.response.samples(m.study)) == wanted]
        if not own:
            raise InputError(
                f"No --inverse model takes the phases of t_xx and t_yy at {wavelength:g}."
            )
        own[0].require_study(study)
        found[wavelength] = own[0]
    return found


@dataclass(frozen=True)
class _Lens:
    """An `exit` field is [input, (Ex, Ey), y, x] over the sites, for x and then y light."""

    library: Library
    zones: list[Zone]
    centers: Real
    choosers: dict[float, Inverse]

    @property
    def study(self) -> Study:
        return self.library.model.study

    @property
    def direction(self) -> int:
        return 1 if self.study.light.side == "below" else -1

    def foci(self) -> dict[str, tuple[Zone, str, Real]]:
        return {
            f"R{at} " * (len(self.zones) > 1) + f"{zone.wavelength:g} {light}": (zone, light, focus)
            for at, zone in enumerate(self.zones, 1)
            for light, focus in zone.foci.items()
        }

    def _layout(self, stretches: Real) -> Layout:
        """Each zone aims beyond its foci, by its stretch."""
        sites = np.tile(self.library.points[0], (*self.centers.shape[:2], 1))
        layout = Layout(
            self.study,
            sites,
            turns := np.zeros(sites.shape[:2]),
            np.any([z.sites for z in self.zones], axis=0),
        )
        for zone, stretch in zip(self.zones, stretches, strict=True):
            places, (inside,) = (
                self.centers[zone.sites],
                exit_wavelengths(layout, (zone.wavelength,)),
            )
            middle = np.append(places.mean(axis=0), 0)
            first, *second = (
                lens_phase(places, middle + stretch * (f - middle), inside)
                for f in zone.foci.values()
            )
            phases, crossed = np.mean([first, *second], axis=0), bool(second)
            # Turning a cell by θ adds ±2θ to the light that changes hand.
            turns[zone.sites] = own = (
                np.degrees(first - phases) * self.direction / 2
            ).round() % 180
            if chooser := self.choosers.get(zone.wavelength):
                sites[zone.sites] = self.library.proposed(chooser, phases, own, crossed=crossed)
            else:
                at = self.study.sample_at(zone.wavelength)
                sites[zone.sites] = self.library.best(phases, own, at, crossed=crossed)
        return layout

    def focused(self) -> Layout:
        """A small lens is brightest short of its geometric focus, so it is aimed further."""
        stretches, tried = np.ones(len(self.zones)), []
        if self.choosers:
            return self._layout(stretches)
        for _ in range(REFOCUSINGS):
            exits = self.predicted(layout := self._layout(stretches))
            ratios = np.array(
                [
                    np.mean(
                        [
                            find_peak(self._beam(layout, exits, z.wavelength, light), f)[2] / f[2]
                            for light, f in z.foci.items()
                        ]
                    )
                    for z in self.zones
                ]
            )
            tried.append((abs(ratios - 1).max(), layout))
            stretches = (stretches / ratios).clip(0.5, 3)
        return min(tried, key=lambda attempt: attempt[0])[1]

    def _exits(
        self, layout: Layout, band: Sequence[float], respond: Callable[[Real], Complex]
    ) -> dict[float, Complex]:
        """Each site as if it stood in a uniform array."""
        distinct, which = np.unique(layout.sites[layout.present], axis=0, return_inverse=True)
        t = np.zeros((*layout.sites.shape[:2], len(band), 2, 2), complex)
        t[layout.present] = turned(
            respond(distinct)[which.ravel()], np.array(layout.turns)[layout.present][:, None]
        )
        return dict(
            zip(band, t.transpose(2, 4, 3, 0, 1).repeat(SPLIT, -1).repeat(SPLIT, -2), strict=True)
        )

    def predicted(self, layout: Layout) -> dict[float, Complex]:
        band = list(dict.fromkeys(zone.wavelength for zone in self.zones))
        at = [*map(self.study.sample_at, band)]
        return self._exits(layout, band, lambda points: self.library.predict(points)[:, at])

    def _beam(
        self, layout: Layout, exits: dict[float, Complex], wavelength: float, light: str
    ) -> Beam:
        """Behind a stop that passes only the light from the lens's own sites."""
        field = exits[wavelength]
        split = field.shape[-1] // layout.sites.shape[1]
        stop = np.array(layout.present).repeat(split, 0).repeat(split, 1)
        lit = np.tensordot(incident(light, self.direction)[: len(field)], field, 1) * stop
        reach = 1.5 * max(focus[2] for zone in self.zones for focus in zone.foci.values())
        return Beam(lit, layout.pitch / split, exit_wavelengths(layout, (wavelength,))[0], reach)

    def measured(self, layout: Layout, exits: dict[float, Complex]) -> dict[str, dict[str, float]]:
        found, foci = {}, self.foci()
        for name, (zone, light, focus) in foci.items():
            dark = [
                f
                for z, other, f in foci.values()
                if (z.wavelength, other) != (zone.wavelength, light)
            ]
            beam, area = (
                self._beam(layout, exits, zone.wavelength, light),
                zone.sites.sum() * math.prod(layout.pitch),
            )
            found[name] = measure_focus(beam, focus, dark, area)
        return found

    def _across(self) -> Real:
        return np.linspace(-1, 1, 241) * self.centers.max()

    def draw(
        self, folder: Folder, source: str, layout: Layout, exits: dict[float, Complex]
    ) -> None:
        lights, unit = list(dict.fromkeys([*self.zones[0].foci, "x"])), self.study.spec.unit
        x, along, across = self._across(), {}, {}
        for wavelength in exits:
            zone = next(zone for zone in self.zones if zone.wavelength == wavelength)
            for light in lights:
                beam, title = (
                    self._beam(layout, exits, wavelength, light),
                    f"{wavelength:g}, {light}",
                )
                _, y, z = zone.foci.get(light, next(iter(zone.foci.values())))
                heights = np.linspace(0, 1.5 * z, 121)
                rows = [beam.intensity(x, np.array([y]), height)[0] for height in heights]
                along[f"{title}, y = {y:.4g}"] = (x, heights, np.array(rows))
                across[f"{title}, z = {z:g}"] = (x, x, beam.intensity(x, x, z))
        for name, pictures in (("z", along), ("y", across)):
            figure = picture_grid(pictures, (f"x ({unit})", f"{name} ({unit})"), len(lights))
            folder.write(f"{source}-x{name}.png", png(figure))

    def sweep(
        self,
        folder: Folder,
        layout: Layout,
        band: Sequence[float],
        solver: str,
        accuracy: Accuracy,
        address: str | None,
    ) -> dict[str, dict[str, float]]:
        """The intensity at each focus under x light, relative to the incident light's."""
        light = self.study.spec.light.model_dump() | {
            "wavelengths": list(band),
            "frequencies_ghz": None,
        }
        study, label = (
            _reloaded(self.study, light=light),
            f"sweep-{digest(repr(list(band)).encode())[:6]}",
        )
        exits = self._exits(
            layout,
            band,
            lambda points: jones(
                study, simulate_again(study, points, folder, solver, accuracy, address, label)
            ),
        )
        layout, x, found, pictures = replace(layout, study=study), self._across(), {}, {}
        for wavelength in band:
            beam, foci = self._beam(layout, exits, wavelength, "x"), self.foci()
            found[f"{wavelength:g}"] = {
                n: beam.intensity(f[:1], f[1:2], f[2]).item() for n, (*_, f) in foci.items()
            }
            pictures[f"{wavelength:g}"] = (
                x,
                x,
                beam.intensity(x, x, next(iter(foci.values()))[2][2]),
            )
        labels = (f"x ({study.spec.unit})", f"y ({study.spec.unit})")
        folder.write(
            "sweep.png", png(picture_grid(pictures, labels, min(5, len(band)), shared=True))
        )
        return found

"""One lens: its cells, the light that leaves them, and its pictures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.dataset.schema import digest
from metafarm.devices.foci import Zone, find_peak, incident, lens_phase, measure_focus
from metafarm.devices.full_wave import exit_wavelengths
from metafarm.devices.layout import Layout
from metafarm.devices.results import Device, picture_grid
from metafarm.optics.propagation import Beam
from metafarm.plots import png
from metafarm.run.checks import check
from metafarm.run.simulate import choose_solver
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.study.loading import at_wavelengths
from metafarm_training.design.arrays.fins import Library, jones, turned
from metafarm_training.models.inverse import Inverse

CLOSE, SPLIT = 0.007, 2  # a focal error that is left alone; samples across a site
# By wavelength, [input, (Ex, Ey), y, x] over the sites, for x and then y light.
Exits = dict[float, Complex]


@dataclass(frozen=True)
class Lens:
    library: Library
    zones: list[Zone]
    centers: Real
    choosers: dict[float, Inverse]
    # Each zone keeps its first common phase, or refocusing would change all of its cells.
    _offsets: dict[int, int] = field(default_factory=dict)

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
        """Each focus is aimed beyond, by its entry in the [zone, focus] stretches."""
        sites = np.tile(self.library.points[0], (*self.centers.shape[:2], 1))
        layout = Layout(
            self.study,
            sites,
            turns := np.zeros(sites.shape[:2]),
            np.any([z.sites for z in self.zones], axis=0),
        )
        for number, (zone, stretch) in enumerate(zip(self.zones, stretches, strict=True)):
            places, (inside,) = (
                self.centers[zone.sites],
                exit_wavelengths(layout, (zone.wavelength,)),
            )
            middle = np.append(places.mean(axis=0), 0)
            first, *second = (
                lens_phase(places - middle[:2], by * (f - middle), inside)
                for f, by in zip(zone.foci.values(), stretch, strict=True)
            )
            phases, crossed = np.mean([first, *second], axis=0), bool(second)
            # Turning a cell by θ adds ±2θ to the light that changes hand.
            turns[zone.sites] = own = (
                np.degrees(first - phases) * self.direction / 2
            ).round() % 180
            if chooser := self.choosers.get(zone.wavelength):
                sites[zone.sites] = self.library.proposed(chooser, phases, own, crossed=crossed)
            else:
                at = self.study.sample_at(zone.wavelength, wavelength=True)
                sites[zone.sites], self._offsets[number] = self.library.best(
                    phases, own, at, self._offsets.get(number), crossed=crossed
                )
        return layout

    def focused(
        self, respond: Callable[[Layout], Exits], stretches: Real, attempts: int
    ) -> tuple[Layout, Exits, Real, int]:
        """A small lens is brightest short of its geometric focus, so it is aimed further.

        Returns the layout whose peaks `respond` puts nearest, its light, its stretches, and the
        number of layouts that were tried.
        """
        tried, history = [], []
        for _ in range(1 if self.choosers else attempts):
            exits = respond(layout := self._layout(stretches))
            ratios = np.array([self._depths(layout, exits, zone) for zone in self.zones])
            tried.append((abs(ratios - 1).max(), layout, exits, stretches))
            if tried[-1][0] < CLOSE:
                break
            history.append((ratios.ravel(), stretches.ravel()))
            stretches = np.reshape([_aim(*own) for own in np.transpose(history)], ratios.shape)
        return *min(tried, key=lambda attempt: attempt[0])[1:], len(tried)

    def _depths(self, layout: Layout, exits: Exits, zone: Zone) -> list[float]:
        """Of a zone's peaks, over those that are wanted."""
        beam = partial(self._beam, layout, exits, zone.wavelength)
        return [find_peak(beam(light), focus)[2] / focus[2] for light, focus in zone.foci.items()]

    def _exits(
        self, layout: Layout, band: Sequence[float], respond: Callable[[Real], Complex]
    ) -> Exits:
        """Each site as if it stood in a uniform array."""
        distinct, which = np.unique(layout.sites[layout.present], axis=0, return_inverse=True)
        t = np.zeros((*layout.sites.shape[:2], len(band), 2, 2), complex)
        t[layout.present] = turned(
            respond(distinct)[which.ravel()], np.array(layout.turns)[layout.present][:, None]
        )
        return dict(
            zip(band, t.transpose(2, 4, 3, 0, 1).repeat(SPLIT, -1).repeat(SPLIT, -2), strict=True)
        )

    def predicted(self, layout: Layout) -> Exits:
        band = list(dict.fromkeys(zone.wavelength for zone in self.zones))
        at = [self.study.sample_at(each, wavelength=True) for each in band]
        return self._exits(layout, band, lambda points: self.library.predict(points)[:, at])

    def _beam(self, layout: Layout, exits: Exits, wavelength: float, light: str) -> Beam:
        """Behind a stop that passes only the light from the lens's own sites."""
        leaving = exits[wavelength]
        split = leaving.shape[-1] // layout.sites.shape[1]
        stop = np.array(layout.present).repeat(split, 0).repeat(split, 1)
        lit = np.tensordot(incident(light, self.direction)[: len(leaving)], leaving, 1) * stop
        reach = 1.5 * max(focus[2] for zone in self.zones for focus in zone.foci.values())
        return Beam(lit, layout.pitch / split, exit_wavelengths(layout, (wavelength,))[0], reach)

    def measured(self, layout: Layout, exits: Exits) -> dict[str, dict[str, float]]:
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

    def pictures(self, source: str, layout: Layout, exits: Exits) -> dict[str, bytes]:
        """The intensity along the axis and in the focal plane, as PNG files by name."""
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
        files = {}
        for name, pictures in (("z", along), ("y", across)):
            figure = picture_grid(pictures, (f"x ({unit})", f"{name} ({unit})"), len(lights))
            files[f"{source}-x{name}.png"] = png(figure)
        return files

    def sweep(
        self,
        device: Device,
        layout: Layout,
        band: Sequence[float],
        solver: str,
        accuracy: Accuracy,
        address: str | None,
    ) -> dict[str, dict[str, float]]:
        """The intensity at each focus under x light, relative to the incident light's."""
        study = at_wavelengths(self.study, list(band))
        spec = choose_solver(study, solver, accuracy, address)
        label = f"sweep-{digest(repr(list(band)).encode())[:6]}"
        exits = self._exits(
            layout,
            band,
            lambda points: jones(
                study,
                check(study, points, device.folder, spec, address, label).trusted(),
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
        figure = picture_grid(pictures, labels, min(5, len(band)), shared=True)
        device.files["sweep.png"] = png(figure)
        return found


def _aim(depths: Real, stretches: Real) -> float:
    """The next stretch of one focus. Depth moves in steps, so stay between tries on either side."""
    if depths.min() < 1 < depths.max():
        return float(np.interp(1, np.sort(depths), stretches[np.argsort(depths)]))
    return float(np.clip(stretches[-1] / depths[-1], 0.5, 3))

"""A lens of any size: the cell at each of its sites, and the light that leaves them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.devices.lattice import Aperture
from metafarm.devices.layout import Layout, Placed
from metafarm.devices.library import Library, wavelength_inside
from metafarm.devices.matching import Matcher
from metafarm.devices.wanted import Zone
from metafarm.optics.exit_light import ExitLight
from metafarm.optics.focus import find_peak
from metafarm.optics.polarization import jones_vector, turned

CLOSE_ENOUGH = 0.007  # a peak within this share of the focal length is not aimed again
SPLIT = 2  # each site radiates as this many point sources along x and along y
# Gives the light that leaves a lens, for a vacuum wavelength and an incident light such as `x`.
Response = Callable[[float, str], ExitLight]


@dataclass(frozen=True)
class Lens:
    """The rule that puts a cell on each site. The sites are worked out only when they are needed.

    Attributes:
        library: The cells.
        aperture: The sites.
        zones: The parts of the lens, and the fields that should leave them.
        matchers: For each zone, what chooses the cells that give its phases.
        aims: The factor by which each wave is aimed beyond its focus, as [zone, light].
    """

    library: Library
    aperture: Aperture
    zones: Sequence[Zone]
    matchers: Sequence[Matcher]
    aims: Real

    @property
    def wavelengths(self) -> list[float]:
        return list(dict.fromkeys(each for zone in self.zones for each in zone.wavelengths))

    @cached_property
    def _sampled_places(self) -> Real:
        return self.aperture.sample()

    @cached_property
    def _prepared(self) -> list[Matcher]:
        places = self._sampled_places
        return [
            matcher.prepared(zone.phases(places[:, zone.covers(places)], aims))
            for zone, matcher, aims in zip(self.zones, self.matchers, self.aims, strict=True)
        ]

    def place(self, places: Real) -> Placed:
        """Choose the cells for some [(x, y), site] places."""
        cells, turns = np.zeros(places.shape[1], int), np.zeros(places.shape[1])
        for zone, match, aims in zip(self.zones, self._prepared, self.aims, strict=True):
            if (own := zone.covers(places)).any():
                cells[own], turns[own] = match(zone.phases(places[:, own], aims))
        return Placed(places, cells, turns)

    @cached_property
    def sample(self) -> Placed:
        """The sites from which the light is computed. Only a very wide lens has others."""
        return self.place(self._sampled_places)

    def strips(self) -> Iterator[Placed]:
        """Yield all the sites, some rows at a time."""
        return map(self.place, self.aperture.strips())

    def layout(self) -> Layout:
        """Return the whole lens as one grid, for a solver."""
        grid, points = self.aperture.grid(), self.library.points
        present = self.aperture.holds(grid)
        placed = self.place(grid[:, present])
        cells, turns = np.zeros(present.shape, int), np.zeros(present.shape)
        cells[present], turns[present] = placed.cells, placed.turns
        return Layout(self.library.study, points[cells], turns, present)

    @property
    def _reach(self) -> float:
        foci = [focus for zone in self.zones for focus in zone.foci.values() if focus is not None]
        return 1.5 * max((focus[2] for focus in foci), default=0)

    def predicted(self, library: Library | None = None) -> Response:
        """Return the response in which each cell acts as it would in a uniform array.

        Args:
            library: The same cells at other wavelengths. By default, the lens's own library.
        """
        cells, sample = library or self.library, self.sample
        turns = sample.turns.astype(int)
        pairs, which = np.unique(sample.cells * 360 + turns, return_inverse=True)

        def response(wavelength: float, light: str) -> ExitLight:
            matrices = turned(cells.at(wavelength)[pairs // 360], pairs % 360)
            fields = matrices @ jones_vector(light, cells.direction)
            return ExitLight(
                x=sample.places[0],
                y=sample.places[1],
                field=fields.T[:, which],
                wavelength=wavelength_inside(cells.study, wavelength),
                step=self.aperture.lattice.pitch,
                split=SPLIT,
                shape=self.aperture.shape,
                reach=self._reach,
                weight=self.aperture.block**2,
            )

        return response

    def simulated(self, fields: Complex) -> Response:
        """Return the response that a simulation of the whole lens found, behind a stop.

        Args:
            fields: E over the lens's grid, as [wavelength, input (x, then y), (Ex, Ey), y, x]. The
                stop passes only the light from the lens's own sites.
        """
        (ny, nx), study = fields.shape[-2:], self.library.study
        step = self.aperture.lattice.pitch * self.aperture.shape[::-1] / (nx, ny)
        rows, columns = np.indices((ny, nx))
        places = np.array([(columns - (nx - 1) / 2) * step[0], (rows - (ny - 1) / 2) * step[1]])
        stop = self.aperture.holds(self.aperture.site_under(places))

        @cache
        def response(wavelength: float, light: str) -> ExitLight:
            inputs = fields[self.wavelengths.index(wavelength)]
            incident = jones_vector(light, self.library.direction)[: len(inputs)]
            return ExitLight(
                x=places[0, stop],
                y=places[1, stop],
                field=np.tensordot(incident, inputs, 1)[:, stop],
                wavelength=wavelength_inside(study, wavelength),
                step=step,
                split=1,
                shape=(ny, nx),
                reach=self._reach,
            )

        return response


def peak_of(zone: Zone, light: ExitLight, wavelength: float, focus: Real) -> Real:
    """Find the peak that a zone forms of some light, whether or not it is designed for it."""
    if list(zone.wavelengths) == [wavelength]:
        return find_peak(light, focus)
    # A diffractive lens bends each ray by a sine that is proportional to the wavelength.
    ratio = light.wavelength / np.mean(list(zone.wavelengths.values()))
    radii = np.array([0.01, 0.7, 1]) * np.ptp(light.x) / 2
    sines = np.minimum(ratio * radii / np.hypot(radii, focus[2]), 0.99)
    depths = radii * np.sqrt(1 - sines**2) / sines
    if len(zone.wavelengths) > 1:  # an achromat lies between that and no shift at all
        return find_peak(light, focus, [*depths, focus[2]])
    return find_peak(light, np.append(focus[:2], depths[1]), depths.tolist())


def aim(lens: Lens, respond: Callable[[Lens], Response], tries: int) -> tuple[Lens, Response, int]:
    """Aim a lens beyond its foci until its peaks lie on them.

    A lens that is only some wavelengths wide is brightest short of its geometric focus.

    Args:
        lens: The first lens to try.
        respond: Predicts or simulates a lens's light.
        tries: The most lenses to try.

    Returns:
        The lens whose peaks are nearest to its foci, its response, and the number of lenses tried.
    """
    tried, history = [], []
    while True:
        response = respond(lens)
        if tries == 1:
            return lens, response, 1
        depths = np.array([_depths(zone, response) for zone in lens.zones])
        tried.append((abs(depths - 1).max(), lens, response))
        if tried[-1][0] < CLOSE_ENOUGH or len(tried) == tries:
            return *min(tried, key=lambda attempt: attempt[0])[1:], len(tried)
        history.append((depths.ravel(), lens.aims.ravel()))
        aims = [_next_aim(*own) for own in np.transpose(history)]
        lens = replace(lens, aims=np.reshape(aims, depths.shape))


def _depths(zone: Zone, response: Response) -> list[float]:
    """Return the depth of each light's peak over that of its focus, averaged over wavelength."""
    return [
        np.mean([peak_of(zone, response(w, light), w, focus)[2] for w in zone.wavelengths])
        / focus[2]
        for light, focus in zone.foci.items()
        if focus is not None
    ]


def _next_aim(depths: Real, aims: Real) -> float:
    """Choose one focus's next aim. Its depth moves in steps, so stay between tries on each side."""
    if depths.min() < 1 < depths.max():
        return float(np.interp(1, np.sort(depths), aims[np.argsort(depths)]))
    return float(np.clip(aims[-1] / depths[-1], 0.5, 3))

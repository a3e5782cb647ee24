"""Takes a layout of phase levels to one that allows for the coupling between its pillars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from scipy import fft

from metafarm.common.arrays import Complex, Real
from metafarm.common.errors import InputError
from metafarm.common.storage import Content, Folder, Location
from metafarm.common.units import NANOMETRES
from metafarm.dataset.schema import encode, parameter_columns
from metafarm.devices.full_wave import exit_field, exit_wavelengths
from metafarm.devices.layout import Layout
from metafarm.devices.results import new_device, picture_grid
from metafarm.optics.far_field import FarField
from metafarm.optics.propagation import Waves
from metafarm.plots import png
from metafarm.run.checks import check
from metafarm.run.simulate import choose_solver
from metafarm.scene.symmetry import is_copy
from metafarm.solvers.settings import Accuracy
from metafarm_training.design.arrays.descent import descend, predicted, trim_zero_order
from metafarm_training.models.loading import load_surrogate
from metafarm_training.networks.sites import SiteNetwork

BUILT_IN = "built-in"  # stands for the installed copies of the gallery's two macrocell models
LEVELS, LIBRARY, CANDIDATES = 8, 29, 256
CHECKED_UP_TO, SHORT = 40, 12  # sites on a side
GAP_NM, ERRORS_NM = 50, (-10, -5, 5, 10)
SIZE_STRIDE, SHIFT_STRIDE = 0.12, 0.4  # of a range, over the root of the number of iterations


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that holograms and deflectors share. `design_hologram` explains each."""

    diameters: Location
    positions: Location | None
    iterations: int | None
    position_step: float | None
    gap: float | None
    errors: Sequence[float] | None
    check: bool | None
    solver: str
    accuracy: Accuracy
    seed: int
    watch: Callable[[str], None]

    def __post_init__(self) -> None:
        if self.iterations is not None and self.iterations < 1:
            raise InputError(f"--iterations must be at least 1, not {self.iterations}.")
        if self.position_step is not None and not 0 < self.position_step < np.inf:
            raise InputError(f"--position-step must be positive, not {self.position_step:g}.")
        if self.gap is not None and not 0 <= self.gap < np.inf:
            raise InputError(f"--gap must be zero or more, not {self.gap:g}.")


def _network(model: Location, role: str) -> SiteNetwork:
    if model == BUILT_IN:
        model = Path(__file__).with_name("built_in") / role.removesuffix("s")
    network = load_surrogate(model).network
    if not isinstance(network, SiteNetwork) or len(network.study.light.wavelengths) > 1:
        raise InputError(f"--{role} needs a model of a macrocell's fields, at one wavelength.")
    return network


def _shifter(model: Location | None, sizer: SiteNetwork) -> SiteNetwork | None:
    """Load the network that knows of shifted pillars, or return None if they stay centred."""
    if not model or model == "none":
        return None
    if model == BUILT_IN and sizer.site.physics() != _network(model, "diameters").site.physics():
        return None
    return _network(model, "positions")


class Designer:
    def __init__(self, options: Options, size: int) -> None:
        self.options, self.size, self._show = options, size, options.watch
        self.sizer = _network(options.diameters, "diameters")
        self.shifter = _shifter(options.positions, self.sizer)
        self.last = self.shifter or self.sizer
        site, final = self.sizer.site, self.last.site
        self.name, *others = site.spec.parameters
        listed = final.spec.parameters.get(self.name)
        if others or not listed or (self.shifter and not (listed.values and final.space.size > 1)):
            raise InputError(
                "--diameters must have one parameter, and --positions a list of values for the "
                "same one, with shifts. See macrocell-diameter and macrocell-position."
            )
        self.listed, self.column = listed.values, final.space.slices[self.name].start
        self.shifts = [at for at in range(final.space.size) if at != self.column]
        probe = np.full((1, 1, 1), listed.bounds[0])
        one, other = Layout(site, probe), self._layout(self._widened(probe))
        if not is_copy(site.scene(probe[0, 0]), final.scene(other.sites[0, 0]), np.eye(2)):
            raise InputError("The two models are of different pillars, materials or light.")
        self.nanometre = 1 / NANOMETRES[site.spec.unit]
        self.waves = Waves(
            (size, size), one.pitch, exit_wavelengths(one, site.light.wavelengths)[0]
        )
        self.iterations = options.iterations or int(np.clip(3e6 / size**2, 8, 100))

    def _widened(self, sizes: Real) -> Real:
        """Sites of the last model, with these sizes and no shift."""
        sites = np.zeros((*sizes.shape[:2], self.last.site.space.size))
        sites[..., self.column] = sizes[..., 0]
        return sites

    def _layout(self, sites: Real) -> Layout:
        return Layout(self.last.site, sites)

    def _library(self, folder: Folder) -> Real:
        """The size for each of the phase levels, from uniform arrays."""
        site, options = self.sizer.site, self.options
        low, high = site.space.bounds[:, 0]
        sizes = np.unique(self.listed or np.linspace(low, high, LIBRARY))
        spec = choose_solver(site, options.solver, options.accuracy, None)
        found = check(site, sizes[:, None], folder, spec, label="library").trusted()
        axis = self.sizer.sources[0] * 2
        t = (found[f"field_{axis}_re"] + 1j * found[f"field_{axis}_im"])[:, 0]
        phases = (
            np.linspace(0, 2 * np.pi / LEVELS, 16)[:, None] + 2 * np.pi * np.arange(LEVELS) / LEVELS
        )
        scores = (t * np.exp(-1j * phases[..., None])).real
        return sizes[scores[scores.max(axis=2).sum(axis=1).argmax()].argmax(axis=1)]

    def _widths(self, sizes: Real) -> Real:
        """Each pillar's extent along its wider axis."""
        distinct, which = np.unique(sizes, return_inverse=True)
        cells = (self.sizer.site.scene(np.array([size])) for size in distinct)
        bounds = np.array(
            [shapely.total_bounds([r.outline for r in cell.regions]) for cell in cells]
        )
        return 2 * abs(bounds).max(axis=1)[which].reshape(sizes.shape)

    @cached_property
    def _gap(self) -> float:
        return GAP_NM * self.nanometre if self.options.gap is None else self.options.gap

    def _descend(self, stage: str, network: SiteNetwork, *arguments: Any, stride: float) -> Any:
        def watch(done: int) -> None:
            self._show(f"optimising {stage}, {done}/{self.iterations}")

        return descend(network, *arguments, iterations=self.iterations, stride=stride, watch=watch)

    def _optimised(
        self, goal: FarField, first: Real, levels: Real
    ) -> tuple[Real, Real, dict[str, list[float]]]:
        bounds, pitch = self.sizer.site.space.bounds, self.waves.step.min()
        stride = SIZE_STRIDE * np.ptp(bounds)
        sizes, merits = self._descend(
            "diameters", self.sizer, goal, first, [0], levels, bounds, stride=stride
        )
        if not goal.is_picture:
            sizes = self._polished(goal, [first, sizes], levels)
        sites, history = self._widened(sizes), {"diameters": merits}
        if self.shifter:
            shifts = [
                p for name, p in self.shifter.site.spec.parameters.items() if name != self.name
            ]
            farthest = min(min(-p.bounds[0], p.bounds[1]) for p in shifts)
            step = self.options.position_step or shifts[0].step or self.nanometre
            # A pillar that keeps half the gap from its site's edges keeps all of it from the next.
            room = np.minimum(farthest, (pitch - self._widths(sizes) - self._gap) / 2)
            room = step * np.floor(room / step + 1e-9)
            places = step * np.arange(-int(farthest / step + 1e-9), int(farthest / step + 1e-9) + 1)
            arguments = (goal, sites, self.shifts, places, (-room, room))
            sites, history["positions"] = self._descend(
                "positions", self.shifter, *arguments, stride=SHIFT_STRIDE * 2 * farthest
            )
        if not goal.is_picture:  # with so few pillars, fixing them can lose more than was gained
            layouts = [self._widened(sizes), sites]
            return sizes, max(layouts, key=partial(self._efficiency, goal)), history
        self._show("trimming the zero order")
        moves = (self.shifts, places, (-room, room)) if self.shifter else ([0], levels, bounds)
        return sizes, trim_zero_order(self.last, sites, *moves), history

    def _polished(self, goal: FarField, starts: list[Real], levels: Real) -> Real:
        """A short period is left far from its best by rounding, so each column tries each size."""

        def efficiency(sizes: Real) -> float:
            return self._efficiency(goal, self._widened(sizes))

        def polish(sizes: Real) -> Real:
            for column in [*range(self.size)] * 2:
                mask = (np.arange(self.size) == column)[:, None]
                sizes = max([sizes, *(np.where(mask, x, sizes) for x in levels)], key=efficiency)
            return sizes

        return max(map(polish, starts), key=efficiency)

    def _efficiency(self, goal: FarField, sites: Real) -> float:
        fields = predicted(self.last, sites, "xy")
        return sum(goal.figures(goal.powers(field))["efficiency"] for field in fields) / 2

    def _smallest_gap(self, sites: Real) -> float:
        """Between bounding boxes along the rows and columns, so never more than the real one."""
        half, gaps = self._widths(sites[..., self.column]) / 2, []
        for axis, pitch in zip((1, 0), self.waves.step, strict=True):
            shift = sites[..., self.shifts[1 - axis]] if len(self.shifts) == 2 else 0
            worst = abs(sites[..., self.shifts]).max(axis=-1, initial=0) * (len(self.shifts) != 2)
            gaps.append(pitch + np.roll(shift - half - worst, -1, axis) - (shift + half + worst))
        return float(np.min(gaps))

    def _sensitivity(
        self, goal: FarField, sites: Real, field: Complex, folder: Folder
    ) -> dict[str, Any]:
        """The position model knows only the listed sizes, so the other gives the change.

        That is a poor guide to a short period's resonances, which cost little to simulate.
        """
        errors = self.options.errors
        errors = [e * self.nanometre for e in ERRORS_NM] if errors is None else errors
        simulated = self.size <= SHORT and self.options.check is not False
        sizes, found = sites[..., [self.column]], {}
        base = predicted(self.sizer, sizes, "x", [0])[0] if len(errors) and not simulated else 0
        for error in errors:
            self._show(f"sizes off by {error:+g}")
            if simulated:
                powers = self._simulated(sites + self._widened(0 * sizes + error), folder)
            else:
                wrong = (sizes + error).clip(*self.sizer.site.space.bounds[:, 0])
                powers = goal.powers(field + predicted(self.sizer, wrong, "x", [0])[0] - base)
            found[f"{error:+g}"] = goal.figures(powers)
        return found

    def _simulated(self, sites: Real, folder: Folder) -> Real:
        options, band = self.options, self.last.study.light.wavelengths
        layout = self._layout(sites)
        field = exit_field(
            layout, band, ("x",), folder, solver=options.solver, accuracy=options.accuracy
        )
        orders = fft.fftfreq(self.size, 1 / self.size).round().astype(int)
        return self.waves.powers(fft.fft2(field[0, 0], norm="forward")[:, orders[:, None], orders])

    def run(self, out: Location, kind: str, goal: FarField, levels: Real) -> dict[str, Any]:
        options = self.options
        with new_device(out, kind, ["far-field.png"], options.watch) as device:
            self._show = device.show
            folder, record, files = device.folder, device.record, device.files
            library = self._library(folder)
            allowed = np.unique(self.listed or library)
            if self._widths(allowed).max() + self._gap > self.waves.step.min():
                raise InputError(f"The widest pillars leave less than a gap of {self._gap:g}.")
            first = library[levels.astype(int)][..., None]
            sizes, sites, merits = self._optimised(goal, first, allowed)
            files |= self._layout(sites).files()
            layouts = {"before": self._widened(first), "after": sites}
            powers: dict[str, Real] = {}
            for when, layout in layouts.items():
                self._show(f"predicting the far field {when}")
                fields = dict(zip("xy", predicted(self.last, layout, "xy"), strict=True))
                powers |= {f"surrogate, {s}, {when}": goal.powers(f) for s, f in fields.items()}
            sensitivity = self._sensitivity(goal, sites, fields["x"], folder)
            if self.size <= CHECKED_UP_TO if options.check is None else options.check:
                for when, layout in layouts.items():
                    self._show(f"simulating the whole array {when}")
                    powers[f"full-wave, x, {when}"] = self._simulated(layout, folder)
            figures = {name: goal.figures(powers[name]) for name in sorted(powers, key=_by_source)}
            for name in (name for name in figures if name.endswith("after")):
                before = figures[name.replace("after", "before")]["zero_order_share"]
                figures[name]["zero_order_left"] = figures[name]["zero_order_share"] / before
            record |= {
                "sites": self.size,
                "levels": library.tolist(),
                "smallest_gap": self._smallest_gap(sites),
                "figures": figures,
                "sensitivity": sensitivity,
                "figure_of_merit": merits,
            }
            files["far-field.png"] = self._drawn({n: powers[n] for n in figures if ", x, " in n})
            files |= self._candidates("diameters", self.sizer, sizes)
            if self.shifter:
                files |= self._candidates("positions", self.shifter, sites)
        return record

    def _drawn(self, powers: dict[str, Real]) -> bytes:
        x, y = (fft.fftshift(sines).ravel() for sines in self.waves.sines)
        shown = {name: (x, y, fft.fftshift(values)) for name, values in powers.items()}
        decades = max(2.5, np.log10(self.size) * 1.7)
        figure = picture_grid(shown, ("sin θx", "sin θy"), 2, decades=decades, shared=True)
        return png(figure)

    def _candidates(self, name: str, network: SiteNetwork, sites: Real) -> dict[str, Content]:
        """Windows of the design, for `campaign --candidates`."""
        study = network.study
        if not all(p.shape for p in study.spec.parameters.values()):
            return {}
        nx, ny = study.spec.cell.array.shape  # type: ignore[union-attr]
        corners = np.random.default_rng(self.options.seed).permutation(self.size**2)[:CANDIDATES]
        y, x = (
            (c[:, None] + np.arange(n)) % self.size
            for c, n in zip(divmod(corners, self.size), (ny, nx), strict=True)
        )
        points = np.moveaxis(sites[y[:, :, None], x[:, None, :]], -1, 1).reshape(len(corners), -1)
        table = pa.table(parameter_columns(study.space, points))
        return {f"candidates-{name}.parquet": encode(table)}


def _by_source(name: str) -> tuple[bool, str]:
    return name.startswith("full"), name.rpartition(",")[0]

"""The steps that a Fourier hologram and a deflector share: lay out, correct, judge and write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.common.storage import Location
from metafarm.common.units import NANOMETRES
from metafarm.devices import pillars
from metafarm.devices.lattice import Lattice
from metafarm.devices.library import wavelength_inside
from metafarm.devices.results import Device, new_device
from metafarm.errors import InputError
from metafarm.optics.far_field import FarField
from metafarm.optics.propagation import Waves
from metafarm.run.simulate import choose_solver
from metafarm.solvers.settings import Accuracy
from metafarm_training.design.arrays.correction import Correction
from metafarm_training.design.arrays.descent import predicted
from metafarm_training.design.arrays.pillar_models import PillarModels
from metafarm_training.papers.devices import HOLOGRAM_ERRORS_NM, HOLOGRAM_GAP_NM, HOLOGRAM_LEVELS

LIBRARY_SIZES = 29  # uniform arrays that are simulated, unless the model lists its sizes
CHECKED_UP_TO = 40  # pillars on a side; by default, an array this small is simulated whole
ERRORS_SIMULATED_UP_TO = 12  # pillars on a side; a larger array's sensitivity is predicted


@dataclass(frozen=True, kw_only=True)
class PillarArray:
    """A square periodic array of `size` pillars on a side. `design_hologram` explains the rest."""

    models: PillarModels
    size: int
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

    @cached_property
    def waves(self) -> Waves:
        """The array's diffraction orders."""
        site = self.models.sizer.site
        wavelength = wavelength_inside(site, site.light.wavelengths[0])
        return Waves((self.size, self.size), Lattice.of(site).pitch, wavelength)

    @property
    def _nanometre(self) -> float:
        return 1 / NANOMETRES[self.models.sizer.site.spec.unit]

    def design(self, out: Location, kind: str, goal: FarField, levels: Integers) -> dict[str, Any]:
        """Design the array from its [y, x] phase levels, write it, and return its record."""
        models, site = self.models, self.models.sizer.site
        spec = choose_solver(site, self.solver, self.accuracy, None)
        with new_device(out, kind, ["far-field.png"], self.watch) as device:
            low, high = site.space.bounds[:, 0]
            swept = np.unique(models.listed or np.linspace(low, high, LIBRARY_SIZES))
            library = pillars.level_sizes(site, swept, HOLOGRAM_LEVELS, device.folder, spec)
            correction = self._correction(goal, np.unique(models.listed or library), device)
            first = library[levels][..., None]
            sites = correction.run(first)
            self._judge(device, goal, {"before": models.centred(first), "after": sites})
            points, placed = models.layout(sites).placed()
            device.add_layout(models.last.site, points, [placed])
            sizes, shifts = sites[..., models.size_column], sites[..., models.shift_columns]
            device.record.update(
                sites=self.size,
                levels=library.tolist(),
                smallest_gap=pillars.smallest_gap(
                    pillars.widths(site, sizes), shifts, self.waves.step
                ),
                figure_of_merit=correction.merits,
            )
            for name, network, own in (
                ("diameters", models.sizer, sizes[..., None]),
                ("positions", models.shifter, sites),
            ):
                if network and all(p.shape for p in network.study.spec.parameters.values()):
                    table = pillars.windows_table(network.study, own, self.seed)
                    device.files[f"candidates-{name}.parquet"] = table
        return device.record

    def _correction(self, goal: FarField, sizes: Real, device: Device) -> Correction:
        models = self.models
        gap = HOLOGRAM_GAP_NM * self._nanometre if self.gap is None else self.gap
        if pillars.widths(models.sizer.site, sizes).max() + gap > self.waves.step.min():
            raise InputError(f"The widest pillars leave less than a gap of {gap:g}. Lower --gap.")
        parameters = list(models.last.site.spec.parameters.values())
        own_step = parameters[models.shift_columns[0]].step if models.shifter else None
        step = self.position_step or own_step or self._nanometre
        iterations = self.iterations or int(np.clip(3e6 / self.size**2, 8, 100))
        return Correction(models, goal, sizes, gap, step, iterations, device.show)

    def _judge(self, device: Device, goal: FarField, layouts: dict[str, Real]) -> None:
        """Measure the far field before and after, by the surrogate and perhaps by simulation."""
        powers: dict[str, dict[str, Real]] = {}
        for when, sites in layouts.items():
            device.show(f"predicting the far field {when}")
            fields = predicted(self.models.last, sites, "xy")
            for light, field in zip("xy", fields, strict=True):
                powers.setdefault(f"surrogate, {light}", {})[when] = goal.powers(field)
        device.record["sensitivity"] = self._sensitivity(device, goal, layouts["after"], fields[0])
        if self.size <= CHECKED_UP_TO if self.check is None else self.check:
            for when, sites in layouts.items():
                device.show(f"simulating the whole array {when}")
                powers.setdefault("full-wave, x", {})[when] = self._simulated(sites, device)
        figures: dict[str, dict[str, float]] = {}
        drawn: dict[str, Real] = {}
        for source, pair in powers.items():
            before, after = goal.figures(pair["before"]), goal.figures(pair["after"])
            after["zero_order_left"] = after["zero_order_share"] / before["zero_order_share"]
            figures |= {f"{source}, before": before, f"{source}, after": after}
            drawn |= {f"{source}, {when}": pair[when] for when in pair if source.endswith("x")}
        device.record["figures"] = figures
        device.files["far-field.png"] = pillars.orders_picture(self.waves, drawn)

    def _sensitivity(
        self, device: Device, goal: FarField, sites: Real, field: Complex
    ) -> dict[str, dict[str, float]]:
        """Measure the far field under x light with every diameter off by each of the errors.

        The position model knows only its listed sizes, so the change in `field` is taken from the
        diameter model. That is a poor guide to the resonances of a short period, which is cheap
        enough to simulate.
        """
        errors, sizer, found = self.errors, self.models.sizer, {}
        errors = [e * self._nanometre for e in HOLOGRAM_ERRORS_NM] if errors is None else errors
        simulated = self.size <= ERRORS_SIMULATED_UP_TO and self.check is not False
        sizes = sites[..., [self.models.size_column]]
        base = predicted(sizer, sizes, "x", [0])[0] if len(errors) and not simulated else 0
        for error in errors:
            device.show(f"sizes off by {error:+g}")
            if simulated:
                powers = self._simulated(sites + self.models.centred(np.array([error])), device)
            else:
                wrong = (sizes + error).clip(*sizer.site.space.bounds[:, 0])
                powers = goal.powers(field + predicted(sizer, wrong, "x", [0])[0] - base)
            found[f"{error:+g}"] = goal.figures(powers)
        return found

    def _simulated(self, sites: Real, device: Device) -> Real:
        layout = self.models.layout(sites)
        return pillars.simulated_orders(
            layout, self.waves, device.folder, self.solver, self.accuracy
        )

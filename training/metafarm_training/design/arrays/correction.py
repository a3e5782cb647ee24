"""Corrects an array's diameters and positions for the coupling between its pillars."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from metafarm.common.arrays import Real
from metafarm.devices.pillars import widths
from metafarm.optics.far_field import FarField
from metafarm_training.design.arrays.descent import Moves, descend, predicted, trim_zero_order
from metafarm_training.design.arrays.pillar_models import PillarModels
from metafarm_training.networks.sites import SiteNetwork

# Adam's learning rate is this share of the range, over the root of the number of iterations.
SIZE_STRIDE, SHIFT_STRIDE = 0.12, 0.4


@dataclass(frozen=True)
class Correction:
    """The optimisation of one array.

    Attributes:
        models: Predict the field of an array.
        goal: The wanted far field.
        sizes: The sizes that a finished pillar may have.
        gap: The least distance between two pillars.
        position_step: The grid that shifts end on.
        iterations: The number of gradient steps in each stage.
        show: Puts what is being done on the progress line.
        merits: The figure of merit at each iteration, by stage. `run` fills it in.
    """

    models: PillarModels
    goal: FarField
    sizes: Real
    gap: float
    position_step: float
    iterations: int
    show: Callable[[str], None]
    merits: dict[str, list[float]] = field(default_factory=dict)

    def run(self, first: Real) -> Real:
        """Improve the [y, x, 1] sizes, and return the sites as [y, x, parameter]."""
        models, bounds = self.models, self.models.sizer.site.space.bounds
        moves = Moves([0], self.sizes, *bounds)
        sizes = self._descend("diameters", models.sizer, first, moves, SIZE_STRIDE * np.ptp(bounds))
        if not self.goal.is_picture:
            sizes = max(map(self._best_columns, (first, sizes)), key=self._centred_efficiency)
        centred = sites = models.centred(sizes)
        if models.shifter:
            limits = models.shifter.site.space.bounds[:, models.shift_columns]
            farthest = min(-limits[0].max(), limits[1].min())
            moves, stride = self._shifts(sizes, farthest), SHIFT_STRIDE * 2 * farthest
            sites = self._descend("positions", models.shifter, centred, moves, stride)
        if not self.goal.is_picture:
            # With so few pillars, rounding their shifts can lose more than the descent gained.
            return max((centred, sites), key=self._efficiency)
        self.show("trimming the zero order")
        return trim_zero_order(models.last, sites, moves)

    def _descend(
        self, stage: str, network: SiteNetwork, sites: Real, moves: Moves, stride: float
    ) -> Real:
        def watch(done: int) -> None:
            self.show(f"optimising {stage}, {done}/{self.iterations}")

        found, self.merits[stage] = descend(
            network, self.goal, sites, moves, iterations=self.iterations, stride=stride, watch=watch
        )
        return found

    def _shifts(self, sizes: Real, farthest: float) -> Moves:
        """Return the shifts that keep each pillar half the gap away from its site's edges."""
        step, pitch = self.position_step, self.goal.waves.step.min()
        room = np.minimum(farthest, (pitch - widths(self.models.sizer.site, sizes) - self.gap) / 2)
        room, most = step * np.floor(room / step + 1e-9), int(farthest / step + 1e-9)
        return Moves(self.models.shift_columns, step * np.arange(-most, most + 1), -room, room)

    def _best_columns(self, sizes: Real) -> Real:
        """Let each column try every size, twice over. Rounding leaves a short period far off."""
        for column in [*range(len(sizes))] * 2:
            chosen = (np.arange(len(sizes)) == column)[:, None]
            options = [sizes, *(np.where(chosen, size, sizes) for size in self.sizes)]
            sizes = max(options, key=self._centred_efficiency)
        return sizes

    def _centred_efficiency(self, sizes: Real) -> float:
        return self._efficiency(self.models.centred(sizes))

    def _efficiency(self, sites: Real) -> float:
        """Return the predicted efficiency, averaged over x and y light."""
        fields = predicted(self.models.last, sites, "xy")
        return sum(self.goal.figures(self.goal.powers(each))["efficiency"] for each in fields) / 2

"""The sheet of current that drives a run."""

from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex, Pair
from metafarm.solvers.fdtd.grid.axis import Axis


@dataclass(frozen=True)
class Source:
    """A current just outside the layers. The default makes the incident x-polarised plane wave.

    Attributes:
        side: 0 is below the layers, and 1 above.
        component: 0 drives Ex, and 1 drives Ey.
        order: The (x, y) diffraction order whose pattern it has.
    """

    side: int = 0
    component: int = 0
    order: tuple[int, int] = (0, 0)

    def profile(self, axes: tuple[Axis, Axis], bloch: Pair, mirrors: list[float | None]) -> Complex:
        """Return the current at each of its component's places on the grid, as [y, x].

        Along an axis with no Bloch phase the pattern is real, and has the symmetry of that axis's
        mirror.
        """
        factors = []
        for at, (axis, order) in enumerate(zip(axes, self.order, strict=True)):
            positions = axis.nodes(0.5 * (at == self.component))
            turn = 2 * np.pi * order * (positions - (mirrors[at] or 0.0)) / axis.period
            if bloch[at]:
                factor = np.exp(1j * (turn + bloch[at] * positions))
            elif mirrors[at] is None:
                factor = np.cos(turn) + np.sin(turn)
            else:
                factor = np.sin(turn) if self.component else np.cos(turn)
            factors.append(factor)
        return np.outer(factors[1], factors[0]).astype(complex)

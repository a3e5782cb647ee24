"""The names of a study's result columns, and where each one's values come from."""

import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from metafarm.common.arrays import Real
from metafarm.errors import StudyError
from metafarm.response import Response
from metafarm.scene.light import Light, Order, Polarization
from metafarm.study.messages import suggestion
from metafarm.study.spec import CellSpec

POWERS = ("transmittance", "reflectance", "absorptance")
AMPLITUDE_OF = {"transmittance": "t", "reflectance": "r"}
AXES: tuple[Polarization, ...] = ("x", "y")


@dataclass(frozen=True)
class Output:
    """One result column, such as `transmittance_x`, `t_yx_re` or `reflectance_x_p1_0`."""

    quantity: str  # one of POWERS, or t, r or field
    source: Polarization  # the incident polarisation
    component: Polarization | None = None  # of an amplitude
    part: Literal["re", "im"] | None = None
    order: Order | None = None

    @property
    def name(self) -> str:
        parts = [self.quantity, (self.component or "") + self.source, self.part]
        parts += [f"{'p' if m > 0 else 'm' if m < 0 else ''}{abs(m)}" for m in self.order or ()]
        return "_".join(part for part in parts if part)

    def read(self, response: Response, light: Light) -> Real:
        """Return this column's values from a solver's response, as a flat array."""
        result = response.scattering[self.source]
        if self.component:
            amplitude = getattr(result, self.quantity)[:, AXES.index(self.component)]
            values = amplitude.real if self.part == "re" else amplitude.imag
        elif self.order:
            through = self.quantity == "transmittance"
            orders = result.transmitted_orders if through else result.reflected_orders
            values = orders[:, light.orders.index(self.order)]
        elif self.quantity == "absorptance":
            values = 1 - result.transmittance - result.reflectance
        else:
            values = getattr(result, self.quantity)
        return values.astype(np.float32).ravel()

    def origin(self, matrix: Real, polarizations: Real) -> tuple[Output, float]:
        """Return the original's column, and its sign, that gives this column of a symmetric copy.

        Args:
            matrix: The mirror or quarter turn that makes the copy. It acts on the orders.
            polarizations: The signed permutation P that takes each Jones matrix t to P t Pᵀ.
        """

        def before(axis: Polarization) -> tuple[Polarization, float]:
            row = polarizations[AXES.index(axis)]
            return AXES[abs(row).argmax()], float(row.sum())

        source, sign = before(self.source)
        if self.component:
            component, other_sign = before(self.component)
            return replace(self, source=source, component=component), sign * other_sign
        m, n = matrix.T @ (self.order or (0, 0))
        return replace(self, source=source, order=self.order and (int(m), int(n))), 1.0


def select_outputs(
    light: Light, wanted: tuple[str, ...] | None, cell: CellSpec
) -> dict[str, Output]:
    """All outputs that apply, or those in `wanted`, where `t` stands for every `t_…` column."""
    sources = light.polarizations
    outputs = [Output(power, source) for source in sources for power in POWERS]
    amplitudes = ["t", "r", "field"] if cell.array else [] if cell.substrate else ["t", "r"]
    parts: tuple[Literal["re", "im"], ...] = ("re", "im")
    outputs += [Output(*names) for names in product(amplitudes, sources, AXES, parts)]
    outputs += [Output(p, s, order=o) for p, s, o in product(POWERS[:2], sources, light.orders)]
    everything = {output.name: output for output in outputs}
    kept: set[str] = set()
    for at, name in enumerate(wanted or everything):
        family = (
            [name] if name in everything else [n for n in everything if n.startswith(f"{name}_")]
        )
        if not family and cell.substrate and name.partition("_")[0] in AMPLITUDE_OF.values():
            raise StudyError(
                f"outputs[{at}]: light loses its phase in a thick substrate, so there is no "
                f"amplitude {name!r}. Use {', '.join(POWERS)}, or remove cell.substrate."
            )
        if not family:
            stems = dict.fromkeys(re.sub("_(re|im)$", "", column) for column in everything)
            raise StudyError(
                f"outputs[{at}]: this study has no column {name!r}. {suggestion(name, stems)}"
            )
        kept.update(family)
    return {name: output for name, output in everything.items() if name in kept}

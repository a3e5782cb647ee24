"""The names of a study's result columns, and where each one's values come from."""

import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.errors import StudyError
from metafarm.response import Response
from metafarm.scene.cell import Light, Order, Polarization
from metafarm.study.messages import suggestion

POWERS = ("transmittance", "reflectance", "absorptance")
AMPLITUDE_OF = {"transmittance": "t", "reflectance": "r"}
AXES: tuple[Polarization, ...] = ("x", "y")


@dataclass(frozen=True)
class Output:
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

    def origin(self, matrix: Real) -> tuple[Output, float]:
        """The column, and its sign, that gives this one once `matrix` transforms the cell.

        `matrix` is a mirror or a quarter turn, so Jones matrices map as M t Mᵀ.
        """

        def before(axis: Polarization) -> tuple[Polarization, float]:
            row = matrix[AXES.index(axis)]
            return AXES[abs(row).argmax()], float(row.sum())

        source, sign = before(self.source)
        if self.component:
            component, other_sign = before(self.component)
            return replace(self, source=source, component=component), sign * other_sign
        m, n = matrix.T @ (self.order or (0, 0))
        return replace(self, source=source, order=self.order and (int(m), int(n))), 1.0


def select_outputs(
    light: Light, wanted: tuple[str, ...] | None, *, macrocell: bool
) -> dict[str, Output]:
    """All outputs that apply, or those in `wanted`, where `t` stands for every `t_…` column."""
    sources = light.polarizations
    outputs = [Output(power, source) for source in sources for power in POWERS]
    amplitudes = ("t", "r", "field") if macrocell else ("t", "r")
    parts: tuple[Literal["re", "im"], ...] = ("re", "im")
    outputs += [Output(*names) for names in product(amplitudes, sources, AXES, parts)]
    outputs += [Output(p, s, order=o) for p, s, o in product(POWERS[:2], sources, light.orders)]
    everything = {output.name: output for output in outputs}
    kept: set[str] = set()
    for at, name in enumerate(wanted or everything):
        family = (
            [name] if name in everything else [n for n in everything if n.startswith(f"{name}_")]
        )
        if not family:
            stems = dict.fromkeys(re.sub("_(re|im)$", "", column) for column in everything)
            raise StudyError(
                f"outputs[{at}]: this study has no column {name!r}. {suggestion(name, stems)}"
            )
        kept.update(family)
    return {name: output for name, output in everything.items() if name in kept}

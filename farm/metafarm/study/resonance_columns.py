"""The columns that a study's `resonances` key adds: each line's wavelength, Q and depth.

Unlike a study's `outputs`, each holds one number in a row. That number is missing (null in a file,
and NaN in an array) where the row has fewer lines than the study asks for.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from metafarm.common.arrays import Real
from metafarm.response import Response
from metafarm.scene.light import Light, Polarization

QUANTITIES = ("wavelength", "q", "depth")
_NAME = re.compile(rf"resonance\d+_({'|'.join(QUANTITIES)})_[xy]")


@dataclass(frozen=True)
class ResonanceColumn:
    """One property of one line.

    Attributes:
        number: The line's place among those of its row, from 1, by falling wavelength.
        quantity: One of `QUANTITIES`.
        source: The incident polarisation.
    """

    number: int
    quantity: str
    source: Polarization

    @property
    def name(self) -> str:
        return f"resonance{self.number}_{self.quantity}_{self.source}"

    def read(self, response: Response) -> Real:
        """Return the column's value, as an array of shape [1]."""
        lines = response.resonances[self.source][self.number - 1 :]
        return np.array([getattr(lines[0], self.quantity) if lines else np.nan])


def select_resonance_columns(light: Light) -> dict[str, ResonanceColumn]:
    numbers = range(1, light.resonances.count + 1) if light.resonances else ()
    every = product(light.polarizations, numbers, QUANTITIES)
    columns = [ResonanceColumn(number, quantity, source) for source, number, quantity in every]
    return {column.name: column for column in columns}


def copied_resonances(values: Mapping[str, Real], polarizations: Real) -> dict[str, Real]:
    """Return the resonance columns of a symmetric copy, given all the columns of its original.

    A copy has the same lines. If the symmetry exchanges the polarisations, their columns swap.
    """
    source = dict(zip("xy", "xy" if polarizations[0, 0] else "yx", strict=True))
    return {name: values[name[:-1] + source[name[-1]]] for name in filter(_NAME.fullmatch, values)}

"""Chooses the cell for each site of a lens."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
import torch
from scipy.spatial import KDTree

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.common.errors import InputError
from metafarm.study import Study
from metafarm.study.outputs import AXES
from metafarm.study.sampling import sample
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.networks.inverse_inputs import amplitude

CANDIDATES, PHASES, NEIGHBOURS = 4096, 64, 12


def jones(study: Study, outputs: dict[str, Real]) -> Complex:
    """`t` as [row, wavelength, output, input]. Cross terms that were not kept are zero.

    A cell that was lit only along x is taken to treat y light alike.
    """
    given = {name: torch.tensor(values) for name, values in outputs.items()}

    def element(name: str) -> Complex:
        name = "t_xx" if name == "t_yy" and "y" not in study.light.polarizations else name
        needed = name[2] == name[3] or f"{name}_re" in given
        return amplitude(study, given, name if needed else "t_xx").numpy() * needed

    return np.moveaxis(
        np.array([[element(f"t_{a}{b}") for b in AXES] for a in AXES]), (0, 1), (2, 3)
    )


def turned(matrices: Complex, degrees: Real) -> Complex:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation = np.moveaxis(np.array([[cos, -sin], [sin, cos]]), (0, 1), (-2, -1))
    return rotation @ matrices @ rotation.swapaxes(-1, -2)


@dataclass(frozen=True)
class Library:
    """Many cells, with what the surrogate says of them."""

    model: Surrogate

    def predict(self, points: Real) -> Complex:
        return jones(self.model.study, self.model.study.split(self.model.evaluate(points)[0]))

    @cached_property
    def points(self) -> Real:
        points = sample(self.model.study.space, CANDIDATES).clip(*self.model.bounds)
        return points[self.model.study.space.feasible(points)]

    @cached_property
    def _steady(self) -> Complex:
        """Averaged with like cells. A sharp resonance of a uniform array is not there in a lens."""
        space, t = self.model.study.space, self.predict(self.points)
        if any(parameter.values for parameter in space.parameters.values()):
            return t
        unit = space.to_unit(self.points)
        return t[KDTree(unit).query(unit, [*range(1, min(NEIGHBOURS, len(unit)) + 1)])[1]].mean(
            axis=1
        )

    def _extents(self, points: Real) -> Real:
        """How far each cell's shapes reach along x when turned by each whole degree."""
        directions = np.exp(1j * np.radians(np.arange(180)))
        extents = []
        for point in points:
            layers = self.model.study.whole_shapes(point)
            outlines = [region.outline for regions in layers for region in regions]
            corners = shapely.get_coordinates(outlines) @ np.array([1, 1j])
            extents.append(abs(np.outer(corners, directions).real).max(axis=0, initial=0))
        return np.array(extents)

    @cached_property
    def _own_extents(self) -> Real:
        return self._extents(self.points)

    def _fitting(self, extents: Real) -> Flags:
        """[cell, degree]. Turned, a cell must keep the gap that the widest one leaves unturned."""
        x, y = self._own_extents[:, [0, 90]].max(axis=0) * (1 + 1e-3)
        return (extents <= x) & (np.roll(extents, -90, axis=1) <= y)

    def best(
        self, phases: Real, turns: Real, sample_at: int, offset: int | None, *, crossed: bool
    ) -> tuple[Real, int]:
        """The cells that send the most light with these phases, and the offset common to all.

        Unless that is given, it is the best one. With `crossed`, the light is that which changes
        hand; without, it is the mean of x and y.
        """
        t = self._steady[:, sample_at]
        useful = (t[:, 0, 0] + (-1 if crossed else 1) * t[:, 1, 1]) / 2
        scores = (useful * np.exp(-2j * np.pi * np.arange(PHASES) / PHASES)[:, None]).real
        degrees, which = np.unique(turns.astype(int) % 180, return_inverse=True)
        fits = self._fitting(self._own_extents)[:, degrees]
        if not fits.any(axis=0).all():
            raise InputError("No cell of this study can be turned and still fit its site.")
        table = np.array([np.where(column, scores, -np.inf).argmax(axis=1) for column in fits.T])
        gains = scores[np.arange(PHASES), table]
        shifted = (_level(phases) + np.arange(PHASES)[:, None]) % PHASES
        offset = int(gains[which, shifted].sum(axis=1).argmax()) if offset is None else offset
        return self.points[table[which, shifted[offset]]], offset

    def proposed(self, inverse: Inverse, phases: Real, turns: Real, *, crossed: bool) -> Real:
        """What an inverse model gives for the two phases alone, or the nearest cell that fits."""
        along_x = 2 * np.pi * np.arange(PHASES) / PHASES
        points = inverse.propose(np.stack([along_x, along_x + np.pi * crossed], axis=1)[..., None])
        levels, degrees, space = _level(phases), turns.astype(int) % 180, self.model.study.space
        chosen, fits = points[levels], self._fitting(self._own_extents)
        for site in np.flatnonzero(~self._fitting(self._extents(points))[levels, degrees]):
            fitting = self.points[fits[:, degrees[site]]]
            chosen[site] = fitting[
                ((space.to_unit(fitting) - space.to_unit(chosen[site])) ** 2).sum(axis=1).argmin()
            ]
        return chosen


def _level(phases: Real) -> Real:
    return (phases * PHASES / (2 * np.pi)).round().astype(int) % PHASES

"""A library of cells: many values of one study's parameters, and how each transmits light."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from metafarm.common.arrays import Complex, Real
from metafarm.common.storage import Folder
from metafarm.dataset import Dataset
from metafarm.dataset.schema import matrix, points_of
from metafarm.devices.lattice import Lattice
from metafarm.errors import InputError
from metafarm.run.checks import check
from metafarm.solvers import SolverSpec
from metafarm.study import Study, sampling
from metafarm.study.outputs import AXES

LARGEST_GRID = 2048  # a study's own grid of steps is swept if it has no more points than this
SWEPT_ALONE, SWEPT_TOGETHER = 64, 512  # otherwise so many cells, for one parameter and for more
# A cell is compared with this share of the library, for one parameter and for more. With one or
# two parameters, those are the cells within 3% of the ranges.
SIMILAR_ALONE, SIMILAR_TOGETHER = 1 / 16, 3 / 1024
FARTHEST_SIMILAR = 0.08  # of the ranges; a sparse library's neighbours differ too much beyond it


@dataclass(frozen=True)
class Library:
    """Cells that can stand side by side, each described as if it were in a uniform array.

    Attributes:
        study: The study of one cell.
        points: The parameters, as [cell, parameter].
        t: The Jones matrices, as [cell, wavelength, output, input], at the study's wavelengths.
        predicted: Whether `t` comes from a model, and not from a solver.
    """

    study: Study
    points: Real
    t: Complex
    predicted: bool = False

    @staticmethod
    def from_dataset(dataset: Dataset) -> Library:
        """Return the library of a dataset's converged rows."""
        study, table = dataset.study, dataset.table()
        table = table.filter(np.array(table["status"].to_pylist(), str) == "ok")
        if not len(table):
            raise InputError(f"{dataset.folder} has no converged row. Simulate some first.")
        outputs = {name: matrix(table[name]) for name in study.outputs}
        return Library(study, points_of(study.space, table), jones_matrices(study, outputs))

    @staticmethod
    def simulated(
        study: Study, points: Real, folder: Folder, spec: SolverSpec, address: str | None
    ) -> Library:
        """Simulate the cells, and return those that converge. The rows stay in `folder/checks`."""
        found = check(study, points, folder, spec, address, "library")
        converged = np.array(found.statuses) == "ok"
        outputs = found.outputs if converged.any() else found.trusted()
        return Library(study, points[converged], jones_matrices(study, outputs)[converged])

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice.of(self.study)

    @property
    def direction(self) -> int:
        """+1 if the light travels up the study's z axis, and −1 if it travels down."""
        return 1 if self.study.light.side == "below" else -1

    def at(self, wavelength: float) -> Complex:
        """Return the Jones matrices at one vacuum wavelength, as [cell, output, input]."""
        return self.t[:, self.study.sample_at(wavelength, wavelength=True)]

    def without_resonances(self, values: Complex) -> Complex:
        """Lower the [cell, ...] amplitudes of cells that differ sharply from similar cells.

        Such a cell is at a resonance of its uniform array. Among unlike neighbours, or with a small
        error in its size, it would not give that amplitude.
        """
        space = self.study.space
        unit = space.to_unit(self.points)[:, np.ptp(self.points, axis=0) > 0]
        if not (varied := unit.shape[1]):
            return values
        share = SIMILAR_ALONE if varied == 1 else SIMILAR_TOGETHER
        count = max(2 * varied + 1, round(share * len(unit)))
        distances, similar = KDTree(unit).query(unit, count, distance_upper_bound=FARTHEST_SIMILAR)
        # The tree marks a missing neighbour with the index after the last, which adds zero here.
        totals = np.concatenate([values, 0 * values[:1]])[similar].sum(axis=1)
        means = (totals.T / np.isfinite(distances).sum(axis=1)).T
        if self.predicted:
            return means
        # Simulated cells lie further apart, so their mean would blur the phase. Each keeps its own.
        agreement = (means * values.conj()).real / np.maximum(abs(values) ** 2, 1e-12)
        return values * agreement.clip(0, 1)


def sweep_points(study: Study, samples: int | None = None) -> Real:
    """Choose the cells of a study to simulate for a library, as [cell, parameter].

    Args:
        samples: How many. By default, the grid of the study's steps is used if it is small.
    """
    space = study.space
    if samples is None and all(p.step or p.values for p in space.parameters.values()):
        counts = [
            len(p.values) if p.values else np.ptp(p.bounds) // p.step + 1
            for p in space.parameters.values()
        ]
        if np.prod(counts, dtype=float) <= LARGEST_GRID:
            return sampling.grid(space)
    varied = np.count_nonzero(np.ptp(space.bounds, axis=0))
    return sampling.sample(space, samples or (SWEPT_ALONE if varied == 1 else SWEPT_TOGETHER))


def jones_matrices(study: Study, outputs: Mapping[str, Real]) -> Complex:
    """Assemble `t` as [row, wavelength, output, input] from a study's [row, wavelength] outputs.

    Cross terms that the study does not keep are zero. A cell that was lit only along x is taken to
    treat y light in the same way.
    """

    def element(name: str) -> Complex:
        if name == "t_yy" and "y" not in study.light.polarizations:
            name = "t_xx"
        if {f"{name}_re", f"{name}_im"} <= outputs.keys():
            return outputs[f"{name}_re"] + 1j * outputs[f"{name}_im"]
        if name in ("t_xx", "t_yy"):
            raise study.refusal(f"{name} is needed, but is not among its outputs")
        return 0 * element("t_xx")

    elements = np.array([[element(f"t_{a}{b}") for b in AXES] for a in AXES])
    return np.moveaxis(elements, (0, 1), (2, 3))


def wavelength_inside(study: Study, wavelength: float) -> float:
    """Convert a vacuum wavelength to that in the medium which the light leaves into."""
    cell = study.scene(study.typical_point()).lit_from_below()
    return wavelength / float(cell.above.index(np.array([2 * np.pi / wavelength])).real[0])

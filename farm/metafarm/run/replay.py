"""An executor that copies rows from existing datasets instead of simulating them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metafarm.dataset import Dataset
from metafarm.dataset.schema import Header, points_of, rows_of
from metafarm.errors import SetupError
from metafarm.jobs import Executor, Results, Work
from metafarm.jobs.rows import RowJob, Rows
from metafarm.solvers import SolverSpec
from metafarm.study.sampling import find_rows


@dataclass(frozen=True)
class Replay:
    """An `Executor` for `Rows`, which looks each point up in other datasets.

    Attributes:
        datasets: Where to look. One is used only if it has the same study, solver and settings as
            the dataset being written, though it may have more columns.
        otherwise: Simulates the points that none of them has. Without it, those points fail.
    """

    datasets: Sequence[Dataset]
    otherwise: Executor | None = None

    def __call__(
        self, work: Work[Any, Any], solver: SolverSpec, jobs: Iterator[Any], count: int
    ) -> Results[Any]:
        if not isinstance(work, Rows):
            if not self.otherwise:
                raise SetupError("Only rows can be copied from other datasets.")
            yield from self.otherwise(work, solver, jobs, count)
            return
        study, points = work.study, [point for job in jobs for point in job.missing_points()]
        left = np.reshape(points, (-1, study.space.size))
        wanted = Header(study, solver, solver.kind.revision)
        for dataset in self.datasets:
            narrowed = dataset.study.varied(outputs=study.spec.outputs)
            if replace(dataset.header, study=narrowed).conflicts(wanted):
                continue
            for table in dataset.tables():
                at = find_rows(left, points_of(study.space, table))
                yield from rows_of(replace(dataset.header, study=study), table.take(at[at >= 0]))
                left = left[at < 0]
        if self.otherwise and len(left):
            yield from self.otherwise(work, solver, map(RowJob, left), len(left))
            return
        for point in left:
            yield from work.failed(
                RowJob(point), "error", "The datasets being replayed have no such row."
            )

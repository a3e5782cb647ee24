"""An executor that takes its rows from datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from metafarm.dataset import Dataset
from metafarm.dataset.schema import Header, points_of, rows_of
from metafarm.jobs import Executor, Job, Records
from metafarm.solvers import SolverSpec
from metafarm.study import Study
from metafarm.study.sampling import find_rows


@dataclass(frozen=True)
class Replay:
    """A dataset serves if it differs from the one being written only by having more columns."""

    datasets: Sequence[Dataset]
    otherwise: Executor | None = None  # for the points that none of them has

    def __call__(
        self, study: Study, solver: SolverSpec, jobs: Iterator[Job], count: int
    ) -> Records:
        points = []
        for job in jobs:
            points += [job.point] * (job.known is None) + [point for _, point in job.copies]
        left = np.reshape(points, (-1, study.space.size))
        wanted = Header(study, solver, solver.kind.revision).identity()
        for dataset in self.datasets:
            narrowed = dataset.study.varied(outputs=study.spec.outputs)
            if replace(dataset.header, study=narrowed).identity() != wanted:
                continue
            for table in dataset.tables():
                at = find_rows(left, points_of(study.space, table))
                yield from rows_of(study, table.take(at[at >= 0]))
                left = left[at < 0]
        if self.otherwise and len(left):
            yield from self.otherwise(study, solver, map(Job, left), len(left))
            return
        for point in left:
            yield from Job(point).failed("error", "The datasets being replayed have no such row.")

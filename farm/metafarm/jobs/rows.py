"""The work of filling a dataset: each job is a point of a study, and each result is a row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metafarm.common.arrays import Real
from metafarm.dataset import Failure, Row
from metafarm.jobs.work import EXECUTOR_ERRORS, Work, cause_of
from metafarm.scene import Scene
from metafarm.solvers import Solver, solve_scene
from metafarm.study import Study
from metafarm.study.symmetric_copies import Twin

Record = Row | Failure


@dataclass(frozen=True)
class RowJob:
    """A point to simulate, and the symmetric copies of it that are wanted too.

    Attributes:
        point: The parameters' values.
        copies: For each copy, the symmetry that gives it and its point.
        known: The point's row, if the dataset has it already and only the copies are missing.
    """

    point: Real
    copies: tuple[tuple[Twin, Real], ...] = ()
    known: Row | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the point as a list, which costs the driver far less than a small array does."""
        return _unpickled_job, (self.point.tolist(), self.copies, self.known)

    def missing_points(self) -> list[Real]:
        """List the points for which this job must return a row or a failure."""
        return [self.point] * (self.known is None) + [point for _, point in self.copies]


def _unpickled_job(point: list[float], *rest: Any) -> RowJob:
    return RowJob(np.array(point, float), *rest)


def typical_scene(study: Study) -> Scene:
    """Return the study's structure at its first Sobol point."""
    return study.scene(study.typical_point())


@dataclass(frozen=True)
class Rows(Work[RowJob, Record]):
    """Simulates points of a study. It carries its materials and masks, so workers need no files."""

    study: Study

    def typical_scene(self) -> Scene:
        return typical_scene(self.study)

    def run(self, solver: Solver, job: RowJob) -> list[Record]:
        source = job.known or self._simulate(solver, job.point)
        if isinstance(source, Failure):
            return self.failed(job, source.cause, source.message)
        records: list[Record] = [] if job.known else [source]
        for twin, point in job.copies:
            began = solver.cpu_seconds()
            if twin.holds(self.study, job.point):
                outputs, spent = twin.outputs(source.outputs), solver.cpu_seconds() - began
                copy = replace(source, point=point, outputs=outputs, cpu_seconds=spent)
                records.append(replace(copy, derived_from=job.point))
            else:
                records.append(self._simulate(solver, point))
        return records

    def failed(self, job: RowJob, cause: str, message: str, attempts: int = 1) -> list[Record]:
        return [Failure(point, cause, message, attempts) for point in job.missing_points()]

    def pack(self, results: list[Record]) -> Any:
        """Stack each output of the rows, since one array unpickles far faster than many."""
        rows = [record for record in results if isinstance(record, Row)]
        names = [*self.study.outputs, *self.study.resonance_columns]
        return (
            np.array([row.point for row in rows]),
            {name: np.array([row.outputs[name] for row in rows]) for name in names},
            [(row.converged, row.cpu_seconds, row.energy_error, row.derived_from) for row in rows],
            [record for record in results if isinstance(record, Failure)],
        )

    def unpack(self, packed: Any) -> list[Record]:
        points, columns, facts, failures = packed
        rows = zip(points, zip(*columns.values(), strict=True), facts, strict=True)
        return [
            Row(point, dict(zip(columns, values, strict=True)), *fact)
            for point, values, fact in rows
        ] + failures

    def _simulate(self, solver: Solver, point: Real) -> Record:
        study, began = self.study, solver.cpu_seconds()
        try:
            response = solve_scene(solver, study.scene(point))
        except EXECUTOR_ERRORS:
            raise
        except Exception as error:
            return Failure(point, *cause_of(error))
        outputs = {name: out.read(response, study.light) for name, out in study.outputs.items()}
        outputs |= {name: line.read(response) for name, line in study.resonance_columns.items()}
        spent = solver.cpu_seconds() - began
        return Row(point, outputs, response.converged, spent, response.energy_error)

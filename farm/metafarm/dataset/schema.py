"""A dataset's columns and its metadata file."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from metafarm.common.arrays import Real
from metafarm.errors import InputError
from metafarm.response import grazing
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import Settings
from metafarm.study import Study
from metafarm.study.sampling import sample
from metafarm.study.space import Space

FORMAT_VERSION = 1
METADATA, FAILURES, PROGRESS = "_dataset.json", "_failures.jsonl", "_progress.json"
PARQUET: dict[str, Any] = {
    "data_page_version": "1.0",  # fastparquet reads no list column from version 2 pages
    "use_dictionary": False,
    "compression": "zstd",
    "write_page_checksum": True,
}
CONVENTIONS = {
    "time": "Fields vary as exp(-iωt).",
    "t": "From the face where light enters the layers to the face where it leaves; |t|² is power.",
    "r": "At the entry face; |r|² is power.",
    "jones": "The first index is the output. A p amplitude has the sign of its tangential E.",
    "circular": "Left circular light along +z is (x + iy)/√2.",
    "arrays": "Lists are flat: array parameters as [y, x], field columns as [wavelength, y, x].",
}


@dataclass(frozen=True)
class Row:
    """One solved point, on its way into a dataset."""

    point: Real
    outputs: dict[str, Real]
    converged: bool
    cpu_seconds: float
    energy_error: float
    derived_from: Real | None = None  # the point whose solution this row reuses
    revision: int | None = None  # of the solver, if the row was read from a dataset


@dataclass(frozen=True)
class Failure:
    """A point that could not be solved, and why."""

    point: Real
    cause: str  # geometry, solver, crash, timeout or error
    message: str
    attempts: int = 1


@dataclass(frozen=True)
class Header:
    """What every row of one dataset has in common.

    Attributes:
        study: The structures, the light and the columns.
        solver: The solver and its settings.
        revision: The solver's revision when the dataset was begun. It enters the rows' ids. A row
            that another revision made says so in its `solver` column, as in `yee@3`.
    """

    study: Study
    solver: SolverSpec
    revision: int

    def identity(self) -> dict[str, Any]:
        """Return everything that decides the rows' numbers, as plain values."""
        settings = self.solver.settings.model_dump(exclude_defaults=True, exclude={"accuracy"})
        return {
            "solver": self.solver.name,
            "solver revision": self.revision,
            "accuracy": self.solver.settings.accuracy,
            "settings": settings,
            "study": self.study.physics(),
        }

    def conflicts(self, newer: Header) -> list[str]:
        """List the differences that keep this header's rows apart from rows made with `newer`.

        A later revision of the same solver is no conflict, so that an upgrade ends no dataset.
        """
        stored = replace(self, revision=max(self.revision, newer.revision))
        return list(differences(stored.identity(), newer.identity()))

    def solver_label(self, revision: int | None) -> str:
        """Return the `solver` column's value for a row that this revision made."""
        name = self.solver.name
        return name if revision in (None, self.revision) else f"{name}@{revision}"

    def revision_of(self, solver_label: str) -> int:
        return int(solver_label.removeprefix(self.solver.name).lstrip("@") or self.revision)

    @cached_property
    def _key(self) -> bytes:
        identity = self.identity() | {"study": self.study.physics(for_ids=True)}
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()

    def row_id(self, point: Real) -> str:
        return hashlib.blake2b(
            point.astype("<f8").tobytes(), digest_size=10, key=self._key
        ).hexdigest()

    def to_json(self) -> dict[str, Any]:
        study = self.study
        wavelengths = np.array(study.light.wavelengths)
        scenes = map(study.scene, sample(study.space, 2))
        periods = {(s.period, s.light, s.below, s.above) for s in scenes}
        # Where any of these is a parameter, each row has grazing wavelengths of its own.
        named = wavelengths[grazing(study.scene(sample(study.space, 1)[0]))].tolist()
        return {
            "format_version": FORMAT_VERSION,
            "created_by": f"metafarm {version('metafarm')}",
            "unit": study.spec.unit,
            "wavelengths": wavelengths.tolist(),
            "grazing_wavelengths": named if len(periods) == 1 else None,
            "conventions": CONVENTIONS,
            "solver": {
                "name": self.solver.name,
                "revision": self.revision,
                "settings": self.solver.settings.model_dump(),
            },
            "study": study.to_json(),
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> Header:
        solver = data["solver"]
        spec = SolverSpec(solver["name"], Settings(**solver["settings"]))
        return Header(Study.from_json(data["study"]), spec, solver["revision"])

    def table(self, rows: Sequence[Row], revision: int | None = None) -> pa.Table:
        """Lay rows out as columns. `revision` is that of the solver that made the fresh ones."""
        labels = [self.solver_label(row.revision or revision) for row in rows]
        study = self.study
        points = np.array([row.point for row in rows]).reshape(len(rows), study.space.size)
        sources = [None if r.derived_from is None else self.row_id(r.derived_from) for r in rows]
        columns = {
            "id": pa.array(map(self.row_id, points), pa.string()),
            "derived_from": pa.array(sources, pa.string()),
            **parameter_columns(study.space, points),
            "status": pa.array(["ok" if r.converged else "unconverged" for r in rows], pa.string()),
            "solver": pa.array(labels, pa.string()),
            "cpu_seconds": pa.array([row.cpu_seconds for row in rows], pa.float64()),
            "energy_error": pa.array([row.energy_error for row in rows], pa.float64()),
        }
        for name in study.outputs:
            values = np.array([row.outputs[name] for row in rows], np.float32)
            columns[name] = list_column(values.reshape(len(rows), study.output_size(name)))
        for name in study.resonance_columns:
            lines = np.array([row.outputs[name][0] for row in rows], float)
            columns[name] = pa.array(lines, from_pandas=True)  # a missing line is stored as null
        return pa.table(columns)


def differences(ours: Any, theirs: Any, key: str = "") -> Iterator[str]:
    """Yield a phrase for each place where two identities differ."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{key}[{at}]")
    elif isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        for name in {**ours, **theirs}:
            one, other = (side.get(name, "the default") for side in (ours, theirs))
            yield from differences(one, other, f"{key}.{name}".lstrip("."))
    elif ours != theirs:
        yield f"{key} is {ours!s:.60} there and {theirs!s:.60} here"


def list_column(values: Real) -> pa.Array:
    """Store [row, value] numbers as flat lists of one length, which every reader gets right."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def matrix(column: pa.ChunkedArray) -> Real:
    """Read a column of numbers, or of lists of one length, as [row, value]."""
    values = column.combine_chunks()
    if not hasattr(values, "flatten"):
        return values.to_numpy(zero_copy_only=False)[:, None]
    width = getattr(values.type, "list_size", -1)
    return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), width)


def parameter_columns(space: Space, points: Real) -> dict[str, pa.Array]:
    return {
        name: list_column(points[:, at])
        if space.parameters[name].shape
        else pa.array(points[:, at.start])
        for name, at in space.slices.items()
    }


def points_of(space: Space, table: pa.Table) -> Real:
    """Read a table's parameter columns as [row, parameter]."""
    columns = [np.empty((len(table), 0))]
    for name, parameter in space.parameters.items():
        if name not in table.column_names:
            raise InputError(
                f"The points have no column named {name}, but only "
                f"{', '.join(table.column_names) or 'nothing'}. Add it."
            )
        columns.append(_numbers(name, table[name], parameter.size))
        for row in np.flatnonzero(~np.isfinite(columns[-1]).all(axis=1))[:1]:
            raise InputError(f"Point {row + 1} has no finite value for {name}. Fill it in.")
    return np.hstack(columns)


def _numbers(name: str, column: pa.ChunkedArray, size: int) -> Real:
    """Read a parameter's column as [row, value]. Numbers that are stored as text are taken too."""
    values, lengths = column.combine_chunks(), np.ones(len(column), int)
    if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths, values = values.value_lengths().fill_null(0).to_numpy(), values.flatten()
    for row in np.flatnonzero(lengths != size)[:1]:
        raise InputError(
            f"Column {name} must hold {size} number(s) in each row, but point {row + 1} has "
            f"{lengths[row]}."
        )
    try:
        return np.array(values.to_numpy(zero_copy_only=False), float).reshape(len(column), size)
    except (ValueError, TypeError) as error:
        raise InputError(f"Column {name} must hold numbers: {error}.") from None


def rows_of(header: Header, table: pa.Table) -> Iterator[Row]:
    """Read back the rows of a shard that was written with this header."""
    study = header.study
    values = {name: matrix(table[name]) for name in (*study.outputs, *study.resonance_columns)}
    facts = table.select(["status", "solver", "cpu_seconds", "energy_error"]).to_pylist()
    for at, (point, fact) in enumerate(zip(points_of(study.space, table), facts, strict=True)):
        outputs = {name: column[at] for name, column in values.items()}
        converged, revision = fact["status"] == "ok", header.revision_of(fact["solver"])
        yield Row(
            point, outputs, converged, fact["cpu_seconds"], fact["energy_error"], revision=revision
        )


def encode(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **PARQUET)
    return sink.getvalue()


def digest(data: bytes | pa.Buffer) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

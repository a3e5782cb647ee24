"""A dataset's columns and its metadata file."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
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
    point: Real
    outputs: dict[str, Real]
    converged: bool
    cpu_seconds: float
    energy_error: float
    derived_from: Real | None = None  # the point whose solution this row reuses


@dataclass(frozen=True)
class Failure:
    point: Real
    cause: str  # geometry, solver, crash, timeout or error
    message: str
    attempts: int = 1


@dataclass(frozen=True)
class Header:
    """What every row of one dataset has in common."""

    study: Study
    solver: SolverSpec
    revision: int

    def identity(self) -> dict[str, Any]:
        settings = self.solver.settings.model_dump(exclude_defaults=True, exclude={"accuracy"})
        return {
            "solver": self.solver.name,
            "solver revision": self.revision,
            "accuracy": self.solver.settings.accuracy,
            "settings": settings,
            "study": self.study.physics(),
        }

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
        periods = {study.scene(point).period for point in sample(study.space, 2)}
        # Where the period is a parameter, each row has grazing wavelengths of its own.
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

    def table(self, rows: Sequence[Row]) -> pa.Table:
        study = self.study
        points = np.array([row.point for row in rows]).reshape(len(rows), study.space.size)
        sources = [None if r.derived_from is None else self.row_id(r.derived_from) for r in rows]
        columns = {
            "id": pa.array(map(self.row_id, points), pa.string()),
            "derived_from": pa.array(sources, pa.string()),
            **parameter_columns(study.space, points),
            "status": pa.array(["ok" if r.converged else "unconverged" for r in rows], pa.string()),
            "solver": pa.array([self.solver.name] * len(rows), pa.string()),
            "cpu_seconds": pa.array([row.cpu_seconds for row in rows], pa.float64()),
            "energy_error": pa.array([row.energy_error for row in rows], pa.float64()),
        }
        for name in study.outputs:
            values = np.array([row.outputs[name] for row in rows], np.float32)
            columns[name] = list_column(values.reshape(len(rows), study.output_size(name)))
        return pa.table(columns)


def differences(ours: Any, theirs: Any, key: str = "") -> Iterator[str]:
    """Where two identities differ, one phrase each."""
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
    """Flat lists of one length are the only nesting that every reader gets right."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def matrix(column: pa.ChunkedArray) -> Real:
    """A column of numbers, or of lists of one length, as [row, value]."""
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
    """A table's parameter columns as [row, parameter]."""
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
    """A parameter's column as [row, value]. Text that spells a number counts as that number."""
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


def rows_of(study: Study, table: pa.Table) -> Iterator[Row]:
    values = {name: matrix(table[name]) for name in study.outputs}
    facts = table.select(["status", "cpu_seconds", "energy_error"]).to_pylist()
    for at, (point, fact) in enumerate(zip(points_of(study.space, table), facts, strict=True)):
        outputs = {name: column[at] for name, column in values.items()}
        yield Row(point, outputs, fact["status"] == "ok", fact["cpu_seconds"], fact["energy_error"])


def encode(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **PARQUET)
    return sink.getvalue()


def digest(data: bytes | pa.Buffer) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

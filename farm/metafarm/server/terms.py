"""Values with one entry for each row: columns, and figures of merit taken from spectra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
from metafarm.dataset.schema import matrix
from metafarm.server.shards import ServedShard, View
from metafarm.study import Study
from metafarm.study.messages import suggestion

Kind = Literal["number", "text", "condition", "list"]
FIGURES = ("mean", "min", "max", "peak", "dip", "at", "phase", "power")
NEAR = 0.01  # how far a stored wavelength may lie from the one asked for


@dataclass(frozen=True)
class Term:
    """
    Attributes:
        run: Gives an array for a shard's rows, or a scalar if the term is `constant`.
        column: The stored column, if the term is no more than that.
    """

    kind: Kind
    run: Callable[[ServedShard], Any]
    constant: bool = False
    column: str | None = None


def column(view: View, name: str) -> Term:
    if name not in view.schema.names:
        raise InputError(f"There is no column {name!r:.80}. {suggestion(name, view.schema.names)}")
    stored = view.schema.field(name).type
    kind: Kind = "text" if stored == pa.string() else "number" if stored == pa.float64() else "list"

    def read(shard: ServedShard) -> pa.Array:
        return pa.chunked_array([b[0] for b in shard.batches([name])], stored).combine_chunks()

    return Term(kind, lambda shard: shard.remember(name, lambda: read(shard)), column=name)


def reduced(view: View, name: str, reduce: Callable[[Real], Real], key: tuple | None) -> Term:
    """One number from each row of a list column, or of a complex pair such as `t_xx`."""
    parts = [f"{name}_re", f"{name}_im"] if is_complex(view.study, name) else [name]

    def compute(shard: ServedShard) -> pa.Array:
        results = [np.empty(0)]
        for batch in shard.batches(parts):
            real, *imaginary = (matrix(pa.chunked_array([part])) for part in batch.columns)
            results.append(reduce(real + 1j * imaginary[0] if imaginary else real))
        return pa.array(np.concatenate(results))

    if key is None:
        return Term("number", compute)
    return Term("number", lambda shard: shard.remember(key, lambda: compute(shard)))


def figure(view: View, function: str, name: str, arguments: Sequence[float]) -> Term:
    study, call = view.study, f"{function}({name}, …)"
    if function not in FIGURES:
        raise InputError(f"There is no function {function!r:.40}. {suggestion(function, FIGURES)}")
    if function in ("phase", "power"):
        require_amplitude(study, name)
    elif column(view, name).kind != "list":
        raise InputError(f"{call} needs a column that holds a list, such as {study.main_output}.")
    key, axis = (function, name, *arguments), study.axis[0]
    if function in ("mean", "min", "max") and not arguments:
        return reduced(view, name, lambda v: getattr(np, function)(v.astype(float), axis=1), key)
    require_spectrum(study, name)
    if function in ("at", "phase", "power"):
        if len(arguments) != 1:
            raise InputError(f"{call} needs one wavelength, as in {function}({name}, {axis[0]:g}).")
        at = sample_index(axis, arguments[0])
        of: Any = {"at": np.real, "phase": np.angle, "power": lambda t: abs(t) ** 2}[function]
        return reduced(view, name, lambda v: of(v[:, at].astype(complex)), key)
    if len(arguments) not in (0, 2):
        raise InputError(f"{call} takes a band as two numbers, its start and its end.")
    inside = band(axis, arguments or axis)

    def over_band(values: Real) -> Real:
        values = values[:, inside].astype(float)
        if function in ("peak", "dip"):
            return axis[inside][values.argmax(1) if function == "peak" else values.argmin(1)]
        return getattr(np, function)(values, axis=1)

    return reduced(view, name, over_band, key)


def sample_index(axis: Real, wanted: float) -> int:
    at = int(abs(axis - wanted).argmin())
    if not abs(axis[at] - wanted) <= NEAR * axis[at]:
        raise InputError(f"Nothing is stored at {wanted:g}. The nearest sample is at {axis[at]:g}.")
    return at


def band(axis: Real, ends: Sequence[float] | Real) -> Real:
    low, high = np.min(ends), np.max(ends)
    inside = np.flatnonzero((axis >= low * (1 - 1e-9)) & (axis <= high * (1 + 1e-9)))
    if not len(inside):
        raise InputError(
            f"Nothing is stored between {low:g} and {high:g}. The samples run from "
            f"{axis.min():g} to {axis.max():g}."
        )
    return inside


def is_complex(study: Study, name: str) -> bool:
    return f"{name}_re" in study.outputs and f"{name}_im" in study.outputs


def require_amplitude(study: Study, name: str) -> None:
    stems = dict.fromkeys(n[:-3] for n in study.outputs if is_complex(study, n[:-3]))
    if name not in stems:
        kept = ", ".join(stems) or "none"
        raise InputError(f"{name!r:.80} is not a complex amplitude. This dataset keeps: {kept}.")


def require_spectrum(study: Study, name: str) -> None:
    stored = f"{name}_re" if is_complex(study, name) else name
    if stored not in study.outputs or study.output_size(stored) != len(study.light.wavelengths):
        raise InputError(
            f"{name!r:.80} is not a spectrum. Use a column with one value for each wavelength, "
            f"such as {study.main_output}."
        )

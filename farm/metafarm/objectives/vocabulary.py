"""The names that an expression may use for the rows of one study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Real
from metafarm.dataset.schema import matrix
from metafarm.errors import InputError
from metafarm.objectives.spectra import spectra_of
from metafarm.objectives.terms import Kind, Rows, Term
from metafarm.study import Study
from metafarm.study.messages import suggestion

# A model predicts these beside each output: its standard deviation and its 90% interval's ends.
UNCERTAINTIES = ("_std", "_low", "_high")


@dataclass(frozen=True)
class Vocabulary:
    """The columns of a study's rows, its complex amplitudes, and its wavelengths.

    Attributes:
        study: The study, which says what the columns mean.
        schema: The rows' columns.
        curves: Further spectra that are the same for every row, such as a target, by name.
    """

    study: Study
    schema: pa.Schema
    curves: Mapping[str, Real] = field(default_factory=dict)

    @cached_property
    def amplitudes(self) -> list[str]:
        """The complex amplitudes, such as `t_xx`, whose real and imaginary parts are both kept."""
        names = self.schema.names
        return [n[:-3] for n in names if n.endswith("_re") and f"{n[:-3]}_im" in names]

    @cached_property
    def _spectra(self) -> set[str]:
        return {name + end for name in spectra_of(self.study) for end in ("", *UNCERTAINTIES)}

    def term(self, name: str) -> Term:
        """Return the term for a name. A column hides a curve that has the same name."""
        axis, axis_name, _ = self.study.axis
        curves = {axis_name: axis, **self.curves}
        if name in self.schema.names:
            return self._column(name)
        if name in self.amplitudes:
            re, im = self._column(f"{name}_re"), self._column(f"{name}_im")

            def joined(rows: Rows) -> Any:
                return re.compute(rows) + 1j * im.compute(rows)

            return Term(re.kind, joined, re.columns | im.columns, name, True, re.size)
        if name in curves:
            return Term("spectrum", lambda _: curves[name][None], text=name, size=len(axis))
        known = [*self.schema.names, *self.amplitudes, *curves]
        raise InputError(f"There is no column {name!r:.80}. {suggestion(name, known)}")

    def require_amplitude(self, name: str) -> None:
        if name not in self.amplitudes:
            kept = ", ".join(self.amplitudes) or "none"
            raise InputError(f"{name!r:.80} is not a complex amplitude. This study keeps: {kept}.")

    def _column(self, name: str) -> Term:
        stored, read = self.schema.field(name).type, frozenset([name])
        if pa.types.is_string(stored):
            return Term("text", lambda rows: rows.column(name), read, name, stored=name)
        size = getattr(stored, "list_size", 0)
        kind: Kind = "spectrum" if name in self._spectra else "list" if size else "number"
        return Term(
            kind, lambda rows: np.asarray(rows.column(name), float), read, name, False, size, name
        )


def values_of(column: pa.Array | pa.ChunkedArray) -> Any:
    """Convert an Arrow column to the form in which `Rows` holds it."""
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if pa.types.is_string(column.type):
        return column.combine_chunks()
    return matrix(column) if pa.types.is_fixed_size_list(column.type) else column.to_numpy()


def rows_in(table: pa.Table | pa.RecordBatch) -> Rows:
    return Rows({name: values_of(table[name]) for name in table.schema.names})

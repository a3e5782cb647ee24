"""A compiled expression, the rows that it is evaluated on, and the language's operators.

Values are NumPy arrays whose first axis is the row, except that text is an Arrow array. A missing
number is NaN. As in SQL, a comparison with a missing value is neither true nor false.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metafarm.errors import InputError

# A spectrum has a value for each wavelength. A list is any other column with several values a row.
type Kind = Literal["number", "text", "condition", "spectrum", "list"]
# In this order, AND is the smaller of two conditions and OR the larger.
FALSE, UNKNOWN, TRUE = np.int8(0), np.int8(1), np.int8(2)
_COMPARISONS = {
    **dict.fromkeys(("=", "=="), (operator.eq, "equal")),
    **dict.fromkeys(("!=", "<>"), (operator.ne, "not_equal")),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}


class Rows:
    """Columns that are held in memory, by name. The server's subclass reads them from a shard."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns, self._figures = columns, dict[str, Any]()

    def column(self, name: str) -> Any:
        return self._columns[name]

    def figure(self, term: Term) -> Any:
        """Evaluate a term that reduces spectra or lists to one value for each row."""
        if term.text not in self._figures:
            self._figures[term.text] = term.compute(self)
        return self._figures[term.text]


@dataclass(frozen=True)
class Term:
    """An expression, or a part of one, that is ready to be evaluated.

    Attributes:
        kind: What it gives for each row.
        compute: The function that does the work. Call `evaluate`, which also silences NumPy.
        columns: The names of the columns that it reads. A constant reads none.
        text: The expression as it was written.
        is_complex: Whether its values are complex.
        size: For a spectrum or a list, the number of values in each row.
        stored: The name of the column, if the term is just one column.
    """

    kind: Kind
    compute: Callable[[Rows], Any]
    columns: frozenset[str] = frozenset()
    text: str = ""
    is_complex: bool = False
    size: int = 0
    stored: str | None = None

    def evaluate(self, rows: Rows) -> Any:
        with np.errstate(all="ignore"):
            return self.compute(rows)

    def require(self, kind: Kind) -> Term:
        """Return the term if it gives one real value of this kind for each row, or refuse it."""
        name = f"{self.text:.80}"
        if self.is_complex:
            raise InputError(f"{name} is complex. Take its abs(), phase(), power(), re() or im().")
        if self.size:
            raise InputError(f"{name} holds a list. Use a figure, as in mean({name}).")
        if self.kind != kind:
            raise _misplaced(self, kind)
        return self


def constant(value: complex | str) -> Term:
    if isinstance(value, str):
        return Term("text", lambda _: pa.scalar(value))
    return Term("number", lambda _: np.asarray(value), is_complex=isinstance(value, complex))


def elementwise(function: Callable[..., Any], *terms: Term, real: bool = False) -> Term:
    """Apply a NumPy function to numbers, spectra or lists. `real` says that its result is real."""
    for term in terms:
        if term.kind in ("text", "condition"):
            raise _misplaced(term, "number")
    widest = max(terms, key=lambda term: term.size)
    for term in terms:
        if term.size and (term.kind, term.size) != (widest.kind, widest.size):
            raise InputError(
                f"{widest.text:.40} and {term.text:.40} do not hold the same kind of list, so "
                "they cannot be combined. Take a figure of each, such as its mean()."
            )

    def compute(rows: Rows) -> Any:
        values = [term.compute(rows) for term in terms]
        widened = zip(terms, values, strict=True)
        return function(*(v if t.size == widest.size else v[..., None] for t, v in widened))

    is_complex = not real and any(term.is_complex for term in terms)
    return Term(widest.kind, compute, columns_of(terms), is_complex=is_complex, size=widest.size)


def arithmetic(left: Term, symbol: str, right: Term) -> Term:
    functions = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": _divide}
    return elementwise(functions.get(symbol, np.power), left, right)  # type: ignore[arg-type]


def compare(left: Term, symbol: str, right: Term) -> Term:
    of_numbers, kernel = _COMPARISONS[symbol]
    if left.kind == "text":
        return _condition(
            lambda a, b: _from_arrow(pc.call_function(kernel, [a, b])), "text", left, right
        )
    return _condition(lambda a, b: _truth(of_numbers(a, b), a, b), "number", left, right)


def among(term: Term, allowed: Sequence[Term]) -> Term:
    """SQL's `term IN (allowed, …)`, where each allowed value is a constant."""

    def of_text(values: pa.Array, *listed: pa.Scalar) -> Any:
        return _from_arrow(pc.if_else(values.is_valid(), pc.is_in(values, pa.array(listed)), None))

    if term.kind == "text":
        return _condition(of_text, "text", term, *allowed)
    return _condition(lambda v, *listed: _truth(np.isin(v, listed), v), "number", term, *allowed)


def is_null(term: Term) -> Term:
    if term.kind == "text":
        return _condition(lambda values: _from_arrow(values.is_null()), "text", term)
    if term.kind == "condition":
        return _condition(lambda values: _truth(values == UNKNOWN), "condition", term)
    return _condition(lambda values: _truth(np.isnan(values)), "number", term)


def negation(term: Term) -> Term:
    return _condition(lambda values: TRUE - values, "condition", term)


def both(left: Term, right: Term) -> Term:
    return _condition(np.minimum, "condition", left, right)


def either(left: Term, right: Term) -> Term:
    return _condition(np.maximum, "condition", left, right)


def columns_of(terms: Sequence[Term]) -> frozenset[str]:
    return frozenset().union(*(term.columns for term in terms))


def _condition(function: Callable[..., Any], needs: Kind, *terms: Term) -> Term:
    for term in terms:
        term.require(needs)
    if not (columns := columns_of(terms)):
        raise InputError("a comparison must name a column.")
    return Term("condition", lambda rows: function(*[t.compute(rows) for t in terms]), columns)


def _truth(holds: Any, *operands: Any) -> Any:
    truth = TRUE * holds
    for operand in operands:
        if (missing := np.isnan(operand)).any():
            truth = np.where(missing, UNKNOWN, truth)
    return truth


def _from_arrow(holds: pa.Array) -> Any:
    return pc.if_else(holds, TRUE, FALSE).fill_null(UNKNOWN).to_numpy()


def _divide(left: Any, right: Any) -> Any:
    """As in SQL, a division by zero gives no value."""
    return left / np.where(right == 0, np.nan, right)


def _misplaced(term: Term, needed: Kind) -> InputError:
    return InputError(
        f'a {term.kind} value stands where a {needed} value must. Columns take "double" quotes, '
        "text takes 'single' ones, and numbers none."
    )

"""The small language of `where`, `orderby` and `columns`. It compiles to Arrow kernels, not SQL."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from lark import Lark, Token, Transformer, Tree, UnexpectedInput, v_args
from lark.exceptions import VisitError

from metafarm.common.errors import InputError
from metafarm.server.shards import View
from metafarm.server.terms import Kind, Term, column, figure

MAX_PARTS = 250  # of one expression
_PARSER = Lark(
    r"""
    where: either
    columns: item ("," item)*
    orderby: item [DIRECTION] ("," item [DIRECTION])*
    item: sum

    ?either: both | either "OR"i both -> or_
    ?both: negation | both "AND"i negation -> and_
    ?negation: test | "NOT"i negation -> not_
    ?test: sum
        | sum COMPARISON sum -> compare
        | sum [NOT] "BETWEEN"i sum "AND"i sum -> between
        | sum [NOT] "IN"i "(" (SIGNED_NUMBER | TEXT) ("," (SIGNED_NUMBER | TEXT))* ")" -> among
        | sum "IS"i [NOT] "NULL"i -> null
    ?sum: product | sum (PLUS | MINUS) product -> arithmetic
    ?product: signed | product TIMES signed -> arithmetic
    ?signed: atom | MINUS signed -> negative
    ?atom: (NUMBER | TEXT) -> literal
        | (NAME | QUOTED) -> stored
        | "ABS"i "(" sum ")" -> absolute
        | NAME "(" (NAME | QUOTED) ("," NUMBER)* ")" -> call
        | "(" either ")"

    NOT: "NOT"i
    DIRECTION: /(asc|desc)\b/i
    COMPARISON: "<=" | ">=" | "<>" | "!=" | "==" | "=" | "<" | ">"
    PLUS: "+"
    MINUS: /-(?!-)/
    TIMES: "*" | "/"
    QUOTED: /"[^"]*"/
    TEXT: /'([^']|'')*'/
    %import common (CNAME, NUMBER, SIGNED_NUMBER, WS)
    NAME: CNAME
    %ignore WS
    """,
    start=["where", "columns", "orderby"],
    parser="lalr",
    propagate_positions=True,
)
_KERNELS = {
    **dict.fromkeys(("=", "=="), "equal"),
    **dict.fromkeys(("!=", "<>"), "not_equal"),
    **{"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
    **{"+": "add", "-": "subtract", "*": "multiply", "/": "divide"},
}
_EXAMPLES = {
    "where": '"length" > 200 AND "status" = \'ok\'',
    "columns": "id, length, mean(transmittance_x)",
    "orderby": '"length" DESC, "width"',
}


def parse_where(view: View, text: str | None) -> Term | None:
    if not text or not text.strip():
        return None
    (term,) = _parse(view, "where", text)
    if term.kind != "condition":
        raise InputError(f"where: must be a condition, such as {_EXAMPLES['where']}.")
    return replace(term, run=lambda shard: shard.remember(("where", text), lambda: term.run(shard)))


def parse_columns(view: View, text: str | None) -> dict[str, Term]:
    """A computed column is named as it was written."""
    if not text:
        return {name: column(view, name) for name in view.schema.names}
    return dict(_parse(view, "columns", text))


def parse_orderby(view: View, text: str | None) -> list[tuple[Term, bool]]:
    """Each key, and whether it descends."""
    parts = _parse(view, "orderby", text) if text else []
    for name, term in parts[::2]:
        if term.kind == "list":
            raise InputError(f"orderby: {name} holds a list. Use a figure, such as mean({name}).")
    return [
        (term, str(direction).lower() == "desc")
        for (_, term), direction in zip(parts[::2], parts[1::2], strict=True)
    ]


def _parse(view: View, start: str, text: str) -> list[Any]:
    try:
        tree = _PARSER.parse(text, start)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        place = "it ends too soon" if ended else f"cannot read {text[error.pos_in_stream :]!r:.40}"
        raise InputError(f"{start}: {place}. Write it as in {_EXAMPLES[start]}.") from None
    if sum(1 for _ in tree.iter_subtrees()) > MAX_PARTS:
        raise InputError(f"{start}: has more than {MAX_PARTS} parts. Shorten it.")
    try:
        return _Compiler(view, text).transform(tree).children
    except VisitError as error:
        if isinstance(error.orig_exc, InputError):
            raise InputError(f"{start}: {error.orig_exc}") from None
        raise


def _applied(kernel: str | Callable[..., Any], kind: Kind, needs: Kind, *terms: Term) -> Term:
    for term in terms:
        if term.kind == "list":
            raise InputError(
                f"{term.column} holds a list. Use a figure, as in mean({term.column})."
            )
        if term.kind != needs:
            quotes = "Columns take \"double\" quotes, text takes 'single' ones, and numbers none."
            raise InputError(f"a {term.kind} value stands where a {needs} value must. {quotes}")
    constant = all(term.constant for term in terms)
    if constant and kind == "condition":
        raise InputError("a comparison must name a column.")
    call = getattr(pc, kernel) if isinstance(kernel, str) else kernel
    return Term(kind, lambda shard: call(*(term.run(shard) for term in terms)), constant)


def _value(token: Token) -> float | str:
    return token[1:-1].replace("''", "'") if token.type == "TEXT" else float(token)


@v_args(inline=True)
class _Compiler(Transformer[Token, Tree]):
    def __init__(self, view: View, text: str) -> None:
        super().__init__(visit_tokens=False)
        self._view, self._text = view, text

    @v_args(inline=True, meta=True)
    def item(self, meta: Any, term: Term) -> tuple[str, Term]:
        written = self._text[meta.start_pos : meta.end_pos]
        if term.constant:
            raise InputError(f"{written:.40} names no column.")
        return term.column or written, term

    def literal(self, token: Token) -> Term:
        value = pa.scalar(_value(token))
        return Term("text" if token.type == "TEXT" else "number", lambda _: value, constant=True)

    def stored(self, name: Token) -> Term:
        return column(self._view, name.strip('"'))

    def call(self, function: Token, name: Token, *arguments: Token) -> Term:
        return figure(self._view, function.lower(), name.strip('"'), [*map(float, arguments)])

    def absolute(self, term: Term) -> Term:
        return _applied("abs", "number", "number", term)

    def negative(self, _sign: Token, term: Term) -> Term:
        return _applied("negate", "number", "number", term)

    def arithmetic(self, left: Term, operator: Token, right: Term) -> Term:
        kernel = _divide if operator == "/" else _KERNELS[operator]
        return _applied(kernel, "number", "number", left, right)

    def compare(self, left: Term, operator: str, right: Term) -> Term:
        return _applied(_KERNELS[operator], "condition", left.kind, left, right)

    def between(self, term: Term, negated: Token | None, low: Term, high: Term) -> Term:
        inside = self.and_(self.compare(term, ">=", low), self.compare(term, "<=", high))
        return self.not_(inside) if negated else inside

    def among(self, term: Term, negated: Token | None, *listed: Token) -> Term:
        def is_in(values: pa.Array, *allowed: pa.Scalar) -> pa.Array:
            found = pc.is_in(values, pa.array(allowed))
            return pc.if_else(pc.is_valid(values), found, None)

        inside = _applied(is_in, "condition", term.kind, term, *map(self.literal, listed))
        return self.not_(inside) if negated else inside

    def null(self, term: Term, negated: Token | None) -> Term:
        return _applied("is_valid" if negated else "is_null", "condition", term.kind, term)

    def not_(self, term: Term) -> Term:
        return _applied("invert", "condition", "condition", term)

    def and_(self, left: Term, right: Term) -> Term:
        return _applied("and_kleene", "condition", "condition", left, right)

    def or_(self, left: Term, right: Term) -> Term:
        return _applied("or_kleene", "condition", "condition", left, right)


def _divide(left: Any, right: Any) -> Any:
    """As in SQL, a division by zero gives no value."""
    return pc.divide(left, pc.if_else(pc.equal(right, 0.0), None, right))

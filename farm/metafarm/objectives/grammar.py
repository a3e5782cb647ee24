"""Parses the language and compiles it to terms. It looks like SQL, but no SQL engine runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from metafarm.errors import InputError
from metafarm.objectives import terms
from metafarm.objectives.functions import FUNCTIONS, Call
from metafarm.objectives.terms import Term
from metafarm.objectives.vocabulary import Vocabulary
from metafarm.study.messages import suggestion

MAX_PARTS = 250  # of one expression, which bounds the work and the depth of recursion
_GRAMMAR = r"""
    where: either
    expression: either
    objective: sum ["WHERE"i either]
    columns: item ("," item)*
    orderby: item [DIRECTION] ("," item [DIRECTION])*
    item: sum

    ?either: both | either "OR"i both -> either
    ?both: negation | both "AND"i negation -> both
    ?negation: test | "NOT"i negation -> not
    ?test: sum
        | sum COMPARISON sum -> compare
        | sum [NOT] "BETWEEN"i sum "AND"i sum -> between
        | sum [NOT] "IN"i "(" (SIGNED_NUMBER | TEXT) ("," (SIGNED_NUMBER | TEXT))* ")" -> among
        | sum "IS"i [NOT] "NULL"i -> null
    ?sum: product | sum (PLUS | MINUS) product -> arithmetic
    ?product: signed | product TIMES signed -> arithmetic
    ?signed: raised | MINUS signed -> negative
    ?raised: atom | atom POWER signed -> arithmetic
    ?atom: (NUMBER | IMAGINARY | TEXT) -> literal
        | (NAME | QUOTED) -> name
        | NAME "(" sum ("," sum)* ")" -> call
        | "(" either ")" -> bracketed

    NOT: "NOT"i
    DIRECTION: /(asc|desc)\b/i
    COMPARISON: "<=" | ">=" | "<>" | "!=" | "==" | "=" | "<" | ">"
    PLUS: "+"
    MINUS: /-(?!-)/
    TIMES: "*" | "/"
    POWER.2: "^" | "**"
    IMAGINARY.2: NUMBER /[ij]\b/
    QUOTED: /"[^"]*"/
    TEXT: /'([^']|'')*'/
    %import common (CNAME, NUMBER, SIGNED_NUMBER, WS)
    NAME: CNAME
    %ignore WS
"""
# The kinds of expression, each with the example that a syntax error shows.
_EXAMPLES = {
    "where": '"length" > 200 AND "status" = \'ok\'',
    "expression": "mean(reflectance_x, 635, 685)",
    "objective": "mean(reflectance_x, 635, 685) - mean(reflectance_x, 555, 605)",
    "columns": "id, length, mean(transmittance_x)",
    "orderby": '"length" DESC, "width"',
}


def parse_where(vocabulary: Vocabulary, text: str | None) -> Term | None:
    """Compile a filter. An empty one gives None."""
    if not text or not text.strip():
        return None
    with _parsed(vocabulary, "where", text) as (term,):
        if term.kind != "condition":
            raise InputError(f"must be a condition, such as {_EXAMPLES['where']}.")
        return term


def parse_expression(vocabulary: Vocabulary, text: str) -> Term:
    """Compile an expression of any kind: a condition, a figure or a whole spectrum."""
    with _parsed(vocabulary, "expression", text) as (term,):
        return _with_a_column(term)


def parse_objective(vocabulary: Vocabulary, text: str) -> tuple[Term, Term | None]:
    """Compile `FIGURE` or `FIGURE WHERE CONDITION`, and return the figure and the condition."""
    with _parsed(vocabulary, "objective", text) as (value, condition):
        return _with_a_column(value).require("number"), condition and condition.require("condition")


def parse_columns(vocabulary: Vocabulary, text: str | None) -> dict[str, Term]:
    """Compile a list of columns, which by default are all. A figure is named as it was written."""
    if not text:
        return {name: vocabulary.term(name) for name in vocabulary.schema.names}
    with _parsed(vocabulary, "columns", text) as items:
        return {term.stored or term.text: term if term.stored else _single(term) for term in items}


def parse_orderby(vocabulary: Vocabulary, text: str | None) -> list[tuple[Term, bool]]:
    """Compile the keys to sort by. Each comes with a flag that is true if it descends."""
    if not text:
        return []
    with _parsed(vocabulary, "orderby", text) as parts:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return [(_single(term), str(direction).lower() == "desc") for term, direction in pairs]


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start=list(_EXAMPLES), parser="lalr", propagate_positions=True)


@contextmanager
def _parsed(vocabulary: Vocabulary, start: str, text: str) -> Iterator[list[Any]]:
    """Yield the compiled parts of `text`. Any error's message begins with the name `start`."""
    try:
        tree = _parser().parse(text, start)
        if sum(1 for _ in tree.iter_subtrees()) > MAX_PARTS:
            raise InputError(f"has more than {MAX_PARTS} parts. Shorten it.")
        yield [_compile(vocabulary, text, child) for child in tree.children]
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        place = "it ends too soon" if ended else f"cannot read {text[error.pos_in_stream :]!r:.40}"
        raise InputError(f"{start}: {place}. Write it as in {_EXAMPLES[start]}.") from None
    except InputError as error:
        raise InputError(f"{start}: {error}") from None


def _compile(vocabulary: Vocabulary, text: str, node: Any) -> Any:
    """Compile a parse tree to a term. A token, or the None of an absent one, passes unchanged."""
    if not isinstance(node, Tree):
        return node
    if node.data == "call" and (name := str(node.children[0])).lower() not in FUNCTIONS:
        raise InputError(f"There is no function {name!r:.40}. {suggestion(name, FUNCTIONS)}")
    written = text[node.meta.start_pos : node.meta.end_pos]
    parts = [_compile(vocabulary, text, child) for child in node.children]
    return replace(_combine(vocabulary, str(node.data), parts, written), text=written)


def _combine(vocabulary: Vocabulary, rule: str, parts: list[Any], written: str) -> Term:
    """Make the term for one rule of the grammar from its compiled parts."""
    negated: Any = None
    node: list[Any] = [rule, *parts]
    match node:
        case "literal", token:
            term = _literal(token)
        case "name", token:
            term = vocabulary.term(token.strip('"'))
        case "call", name, *arguments:
            term = FUNCTIONS[name.lower()](Call(name.lower(), arguments, written, vocabulary))
        case "item", inner:
            term = _with_a_column(inner)
        case "negative", _, inner:
            term = terms.elementwise(np.negative, inner)
        case "between", inner, negated, low, high:
            term = terms.both(terms.compare(inner, ">=", low), terms.compare(inner, "<=", high))
        case "among", inner, negated, *listed:
            term = terms.among(inner, [*map(_literal, listed)])
        case "null", inner, negated:
            term = terms.is_null(inner)
        case "not", inner:
            term = terms.negation(inner)
        case "bracketed", term:
            pass
        case _:
            term = getattr(terms, rule)(*parts)  # arithmetic, compare, both or either
    return terms.negation(term) if negated else term


def _literal(token: Token) -> Term:
    if token.type == "TEXT":
        return terms.constant(token[1:-1].replace("''", "'"))
    return terms.constant(1j * float(token[:-1]) if token.type == "IMAGINARY" else float(token))


def _with_a_column(term: Term) -> Term:
    if not term.columns:
        raise InputError(f"{term.text:.40} names no column.")
    return term


def _single(term: Term) -> Term:
    """Refuse a term unless it has one real value, condition or text for each row."""
    return term.require(term.kind)

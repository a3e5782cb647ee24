"""Script commands as values, so that one list serves both the API and a script file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex

type Value = "str | float | Complex | Call"  # an array is a matrix; a call, its result
type Properties = Mapping[str, Value]


@dataclass(frozen=True, eq=False)
class Call:
    command: str
    arguments: tuple[Value, ...] = ()


def add(command: str, properties: Properties) -> list[Call]:
    """Return the calls that add an object.

    The order of its properties matters, as one may be inactive until another has been set.
    """
    return [Call(command), *(Call("set", pair) for pair in properties.items())]


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def script(calls: Iterable[Call], comments: Iterable[str]) -> str:
    """Write calls as a Lumerical script, under a heading of comments."""
    lines = [f"# {printable(comment)}" for comment in comments]
    for call in calls:
        if call.command not in ("set", "setmaterial") or isinstance(call.arguments[0], Call):
            lines.append("")
        lines.append(f"{_literal(call)};")
    return "\n".join(lines) + "\n"


def _literal(value: Value) -> str:
    if isinstance(value, Call):
        arguments = ", ".join(map(_literal, value.arguments))
        return f"{value.command}({arguments})" if arguments else value.command
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(value, np.ndarray):
        return "[" + ";\n    ".join(", ".join(map(_number, row)) for row in value) + "]"
    return _number(value)


def _number(value: complex) -> str:
    imaginary = f"{value.imag:+.14g}*1i" if value.imag else ""
    return f"{value.real:.14g}{imaginary}"

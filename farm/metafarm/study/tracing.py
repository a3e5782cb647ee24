"""Lets a study be written in Python.

The user's functions are called once, with symbols that record their arithmetic as text. What they
return is then an ordinary study file's content.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from numbers import Real as Number
from typing import Any

import numpy as np

from metafarm.errors import StudyError
from metafarm.study.expressions import FUNCTIONS
from metafarm.study.loading import load_study
from metafarm.study.spec import Unit
from metafarm.study.study import Study

Section = Mapping[str, Any] | Callable[..., Mapping[str, Any]]

_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"},
    **{"floor_divide": "//", "remainder": "%", "bitwise_and": "and", "bitwise_or": "or"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
_PREFIXES = {"negative": "-", "positive": "+", "invert": "not "}
_RENAMED = {"absolute": "abs", "minimum": "min", "maximum": "max", "rint": "round"}
_RENAMED |= {"deg2rad": "radians", "rad2deg": "degrees"}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A parameter, or arithmetic on some. NumPy's functions work on it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __array_ufunc__(self, function: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        if any(np.ndim(value) for value in given):
            each = np.frompyfunc(function, len(given), 1)
            return each(*(np.array(value, object) for value in given))
        name, parts = function.__name__, [_text(value) for value in given]
        if name in _OPERATORS:
            return Symbol(f"({f' {_OPERATORS[name]} '.join(parts)})")
        if name in _PREFIXES:
            return Symbol(f"({_PREFIXES[name]}{parts[0]})")
        if (name := _RENAMED.get(name, name.replace("arc", "a"))) not in FUNCTIONS:
            raise StudyError(f"np.{function.__name__} cannot stand in a study. Use arithmetic.")
        return Symbol(f"{name}({', '.join(parts)})")

    def __getattr__(self, name: str) -> Any:
        """Offer NumPy's functions as methods: on an array of symbols, np.cos calls their `cos`."""
        if not isinstance(function := getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return partial(function, self)

    def __bool__(self) -> bool:
        raise StudyError(
            f"`if`, min and max cannot depend on {self.text}. Give the shape a `when`, or use "
            "np.minimum and np.maximum."
        )

    def __float__(self) -> float:
        raise StudyError(f"{self.text} has no one value. Use NumPy's functions, not math's.")

    __index__ = __float__


def _text(value: Any) -> str:
    value = value.item() if isinstance(value, np.ndarray) else value
    return value.text if isinstance(value, Symbol) else f"({float(value)!r})"


def _plain(value: Any) -> Any:
    """Replace symbols by their text and arrays by lists, as a YAML file would have them."""
    if isinstance(value, Symbol):
        return value.text
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [*map(_plain, value)]
    return float(value) if isinstance(value, Number) and not isinstance(value, int) else value


def define_study(
    cell: Section,
    parameters: Mapping[str, Any],
    constraints: Callable[..., Any] | None = None,
    *,
    unit: Unit,
    light: Section,
    materials: Section | None = None,
    name: str | None = None,
    description: str = "",
    outputs: Sequence[str] | None = None,
    solver: Mapping[str, Any] | None = None,
) -> Study:
    """Write a study in Python, with functions in place of a study file's expressions.

    Each function is called once, with those parameters that it names as arguments. It may use
    arithmetic and NumPy's functions on them.

    Args:
        cell: A function that returns what a study file has under `cell`.
        parameters: Each parameter's range or values, as in a study file.
        constraints: A function that returns a list of conditions, which every point must meet.
        unit: The unit of every length and wavelength: nm, um or mm.
        light: What a study file has under `light`, or a function that returns it.
        materials: What a study file has under `materials`, or a function that returns it.
        name: The study's name. By default it is that of the function `cell`.
        description: Free text.
        outputs: The columns to keep. By default all are kept.
        solver: What a study file has under `solver`.

    Returns:
        An ordinary study, which can be stored and shared with no code in it.
    """

    def traced(section: Any) -> Any:
        if not callable(section):
            return section
        wanted = signature(section).parameters
        takes_all = any(argument.kind is argument.VAR_KEYWORD for argument in wanted.values())
        return section(**{key: Symbol(key) for key in parameters if takes_all or key in wanted})

    keys = {
        "name": name or getattr(cell, "__name__", "study"),
        "description": description,
        "unit": unit,
        "parameters": parameters,
        "materials": traced(materials),
        "cell": traced(cell),
        "light": traced(light),
        "constraints": traced(constraints),
        "outputs": outputs,
        "solver": solver,
    }
    return load_study(_plain({key: value for key, value in keys.items() if value is not None}))

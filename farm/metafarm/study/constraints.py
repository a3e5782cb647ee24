"""Tests a study's constraints on many points at once, with NumPy."""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from metafarm.common.arrays import Flags, Real
from metafarm.study.expressions import FUNCTIONS, parse

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.Pow: np.power},
    **{ast.UAdd: np.positive, ast.USub: np.negative, ast.Not: np.logical_not},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
    **{ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
_UFUNCS = {name: getattr(np, name) for name in FUNCTIONS} | {
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
}


def meets(
    constraints: Sequence[str], slices: Mapping[str, slice], points: Real
) -> tuple[Flags, Flags]:
    """Test rows of [point, parameter] values, in which `slices` say where each parameter is.

    Returns:
        Whether each row meets all the constraints, and whether that answer is in doubt because a
        constraint gave no number.
    """
    columns = {"pi": np.pi} | {name: points[:, at] for name, at in slices.items()}
    met, unsure = np.ones(len(points), bool), np.zeros(len(points), bool)
    for constraint in constraints:
        try:
            with np.errstate(all="ignore"):
                values = evaluate_on_arrays(parse(constraint), columns) + np.zeros((len(points), 1))
        except ValueError, OverflowError:
            values = np.full((len(points), 1), np.nan)
        unsure |= met & np.isnan(values).any(axis=1)
        met &= values.all(axis=1)
    return met, unsure


def evaluate_on_arrays(node: ast.expr, columns: Mapping[str, Any]) -> Any:
    """An expression's value as [point, site], with NaN wherever NumPy cannot give it."""

    def value(child: ast.expr) -> Any:
        return evaluate_on_arrays(child, columns)

    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name):
            return columns.get(name, np.nan)
        case ast.UnaryOp(operator, operand):
            return _apply(_OPERATORS[type(operator)], value(operand))
        case ast.BinOp(left, operator, right):
            return _apply(_OPERATORS[type(operator)], value(left), value(right))
        case ast.Compare(left, operators, others):
            sides = [value(left), *map(value, others)]
            tests = [
                _apply(_OPERATORS[type(o)], *sides[at : at + 2]) for at, o in enumerate(operators)
            ]
            return reduce(lambda a, b: _choose(a, b, a), tests)
        case ast.BoolOp(ast.And(), parts):
            return reduce(lambda a, b: _choose(a, b, a), map(value, parts))
        case ast.BoolOp(ast.Or(), parts):
            return reduce(lambda a, b: _choose(a, a, b), map(value, parts))
        case ast.IfExp(test, body, otherwise):
            return _choose(value(test), value(body), value(otherwise))
        case ast.Call(ast.Name("min" | "max" | "hypot" as name), parts) if len(parts) > 1:
            return reduce(lambda a, b: _apply(_UFUNCS[name], a, b), map(value, parts))
        case ast.Call(ast.Name(name), parts) if name in _UFUNCS and len(parts) == _UFUNCS[name].nin:
            return _apply(_UFUNCS[name], *map(value, parts))
    return np.nan


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a NumPy function, and give NaN wherever its result or an argument is not finite."""
    result = np.asarray(function(*arguments), float)
    return np.where(reduce(np.logical_and, map(np.isfinite, (result, *arguments))), result, np.nan)


def _choose(test: Any, if_true: Any, if_false: Any) -> Any:
    """Like `np.where`, but NaN where the test itself is NaN."""
    return np.where(np.isnan(test), np.nan, np.where(test, if_true, if_false))

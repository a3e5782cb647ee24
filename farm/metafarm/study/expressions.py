"""Arithmetic in a study file. Only numbers, parameters and a few functions can be named."""

import ast
import math
from collections.abc import Mapping
from functools import lru_cache

import simpleeval

from metafarm.errors import StudyError
from metafarm.study.messages import suggestion

MAX_LENGTH, MAX_DEPTH = 500, 200
FUNCTIONS = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": round,
    **{
        name: getattr(math, name)
        for name in (
            *("sqrt", "exp", "log", "floor", "ceil", "hypot"),
            *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "radians", "degrees"),
        )
    },
}
RESERVED = {*FUNCTIONS, "pi"}
_SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.BoolOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.boolop),
    *(
        ast.UAdd,
        ast.USub,
        ast.Not,
        ast.Compare,
        ast.Eq,
        ast.NotEq,
        ast.Lt,
        ast.LtE,
        ast.Gt,
        ast.GtE,
    ),
)
_OPERATORS = simpleeval.DEFAULT_OPERATORS | {ast.Pow: math.pow}


class Evaluator:
    """Evaluates expressions at one point."""

    def __init__(self, values: Mapping[str, float]) -> None:
        self.values = values
        self._machine = simpleeval.SimpleEval(_OPERATORS, FUNCTIONS, {"pi": math.pi, **values})

    def __call__(self, text: str, key: str) -> float:
        """Return the value of `text`. `key` is its place in the file, for an error to name."""
        try:
            value = float(self._machine.eval(text, previously_parsed=parse(text)))
            if not math.isfinite(value):
                raise ValueError("the result is not finite")
        except simpleeval.NameNotDefined as error:
            remedy = suggestion(error.name, self.values, "one of the parameters")
            raise StudyError(f"{key}: {error.name!r} is not a parameter. {remedy}") from None
        except simpleeval.FunctionNotDefined as error:
            remedy = suggestion(error.func_name, FUNCTIONS)
            raise StudyError(f"{key}: {error.func_name!r} is not a function. {remedy}") from None
        except (ArithmeticError, ValueError, TypeError, simpleeval.InvalidExpression) as error:
            raise StudyError(f"{key}: cannot evaluate {text!r:.80}: {error}.") from None
        return value


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """Return an expression's syntax tree, or raise ValueError with what is wrong with it."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters. Shorten it")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        cause = error.msg.partition(". ")[0]
        raise ValueError(
            f"write a number with no unit, or arithmetic such as 2 * r + 80 ({cause})"
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"it nests more than {MAX_DEPTH} operations. Simplify it")
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise ValueError("write a power as **, not ^")
        is_number = not isinstance(node, ast.Constant) or isinstance(node.value, int | float)
        if not (isinstance(node, _SYNTAX) and is_number):
            raise ValueError("use only numbers, parameters, arithmetic, comparisons and functions")
    return tree

"""Works out whether each parameter is a length, an angle or a plain number, such as a fill factor.

The cell's keys have known dimensions, and these carry over to the parameters in their expressions:
`size: [w, fill * w]` makes `w` a length, and so `fill` a number.
"""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from metafarm.errors import StudyError
from metafarm.study.expressions import Evaluator, parse
from metafarm.study.sampling import sample
from metafarm.study.study import Study

Dimension = Literal["length", "angle", "number"]
# What an expression stands for. Periods, sizes and positions lie in the cell's plane, and an index
# is any of a material's optical constants.
Role = Literal["period", "size", "position", "thickness", "angle", "index", "condition"]
LATERAL: tuple[Role, ...] = ("period", "size", "position")

_ROLES: dict[str, Role] = {"center": "position", "angle": "angle", "when": "condition"}
_KEEP_DIMENSION = {"abs", "min", "max", "hypot", "floor", "ceil"}
_OF_ANGLES = {"sin", "cos", "tan", "radians", "degrees"}
_USUAL_FACTORS = (0.25, 0.5, 1, 2, 4)  # as in `2 * radius`
LARGEST_FACTOR = 10  # a larger constant in a product is taken to be the length
LARGEST_FRACTION = 1.5  # a parameter that stays below this might be a fill factor


def rewritten(study: Study, rewrite: Callable[[str, Role], Any]) -> dict[str, Any]:
    """The study's cell, light and materials, with `rewrite(text, role)` for each expression."""

    def visit(value: Any, role: Role) -> Any:
        if isinstance(value, list | tuple):
            return [visit(item, role) for item in value]
        if isinstance(value, dict):
            return {
                key: item
                if key in ("type", "material", "file")
                else visit(item, _ROLES.get(key, "size"))
                for key, item in value.items()
            }
        return rewrite(str(value).strip(), role)

    def visit_keys(part: dict[str, Any], role: Role, *keys: str) -> None:
        part |= {key: visit(part[key], role) for key in keys if isinstance(part[key], str)}

    sections = study.spec.model_dump(include={"cell", "light", "materials"})
    cell = sections["cell"]
    cell["period"] = visit(cell["period"], "period")
    for layer in cell["layers"]:
        visit_keys(layer, "thickness", "thickness")
        visit_keys(layer, "angle", "sidewall")
        layer["shapes"] = visit(layer["shapes"], "size")
    if cell["substrate"]:
        visit_keys(cell["substrate"], "thickness", "thickness")
    visit_keys(sections["light"], "angle", "angle", "azimuth")
    for material in sections["materials"].values():
        visit_keys(material, "angle", "angle")
        for axis in material["principal"] or [material]:
            visit_keys(axis, "index", "n", "k", "permittivity", "loss_tangent")
    return sections


def expressions(study: Study, *roles: Role) -> list[str]:
    """The study's expressions that have one of these roles."""
    found: list[str] = []
    rewritten(study, lambda text, role: found.append(text) if role in roles else None)
    return found


def names_in(texts: list[str]) -> set[str]:
    """The names that these expressions use."""
    nodes = (node for text in texts for node in ast.walk(parse(text)))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def dimension_of(study: Study, name: str) -> Dimension:
    """The parameter's stated or inferred dimension. It is refused where the cell leaves it open."""
    if found := _Inference(study).run().get(name):
        return found
    everything = expressions(study, *LATERAL, "thickness", "angle", "index")
    uses = [text for text in everything if name in names_in([text])]
    raise study.refusal(
        f"the cell uses {name} in {', '.join(f'`{text}`' for text in dict.fromkeys(uses))}, which "
        f"does not show whether it is a length, an angle or a plain number. Say so in the study "
        f"file, by adding `dimension: length`, `angle` or `number` to parameters.{name}"
    )


def unit_of(study: Study, name: str) -> str | None:
    """The parameter's unit: the study's, "degree" or "1". It is None, not a guess, if unclear."""
    dimension = _Inference(study).run().get(name)
    return dimension and {"length": study.spec.unit, "angle": "degree", "number": "1"}[dimension]


class _Inference:
    """Carries the known dimension of each key down its expression, to the parameters in it."""

    def __init__(self, study: Study) -> None:
        self.parameters = study.spec.parameters
        lengths, angles = expressions(study, *LATERAL, "thickness"), expressions(study, "angle")
        self.slots: list[tuple[ast.expr, Dimension]] = [(parse(t), "length") for t in lengths]
        self.slots += [(parse(text), "angle") for text in angles]
        self.known: dict[str, Dimension | None] = {
            name: stated
            for name, parameter in self.parameters.items()
            if (stated := parameter.dimension)
        }
        points = sample(study.space, 8)
        self.probes = [Evaluator(next(study.space.sites(point))) for point in points]
        self.periods = [self.probes[0](text, "cell.period") for text in study.spec.cell.period]

    def run(self) -> dict[str, Dimension | None]:
        """Infer all dimensions, from the surest evidence first: sums, products, then constants."""
        depth = 0
        while depth < 3:
            evidence = defaultdict(set)
            for node, wanted in self.slots:
                for name, dimension in self._implied(node, wanted, depth):
                    if name in self.parameters and name not in self.known:
                        evidence[name].add(dimension)
            self.known |= {n: d.pop() if len(d) == 1 else None for n, d in evidence.items()}
            depth = 1 if evidence else depth + 1
        # A parameter that only sets a material, or chooses between formulas, is a plain number.
        drawn = {name for node, _ in self.slots for name in _quantities(node)}
        for name in self.parameters.keys() - drawn:
            self.known.setdefault(name, "number")
        return self.known

    def _implied(
        self, node: ast.expr, wanted: Dimension, depth: int
    ) -> Iterator[tuple[str, Dimension]]:
        """Yield the dimensions that the names in `node` must have, if it has the `wanted` one."""
        parts: list[tuple[ast.expr, Dimension]] = [(term, wanted) for term in _terms(node)]
        match node:
            case ast.Name(name):
                yield name, wanted
            case ast.Call(ast.Name(function), arguments) if depth and function in _OF_ANGLES:
                parts = [(arguments[0], "angle")]
            case ast.BinOp(op=ast.Mult() | ast.Div()) if depth:
                parts = self._factors_implied(node, wanted, guess=depth > 1)
            case ast.Call(args=[inner]) | ast.BinOp(inner, ast.Pow()) if depth and not parts:
                parts = [(inner, wanted)] if wanted == "number" else []
        for part, dimension in parts:
            yield from self._implied(part, dimension, depth)

    def _factors_implied(
        self, node: ast.expr, wanted: Dimension, *, guess: bool
    ) -> list[tuple[ast.expr, Dimension]]:
        """The dimensions of a product's factors. With `guess`, its constants count as evidence."""
        factors = list(_factors(node))
        varying = [(f, power) for f, power in factors if self.parameters.keys() & _quantities(f)]
        known = [(f, power, self._dimension(f)) for f, power in varying]
        unknown = [(f, power) for f, power, dimension in known if dimension is None]
        parts: list[tuple[ast.expr, Dimension]] = [(f, d) for f, _, d in known if d]
        lengths = sum(power for _, power, dimension in known if dimension == "length")
        if len(unknown) != 1:
            return parts
        factor, power = unknown[0]
        if wanted == "length" and lengths == 1:
            return [*parts, (factor, "number")]
        if not guess or lengths or power < 0:
            return parts
        if wanted != "length":
            return [*parts, (factor, wanted)]
        constants = [(self._largest(f), p) for f, p in factors if (f, p) not in varying]
        guessed = self._beside_constants(self._largest(factor), constants)
        return [*parts, (factor, guessed)] if guessed else parts

    def _beside_constants(
        self, size: float, constants: list[tuple[float, int]]
    ) -> Dimension | None:
        """Tell `2 * radius` from `400 * fill`: the factors' sizes show which is the length."""
        product = math.prod(value**power for value, power in constants if value)
        unusual = [v for v, power in constants if power > 0 and v not in _USUAL_FACTORS]
        halves = [period / 2 for period in self.periods]
        if product > LARGEST_FACTOR or _among(unusual, [*self.periods, *halves]):
            return "number"
        may_be_length = min(self.periods) / 50 <= product <= max(self.periods)
        multipliers = [value for value, power in constants if power > 0]
        doubtful = (unusual and may_be_length) or _among(multipliers, self.periods)
        return None if doubtful and size <= LARGEST_FRACTION else "length"

    def _dimension(self, node: ast.expr) -> Dimension | None:
        """The dimension that `node` has, as far as is known yet."""
        match node:
            case ast.Name(name):
                return self.known.get(name)
            case ast.Compare() | ast.Call(ast.Name("sin" | "cos" | "tan" | "exp" | "log")):
                return "number"
            case ast.Call(ast.Name("sqrt"), [inner]) | ast.BinOp(inner, ast.Pow()):
                return "number" if self._dimension(inner) == "number" else None
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                each = [(self._dimension(factor), power) for factor, power in _factors(node)]
                return "length" if sum(p for d, p in each if d == "length") == 1 else None
        return next(filter(None, map(self._dimension, _terms(node))), None)

    def _largest(self, node: ast.expr) -> float:
        """The largest modulus that `node` has at the probed points."""
        try:
            return float(np.max([abs(probe(ast.unparse(node), "cell")) for probe in self.probes]))
        except StudyError:  # it is part of a shape that exists only where it can be evaluated
            return 0.0


def _among(values: list[float], others: list[float]) -> bool:
    return any(math.isclose(value, other) for value in values for other in others)


def _terms(node: ast.expr) -> list[ast.expr]:
    """The parts of `node` that have the same dimension as the whole."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mod(), right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.UnaryOp(ast.UAdd() | ast.USub(), inner) | ast.Call(ast.Name("round"), [inner, *_]):
            return [inner]
        case ast.Call(ast.Name(function), arguments) if function in _KEEP_DIMENSION:
            return arguments
    return []


def _factors(node: ast.expr, power: int = 1) -> Iterator[tuple[ast.expr, int]]:
    """The factors of a product, with the power −1 for those that divide."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        yield from _factors(node.left, power)
        yield from _factors(node.right, power if isinstance(node.op, ast.Mult) else -power)
    else:
        yield node, power


def _quantities(node: ast.AST) -> set[str]:
    """The names whose values go into `node`, other than through a condition."""
    if isinstance(node, ast.Name):
        return {node.id}
    children = (
        [node.body, node.orelse] if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)
    )
    return set() if isinstance(node, ast.Compare) else set().union(*map(_quantities, children))

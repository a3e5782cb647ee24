"""Stretches a study's cell in its plane, and leaves its thicknesses, materials and light alone."""

import ast
from copy import deepcopy
from dataclasses import replace

import numpy as np

from metafarm.study.dimensions import (
    LATERAL,
    Role,
    dimension_of,
    expressions,
    names_in,
    rewritten,
)
from metafarm.study.expressions import Evaluator, parse
from metafarm.study.study import Study


def scaled_laterally(study: Study, scale: float) -> Study:
    """The study with its period, and every size and position in the plane, multiplied by `scale`.

    The ranges of lateral lengths are multiplied too, so those parameters still hold true lengths.
    Angles and plain numbers keep their ranges. The constraints allow the same structures, scaled.
    """
    used = names_in(expressions(study, *LATERAL))
    lengths = {n for n in used & study.spec.parameters.keys() if dimension_of(study, n) == "length"}

    def rewrite(text: str, role: Role) -> str:
        if role in LATERAL and text in lengths:
            return text
        if role in LATERAL and not names_in([text]):
            return f"{scale * Evaluator({})(text, 'cell'):.14g}"
        original = _unscaled(text, lengths, scale, rounded=role == "condition")
        return f"{scale!r} * ({original})" if role in LATERAL else original

    parameters = {name: p.model_dump() for name, p in study.spec.parameters.items()}
    for parameter in (parameters[name] for name in lengths):
        for key in ("min", "max", "step", "values"):
            if parameter[key] is not None:
                parameter[key] = np.multiply(parameter[key], scale).tolist()
    scaled = study.varied(
        parameters=parameters,
        **rewritten(study, rewrite),
        constraints=[rewrite(text, "condition") for text in study.spec.constraints],
    )
    envelope = study.envelope
    assert envelope
    period = (scale * envelope.period[0], scale * envelope.period[1])
    envelope = replace(envelope, period=period, feature=scale * envelope.feature)
    return replace(scaled, envelope=envelope)


def _unscaled(text: str, lengths: set[str], scale: float, *, rounded: bool) -> str:
    """The expression with each of the lengths divided by `scale`, which gives its old value."""
    # Rounding keeps a condition such as `width == 100` true.
    template = "round({} / {!r}, 8)" if rounded else "{} / {!r}"

    class Divide(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return parse(template.format(node.id, scale)) if node.id in lengths else node

    return ast.unparse(Divide().visit(deepcopy(parse(text))))  # `parse` shares its trees

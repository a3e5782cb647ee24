"""The study file's JSON Schema, for editors. It describes the file as it is written."""

from typing import Any, get_args

from metafarm.scene.shapes import Shape
from metafarm.study.spec import PER_AXIS, Band, StudySpec

EXPRESSION = {"type": ["number", "string"]}


def study_schema() -> dict[str, Any]:
    schema = StudySpec.model_json_schema()
    kinds = schema["$defs"]
    shared = {"material": {"type": "string"}, "when": EXPRESSION}
    shapes = [_as_expressions(kind.model_json_schema()) for kind in get_args(get_args(Shape)[0])]
    mask = {"type": {"const": "mask"}, "file": {"type": "string"}}
    shapes.append({"properties": mask, "required": ["file"], "additionalProperties": False})
    for shape in shapes:
        kinds |= shape.pop("$defs", {})
        shape["properties"] |= shared
        shape["required"] = [*shape.get("required", ()), "type", "material"]
    layer, light = (kinds[name]["properties"] for name in ("LayerSpec", "LightSpec"))
    layer |= {"thickness": EXPRESSION, "shapes": {"type": "array", "items": {"anyOf": shapes}}}
    cell, material = (kinds[name]["properties"] for name in ("CellSpec", "MaterialSpec"))
    cell["period"] = {"anyOf": [EXPRESSION, _list_of(2, EXPRESSION)]}
    kinds["SubstrateSpec"]["properties"]["thickness"] = EXPRESSION
    for name in PER_AXIS:
        material[name]["anyOf"].append(_list_of(3, EXPRESSION))
    for name in ("wavelengths", "frequencies_ghz"):
        light[name]["anyOf"] += [Band.model_json_schema(), {"type": "number"}]
    light["polarizations"] = {"anyOf": [light["polarizations"], {"enum": ["x", "y", "both"]}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def _list_of(count: int, item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": count, "maxItems": count}


def _as_expressions(part: Any) -> Any:
    """A part of a schema, changed so that an expression may stand wherever a number may."""
    if isinstance(part, list):
        return [*map(_as_expressions, part)]
    if not isinstance(part, dict):
        return part
    own = {key: _as_expressions(value) for key, value in part.items()}
    return own | EXPRESSION if own.get("type") == "number" else own

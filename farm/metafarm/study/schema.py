"""The study file's JSON Schema, for editors. It describes the file as it is written."""

from typing import Any, get_args

from metafarm.scene.shapes import Shape
from metafarm.study.spec import Band, StudySpec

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
    kinds["CellSpec"]["properties"]["period"]["prefixItems"] = [EXPRESSION] * 2
    for name in ("wavelengths", "frequencies_ghz"):
        light[name]["anyOf"] += [Band.model_json_schema(), {"type": "number"}]
    light["polarizations"] = {"anyOf": [light["polarizations"], {"enum": ["x", "y", "both"]}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def _as_expressions(part: Any) -> Any:
    if isinstance(part, list):
        return [*map(_as_expressions, part)]
    if not isinstance(part, dict):
        return part
    own = {key: _as_expressions(value) for key, value in part.items()}
    return own | EXPRESSION if own.get("type") == "number" else own

"""The settings that `tune` varies, each named by a dotted key such as `stages.0.batch`."""

from collections.abc import Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from metafarm.errors import InputError, StudyError
from metafarm.study.messages import explain, suggestion
from metafarm.study.yamlfile import read_yaml
from metafarm_training.recipes.recipe import Recipe

FIXED = ("validation", "outputs", "symmetry")  # these would change the rows that judge a trial


def default_space(recipe: Recipe) -> dict[str, Any]:
    """Return ranges around the recipe's learning rates, batches, weight decays and size."""
    space: dict[str, Any] = {}
    for at, stage in enumerate(recipe.stages):
        rate = stage.learning_rate
        space[f"stages.{at}.learning_rate"] = {"min": rate / 5, "max": rate * 5}
        space[f"stages.{at}.batch"] = [-(-stage.batch // 2), stage.batch, 2 * stage.batch]
        space[f"stages.{at}.weight_decay"] = sorted({stage.weight_decay, 0.0, 0.01, 0.1})
    if width := recipe.model.get("width"):
        space["model.width"] = [-(-width // 2), width, min(4096, 2 * width)]
    if depth := recipe.model.get("depth"):
        space["model.depth"] = sorted({max(1, depth - 1), depth, min(32, depth + 1)})
    return space


def read_space(
    source: Mapping[str, Any] | str | PathLike[str], settings: dict[str, Any]
) -> Mapping[str, Any]:
    """Read a user's search space, and check that the recipe accepts each of its values."""
    try:
        space = source if isinstance(source, Mapping) else read_yaml(Path(source))
    except StudyError as error:
        raise InputError(f"{source}: {error}") from None
    if not isinstance(space, Mapping) or not space:
        raise InputError(
            "A search space is `setting: [choices]` or `setting: {min, max}`, a line each."
        )
    checked = {}
    for key, values in space.items():
        if key in FIXED:
            raise InputError(f"{key} cannot be searched: trials must be judged on the same rows.")
        is_range = isinstance(values, Mapping) and set(values) == {"min", "max"}
        if not (is_range or (isinstance(values, list) and values)):
            raise InputError(f"{key}: give a list of choices, or a range as {{min, max}}.")
        # The recipe checks and converts each value. YAML alone would read 1e-3 as text.
        tried = [values["min"], values["max"]] if is_range else values
        dumps = [with_settings(settings, {key: value}).model_dump(mode="json") for value in tried]
        found = [setting(dump, key) for dump in dumps]
        if is_range and not (
            all(isinstance(v, int | float) for v in found) and 0 < found[0] < found[1]
        ):
            raise InputError(f"{key}: a range needs 0 < min < max.")
        checked[key] = {"min": found[0], "max": found[1]} if is_range else found
    return checked


def setting(settings: dict[str, Any], key: str) -> Any:
    """Return the value of a dotted key in a recipe's settings."""
    container, last = _place(settings, key)
    return container[last]


def _place(settings: Any, key: str) -> tuple[Any, Any]:
    """Return the list or dictionary that holds a dotted key, and the key's last part."""
    *path, _ = parts = [int(part) if part.isdecimal() else part for part in str(key).split(".")]
    for depth, part in enumerate(parts):
        known = range(len(settings)) if isinstance(settings, list) else settings
        known = known if isinstance(known, range | dict) else ()
        if part not in known:
            raise InputError(f"The recipe has no {key}. {suggestion(str(part), map(str, known))}")
        settings = settings[part] if depth < len(path) else settings
    return settings, parts[-1]


def with_settings(settings: dict[str, Any], changes: Mapping[str, Any]) -> Recipe:
    """Return the recipe that has these settings, with some dotted keys changed."""
    settings = deepcopy(settings)
    for key, value in changes.items():
        place, last = _place(settings, key)
        place[last] = value
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"The search space gives a bad recipe: {explain(error)}") from None

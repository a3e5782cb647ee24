"""A recipe says which network to train, and in what stages."""

import math
from functools import cache
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, Self

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from metafarm.common.strict import Spec
from metafarm.errors import InputError, StudyError
from metafarm.study import Study
from metafarm.study.messages import explain, suggestion
from metafarm.study.yamlfile import read_yaml
from metafarm_training import networks
from metafarm_training.networks import Network
from metafarm_training.networks.inverse_inputs import HUBER_DELTA, InverseInputs
from metafarm_training.papers import baselines
from metafarm_training.recipes.choice import variant_for

ARCHITECTURES = networks.ARCHITECTURES | baselines.ARCHITECTURES
BUILT_IN_FOLDERS = (Path(__file__).parent, baselines.RECIPES)
DEFAULT_RECIPE = "default"
ADAPTIVE = (DEFAULT_RECIPE, "quick", "inverse")  # families whose recipe is chosen to suit the study


class ShapeLoss(Spec):
    """An extra loss on the differences between neighbouring wavelengths, with a rising weight."""

    weight: PositiveFloat
    warmup: NonNegativeFloat = 0.0  # epochs with no shape loss, before the ramp
    ramp: NonNegativeFloat = 0.0  # epochs over which the weight rises to its full value
    curve: Literal["linear", "cosine", "quadratic"] = "linear"

    def weight_at(self, epoch: float) -> float:
        if epoch >= self.warmup + self.ramp:
            return self.weight
        share = max(0.0, epoch - self.warmup) / (self.ramp or 1)
        cosine = (1 - math.cos(math.pi * share)) / 2
        return self.weight * {"linear": share, "cosine": cosine, "quadratic": share**2}[self.curve]


class Stage(Spec):
    """A run of training steps with one optimiser, schedule and loss."""

    steps: NonNegativeInt = 0
    epochs: NonNegativeFloat = 0.0  # the stage lasts for the longer of `steps` and `epochs`
    max_steps: PositiveInt = 10_000_000  # limits the steps that `epochs` may ask for
    # This lowers `steps` for a small dataset. A model's stored recipe has only the lowered `steps`.
    steps_per_row: PositiveFloat | None = Field(None, exclude_if=lambda value: value is None)
    batch: PositiveInt  # rows in each step, over all workers
    learning_rate: PositiveFloat
    optimizer: Literal["adam", "adadelta", "soap"] = "adam"
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat | None = None  # the gradient's norm is clipped to this
    schedule: Literal["decay", "constant"] = "decay"
    halve_after: PositiveInt | None = None  # halve the rate after this many epochs with no gain
    stop_after: PositiveInt | None = None  # stop after this many, and keep the best weights
    loss: Literal["mse", "mae", "huber"] = "mse"
    delta: PositiveFloat = HUBER_DELTA  # where the Huber loss turns from quadratic to linear
    shape: ShapeLoss | None = None
    trains: str | None = None  # the one part of the network to train; the rest is frozen

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if not self.steps and not self.epochs:
            raise ValueError("needs `steps` or `epochs`")
        return self

    def length(self, steps_per_epoch: int) -> int:
        """Return the number of steps in the stage."""
        return max(self.steps, min(self.max_steps, math.ceil(self.epochs * steps_per_epoch)))

    def sized(self, rows: int) -> Self:
        """Return the stage with `steps_per_row` applied to a dataset of this many rows."""
        if self.steps_per_row is None:
            return self
        steps = min(self.steps, math.ceil(self.steps_per_row * rows))
        return self.model_copy(update={"steps": steps, "steps_per_row": None})

    def scaled(self, effort: float) -> Self:
        """Return the stage with its steps and epochs multiplied by `effort`."""
        changes: dict[str, Any] = {
            n: math.ceil(effort * getattr(self, n)) for n in ("steps", "max_steps")
        }
        changes["steps_per_row"] = self.steps_per_row and effort * self.steps_per_row
        # The validation loss is noisy, so the patience is never scaled below a few epochs.
        for name, fewest in (("halve_after", 4), ("stop_after", 10)):
            if value := getattr(self, name):
                changes[name] = max(min(value, fewest), math.ceil(effort * value))
        if self.shape:
            spans = {"warmup": effort * self.shape.warmup, "ramp": effort * self.shape.ramp}
            changes["shape"] = self.shape.model_copy(update=spans)
        return self.model_copy(update=changes | {"epochs": effort * self.epochs})


class Recipe(Spec):
    """The content of a recipe file. docs/training.md explains every key."""

    model: dict[str, Any]  # `architecture`, and that architecture's own settings
    stages: tuple[Stage, ...] = Field(min_length=1, max_length=20)
    members: int = Field(1, ge=1, le=64)
    outputs: tuple[str, ...] | None = None  # the columns to learn; by default all of them
    inverse: InverseInputs | None = (
        None  # if given, the model proposes structures for this response
    )
    validation: float = Field(0.1, gt=0, le=0.5)  # the share of structures that is held out
    symmetry: Literal["exact", "augment", "none"] = "exact"
    precision: Literal["single", "mixed"] = "single"
    memory_mb: PositiveFloat | None = None  # for the rows in memory; a larger dataset is streamed
    checkpoint_seconds: PositiveFloat = 10.0

    @model_validator(mode="after")
    def _suits_its_architecture(self) -> Self:
        name = self.model.get("architecture")
        if not isinstance(name, str) or name not in ARCHITECTURES:
            remedy = suggestion(str(name), ARCHITECTURES).rstrip(".")
            raise ValueError(f"there is no model.architecture {name!r}. {remedy}")
        kind = self.kind
        # The defaults are written out, so that a stored model does not change when one does.
        self.model.update(self._settings().model_dump(mode="json"))
        if self.members > 1 and not kind.ensemble:
            raise ValueError(f"{name} is a single network, so `members` must be 1")
        if kind.inverts and not self.inverse:
            raise ValueError(f"{name} needs `inverse`, the response that it is given")
        for stage in self.stages:
            if stage.shape and not kind.pointwise:
                raise ValueError(f"{name} is not trained on spectra, so it takes no `shape` loss")
            if stage.trains and stage.trains not in kind.parts:
                remedy = suggestion(stage.trains, kind.parts).rstrip(".")
                raise ValueError(f"{name} has no part {stage.trains!r} to train. {remedy}")
        return self

    @property
    def kind(self) -> type[Network]:
        """The class of the recipe's network."""
        return resolve_name(ARCHITECTURES[self.model["architecture"]])

    @property
    def needs_start(self) -> bool:
        """Whether the first stage trains only a part, which needs trained weights for the rest."""
        return self.stages[0].trains in self.kind.needs_start

    def _settings(self) -> Spec:
        given = {key: value for key, value in self.model.items() if key != "architecture"}
        try:
            return self.kind.Settings.model_validate(given)
        except ValidationError as error:
            raise ValueError(str(explain(error, "model")).rstrip(".")) from None

    def build(self, study: Study) -> Network:
        """Return an untrained network for the study, or raise an error if it does not suit."""
        if self.inverse:
            self.inverse.read(study, torch.ones(study.output_count))
        given = [self.inverse] * self.kind.inverts
        return self.kind(self._settings(), study, self.members, *given)

    def sized(self, rows: int) -> Self:
        """Return the recipe with the steps that it takes on this many rows, drafts included."""
        return self.model_copy(update={"stages": tuple(s.sized(rows) for s in self.stages)})

    def scaled(self, effort: float) -> Self:
        """Return the recipe with every count of steps and epochs multiplied by `effort`."""
        return self.model_copy(update={"stages": tuple(s.scaled(effort) for s in self.stages)})


RecipeSource = Recipe | str | PathLike[str]


@cache
def built_in_recipes() -> dict[str, dict[str, Any]]:
    """Return the content of every built-in recipe, by `family/name`. Each file is a family."""
    files = sorted(file for folder in BUILT_IN_FOLDERS for file in folder.glob("*.yaml"))
    return {f"{f.stem}/{name}": data for f in files for name, data in read_yaml(f).items()}


def family(name: str) -> list[str]:
    """Return the full names of a family's recipes, or none if there is no such family."""
    return [full for full in built_in_recipes() if full.startswith(f"{name}/")]


def load_recipe(source: RecipeSource, study: Study) -> Recipe:
    """Load a recipe from a YAML file, or by a built-in recipe's name.

    An `ADAPTIVE` family's name stands for its recipe that suits the study, and any other family's
    name for its first recipe.
    """
    if isinstance(source, Recipe):
        return source
    name, known = _full_name(str(source), study), built_in_recipes()
    if name not in known and not Path(source).is_file():
        remedy = suggestion(name, [*ADAPTIVE, *known], "a YAML file or a built-in recipe")
        raise InputError(f"There is no recipe {source}. {remedy}")
    try:
        return Recipe.model_validate(_on_base(known.get(name) or read_yaml(Path(source)), study))
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error)}") from None
    except StudyError as error:
        raise InputError(f"{source}: {error}") from None


def _full_name(name: str, study: Study) -> str:
    return f"{name}/{variant_for(study)}" if name in ADAPTIVE else (family(name) or [name])[0]


def _on_base(data: Any, study: Study) -> Any:
    """Fill in the keys that a recipe leaves out from the recipe that its `base` names."""
    if not isinstance(data, dict) or "base" not in data:
        return data
    name, known = _full_name(str(data["base"]), study), built_in_recipes()
    if name not in known:
        raise StudyError(f"base: there is no built-in recipe {name}. {suggestion(name, known)}")
    return _on_base(known[name], study) | {k: v for k, v in data.items() if k != "base"}

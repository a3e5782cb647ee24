"""`Model`, the base of surrogates and inverse models, and how it is saved and read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import safetensors.torch
import torch

from metafarm.common.arrays import Flags, Real
from metafarm.common.storage import Content, Folder, Location
from metafarm.dataset.schema import Header, differences
from metafarm.errors import DatasetError
from metafarm.formats.model import MODEL, ModelRecord, find_model, weights_name
from metafarm.study import Study
from metafarm.study.symmetric_copies import Twin, find_twins
from metafarm_training.data.examples import Rows, structure_keys
from metafarm_training.networks import Network
from metafarm_training.networks.weights import State, pack
from metafarm_training.recipes.recipe import Recipe

MEASURED = "measured."  # in the weights file, the prefix of the tensors in `Model.measured`
Kind = TypeVar("Kind", bound="Model")


@dataclass(frozen=True)
class Model:
    """A trained network, with the study and the recipe that it belongs to.

    Attributes:
        header: The study, solver and accuracy of the rows that the model learnt from.
        recipe: The recipe that it was trained with.
        network: The torch module.
        bounds: The lowest and the highest trained value of each parameter, in the study's units,
            shape (2, parameters).
        provenance: How it was made, such as `datasets`, `rows`, `seed`, `training_seconds` and
            `validation_mse`. `job` is a hash that identifies the fit.
        measured: Tensors that are stored beside the weights: the calibration of the uncertainty,
            and a key for each structure that the model has seen.
    """

    header: Header
    recipe: Recipe
    network: Network
    bounds: Real
    provenance: dict[str, Any]
    measured: State

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.study.name}, from {self.provenance['rows']:,} rows>"
        )

    @property
    def study(self) -> Study:
        """The study that the model was trained on, with the outputs that it learnt."""
        return self.header.study

    @classmethod
    def assemble(
        cls,
        header: Header,
        recipe: Recipe,
        weights: bytes,
        bounds: Real,
        provenance: dict[str, Any],
    ) -> Self:
        """Build a model from its stored parts.

        Args:
            header: The study, solver and accuracy of the training rows.
            recipe: The recipe, which describes the network.
            weights: The content of a safetensors file.
            bounds: The trained range of each parameter, shape (2, parameters).
            provenance: How the model was made.

        Returns:
            The model, ready to predict.
        """
        state = safetensors.torch.load(weights)
        names = [name for name in state if name.startswith(MEASURED)]
        measured = {name.removeprefix(MEASURED): state.pop(name) for name in names}
        with torch.random.fork_rng(devices=[]):
            network = recipe.build(header.study)
        network.load_state_dict(state)
        network.requires_grad_(False).eval()
        return cls(header, recipe, network, bounds, provenance, measured)

    def as_kind(self, kind: type[Kind]) -> Kind:
        """View the same network as another class of model.

        Args:
            kind: `Surrogate` or `Inverse`.

        Returns:
            An instance of that class, which shares this model's weights.
        """
        return kind(*(getattr(self, item.name) for item in fields(self)))

    def validated(self, rows: Rows) -> Self:
        """Measure the model's error on rows that it was not fitted to.

        Args:
            rows: The points, shape (rows, parameters), and their true outputs, shape (rows,
                values).

        Returns:
            The model with `validation_mse` in its provenance.
        """
        raise NotImplementedError

    def with_seen_points(self, points: Real, fitted: int, start: Model | None) -> Self:
        """Record which structures the model has seen, so that it is never tested on them.

        Args:
            points: The training rows and then the validation rows, shape (rows, parameters).
            fitted: The number of training rows.
            start: The model whose weights this one began from, if any. What that saw counts too.

        Returns:
            The model with the structures' keys in `measured`.
        """
        keys = self._keys(points)
        noted = {"seen": keys, "fitted": keys[:fitted]}
        if start and not any(study_differences(start.study, self.study)):
            noted = {name: torch.cat([own, start.measured[name]]) for name, own in noted.items()}
        return replace(self, measured=self.measured | {n: k.unique() for n, k in noted.items()})

    def has_seen(self, points: Real, how: str = "seen") -> Flags:
        """Say which structures the model has seen, either as they are or as a symmetric copy.

        Args:
            points: Parameter values in the study's units, shape (rows, parameters).
            how: `seen` counts training and validation rows, and `fitted` only training rows.

        Returns:
            Booleans, shape (rows,).
        """
        return torch.isin(self._keys(points), self.measured[how]).numpy()

    def require_study(self, study: Study) -> None:
        """Raise a `DatasetError` unless the model was trained on this study.

        Args:
            study: The study to compare with. It may keep other output columns.
        """
        for found in study_differences(self.study, study):
            raise DatasetError(f"The model is of another study: {found}.")

    @cached_property
    def twins(self) -> list[Twin]:
        """The study's symmetries, each of which maps a structure to a symmetric copy."""
        return find_twins(self.study)

    def _keys(self, points: Real) -> torch.Tensor:
        return torch.tensor(structure_keys(self.study, self.twins, points).view(np.int64))

    def weights(self) -> bytes:
        """Serialise the network's weights and the `measured` tensors.

        Returns:
            The content of a safetensors file.
        """
        extra = {MEASURED + name: value for name, value in self.measured.items()}
        return pack(self.network.state_dict() | extra)

    def save(self, folder: Folder, beside: Mapping[str, Content] | None = None) -> None:
        """Replace the model in a folder, and delete its old weights and checkpoints.

        Args:
            folder: The model's folder.
            beside: Further files to write together with the model, such as its training history, by
                name.
        """
        data = self.weights()
        record = ModelRecord(
            weights_name(data),
            self.recipe.model_dump(),
            self.bounds.tolist(),
            self.provenance,
            self.header.to_json(),
        )
        # model.json names its weights and is written last, so an interruption leaves the old model.
        with folder.replacing(
            stale=["weights-*.safetensors", "_checkpoint-*.safetensors"]
        ) as files:
            files |= {record.weights: data, **(beside or {}), MODEL: record.encoded()}


def study_differences(one: Study, other: Study) -> Iterator[str]:
    """Describe each difference between two studies, except in their output columns."""
    ours, theirs = (study.physics() | {"outputs": None} for study in (one, other))
    return differences(ours, theirs)


def read_model(location: Location) -> tuple[Header, Recipe, bytes, Real, dict[str, Any]]:
    """Read the arguments of `Model.assemble` from a model's folder, or its campaign's."""
    record = ModelRecord.load(folder := find_model(location))
    weights, bounds = record.read_weights(folder), np.array(record.bounds)
    return record.header, Recipe(**record.recipe), weights, bounds, record.provenance

"""A trained network with its study and provenance, and the folder that holds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import safetensors.torch
import torch

from metafarm.common.arrays import Flags, Real
from metafarm.common.errors import DatasetError
from metafarm.common.storage import Content, Folder, Location
from metafarm.dataset.schema import Header, differences
from metafarm.formats.model import MODEL, ModelRecord, find_model, weights_name
from metafarm.study import Study
from metafarm.study.symmetric_copies import Twin, find_twins
from metafarm_training.data.examples import Rows, families
from metafarm_training.networks import Network
from metafarm_training.networks.weights import State, pack
from metafarm_training.recipes.recipe import Recipe

MEASURED = "measured."  # before the names of tensors that are not the network's
Kind = TypeVar("Kind", bound="Model")


@dataclass(frozen=True)
class Model:
    """
    Attributes:
        header: The study, solver and accuracy of the rows that it learnt from.
        bounds: The lowest and highest value of each parameter that it has seen.
        measured: What it has learnt of its own errors.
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
        state = safetensors.torch.load(weights)
        names = [name for name in state if name.startswith(MEASURED)]
        measured = {name.removeprefix(MEASURED): state.pop(name) for name in names}
        with torch.random.fork_rng(devices=[]):
            network = recipe.build(header.study)
        network.load_state_dict(state)
        network.requires_grad_(False).eval()
        return cls(header, recipe, network, bounds, provenance, measured)

    def as_kind(self, kind: type[Kind]) -> Kind:
        return kind(*(getattr(self, item.name) for item in fields(self)))

    def validated(self, rows: Rows) -> Self:
        """The same model, with what rows that it has not seen say of its errors."""
        raise NotImplementedError

    def remembering(self, points: Real, fitted: int, start: Model | None) -> Self:
        """Note what it has seen, never to be tested on that. The `fitted` rows come first."""
        keys = self._keys(points)
        noted = {"seen": keys, "fitted": keys[:fitted]}
        if start and not any(study_differences(start.study, self.study)):
            noted = {name: torch.cat([own, start.measured[name]]) for name, own in noted.items()}
        return replace(self, measured=self.measured | {n: k.unique() for n, k in noted.items()})

    def has_seen(self, points: Real, how: str = "seen") -> Flags:
        return torch.isin(self._keys(points), self.measured[how]).numpy()

    def require_study(self, study: Study) -> None:
        for found in study_differences(self.study, study):
            raise DatasetError(f"The model is of another study: {found}.")

    @cached_property
    def twins(self) -> list[Twin]:
        return find_twins(self.study)

    def _keys(self, points: Real) -> torch.Tensor:
        return torch.tensor(families(self.study, self.twins, points).view(np.int64))

    def weights(self) -> bytes:
        extra = {MEASURED + name: value for name, value in self.measured.items()}
        return pack(self.network.state_dict() | extra)

    def save(self, folder: Folder, beside: Mapping[str, Content] | None = None) -> None:
        """Replace the model in `folder`, and delete its old weights and checkpoints.

        `beside` holds further files, such as the training history, to commit with the model.
        """
        data = self.weights()
        record = ModelRecord(
            weights_name(data),
            self.recipe.model_dump(),
            self.bounds.tolist(),
            self.provenance,
            self.header.to_json(),
        )
        # The metadata names its weights and comes last, so even a kill spares the old model.
        with folder.replacing(
            stale=["weights-*.safetensors", "_checkpoint-*.safetensors"]
        ) as files:
            files |= {record.weights: data, **(beside or {}), MODEL: record.encoded()}


def study_differences(one: Study, other: Study) -> Iterator[str]:
    """In anything but which columns they keep."""
    ours, theirs = (study.physics() | {"outputs": None} for study in (one, other))
    return differences(ours, theirs)


def read_model(location: Location) -> tuple[Header, Recipe, bytes, Real, dict[str, Any]]:
    """The arguments of `Model.assemble`, from a model's folder or that of its campaign."""
    record = ModelRecord.load(folder := find_model(location))
    weights, bounds = record.read_weights(folder), np.array(record.bounds)
    return record.header, Recipe(**record.recipe), weights, bounds, record.provenance

"""The interface that the training loop and the models expect of every network."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study


@dataclass(frozen=True)
class TrainingPosition:
    """How far a training stage has come. The default is its end, which validation uses."""

    part: str | None = None  # the part of the network that the stage trains; None is all of it
    step: int = 0
    progress: float = 1.0  # the share of the stage's steps that is done


class Network(nn.Module):
    """Maps points of shape (rows, parameters) to predictions of shape (members, rows, values).

    The last axis holds the study's outputs end to end. A subclass defines `Settings` and `outputs`,
    and may be trained on other targets than the spectra through `encode` and `errors`.
    """

    class Settings(Spec):
        """The keys that a recipe may give under `model`."""

    ensemble: ClassVar[bool] = False  # whether it can have several members
    pointwise: ClassVar[bool] = True  # whether `errors` has one value for each output value
    parts: ClassVar[tuple[str, ...]] = ()  # attributes that a stage may train alone
    needs_start: ClassVar[tuple[str, ...]] = ()  # parts that can be trained only on given weights
    inverts: ClassVar[bool] = False  # whether it goes from a response to the parameters
    takes_drafts: ClassVar[bool] = False  # whether it can also learn from draft simulations
    exportable: ClassVar[bool] = True  # whether torch alone can compute it from the parameters
    rows_at_once = 1024  # the batch size for prediction
    center: Tensor
    half_range: Tensor

    def __init__(self, settings: Any, study: Study, members: int) -> None:
        super().__init__()
        self.settings, self.study, self.members = settings, study, members
        low, high = study.space.bounds
        self.constant("center", (low + high) / 2)
        self.constant("half_range", np.where(high > low, (high - low) / 2, 1))

    def constant(self, name: str, values: Any) -> None:
        """Attach an array that follows from the study, and so is not saved with the weights."""
        self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def adapt(self, points: Tensor, values: Tensor) -> None:
        """Set the network's normalisation from a sample of the training rows."""

    def inputs(self, points: Tensor) -> Tensor:
        """Turn points into the network's input. By default each range is scaled to ±1."""
        return (points - self.center) / self.half_range

    def outputs(self, inputs: Tensor) -> Tensor:
        """Predict from the result of `inputs`, with shape (members, rows, values)."""
        raise NotImplementedError

    def forward(self, points: Tensor) -> Tensor:
        return self.outputs(self.inputs(points))

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's input and training target. This is done once, before training."""
        return self.inputs(points), values

    def errors(self, inputs: Tensor, targets: Tensor, position: TrainingPosition) -> Tensor:
        """Return the residuals that training drives to zero, as (members, rows, ...)."""
        return self.outputs(inputs) - targets

"""What the training loop and the surrogate ask of a network."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study


@dataclass(frozen=True)
class Moment:
    """Where training has come to. Validation is at the default: the end."""

    part: str | None = None  # that is being trained
    step: int = 0
    progress: float = 1.0


class Network(nn.Module):
    """Maps [row, parameter] points to [member, row, value]: the study's outputs end to end."""

    class Settings(Spec):
        pass

    ensemble: ClassVar[bool] = False  # it can have several members
    pointwise: ClassVar[bool] = True  # its errors are those of the outputs themselves
    parts: ClassVar[tuple[str, ...]] = ()  # attributes that a stage may train alone
    needs_start: ClassVar[tuple[str, ...]] = ()  # parts that cannot be trained first
    inverts: ClassVar[bool] = False  # it goes from a response to the parameters
    takes_drafts: ClassVar[bool] = False  # it learns from coarser runs too
    rows_at_once = 1024  # outside training
    center: Tensor
    half_range: Tensor

    def __init__(self, settings: Any, study: Study, members: int) -> None:
        super().__init__()
        self.settings, self.study, self.members = settings, study, members
        low, high = study.space.bounds
        self.constant("center", (low + high) / 2)
        self.constant("half_range", np.where(high > low, (high - low) / 2, 1))

    def constant(self, name: str, values: Any) -> None:
        """An array that follows from the study, and so is not stored."""
        self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def adapt(self, points: Tensor, values: Tensor) -> None:
        """Take any normalisation from a sample of the training rows."""

    def inputs(self, points: Tensor) -> Tensor:
        return (points - self.center) / self.half_range

    def outputs(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, points: Tensor) -> Tensor:
        return self.outputs(self.inputs(points))

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's input and target, worked out once."""
        return self.inputs(points), values

    def errors(self, inputs: Tensor, targets: Tensor, moment: Moment) -> Tensor:
        """What training drives to zero, as [member, row, ...]."""
        return self.outputs(inputs) - targets

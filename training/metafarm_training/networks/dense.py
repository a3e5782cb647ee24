"""A plain fully connected network from parameters to power spectra, and its building blocks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm.study.outputs import POWERS
from metafarm_training.networks.network import Network

Activation = Literal["relu", "silu", "leaky-relu"]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=32)]


def activation(name: Activation) -> nn.Module:
    return {"relu": nn.ReLU(), "silu": nn.SiLU(), "leaky-relu": nn.LeakyReLU(0.1)}[name]


def dense_layers(sizes: Sequence[int], name: Activation = "relu") -> nn.Sequential:
    """Build fully connected layers of these widths. The last one has no activation."""
    layers = [m for pair in pairwise(sizes) for m in (nn.Linear(*pair), activation(name))]
    return nn.Sequential(*layers[:-1])


def require_powers(study: Study) -> None:
    if any(output.quantity not in POWERS for output in study.outputs.values()):
        raise study.refusal(
            "this network predicts only powers: name them in the recipe's `outputs`"
        )


class Dense(Network):
    """One fully connected network, whose sigmoid keeps each power between 0 and 1."""

    class Settings(Spec):
        hidden: Widths = (400, 400, 400)
        activation: Activation = "relu"

    usual: Tensor  # the logit of the mean spectrum

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        require_powers(study)
        self.layers = self._layers(study.space.size, study.output_count)
        self.register_buffer("usual", torch.zeros(study.output_count))

    def adapt(self, points: Tensor, values: Tensor) -> None:
        """Offset the outputs so that training starts from the mean spectrum.

        From a start at 0.5, Adam would overshoot small powers and saturate the sigmoid.
        """
        if not self.usual.any():
            self.usual.copy_(values.mean(dim=0).logit(1e-3))

    def _layers(self, inputs: int, outputs: int) -> nn.Module:
        return dense_layers([inputs, *self.settings.hidden, outputs], self.settings.activation)

    def outputs(self, inputs: Tensor) -> Tensor:
        return (self.layers(inputs) + self.usual).sigmoid()[None]

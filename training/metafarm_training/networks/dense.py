"""Plain networks from parameters to power spectra, as the absorber paper has them."""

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
    """The last layer is linear."""
    layers = [m for pair in pairwise(sizes) for m in (nn.Linear(*pair), activation(name))]
    return nn.Sequential(*layers[:-1])


def require_powers(study: Study) -> None:
    if any(output.quantity not in POWERS for output in study.outputs.values()):
        raise study.refusal(
            "this network predicts only powers: name them in the recipe's `outputs`"
        )


class Dense(Network):
    class Settings(Spec):
        hidden: Widths = (400, 400, 400)
        activation: Activation = "relu"

    usual: Tensor

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        require_powers(study)
        self.layers = self._layers(study.space.size, study.output_count)
        self.register_buffer("usual", torch.zeros(study.output_count))

    def adapt(self, points: Tensor, values: Tensor) -> None:
        """Start from the mean. On its way down from a half, Adam would saturate the sigmoid."""
        if not self.usual.any():
            self.usual.copy_(values.mean(dim=0).logit(1e-3))

    def _layers(self, inputs: int, outputs: int) -> nn.Module:
        return dense_layers([inputs, *self.settings.hidden, outputs], self.settings.activation)

    def outputs(self, inputs: Tensor) -> Tensor:
        return (self.layers(inputs) + self.usual).sigmoid()[None]


class Conv1d(Dense):
    """Convolutions run along the list of parameters, before the dense layers."""

    class Settings(Dense.Settings):
        channels: Widths = (32, 64)

    def _layers(self, inputs: int, outputs: int) -> nn.Module:
        channels = [1, *self.settings.channels]
        layers: list[nn.Module] = [nn.Unflatten(1, (1, inputs))]
        for before, after in pairwise(channels):
            layers += [nn.Conv1d(before, after, 3, padding=1), activation(self.settings.activation)]
        return nn.Sequential(*layers, nn.Flatten(), super()._layers(channels[-1] * inputs, outputs))

"""The dual-band paper's networks, which predict a structure's parameters from its spectrum."""

from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm.study.symmetric_copies import find_cycles
from metafarm_training.networks.dense import dense_layers
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.networks.inverse_network import InverseNetwork
from metafarm_training.networks.network import TrainingPosition

WIDTH = 128


class SequenceNetwork(InverseNetwork):
    """A convolutional encoder of the spectrum, and then dense layers.

    The paper's own network, DAMR, is the `plain` encoder with `mixer` and `residual`. The other
    settings are its ablations.
    """

    class Settings(Spec):
        encoder: Literal["plain", "multi-scale", "resnet50"] = "plain"
        mixer: bool = True  # include the LSTM, the dynamic attention and the two mixers
        residual: bool = True
        samples: int = Field(1001, ge=200, le=10_000)  # the spectrum is resampled to this length

    rows_at_once = 256
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, settings: Settings, study: Study, members: int, response: InverseInputs
    ) -> None:
        super().__init__(settings, study, members, response)
        names, cycles = self.example.shape[1], find_cycles(study)
        self._cycles = np.flatnonzero(cycles).tolist()
        self.register_buffer("mean", torch.zeros(names, 1))
        self.register_buffer("deviation", torch.ones(names, 1))
        encoders = {"plain": _plain, "multi-scale": _multi_scale, "resnet50": _resnet50}
        self.encoder = encoders[settings.encoder](names)
        _, channels, length = self.encoder.eval()(torch.zeros(1, names, settings.samples)).shape
        self.block: nn.Module = nn.Identity()
        if settings.encoder == "plain":
            convolutions = [
                m for _ in range(2) for m in (nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.ReLU())
            ]
            block = nn.Sequential(*[_Mixer()] * settings.mixer, *convolutions)
            self.block = _Residual(block, nn.Identity()) if settings.residual else block
        # The paper's input and output widths do not match from layer to layer; these are outputs.
        self.dense = dense_layers([channels * length, 256, 64, 8, len(cycles) + len(self._cycles)])

    def adapt(self, points: Tensor, values: Tensor) -> None:
        wanted = self.response.read(self.study, values)
        self.mean.copy_(wanted.mean(dim=(0, 2))[:, None])
        self.deviation.copy_(wanted.std(dim=(0, 2))[:, None] + 1e-9)

    def _read(self, wanted: Tensor) -> Tensor:
        def stretched(x: Tensor) -> Tensor:
            return nn.functional.interpolate(
                x, self.settings.samples, mode="linear", align_corners=True
            )

        phases = bool(self.response.phases)
        dense = (
            stretched(wanted.sin()).atan2(stretched(wanted.cos())) if phases else stretched(wanted)
        )
        return self.dense(self.block(self.encoder((dense - self.mean) / self.deviation)).flatten(1))

    def _on_circles(self, scaled: Tensor) -> Tensor:
        """Replace each periodic parameter by its sine and cosine, as its ends are one structure."""
        turn = torch.pi * scaled[:, self._cycles]
        result = torch.cat([scaled, turn.cos()], dim=1)
        result[:, self._cycles] = turn.sin()
        return result

    def errors(self, inputs: Tensor, targets: Tensor, position: TrainingPosition) -> Tensor:
        return (self._read(inputs) - self._on_circles(targets))[None]

    def propose(self, wanted: Tensor) -> Tensor:
        scaled, cosines = self._read(wanted).split(
            [self.study.space.size, len(self._cycles)], dim=1
        )
        scaled = scaled.clone()
        scaled[:, self._cycles] = scaled[:, self._cycles].atan2(cosines) / torch.pi
        return scaled


class _Mixer(nn.Module):
    """An LSTM whose last state weights each position by attention, and then two perceptrons."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.mixers = nn.ModuleList(
            nn.Sequential(dense_layers([WIDTH] * 3), nn.ReLU()) for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.memory(x.mT)
        last = states[:, -1:]
        attention = (states @ self.query(last).mT / WIDTH**0.5).softmax(dim=1)
        attended = states.shape[1] * attention * states + last
        return torch.stack([mix(attended) for mix in self.mixers]).mean(dim=0).mT


class _Residual(nn.Module):
    """Adds the outputs of parallel paths."""

    def __init__(self, *paths: nn.Module) -> None:
        super().__init__()
        self.paths = nn.ModuleList(paths)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([path(x) for path in self.paths]).sum(dim=0)


class _MultiScale(nn.Module):
    """Parallel convolutions of four kernel sizes."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            nn.Conv1d(before, after // 4, k, 2, k // 2) for k in (3, 5, 7, 9)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([path(x) for path in self.paths], dim=1)


def _plain(names: int) -> nn.Module:
    pairs = pairwise([names, 32, 64, WIDTH])
    return nn.Sequential(
        *(m for p in pairs for m in (nn.Conv1d(*p, 3, 2), nn.MaxPool1d(2), nn.ReLU()))
    )


def _multi_scale(names: int) -> nn.Module:
    pairs = pairwise([names, 32, 64, WIDTH])
    return nn.Sequential(*(m for p in pairs for m in (_MultiScale(*p), nn.MaxPool1d(2), nn.ReLU())))


def _resnet50(names: int) -> nn.Module:
    def normed(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
        convolution = nn.Conv1d(before, after, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm1d(after))

    layers, before = [normed(names, 64, 7, 2), nn.ReLU(), nn.MaxPool1d(3, 2, 1)], 64
    for inner, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for at in range(count):
            stride, after = 2 if inner > 64 and not at else 1, 4 * inner
            path = nn.Sequential(
                *(normed(before, inner, 1), nn.ReLU()),
                *(normed(inner, inner, 3, stride), nn.ReLU()),
                normed(inner, after, 1),
            )
            skip = nn.Identity() if at else normed(before, after, 1, stride)
            layers, before = [*layers, _Residual(path, skip), nn.ReLU()], after
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1))

"""The convolutional network that the absorber paper compares its dense one with."""

from itertools import pairwise

from torch import nn

from metafarm_training.networks.dense import Dense, Widths, activation


class Conv1d(Dense):
    """A dense network that first runs convolutions along the list of parameters."""

    class Settings(Dense.Settings):
        channels: Widths = (32, 64)

    def _layers(self, inputs: int, outputs: int) -> nn.Module:
        channels = [1, *self.settings.channels]
        layers: list[nn.Module] = [nn.Unflatten(1, (1, inputs))]
        for before, after in pairwise(channels):
            layers += [nn.Conv1d(before, after, 3, padding=1), activation(self.settings.activation)]
        return nn.Sequential(*layers, nn.Flatten(), super()._layers(channels[-1] * inputs, outputs))

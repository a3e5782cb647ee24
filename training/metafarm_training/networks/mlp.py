"""Ensembles of multilayer perceptrons, evaluated together as batched matrix products."""

from itertools import pairwise

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm.study.symmetric_copies import find_cycles
from metafarm_training.networks.network import Network, TrainingPosition

# More predicted values than this in one batch overflow the CPU's cache, which is much slower.
CACHE_VALUES = 500_000
DRAFT_INPUT = 0.1  # the input that marks a draft; small, as its spectrum is nearly the same


class Size(Spec):
    """The width and the number of a perceptron's hidden layers."""

    width: PositiveInt = Field(64, le=4096)
    depth: PositiveInt = Field(4, le=32)
    sharpness: PositiveFloat = 1.0  # scales the first layer's initial weights, for finer detail


class Perceptrons(nn.Module):
    """An ensemble that maps (rows, inputs) to (members, rows, outputs).

    Each layer is one tensor of shape (members, inputs + 1, outputs), whose last row is the bias.
    """

    def __init__(self, members: int, inputs: int, size: Size, outputs: int) -> None:
        super().__init__()
        sizes = [inputs, *[size.width] * size.depth, outputs]
        layers = [torch.randn(members, a + 1, b) / a**0.5 for a, b in pairwise(sizes)]
        for layer in layers[1:]:
            layer[:, -1] = 0
        layers[0] *= size.sharpness
        layers[-1] *= 0.01
        self.layers = nn.ParameterList(layers)

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(len(self.layers[0]), *x.shape[-2:])
        for at, layer in enumerate(self.layers):
            weight, bias = layer.split([x.shape[-1], 1], dim=1)
            x = torch.baddbmm(bias, nn.functional.gelu(x) if at else x, weight)
        return x


class PerceptronEnsemble(Network):
    """The base of the ensembles that read the parameters, and can learn from drafts too."""

    ensemble, pointwise, takes_drafts = True, False, True

    def __init__(self, settings: Size, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        self.rows_at_once = min(
            self.rows_at_once, max(16, CACHE_VALUES // (members * study.output_count))
        )
        cycles = find_cycles(study)
        self._cycles, self._plain = (
            np.flatnonzero(cycles).tolist(),
            np.flatnonzero(~cycles).tolist(),
        )
        self.features = len(cycles) + len(self._cycles) + 1

    def inputs(self, points: Tensor) -> Tensor:
        """Scale the parameters, and give each periodic one as a cosine and a sine.

        The last input marks the drafts. They are the points with a 1 in an extra last column.
        """
        size = len(self.center)
        scaled, mark = super().inputs(points[:, :size]), points[:, size:].sum(dim=1, keepdim=True)
        turn = torch.pi * scaled[:, self._cycles]
        return torch.cat(
            [scaled[:, self._plain], turn.cos(), turn.sin(), DRAFT_INPUT * mark], dim=1
        )


class PrincipalComponents(PerceptronEnsemble):
    """Each member predicts the weights of the outputs' leading principal components."""

    class Settings(Size):
        components: PositiveInt = Field(48, le=4096)

    mean: Tensor
    basis: Tensor  # orthonormal rows, or zeros beyond the data's rank
    scale: Tensor  # the factor from each of the perceptrons' outputs to its component's weight

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        count = min(settings.components, study.output_count)
        self.perceptrons = Perceptrons(members, self.features, settings, count)
        self.register_buffer("mean", torch.zeros(study.output_count))
        self.register_buffer("basis", torch.zeros(count, study.output_count))
        self.register_buffer("scale", torch.ones(count))

    @torch.no_grad()
    def adapt(self, points: Tensor, values: Tensor) -> None:
        before, offset = self.scale[:, None] * self.basis, self.mean - values.mean(dim=0)
        self.mean.copy_(values.mean(dim=0))
        # There are usually fewer rows than values, and the transposed, tall matrix is faster.
        directions, sizes, _ = torch.linalg.svd((values - self.mean).T, full_matrices=False)
        count = min(len(self.basis), len(sizes))
        spread = nn.functional.pad(sizes[:count], (0, len(self.basis) - count))
        spread = spread / len(values) ** 0.5 + 1e-9
        self.basis.zero_()[:count] = directions.T[:count]
        # Whiten halfway, so that small components are learnt without amplifying their noise.
        self.scale.copy_((spread.clip(min=1e-4 * spread[0]) * spread[0]).sqrt())
        if before.any():  # convert trained weights to the new basis, keeping their predictions
            last, into = self.perceptrons.layers[-1], self.basis.T / self.scale
            last.copy_(last @ (before @ into))
            last[:, -1] += offset @ into

    def outputs(self, inputs: Tensor) -> Tensor:
        return (self.perceptrons(inputs) * self.scale) @ self.basis + self.mean

    def spread(self, points: Tensor) -> Tensor:
        """Return the members' root mean square deviation over the outputs, shape (rows,).

        The basis is orthonormal, so the components give it without expanding them into spectra.
        """
        weights = self.perceptrons(self.inputs(points)) * self.scale * self.basis.norm(dim=1)
        return (weights.var(dim=0, correction=0).sum(dim=1) / self.study.output_count).sqrt()

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.inputs(points), (values - self.mean) @ self.basis.T

    def errors(self, inputs: Tensor, targets: Tensor, position: TrainingPosition) -> Tensor:
        return (self.perceptrons(inputs) * self.scale - targets) / self.scale[0]

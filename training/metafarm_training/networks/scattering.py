"""A fully convolutional network that models multiple scattering between an array's sites.

Each site scatters the waves that reach it through a matrix T, which depends only on its own
parameters. One convolution G carries the scattered waves to the neighbours, and a few rounds of a =
T (incident + G a) solve for the amplitudes a. Every round shares T and G, so there are few weights
to learn. Moving or rotating a shape within its site only changes the basis: T = Sᵀ T₀ S, where S
depends on such parameters and T₀ on the rest.

The channels of a are grouped by how they transform under the site's mirrors and rotations, and
every weight is averaged over those symmetries. So the network obeys them exactly, and data for one
polarisation also trains the other.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from scipy.linalg import block_diag
from torch import Tensor, nn

from metafarm.common.arrays import Flags, Real
from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm.study.outputs import AXES
from metafarm_training.networks.mlp import Perceptrons, Size
from metafarm_training.networks.network import TrainingPosition
from metafarm_training.networks.sites import SiteNetwork, wrapped

GROWTH_SHARE = 0.3  # over this share of a first fit, the rounds are added one by one
SATURATION = 100.0  # a soft limit on a site's squared amplitudes, to keep early training finite


class MultipleScattering(SiteNetwork):
    """An ensemble with one learnt scattering model for each member and wavelength."""

    class Settings(Spec):
        dipoles: int = Field(5, ge=1, le=16)  # pairs of channels that rotate like a vector
        others: int = Field(1, ge=0, le=8)  # channels of each of four kinds that only change sign
        rounds: int = Field(8, ge=1, le=64)  # of scattering between the sites
        coupling: int = Field(2, ge=1, le=8)  # the distance in sites that one round covers
        readout: int = Field(4, ge=0, le=8)  # the distance from which sites add to a site's field
        features: int = Field(12, ge=2, le=64)  # learnt functions of the parameters in T₀
        placing: int = Field(4, ge=1, le=64)  # the same in S

    ensemble, pointwise = True, False
    tile = 128
    grown: Tensor  # the number of rounds that training has reached

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        matrices = np.array([matrix for matrix, _ in self.symmetries], float)
        self.constant("matrices", matrices)
        self.constant("actions", np.array([_action(matrix, settings) for matrix in matrices]))
        # Scaled parameters are centred, so reversing one changes its sign.
        moves = np.array(
            [np.diag(1 - 2 * m.reverse) @ np.eye(len(m.order))[m.order] for _, m in self.symmetries]
        )
        places = np.any([move.reverse for _, move in self.symmetries], axis=0)
        if self.swap:  # the weights for x light then hold for y light too
            self.known = list(AXES)
        self.register_buffer("grown", torch.ones(()))
        count = members * len(study.light.wavelengths)
        self.solvers = nn.ModuleList(_ArrayModel(settings, moves, places) for _ in range(count))

    @property
    def reach(self) -> int:
        return self.settings.rounds * self.settings.coupling + self.settings.readout

    def errors(self, inputs: Tensor, targets: Tensor, position: TrainingPosition) -> Tensor:
        """Return the size of the field's error at each site and wavelength."""
        if self.training:  # an untrained network would diverge if it ran all of its rounds
            self.grown.clamp_(min=1 + self.settings.rounds * position.progress / GROWTH_SHARE)
        errors = (self.outputs(inputs) - targets).unflatten(-1, (len(self.study.outputs), -1))
        return (errors.square().sum(dim=2) + 1e-12).sqrt()

    def fields(
        self, sites: Tensor, sources: Sequence[str], member: int, *, periodic: bool = True
    ) -> Tensor:
        count, rounds = len(self.study.light.wavelengths), self.settings.rounds
        rounds = min(int(self.grown), rounds) if self.training else rounds
        scaled, symmetry = (
            self.scaled(sites),
            (self.get_buffer("matrices"), self.get_buffer("actions")),
        )
        axes = [AXES.index(source) for source in sources]
        solvers = self.solvers[member * count : (member + 1) * count]
        found = [solve(scaled, symmetry, axes, rounds, periodic) for solve in solvers]
        field = torch.stack(found).permute(2, 1, 5, 0, 3, 4)
        if periodic:
            return field
        spare = self.reach - self.settings.readout
        return field[..., spare:-spare, spare:-spare]


def _action(matrix: Real, settings: MultipleScattering.Settings) -> Real:
    """Return the matrix by which one of the square's symmetries transforms the channels."""
    handed, upright = round(np.linalg.det(matrix)), 1 if matrix[0, 0] else -1
    signs = np.repeat([1, handed, upright, handed * upright], settings.others)
    return block_diag(*[matrix] * settings.dipoles, np.diag(signs))


class _SiteMatrices(nn.Module):
    """Maps some of a site's parameters to a complex matrix that obeys the site's symmetries."""

    moves: Tensor
    groups: Tensor

    def __init__(self, moves: Real, used: Flags, features: int, size: int, scale: float) -> None:
        super().__init__()
        # Symmetries that change the parameters alike share one pass through the perceptron.
        distinct, group_of = np.unique(moves[:, used], axis=0, return_inverse=True)
        groups = np.eye(len(distinct))[group_of.ravel()] / len(moves)
        for name, array in (("moves", distinct), ("groups", groups)):
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)
        self.features = Perceptrons(1, max(1, int(used.sum())), Size(width=32, depth=2), features)
        with torch.no_grad():
            self.features.layers[-1] *= 100
        self.weights = nn.Parameter(scale * torch.randn(features + 1, 2 * size * size))

    def forward(self, sites: Tensor, actions: Tensor, *, reciprocal: bool) -> Tensor:
        """Return symmetric matrices (T₀) if `reciprocal`, or else ones near the identity (S)."""
        images = torch.einsum("np,mqp->nmq", sites, self.moves).flatten(0, 1)
        features = self.features(
            images if images.shape[1] else images.new_zeros(images.shape[0], 1)
        )[0]
        features = nn.functional.pad(features, (0, 1), value=1).view(sites.shape[0], -1)
        size = actions.shape[1]
        turned = (
            actions.mT[:, None, None]
            @ self.weights.view(-1, 2, size, size)
            @ actions[:, None, None]
        )
        if reciprocal:
            turned = turned + turned.mT
        else:
            turned[:, -1, 0] += torch.eye(size, device=sites.device)
        summed = torch.einsum("gm,gfpab->mfabp", self.groups, turned).flatten(0, 1)
        return _complex(features @ summed.flatten(1)).view(sites.shape[0], size, size)


class _ArrayModel(nn.Module):
    """The model of one member at one wavelength. Complex weights are stored as pairs of reals."""

    def __init__(self, settings: MultipleScattering.Settings, moves: Real, places: Flags) -> None:
        super().__init__()
        self.size = size = 2 * settings.dipoles + 4 * settings.others
        self.shape = _SiteMatrices(moves, ~places, settings.features, size, 0.03)
        self.place = (
            _SiteMatrices(moves, places, settings.placing, size, 0.01) if places.any() else None
        )
        self.carry = nn.Parameter(
            0.05 * torch.randn((2 * settings.coupling + 1) ** 2, 2 * size * size)
        )
        self.read = nn.Parameter(0.1 * torch.randn((2 * settings.readout + 1) ** 2, 4 * size))
        self.direct = nn.Parameter(torch.zeros(1, 8))
        # Each round's step and momentum, as in Chebyshev's acceleration of a series.
        self.steps = nn.Parameter(torch.tensor([[1.0, 0, 0, 0]]).repeat(settings.rounds, 1))

    def forward(
        self,
        sites: Tensor,
        symmetry: tuple[Tensor, ...],
        sources: list[int],
        rounds: int,
        periodic: bool,
    ) -> Tensor:
        """Map (arrays, y, x, parameters) to complex (sources, arrays, y, x, components)."""
        matrices, actions = symmetry
        shape = (*sites.shape[1:3], self.size)
        t_matrices = self.shape(sites.flatten(0, 2), actions, reciprocal=True)
        if self.place:
            shift = self.place(sites.flatten(0, 2), actions, reciprocal=False)
            t_matrices = shift.mT @ t_matrices @ shift
        carry = _kernel(self.carry, matrices, actions, actions)
        pairs: list[tuple[Tensor, Tensor]] = []
        incident = _ScatterIncident.apply(t_matrices, sources, pairs)
        amplitudes, change = incident, torch.zeros_like(incident)
        for step, momentum in _complex(self.steps)[:rounds]:
            arriving = _convolve(amplitudes.view(-1, *shape), carry, periodic, same=True)
            scattered = _Scatter.apply(arriving.reshape(incident.shape), t_matrices.detach(), pairs)
            change = torch.addcmul(momentum * change, step, incident - amplitudes + scattered)
            parts = torch.view_as_real(amplitudes + change).flatten(-2)
            size = torch.linalg.vector_norm(parts, dim=-1, keepdim=True).square()
            amplitudes = _complex(parts * (1 + size / SATURATION).rsqrt())
        read = _kernel(self.read, matrices, matrices, actions)
        field = _convolve(amplitudes.view(-1, *shape), read, periodic, same=False)
        direct = (matrices.mT @ self.direct.view(2, 1, 2, 2) @ matrices).mean(dim=1)
        offset = torch.complex(*direct).T[sources, None, None, None]
        return field.unflatten(0, (len(sources), -1)) + offset


class _Scatter(torch.autograd.Function):
    """Computes `arriving @ t_matrices` for one round.

    The backward pass does not compute the matrices' gradient. It appends that gradient's two
    factors to `pairs`, for `_ScatterIncident`.
    """

    @staticmethod
    def forward(ctx: Any, arriving: Tensor, t_matrices: Tensor, pairs: list[Any]) -> Tensor:
        ctx.save_for_backward(arriving, t_matrices)
        ctx.pairs = pairs
        return _times(arriving, t_matrices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        arriving, t_matrices = ctx.saved_tensors
        ctx.pairs.append((arriving, gradient))
        return _times(gradient.conj_physical(), t_matrices).conj_physical(), None, None


class _ScatterIncident(torch.autograd.Function):
    """Scatters the incident light, and computes the matrices' gradient for all rounds.

    Every round follows from this step, so its backward pass comes last. One product of the
    collected `pairs` then replaces a product in each round, each of which would fill a matrix for
    every site.
    """

    @staticmethod
    def forward(ctx: Any, t_matrices: Tensor, rows: list[int], pairs: list[Any]) -> Tensor:
        ctx.rows, ctx.pairs = rows, pairs
        return torch.stack([t_matrices[:, row] for row in rows])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        arriving, later = (
            torch.cat(parts).transpose(0, 1) for parts in zip(*ctx.pairs, strict=True)
        )
        ctx.pairs.clear()
        total = torch.bmm(arriving.mH, later)
        total[:, ctx.rows] += gradient.transpose(0, 1)
        return total, None, None


def _times(rows: Tensor, matrices: Tensor) -> Tensor:
    """Multiply (sources, sites, channels) by each site's matrix, in faster real arithmetic."""
    parts = torch.view_as_real(rows).permute(1, 0, 3, 2).flatten(1, 2)
    found = _complex(torch.bmm(parts, torch.view_as_real(matrices).flatten(2)))
    return torch.add(found[:, 0::2], found[:, 1::2], alpha=1j).transpose(0, 1)


def _complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.contiguous().unflatten(-1, (-1, 2)))


def _real_form(parts: Tensor) -> Tensor:
    """Turn complex matrices, (..., re/im, outputs, inputs), into real ones on (re, im) pairs."""
    real, imaginary = parts.unbind(-3)
    rows = torch.stack([real, -imaginary], dim=-1), torch.stack([imaginary, real], dim=-1)
    return torch.stack(rows, dim=-3).flatten(-4, -3).flatten(-2)


def _kernel(weights: Tensor, matrices: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Build a convolution kernel that commutes with every symmetry, and decays with distance."""
    side = round(len(weights) ** 0.5)
    line = torch.arange(side, device=weights.device, dtype=weights.dtype) - side // 2
    offsets = torch.cartesian_prod(line, line).flip(1)
    places = ((offsets @ matrices.mT + side // 2) @ offsets.new_tensor([1, side])).long()
    weights = (weights / (1 + offsets.norm(dim=1, keepdim=True))).view(
        side**2, 2, left.shape[1], -1
    )
    even = (left.mT[:, None, None] @ weights[places] @ right[:, None, None]).mean(dim=0)
    kernel = _real_form(even).permute(1, 2, 0).unflatten(-1, (side, side))
    return kernel.contiguous(memory_format=torch.channels_last)


def _convolve(arrays: Tensor, kernel: Tensor, periodic: bool, *, same: bool) -> Tensor:
    margin, arrays = kernel.shape[-1] // 2, torch.view_as_real(arrays).flatten(-2)
    arrays = (wrapped(arrays, margin) if periodic else arrays).permute(0, 3, 1, 2)
    padding = margin if same and not periodic else 0
    return _complex(nn.functional.conv2d(arrays, kernel, padding=padding).permute(0, 2, 3, 1))

"""Gradient descent on an array's pillars, through a surrogate that knows of their neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metafarm.common.arrays import Complex, Real
from metafarm.optics.far_field import FarField
from metafarm_training.networks.sites import SiteNetwork

FREE_SHARE = 0.3  # of the iterations, which pass before any value is fixed on its level
JITTER = 0.02  # the random start added to each value, as a share of the stride
# At each iteration this share of the zero order is subtracted from the target field. The sum is
# capped, or a zero order that cannot be cancelled would spoil the image too.
FEEDBACK, LARGEST_OFFSET = 0.7, 0.25
TRIMS, TRIM_ROUNDS = 2, 60  # predictions of the zero order, and rounds of moves after each


@dataclass(frozen=True)
class Moves:
    """The parameters of each site that may change, and the values that they may take.

    Attributes:
        columns: Their positions among the site's parameters.
        levels: The values that they may end on, ascending.
        low, high: Their limits, which may differ from site to site.
    """

    columns: list[int]
    levels: Real
    low: Real
    high: Real


@torch.no_grad()
def predicted(
    network: SiteNetwork, sites: Real, sources: str, members: Sequence[int] = ()
) -> Complex:
    """Predict each site's field, as [source, (Ex, Ey), y, x].

    Args:
        sites: The parameters, as [y, x, parameter].
        sources: The incident polarisations: `x`, `y` or `xy`.
        members: The members of the ensemble to average. By default all of them.
    """
    batch = torch.tensor(sites, dtype=torch.float32)
    fields = [
        network.surface(batch, sources, m)[:, :, 0] for m in members or range(network.members)
    ]
    return torch.stack(fields).mean(dim=0).numpy()


def figure_of_merit(distances: Tensor) -> Tensor:
    """Combine each polarisation's mean distance to the target field into one loss."""
    return distances.square().sum().sqrt() / 2


def descend(
    network: SiteNetwork,
    goal: FarField,
    sites: Real,
    moves: Moves,
    *,
    iterations: int,
    stride: float,
    watch: Callable[[int], None],
) -> tuple[Real, list[float]]:
    """Optimise the sites with Adam, and end with every value on one of its levels.

    Rounding at the end would undo the work. So values are fixed a few at a time, those nearest to a
    level first, while the rest make up for them.

    Args:
        sites: The parameters to start from, as [y, x, parameter].
        stride: The learning rate, times the square root of the number of iterations.
        watch: Called with the number of iterations that are done.

    Returns:
        The sites, and the figure of merit at each iteration.
    """
    free, levels = moves.columns, moves.levels
    whole, steps = (
        torch.tensor(sites, dtype=torch.float32),
        torch.tensor(levels, dtype=torch.float32),
    )
    # Without the jitter, equal rows would stay equal, and would all be fixed at once.
    jitter = torch.randn(whole[..., free].shape, generator=torch.Generator().manual_seed(0))
    values = (whole[..., free] + JITTER * stride * jitter).requires_grad_()
    low, high = (torch.tensor(limit, dtype=torch.float32) for limit in (moves.low, moves.high))
    fixed, held = torch.zeros_like(values, dtype=torch.bool), values.detach().clone()
    optimizer = torch.optim.Adam([values], stride / iterations**0.5, betas=(0.6, 0.95))
    zero_orders, merits = [0j, 0j], []
    for iteration in range(iterations):
        watch(iteration)
        whole = whole.detach()
        whole[..., free] = values
        distances = []
        # The ensemble's members take turns, so that the layout cannot exploit one's errors.
        fields = network.surface(whole, "xy", iteration % network.members)
        for axis in (0, 1):
            field = fields[axis, axis, 0]
            plain = field.detach().numpy()
            offset = zero_orders[axis] + FEEDBACK * complex(plain.mean()) * goal.is_picture
            zero_orders[axis] = offset / max(1, abs(offset) / LARGEST_OFFSET)
            target = (goal.target(plain) - zero_orders[axis]).astype(np.complex64)
            if goal.is_picture:
                distances.append((field - torch.from_numpy(target)).abs().mean())
            else:  # only the power of a single beam matters
                distances.append(1 - (field * torch.from_numpy(target).sgn().conj()).real.mean())
        merit = figure_of_merit(torch.stack(distances))
        merits.append(float(merit.detach()))
        optimizer.zero_grad()
        (merit * field.numel()).backward()
        optimizer.step()
        with torch.no_grad():
            share = max(0.0, ((iteration + 1) / iterations - FREE_SHARE) / (1 - FREE_SHARE))
            values.clamp_(low, high)
            if share:
                values.clamp_(steps[0], steps[-1])
                nearest = steps[torch.bucketize(values, (steps[1:] + steps[:-1]) / 2)]
                gaps = torch.where(fixed, 0, abs(values - nearest))
                fixing = ~fixed & (
                    gaps <= np.quantile(gaps.numpy(), min(1, 1 - (1 - share) ** 1.5))
                )
                held, fixed = torch.where(fixing, nearest, held), fixed | fixing
                values.copy_(torch.where(fixed, held, values))
    result = sites.copy()
    result[..., free] = levels[torch.bucketize(values.detach(), (steps[1:] + steps[:-1]) / 2)]
    return result, merits


def trim_zero_order(network: SiteNetwork, sites: Real, moves: Moves) -> Real:
    """Move a few values by one level each, so as to cancel what is left of the zero order."""
    free, levels, found = moves.columns, moves.levels, []
    for axis, source in enumerate("xy"):
        whole = torch.tensor(sites, dtype=torch.float32, requires_grad=True)
        mean = network.surface(whole, source, 0)[0, axis, 0].mean()
        for part in (mean.real, mean.imag):
            part.backward(retain_graph=True)
            assert whole.grad is not None
            found.append(whole.grad[..., free].flatten().numpy())
            whole.grad = None
    slopes = np.array(found)  # of the zero order's four real parts, as [part, value]
    low, high = (
        np.broadcast_to(limit, sites[..., free].shape).ravel() for limit in (moves.low, moves.high)
    )
    best, least = sites, np.inf
    for attempt in range(TRIMS + 1):
        means = predicted(network, sites, "xy")[[0, 1], [0, 1]].mean(axis=(1, 2))
        left = means.view(np.float32).astype(float)
        best, least = (sites, left @ left) if left @ left < least else (best, least)
        if attempt == TRIMS:
            break
        values = sites[..., free].ravel()
        at = levels.searchsorted(values)
        options = levels[np.clip([at - 1, at + 1], 0, len(levels) - 1)]
        changes = np.where((low <= options) & (options <= high), options - values, 0)
        for _ in range(TRIM_ROUNDS):
            gains = -(left @ slopes) * changes
            # Take the most helpful moves in order, and stop where the zero order is least.
            count = min(gains.size - 1, max(64, gains.size // 50))
            order = np.argpartition(-gains, count, axis=None)[:count]
            order = order[np.argsort(-gains.flat[order])]
            places = order % len(values)
            effects = slopes[:, places].T * changes.flat[order][:, None]
            paths = left + np.vstack([np.zeros(4), effects.cumsum(axis=0)])
            if taken := int((paths**2).sum(axis=1).argmin()):
                values[places[:taken]] = options.flat[order[:taken]]
                changes[:, places[:taken]], left = 0, paths[taken]
            else:  # all of those overshoot, so look among the weaker moves
                changes.flat[order] = 0
        sites = sites.copy()
        sites[..., free] = values.reshape(sites[..., free].shape)
    return best

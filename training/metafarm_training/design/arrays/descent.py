"""Gradient descent on an array's sites, through a surrogate that knows of their neighbours."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from metafarm.common.arrays import Complex, Real
from metafarm.optics.far_field import FarField
from metafarm_training.networks.sites import SiteNetwork

FREE = 0.3  # the share of the iterations before any value is fixed
MOST_OFFSET = 0.25  # or a zero order that cannot be cancelled would take the image with it
JITTER = 0.02
TRIMS, MOST_ROUNDS = 2, 60
FEEDBACK = 0.7  # how much of the zero order is taken off the target at each iteration


@torch.no_grad()
def predicted(
    network: SiteNetwork, sites: Real, sources: str, members: Sequence[int] = ()
) -> Complex:
    """[source, (Ex, Ey), y, x] at the first wavelength, averaged over the members."""
    batch = torch.tensor(sites, dtype=torch.float32)
    fields = [
        network.surface(batch, sources, m)[:, :, 0] for m in members or range(network.members)
    ]
    return torch.stack(fields).mean(dim=0).numpy()


def figure_of_merit(distances: Tensor) -> Tensor:
    """The paper's, from the mean distance to the target under each polarisation."""
    return distances.square().sum().sqrt() / 2


def descend(
    network: SiteNetwork,
    goal: FarField,
    sites: Real,
    free: list[int],
    levels: Real,
    limits: tuple[Real, Real],
    *,
    iterations: int,
    stride: float,
    watch: Callable[[int], None],
) -> tuple[Real, list[float]]:
    """Move the `free` parameters, and end with each on one of the `levels` within its `limits`.

    Rounding at the end would undo the work, so values are fixed a few at a time, the nearest to a
    level first, while the rest make up for them. Returns the sites and each iteration's merit.
    """
    whole, steps = (
        torch.tensor(sites, dtype=torch.float32),
        torch.tensor(levels, dtype=torch.float32),
    )
    # Rows that are alike would otherwise stay alike, and all be fixed at once.
    jitter = torch.randn(whole[..., free].shape, generator=torch.Generator().manual_seed(0))
    values = (whole[..., free] + JITTER * stride * jitter).requires_grad_()
    low, high = (torch.tensor(limit, dtype=torch.float32) for limit in limits)
    fixed, held = torch.zeros_like(values, dtype=torch.bool), values.detach().clone()
    optimizer = torch.optim.Adam([values], stride / iterations**0.5, betas=(0.6, 0.95))
    zero_orders, merits = [0j, 0j], []
    for iteration in range(iterations):
        watch(iteration)
        whole = whole.detach()
        whole[..., free] = values
        distances = []
        # Taking turns among the members keeps the layout from exploiting one's errors.
        fields = network.surface(whole, "xy", iteration % network.members)
        for axis in (0, 1):
            field = fields[axis, axis, 0]
            plain = field.detach().numpy()
            offset = zero_orders[axis] + FEEDBACK * complex(plain.mean()) * goal.is_picture
            zero_orders[axis] = offset / max(1, abs(offset) / MOST_OFFSET)
            target = (goal.target(plain) - zero_orders[axis]).astype(np.complex64)
            if goal.is_picture:
                distances.append((field - torch.from_numpy(target)).abs().mean())
            else:  # one beam has no quality but its power
                distances.append(1 - (field * torch.from_numpy(target).sgn().conj()).real.mean())
        merit = figure_of_merit(torch.stack(distances))
        merits.append(float(merit.detach()))
        optimizer.zero_grad()
        (merit * field.numel()).backward()
        optimizer.step()
        with torch.no_grad():
            share = max(0.0, ((iteration + 1) / iterations - FREE) / (1 - FREE))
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


def trim_zero_order(
    network: SiteNetwork, sites: Real, free: list[int], levels: Real, limits: tuple[Real, Real]
) -> Real:
    """Move a few values by one level each, so as to cancel what is left of the zero order."""
    found = []
    for axis, source in enumerate("xy"):
        whole = torch.tensor(sites, dtype=torch.float32, requires_grad=True)
        mean = network.surface(whole, source, 0)[0, axis, 0].mean()
        for part in (mean.real, mean.imag):
            part.backward(retain_graph=True)
            assert whole.grad is not None
            found.append(whole.grad[..., free].flatten().numpy())
            whole.grad = None
    slopes = np.array(found)
    low, high = (np.broadcast_to(limit, sites[..., free].shape).ravel() for limit in limits)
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
        for _ in range(MOST_ROUNDS):
            gains = -(left @ slopes) * changes
            # The moves that help most, and as many of them as bring it closest.
            count = min(gains.size - 1, max(64, gains.size // 50))
            order = np.argpartition(-gains, count, axis=None)[:count]
            order = order[np.argsort(-gains.flat[order])]
            places = order % len(values)
            effects = slopes[:, places].T * changes.flat[order][:, None]
            paths = left + np.vstack([np.zeros(4), effects.cumsum(axis=0)])
            if taken := int((paths**2).sum(axis=1).argmin()):
                values[places[:taken]] = options.flat[order[:taken]]
                changes[:, places[:taken]], left = 0, paths[taken]
            else:  # those overshoot, so look among the weaker ones
                changes.flat[order] = 0
        sites = sites.copy()
        sites[..., free] = values.reshape(sites[..., free].shape)
    return best

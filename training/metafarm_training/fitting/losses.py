"""The loss that a training stage minimises."""

import torch
from torch import Tensor

from metafarm_training.recipes.recipe import Stage


def loss_of(errors: Tensor, stage: Stage, epoch: float, wavelengths: int) -> Tensor:
    """Return a stage's loss, averaged over the members and values, and summed over the rows.

    Args:
        errors: The network's residuals, shape (members, rows, ...).
        stage: Says which loss to use, and whether to add the shape loss.
        epoch: The stage's current epoch, which sets the weight of the shape loss.
        wavelengths: The length of each spectrum on the last axis of `errors`.
    """
    errors = errors.float()
    if stage.loss == "huber":
        each = torch.nn.functional.huber_loss(
            errors, torch.zeros_like(errors), reduction="none", delta=stage.delta
        )
    else:
        each = errors.square() if stage.loss == "mse" else errors.abs()
    total = each.mean()
    if stage.shape and wavelengths > 1 and (weight := stage.shape.weight_at(epoch)):
        total = total + weight * errors.unflatten(-1, (-1, wavelengths)).diff().square().mean()
    return total * errors.shape[1]

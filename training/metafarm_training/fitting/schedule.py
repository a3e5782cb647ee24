"""A training stage's learning rate and early stopping."""

import math
from collections.abc import Iterable

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from metafarm_training.recipes.recipe import Stage

WARMUP = 0.05  # the share of a `decay` stage's steps over which the rate rises
LOWEST_RATE = 1e-6  # halving stops here


class Schedule:
    """Sets an optimiser's learning rate through one stage, and says when to stop early.

    The rate is a peak, which is halved when the validation loss stalls, times a factor that depends
    on the step. Both follow from the step and the validation losses so far, so a checkpoint needs
    no more than those.

    Attributes:
        waited: The number of validations since the one with the lowest loss.
    """

    def __init__(
        self, optimizer: Optimizer, stage: Stage, steps: int, done: int, losses: Iterable[float]
    ) -> None:
        """Begin after `done` of the stage's `steps`, whose validations gave `losses`."""

        def factor(step: int) -> float:
            if stage.schedule == "constant":
                return 1.0
            return min(1, (step + 1) / (WARMUP * steps)) * (1 - step / steps)

        self._stage, self._lowest, self.waited = stage, math.inf, 0
        (self._group,) = optimizer.param_groups
        self._group["initial_lr"] = stage.learning_rate  # which a resumed scheduler asks for
        self._halving = ReduceLROnPlateau(
            optimizer,
            factor=0.5,
            patience=(stage.halve_after or steps + 1) - 1,
            threshold=0,
            min_lr=LOWEST_RATE,
            eps=0,
        )
        for loss in losses:
            self._halve_if_stalled(loss)
        self._stepping = LambdaLR(optimizer, factor, last_epoch=done - 1)

    @property
    def stops(self) -> bool:
        """Whether the validation loss has stalled for long enough to end the stage."""
        return self.waited >= (self._stage.stop_after or math.inf)

    def step(self, validation_loss: float | None) -> None:
        """Set the rate for the next step. The loss is None if this step was not validated."""
        if validation_loss is not None:
            self._halve_if_stalled(validation_loss)
            self._stepping.base_lrs = [self._group["initial_lr"]]
        self._stepping.step()

    def _halve_if_stalled(self, loss: float) -> None:
        self.waited = 0 if loss < self._lowest else self.waited + 1
        self._lowest = min(self._lowest, loss)
        # The plateau scheduler changes the current rate, so it is shown the peak.
        self._group["lr"] = self._group["initial_lr"]
        self._halving.step(loss)
        self._group["initial_lr"] = self._group["lr"]

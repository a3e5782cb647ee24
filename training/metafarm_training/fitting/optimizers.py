"""The optimisers that a training stage can name.

torch's own optimiser classes import its compiler on first use, which takes two seconds and leaves a
cache folder behind. So AdamW and Adadelta here call torch's functions for one step directly.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adadelta import adadelta
from torch.optim.adam import adam

from metafarm_training.recipes.recipe import Stage

BETA1, BETA2 = 0.9, 0.98  # the decay rates of SOAP's first and second moments
REFRESH = 25  # steps between two eigendecompositions
LONGEST_STEP = 2.0  # the longest step along one direction, in learning rates
LONGEST_SIDE = 400  # a longer side is not rotated, as that would cost more than it saves


class Optimizer(torch.optim.Optimizer):
    """A torch optimiser with one group of weights, each of which must hold a gradient."""

    def __init__(self, weights: Sequence[Tensor], rate: float, weight_decay: float) -> None:
        self.weights, self.weight_decay = list(weights), weight_decay
        super().__init__(self.weights, {"lr": rate})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group without importing the compiler, as the base class's method would."""
        self.param_groups.append(self.defaults | param_group)

    @property
    def rate(self) -> float:
        """The learning rate, which a scheduler sets."""
        return self.param_groups[0]["lr"]

    @property
    def states(self) -> list[dict[str, Tensor]]:
        """The tensors that are kept for each weight, by name. A checkpoint stores them."""
        return [self.state[weight] for weight in self.weights]

    def _lists(self, *moments: str) -> list[list[Tensor]]:
        """List the weights, gradients, named moments and step counts, as torch takes them."""
        states = self.states
        for weight, state in zip(self.weights, states, strict=True):
            if not state:
                state |= {name: torch.zeros_like(weight) for name in moments}
                state["step"] = weight.new_zeros(())
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        kept = [[state[name] for state in states] for name in (*moments, "step")]
        return [self.weights, gradients, *kept]


class AdamW(Optimizer):
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        weights, gradients, first, second, steps = self._lists("first", "second")
        adam(
            *(weights, gradients, first, second, [], steps),
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class Adadelta(Optimizer):
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        weights, gradients, squares, changes, steps = self._lists("squares", "changes")
        adadelta(
            *(weights, gradients, squares, changes, steps),
            lr=self.rate,
            rho=0.9,
            eps=1e-6,
            weight_decay=self.weight_decay,
            maximize=False,
        )


class Soap(Optimizer):
    """SOAP: Adam in the eigenbases of each weight matrix's gradients (Vyas et al., 2024).

    On small regression networks, it reaches errors for which Adam needs tens of times as many
    steps. A three-dimensional weight is treated as a stack of matrices, such as one for each member
    of an ensemble.
    """

    def __init__(self, weights: Sequence[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(weights, rate, weight_decay)
        self._steps = 0

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        states = self.states
        # The count is stored with the first weight, and read back only after a restart.
        self._steps = (self._steps or int(states[0].get("step", 0))) + 1
        for weight, state in zip(self.weights, states, strict=True):
            assert weight.grad is not None
            gradient = weight.grad if weight.ndim == 3 else weight.grad.reshape(1, len(weight), -1)
            direction = _direction(gradient, state, self._steps)
            if self.weight_decay:
                weight.mul_(1 - self.rate * self.weight_decay)
            weight.sub_(direction.reshape(weight.shape), alpha=self.rate)
        states[0]["step"] = torch.tensor(self._steps)


def build_optimizer(stage: Stage, weights: Sequence[Tensor]) -> Optimizer:
    kind = {"adam": AdamW, "adadelta": Adadelta, "soap": Soap}[stage.optimizer]
    return kind(weights, stage.learning_rate, stage.weight_decay)


def _direction(gradient: Tensor, state: dict[str, Tensor], step: int) -> Tensor:
    """Return the step for a stack of matrices, divided by the learning rate.

    It updates `state`, in which both moments are kept in the eigenbases.
    """
    sides = {"rows": gradient, "columns": gradient.mT}
    sides = {name: g for name, g in sides.items() if 1 < g.shape[1] <= LONGEST_SIDE}
    if step == 1:
        state |= {name: torch.zeros_like(gradient) for name in ("first", "second")}
        state |= {name: g.new_zeros(len(g), g.shape[1], g.shape[1]) for name, g in sides.items()}
    for name, g in sides.items():
        state[name].baddbmm_(g, g.mT, beta=BETA2)
    if step < 4 or step % REFRESH == 0:
        momentum = _rotated(state["first"], state, back=True)
        for name in sides:
            # NaN would make eigh raise, before the loop could explain that training diverged.
            products = state[name].double().nan_to_num()
            state[f"{name}_basis"] = torch.linalg.eigh(products).eigenvectors.float().contiguous()
        state["first"] = _rotated(momentum, state)
    gradient = _rotated(gradient, state)
    state["first"].lerp_(gradient, 1 - BETA1)
    state["second"].lerp_(gradient.square(), 1 - BETA2)
    bias = (1 - BETA2**step) ** 0.5 / (1 - BETA1**step)
    direction = state["second"].sqrt().add_(1e-12).reciprocal_().mul_(state["first"]).mul_(bias)
    # After a change of basis the second moment can be tiny where the first is not, so clip.
    return _rotated(direction.clamp_(-LONGEST_STEP, LONGEST_STEP), state, back=True)


def _rotated(x: Tensor, state: dict[str, Tensor], *, back: bool = False) -> Tensor:
    """Express a stack of matrices in the eigenbases, or bring it `back` from them."""
    if (rows := state.get("rows_basis")) is not None:
        x = torch.bmm(rows if back else rows.mT, x)
    if (columns := state.get("columns_basis")) is not None:
        x = torch.bmm(x, columns.mT if back else columns)
    return x

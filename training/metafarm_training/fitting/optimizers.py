"""The optimisers that a stage can name.

They do not derive from `torch.optim.Optimizer`, whose first use imports torch's compiler. That
takes two seconds, and leaves a cache folder behind.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adadelta import adadelta
from torch.optim.adam import adam

from metafarm_training.recipes.recipe import Stage

FIRST, SECOND = 0.9, 0.98  # the decay of SOAP's two moments
REFRESH = 25  # steps between two eigendecompositions
LARGEST = 2.0  # of a step along one direction, over the learning rate
LONGEST_SIDE = 400  # beyond it, the eigendecomposition costs more than it saves


class Optimizer:
    """Changes weights in place, by the gradients that they hold.

    Attributes:
        states: The tensors that it keeps for each weight, by name. A checkpoint stores them.
    """

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        self.weights, self.weight_decay = list(weights), weight_decay
        self.states: list[dict[str, Tensor]] = [{} for _ in weights]

    def step(self, rate: float) -> None:
        """Take one step at this learning rate."""
        raise NotImplementedError

    def _lists(self, *moments: str) -> list[list[Tensor]]:
        """The weights, their gradients, these moments and the step counts, as torch takes them."""
        for weight, state in zip(self.weights, self.states, strict=True):
            if not state:
                state |= {name: torch.zeros_like(weight) for name in moments}
                state["step"] = weight.new_zeros(())
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        kept = [[state[name] for state in self.states] for name in (*moments, "step")]
        return [self.weights, gradients, *kept]


class AdamW(Optimizer):
    @torch.no_grad()
    def step(self, rate: float) -> None:
        weights, gradients, first, second, steps = self._lists("first", "second")
        adam(
            *(weights, gradients, first, second, [], steps),
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class Adadelta(Optimizer):
    @torch.no_grad()
    def step(self, rate: float) -> None:
        weights, gradients, squares, changes, steps = self._lists("squares", "changes")
        adadelta(
            *(weights, gradients, squares, changes, steps),
            lr=rate,
            rho=0.9,
            eps=1e-6,
            weight_decay=self.weight_decay,
            maximize=False,
        )


class Soap(Optimizer):
    """Adam in the eigenbases of each weight matrix's gradients (Vyas et al., 2024).

    On small regression networks it reaches errors that Adam needs tens of times the steps for. A
    three-dimensional weight is a stack of matrices, such as one for each member of an ensemble.
    """

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(weights, weight_decay)
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        # The count is stored with the first weight, and read back only after a restart.
        self._steps = (self._steps or int(self.states[0].get("step", 0))) + 1
        for weight, state in zip(self.weights, self.states, strict=True):
            assert weight.grad is not None
            gradient = weight.grad if weight.ndim == 3 else weight.grad.reshape(1, len(weight), -1)
            direction = _direction(gradient, state, self._steps)
            if self.weight_decay:
                weight.mul_(1 - rate * self.weight_decay)
            weight.sub_(direction.reshape(weight.shape), alpha=rate)
        self.states[0]["step"] = torch.tensor(self._steps)


def build_optimizer(stage: Stage, weights: Sequence[Tensor]) -> Optimizer:
    kind = {"adam": AdamW, "adadelta": Adadelta, "soap": Soap}[stage.optimizer]
    return kind(weights, stage.weight_decay)


def _direction(gradient: Tensor, state: dict[str, Tensor], step: int) -> Tensor:
    """The step for a stack of matrices, over the rate. Both moments are kept in the eigenbases."""
    sides = {"rows": gradient, "columns": gradient.mT}
    sides = {name: g for name, g in sides.items() if 1 < g.shape[1] <= LONGEST_SIDE}
    if step == 1:
        state |= {name: torch.zeros_like(gradient) for name in ("first", "second")}
        state |= {name: g.new_zeros(len(g), g.shape[1], g.shape[1]) for name, g in sides.items()}
    for name, g in sides.items():
        state[name].baddbmm_(g, g.mT, beta=SECOND)
    if step < 4 or step % REFRESH == 0:
        momentum = _turned(state["first"], state, back=True)
        for name in sides:
            # A diverged run must reach the check that reports it.
            products = state[name].double().nan_to_num()
            state[f"{name}_basis"] = torch.linalg.eigh(products).eigenvectors.float().contiguous()
        state["first"] = _turned(momentum, state)
    gradient = _turned(gradient, state)
    state["first"].lerp_(gradient, 1 - FIRST)
    state["second"].lerp_(gradient.square(), 1 - SECOND)
    bias = (1 - SECOND**step) ** 0.5 / (1 - FIRST**step)
    direction = state["second"].sqrt().add_(1e-12).reciprocal_().mul_(state["first"]).mul_(bias)
    # A new basis can put momentum where the second moment has seen nothing yet.
    return _turned(direction.clamp_(-LARGEST, LARGEST), state, back=True)


def _turned(x: Tensor, state: dict[str, Tensor], *, back: bool = False) -> Tensor:
    """Express a stack of matrices in the eigenbases, or bring it `back` from them."""
    if (rows := state.get("rows_basis")) is not None:
        x = torch.bmm(rows if back else rows.mT, x)
    if (columns := state.get("columns_basis")) is not None:
        x = torch.bmm(x, columns.mT if back else columns)
    return x

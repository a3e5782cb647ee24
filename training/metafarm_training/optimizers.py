"""The optimisers that a stage can name."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from metafarm_training.recipe import Stage

FIRST, SECOND = 0.9, 0.98  # the decay of the two moments
REFRESH = 25  # steps between two eigendecompositions
LARGEST = 2.0  # of a step along one direction, over the learning rate
LONGEST_SIDE = 400  # beyond it, the eigendecomposition costs more than it saves


def build_optimizer(stage: Stage, weights: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": stage.learning_rate, "weight_decay": stage.weight_decay}
    if stage.optimizer == "adam":
        return torch.optim.AdamW(weights, fused=True, **options)
    return (Soap if stage.optimizer == "soap" else torch.optim.Adadelta)(weights, **options)


class Soap(torch.optim.Optimizer):
    """Adam in the eigenbases of each weight matrix's gradients (Vyas et al., 2024).

    On small regression networks it reaches errors that Adam needs tens of times the steps for. A
    three-dimensional weight is a stack of matrices, such as one for each member of an ensemble.
    """

    def __init__(self, weights: Sequence[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            gradient = weight.grad if weight.ndim == 3 else weight.grad.reshape(1, len(weight), -1)
            direction = _direction(gradient, self.state[weight])
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(direction.reshape(weight.shape), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    sides = {"rows": gradient, "columns": gradient.mT}
    sides = {name: g for name, g in sides.items() if 1 < g.shape[1] <= LONGEST_SIDE}
    if not state:
        state |= {name: torch.zeros_like(gradient) for name in ("first", "second")}
        state |= {name: torch.zeros_like(g @ g.mT) for name, g in sides.items()}
        state["step"] = torch.tensor(0.0)
    step = int(state["step"].add_(1))
    for name, g in sides.items():
        state[name].baddbmm_(g, g.mT, beta=SECOND)
        if step < 4 or step % REFRESH == 0:
            # A diverged run must reach the check that reports it.
            products = state[name].double().nan_to_num()
            state[f"{name}_basis"] = torch.linalg.eigh(products).eigenvectors.float()

    def turned(x: Tensor, *, back: bool = False) -> Tensor:
        if "rows" in sides:
            x = (state["rows_basis"] if back else state["rows_basis"].mT) @ x
        if "columns" in sides:
            x = x @ (state["columns_basis"].mT if back else state["columns_basis"])
        return x

    state["first"].lerp_(gradient, 1 - FIRST)
    state["second"].lerp_(turned(gradient).square_(), 1 - SECOND)
    size = state["second"].sqrt().add_(1e-12)
    bias = (1 - SECOND**step) ** 0.5 / (1 - FIRST**step)
    # A new basis can put momentum where the second moment has seen nothing yet.
    return turned(turned(state["first"]).div_(size).mul_(bias).clamp_(-LARGEST, LARGEST), back=True)

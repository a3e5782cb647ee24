"""One process's part in a fit. Ray Train supplies it; the default is the only process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from metafarm_training.data import Reader, Shard

State = dict[str, Tensor]


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Worker:
    """
    Attributes:
        gather: Takes a value from each worker, and gives all of them to each.
        add: Replaces a tensor with its sum over the workers.
        report: Is told of each validation.
    """

    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=best_device)
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    add: Callable[[Tensor], Any] = lambda tensor: None
    read: Reader = Shard.read
    resume: State | None = None
    save: Callable[[State], None] = lambda state: None
    report: Callable[[dict[str, float]], None] = lambda metrics: None

    def add_all(self, tensors: list[Tensor], scale: float = 1.0) -> None:
        """Sum many tensors over the workers, in one message."""
        if self.count > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            self.add(flat)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor) * scale)

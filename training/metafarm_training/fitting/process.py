"""How one training process communicates with the other workers, and with the caller."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from metafarm.common.storage import Folder
from metafarm_training.data.examples import Reader, Shard
from metafarm_training.networks.weights import State, pack


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class TrainingProcess:
    """The services that the training loop needs. The defaults suit a process that trains alone.

    Attributes:
        rank: This worker's index, from 0.
        count: The number of workers.
        device: The device that this worker computes on.
        gather: Takes a value from each worker, and returns the list of all of them to each.
        add: Replaces a tensor with its sum over the workers.
        read: Reads rows from a shard.
        resume: The checkpoint to start from, if there is one.
        save: Stores a checkpoint.
        report: Is called with the losses after each validation.
        advance: Is called before each step with the stage's title, the steps done and its length.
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
    advance: Callable[[str, int, int], None] = lambda title, done, steps: None

    def resuming(
        self,
        folder: Folder,
        checkpoint: str,
        call: Callable[..., Any] = lambda function, *arguments: function(*arguments),
    ) -> Self:
        """Return a process that saves to a checkpoint file, and resumes from it if it exists.

        `call(function, *arguments)` runs a function on the machine that has the folder.
        """
        stored = call(Folder.read_if_present, folder, checkpoint)
        return replace(
            self,
            resume=safetensors.torch.load(stored) if stored else None,
            save=lambda state: call(Folder.write, folder, checkpoint, pack(state)),
        )

    def add_all(self, tensors: list[Tensor], scale: float = 1.0) -> None:
        """Replace each tensor with `scale` times its sum over the workers, in one message."""
        if self.count > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            self.add(flat)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor) * scale)

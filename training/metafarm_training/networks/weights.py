"""A network's named tensors, and their serialisation as safetensors."""

import safetensors.torch
from torch import Tensor

State = dict[str, Tensor]


def pack(state: State) -> bytes:
    return safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in state.items()})

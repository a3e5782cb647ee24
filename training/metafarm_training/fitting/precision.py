"""The floating-point settings under which networks are trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def training_arithmetic() -> Iterator[None]:
    """Compute in true float32 on a GPU, and flush denormal numbers on a CPU, within the block.

    By default torch lets a GPU round the inputs of convolutions to TF32, which keeps 10 bits of
    mantissa where float32 has 23. A recipe with `precision: mixed` still gets its bfloat16.
    """
    backends: Any = torch.backends
    operations = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    # Weights that decay into denormal numbers slow a core several times.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision

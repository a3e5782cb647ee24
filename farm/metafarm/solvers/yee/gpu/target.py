"""What differs between a GPU and Numba's simulator of one."""

import warnings
from functools import partial
from importlib import import_module
from typing import Any

import numba
import numpy as np

from metafarm.solvers.yee.equations import Function

# numba-cuda 0.30 cannot compile anything without this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)
cuda: Any = import_module("numba.cuda")
SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
# Each of the simulator's threads is a Python thread, and it lets only one block meet at a barrier.
THREADS = 1 if SIMULATED else 512

# A grid is always as large as the device can hold, however few blocks that is.
warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")

if SIMULATED:
    # Interpreted, device functions are too slow for a whole run. This also checks their bounds.
    _jit: Any = partial(numba.njit, error_model="numpy", boundscheck=True)
    entry = _jit(_nrt=False, no_cfunc_wrapper=True)  # a device function that the kernel calls
    device = _jit(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)

    def plain(array: Any) -> Any:
        """The NumPy array that the simulator has wrapped."""
        return array.astype(array.dtype, copy=False)

else:
    device = entry = cuda.jit(device=True, forceinline=True)
    plain = device(lambda array: array)


def gpu_name() -> str:
    if SIMULATED:
        return "Numba's CUDA simulator"
    if not cuda.is_available():
        raise OSError(cuda.cuda_error() or "there is no GPU, or no NVVM to compile for it")
    name = cuda.get_current_device().name
    return name.decode() if isinstance(name, bytes) else name


def fill_device(function: Function, signature: tuple[Any, ...]) -> Function:
    """Compile a kernel, to be launched on as many threads as can all meet at a barrier."""
    options = {} if SIMULATED else {"launch_bounds": THREADS}
    kernel = cuda.jit(signature, **options)(function)
    blocks = kernel.overloads[signature].max_cooperative_grid_blocks(THREADS)
    return kernel[blocks, THREADS]

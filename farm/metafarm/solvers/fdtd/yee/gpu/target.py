"""What differs between a GPU and Numba's simulator of one."""

import warnings
from functools import partial
from importlib import import_module
from typing import Any

import numba
import numpy as np

from metafarm.solvers.fdtd.yee.equations import Function

# numba-cuda 0.30 cannot compile anything without this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)
cuda: Any = import_module("numba.cuda")
SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
# Each of the simulator's threads is a Python thread, and it lets only one block meet at a barrier.
THREADS = 1 if SIMULATED else 768

# A grid is always as large as the device can hold, however few blocks that is.
warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")

if SIMULATED:
    # Interpreted, device functions are too slow for a whole run. This also checks their bounds.
    _jit: Any = partial(numba.njit, error_model="numpy", boundscheck=True)
    entry = _jit(_nrt=False, no_cfunc_wrapper=True)  # a device function that the kernel calls
    device = _jit(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)
    onward = _jit(inline="always")(lambda array, at: array[at:])
    prefetch = device(lambda array: None)

    def viewer(kind: type) -> Function:
        return _jit(inline="always")(lambda array: array.view(kind))

    def plain(array: Any) -> Any:
        """The NumPy array that the simulator has wrapped."""
        return array.astype(array.dtype, copy=False)

    def clear(array: Any, stream: Any) -> None:
        array[:] = 0

else:
    from metafarm.solvers.fdtd.yee.gpu import pointers

    onward, prefetch, viewer = pointers.onward, pointers.prefetch, pointers.viewer
    device = entry = cuda.jit(device=True, forceinline=True)
    plain = device(lambda array: array)

    def clear(array: Any, stream: Any) -> None:
        """Fill a device array with zeros, without waiting."""
        cuda.cudadrv.driver.device_memset(array, 0, array.nbytes, stream)


@cuda.jit(device=True)
def meet() -> None:
    """Wait for all the threads of a launch, and see what they have written."""
    if THREADS > 1:
        cuda.cg.this_grid().sync()


def gpu_name() -> str:
    """Start CUDA, and name the device."""
    if SIMULATED:
        return "Numba's CUDA simulator"
    name = cuda.get_current_device().name  # raises the driver's own error, if it has one
    if not cuda.is_available():
        raise ModuleNotFoundError("NVVM, its compiler, was not found")
    return name.decode() if isinstance(name, bytes) else name


def fill_device(function: Function, signature: tuple[Any, ...]) -> tuple[Any, int]:
    """Compile a kernel, and count the blocks of THREADS threads that the device runs at once."""
    options = {} if SIMULATED else {"launch_bounds": (THREADS, 1), "lto": False}
    kernel = cuda.jit(signature, **options)(function)
    return kernel, kernel.overloads[signature].max_cooperative_grid_blocks(THREADS)

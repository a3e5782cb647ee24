"""What differs between a GPU and Numba's simulator of one."""

import warnings
from typing import Any

import numba
import numba.cuda

from metafarm.solvers.yee.equations import Function

cuda: Any = numba.cuda
SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
# Each of the simulator's threads is a Python thread, and it lets only one block meet at a barrier.
THREADS = 1 if SIMULATED else 512

# A grid is always as large as the device can hold, however few blocks that is.
warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")

if SIMULATED:
    # Interpreted, device functions are too slow for a whole run. This also checks their bounds.
    _OPTIONS: dict[str, Any] = {"boundscheck": True, "_nrt": False, "no_cfunc_wrapper": True}
    entry = numba.njit(error_model="numpy", **_OPTIONS)  # a device function that the kernel calls
    device = numba.njit(error_model="numpy", no_cpython_wrapper=True, **_OPTIONS)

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

"""The built-in engine on CUDA. Of this package, only this module imports without numba-cuda."""

import ctypes
import os
import sys
from importlib.util import find_spec

from metafarm.errors import SetupError
from metafarm.solvers import GPU_SWITCH, gpus_allowed

INSTALL = "Run `pip install 'metafarm[gpu]'`."
REMEDY = f"Set {GPU_SWITCH}=0 to simulate on the CPU."


def find_gpu() -> str:
    """Name the GPU that this process would use, or raise `SetupError` with the remedy."""
    if not gpus_allowed():
        raise SetupError(f"{GPU_SWITCH} is 0.")
    # Importing numba-cuda takes a second, which a machine with no GPU should not pay.
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") == "0":
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            raise SetupError("This machine has no NVIDIA driver.") from None
    if not find_spec("numba_cuda"):
        raise SetupError(f"numba-cuda is not installed. {INSTALL}")
    try:
        from metafarm.solvers.fdtd.yee.gpu.target import gpu_name

        return gpu_name()
    except ModuleNotFoundError as error:
        raise SetupError(f"Part of CUDA is not installed: {error}. {INSTALL}") from None
    except Exception as error:  # CUDA's libraries have no common class of error
        raise SetupError(f"CUDA cannot be used: {' '.join(str(error).split())}") from None

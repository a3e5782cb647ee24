"""What a user is told when a GPU cannot be used."""

import sys
from types import SimpleNamespace

import pytest

from metafarm.errors import SetupError
from metafarm.run import doctor
from metafarm.solvers.fdtd.yee import gpu


def message_after(error, monkeypatch):
    def gpu_name():
        raise error

    monkeypatch.delenv("METAFARM_GPU", raising=False)
    monkeypatch.setattr(gpu.ctypes, "CDLL", lambda _: None)
    monkeypatch.setattr(gpu, "find_spec", lambda _: True)
    monkeypatch.setitem(sys.modules, f"{gpu.__name__}.target", SimpleNamespace(gpu_name=gpu_name))
    with pytest.raises(SetupError) as caught:
        gpu.find_gpu()
    return str(caught.value)


@pytest.mark.parametrize("cause", ["NO_DEVICE", "INSUFFICIENT_DRIVER", "OUT_OF_MEMORY"])
def test_cuda_s_own_error_is_kept_and_pip_is_not_advised(cause, monkeypatch):
    message = message_after(RuntimeError(f"Error at driver init:\nCUDA_ERROR_{cause}"), monkeypatch)
    assert message == f"CUDA cannot be used: Error at driver init: CUDA_ERROR_{cause}"


def test_pip_is_advised_when_a_library_is_missing(monkeypatch):
    message = message_after(ModuleNotFoundError("No module named 'cuda.bindings'"), monkeypatch)
    assert "cuda.bindings" in message
    assert "pip install 'metafarm[gpu]'" in message


def test_the_doctor_repeats_what_torch_says(monkeypatch):
    monkeypatch.setattr(doctor, "_GPUS", "raise RuntimeError('The driver is too old: 11040')")
    with pytest.raises(SetupError, match=r"It says: The driver is too old: 11040$"):
        doctor._find_gpus()

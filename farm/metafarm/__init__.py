"""Metasurface datasets, surrogates and designs.

Names load on first use, so that importing the package costs neither torch nor Ray.
"""

import gc
from pathlib import Path
from typing import Any

import lazy_loader

import metafarm_training

_load, _, _names = lazy_loader.attach_stub(__name__, str(Path(__file__).with_name("public.pyi")))
__all__ = [*_names, *metafarm_training.__all__]


def __getattr__(name: str) -> Any:
    collecting = gc.isenabled()
    gc.disable()  # an import makes no garbage, and looking for some takes a tenth of its time
    try:
        return (
            getattr(metafarm_training, name) if name in metafarm_training.__all__ else _load(name)
        )
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__

"""Metasurface datasets, surrogates and designs.

Names load on first use, so that importing the package costs neither torch nor Ray.
"""

import ast
import gc
from importlib import import_module
from pathlib import Path
from typing import Any

_HOMES = {
    alias.name: str(node.module)
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metafarm' has no attribute {name!r}")
    collecting = gc.isenabled()
    gc.disable()  # an import makes no garbage, and looking for some takes a tenth of its time
    try:
        return getattr(import_module(_HOMES[name]), name)
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__

"""Surrogates, active learning and design. `metafarm` exports the functions that users call."""

import os
from pathlib import Path

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(
    __name__, str(Path(__file__).with_name("public.pyi"))
)

# With small pages, a pass over a large array spends half of its time being given memory.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

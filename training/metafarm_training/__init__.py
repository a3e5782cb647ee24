"""Surrogates, active learning and design. `metafarm` exports the functions that users call."""

import os

# With small pages, a pass over a large array spends half of its time being given memory.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

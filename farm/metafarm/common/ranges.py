"""The allowed ranges of numerical arguments, for the command line and for Python alike."""

import math
from typing import Any

from metafarm.errors import InputError

# The least and the greatest value of a numerical option, by its name.
POSITIVE = (1e-9, None)
RANGES: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("samples", "budget", "test_points", "rows", "seeds", "rounds"), (1, None)),
    **dict.fromkeys(("workers", "threads", "trials", "iterations"), (1, None)),
    **dict.fromkeys(("error_budget", "target_error", "drafts", "gap", "corrections"), (0, None)),
    **dict.fromkeys(("solver_seconds", "position_step", "period"), POSITIVE),
    "seed": (0, 2**32 - 1),
    "port": (0, 65535),
    "timeout": (0.1, None),
    "effort": (1e-4, 1e4),
}


def require_in_range(**arguments: float | None) -> None:
    """Refuse any argument that is outside its range in `RANGES`. None stands for "not given"."""
    for name, value in arguments.items():
        low, high = RANGES[name]
        if value is not None and not (math.isfinite(value) and low <= value <= (high or value)):
            allowed = f"between {low:g} and {high:.10g}" if high else f"{low:g} or more"
            raise InputError(f"--{name.replace('_', '-')} must be {allowed}, not {value}.")

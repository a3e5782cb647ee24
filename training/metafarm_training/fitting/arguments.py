"""The allowed ranges of the numeric arguments that the training functions share."""

import math

from metafarm.common.errors import InputError

RANGES = {
    "budget": (1, math.inf),
    "drafts": (0, math.inf),
    "effort": (1e-4, 1e4),
    "rounds": (1, math.inf),
    "seed": (0, 2**32 - 1),
    "seeds": (1, math.inf),
    "solver_seconds": (1e-3, math.inf),
    "target_error": (0, math.inf),
    "test_points": (1, math.inf),
    "timeout": (0.1, math.inf),
    "trials": (1, math.inf),
    "workers": (1, math.inf),
}


def require_in_range(**arguments: float | None) -> None:
    """Refuse any argument that is outside its range in `RANGES`. None stands for "not given"."""
    for name, value in arguments.items():
        low, high = RANGES[name]
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            allowed = f"{low:g} or more" if high == math.inf else f"between {low:g} and {high:.10g}"
            raise InputError(f"--{name.replace('_', '-')} must be {allowed}, not {value}.")

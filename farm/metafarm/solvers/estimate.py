"""What one structure will cost, known before it is solved."""

import math
from dataclasses import KW_ONLY, InitVar, dataclass

GPU_CELLS = 16e6  # grid cells, before symmetry, that keep all threads of a large GPU busy
MOST_AT_ONCE = 64


@dataclass(frozen=True)
class Estimate:
    """The expected cost of solving one scene. Give the arguments by keyword.

    Args:
        grid: A shorthand for solvers that use a grid: its cells along x, y and z. With `step`, the
            size of a cell, it fills in `description` and `at_once`. Neither is stored.

    Attributes:
        seconds: CPU time on one core, for a structure with no sharp resonance.
        longest_seconds: CPU time if the solver went on to its limits. Time-outs are based on it.
        bytes: The most memory that the solver will need.
        method: How this scene would be solved, such as "time stepping" or "transfer matrices".
        description: The size of the problem, such as "181 Fourier terms in 2 layers". The text
            `{unit}` stands for the study's unit of length.
        at_once: How many such scenes one GPU should be given together, or 0 if a GPU is of no use.
    """

    grid: InitVar[tuple[int, int, int] | None] = None
    step: InitVar[float | None] = None
    seconds: float = 0.0
    longest_seconds: float = 0.0
    bytes: int = 0
    _: KW_ONLY
    method: str = ""
    description: str = ""
    at_once: int = 0

    def __post_init__(self, grid: tuple[int, int, int] | None, step: float | None) -> None:
        if grid is None:
            return
        cells = " x ".join(f"{count:,}" for count in grid)
        size = f" of about {step:.3g} {{unit}}" if step else ""
        object.__setattr__(self, "description", f"a grid of {cells} cells{size}")
        # With at least two, one scene is set up while the other is being stepped.
        at_once = max(2, min(MOST_AT_ONCE, int(GPU_CELLS / math.prod(grid))))
        object.__setattr__(self, "at_once", at_once)

    def describe(self, unit: str) -> str:
        """Return the method and the size of the problem as one phrase, with lengths in `unit`."""
        size = self.description.replace("{unit}", unit)
        return ", with ".join(filter(None, (self.method, size)))

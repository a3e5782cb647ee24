"""What each accuracy means for time stepping: how fine the grid is, and how long a run may last."""

from dataclasses import dataclass, replace
from functools import lru_cache

from metafarm.solvers.settings import Accuracy, Settings


@dataclass(frozen=True)
class Level:
    """The settings of a time-domain solver.

    Attributes:
        points_per_wavelength: Grid points inside the densest dielectric of a patterned layer.
        points_per_feature: Grid points across the narrowest part of a metal, or of its gaps.
        phase_error: The radians that the grid may add across one uniform layer.
        reflection: The amplitude that the absorbing boundaries may reflect.
        max_periods: The optical periods after which a run gives up.
        fit_tolerance: The most by which a material's pole fit may change r or t.
        echo_tolerance: The most by which the absorbing boundaries' echoes may change r or t.
    """

    points_per_wavelength: float
    points_per_feature: float
    phase_error: float
    reflection: float
    max_periods: float
    fit_tolerance: float
    echo_tolerance: float


LEVELS: dict[Accuracy, Level] = {
    "draft": Level(12, 4, 6e-3, 1e-3, 1000, 0.03, 0.03),
    "standard": Level(22, 6, 2e-3, 2e-4, 3000, 0.012, 0.012),
    "fine": Level(36, 10, 5e-4, 5e-5, 6000, 0.004, 0.004),
}


@lru_cache(maxsize=16)
def level_of(settings: Settings) -> Level:
    """Return the accuracy's level, with the study's overrides. A recheck has tighter tolerances."""
    level = LEVELS[settings.accuracy]
    return replace(
        level,
        max_periods=settings.max_periods or level.max_periods,
        fit_tolerance=level.fit_tolerance / (3 if settings.recheck else 1),
        echo_tolerance=level.echo_tolerance / (10 if settings.recheck else 1),
    )

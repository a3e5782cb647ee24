"""How finely and how long to simulate."""

from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat

from metafarm.common.arrays import Flags
from metafarm.common.strict import Spec
from metafarm.response import Scattering, energy_error
from metafarm.scene import Scene

Accuracy = Literal["draft", "standard", "fine"]
MOST_GAIN = 0.005  # by which R + T may exceed 1 in a converged result, at any accuracy


@dataclass(frozen=True)
class Level:
    points_per_wavelength: float  # inside the densest dielectric of a patterned layer
    points_per_feature: float  # across the narrowest part of a metal or of its gaps
    phase_error: float  # radians that the grid may add across one uniform layer
    reflection: float  # from the absorbing boundaries
    tolerance: float  # a run has settled once its spectrum moves by less than this
    max_periods: float
    allowance: float  # the most that a material's fit, or a boundary's echo, may change r or t


LEVELS: dict[Accuracy, Level] = {
    "draft": Level(12, 4, 6e-3, 1e-3, 5e-3, 1000, 0.03),
    "standard": Level(22, 6, 2e-3, 2e-4, 1e-3, 3000, 0.012),
    "fine": Level(36, 10, 5e-4, 5e-5, 3e-4, 6000, 0.004),
}


class Overrides(Spec):
    """The `solver` block of a study file. Each value replaces the accuracy level's own."""

    step: PositiveFloat | None = None  # the grid step in patterned layers
    tolerance: PositiveFloat | None = None
    max_periods: PositiveFloat | None = None
    symmetry: bool = True
    time_stepping: bool = False  # even for flat stacks and gratings, which do not need it


class Settings(Overrides):
    """All that decides a solver's numbers, besides the scene.

    Attributes:
        recheck: Solve in a way that shares few approximations with an ordinary run: with the
            boundaries' echoes removed, closer fits, and one oblique run for each wavelength.
    """

    accuracy: Accuracy = "standard"
    recheck: bool = False

    @property
    def level(self) -> Level:
        return LEVELS[self.accuracy]

    @property
    def settling_tolerance(self) -> float:
        return self.tolerance or self.level.tolerance

    @property
    def fit_tolerance(self) -> float:
        return self.level.allowance / (3 if self.recheck else 1)

    @property
    def echo_tolerance(self) -> float:
        return self.level.allowance / (10 if self.recheck else 1)

    def conserves(self, scene: Scene, scattering: Scattering) -> Flags:
        """At which wavelengths a result neither makes energy, nor loses what nothing absorbs."""
        gains = scattering.transmittance + scattering.reflectance > 1 + MOST_GAIN
        return ~gains & (energy_error(scene, scattering) < self.energy_tolerance)

    @property
    def energy_tolerance(self) -> float:
        """A spectrum that gains or loses more than this has not settled."""
        return 10 * max(self.settling_tolerance, self.level.reflection)

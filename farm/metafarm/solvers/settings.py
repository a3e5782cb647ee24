"""The settings that a study hands to its solver.

They say how accurate the answer must be. Each solver turns that into its own numbers: the
time-domain solvers choose a grid in `fdtd/levels.py`, and a modal solver its number of terms.
"""

from typing import Literal, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from metafarm.common.arrays import Flags
from metafarm.common.strict import Spec
from metafarm.response import Scattering, energy_error
from metafarm.scene import Scene

Accuracy = Literal["draft", "standard", "fine"]
ACCURACIES: tuple[Accuracy, ...] = get_args(Accuracy)
MOST_GAIN = 0.005  # by which R + T may exceed 1 in a converged result, at any accuracy
TOLERANCES: dict[Accuracy, float] = {"draft": 5e-3, "standard": 1e-3, "fine": 3e-4}
# A tighter `tolerance` in the study does not ask for an energy balance better than this.
BEST_BALANCE: dict[Accuracy, float] = {"draft": 1e-2, "standard": 2e-3, "fine": 5e-4}


class Overrides(Spec):
    """The `solver` block of a study file. A solver ignores the keys that do not apply to it.

    Attributes:
        step: The grid step in patterned layers, for time stepping.
        tolerance: Replaces the accuracy's own `Settings.settling_tolerance`.
        max_periods: The optical periods after which time stepping gives up.
        symmetry: Whether the solver may use the cell's mirror planes to save work.
        time_stepping: Make `yee` step flat stacks and gratings in time too.
        terms: The number of Fourier terms for `rcwa`, in place of its own choice.
    """

    step: PositiveFloat | None = None
    tolerance: PositiveFloat | None = None
    max_periods: PositiveFloat | None = None
    symmetry: bool = True
    time_stepping: bool = False
    terms: PositiveInt | None = Field(default=None, exclude_if=lambda terms: terms is None)


class Settings(Overrides):
    """Everything that decides a solver's numbers, besides the scene. A dataset stores it.

    Attributes:
        accuracy: How small the errors should be.
        recheck: Solve in a way that shares as few approximations as possible with an ordinary run,
            as an audit does.
    """

    accuracy: Accuracy = "standard"
    recheck: bool = False

    @property
    def settling_tolerance(self) -> float:
        """A spectrum has converged once further work changes it by less than this."""
        return self.tolerance or TOLERANCES[self.accuracy]

    @property
    def energy_tolerance(self) -> float:
        """A spectrum whose energy balance is off by more than this has not converged."""
        return max(10 * self.settling_tolerance, BEST_BALANCE[self.accuracy])

    def conserves(self, scene: Scene, scattering: Scattering) -> Flags:
        """Flag the wavelengths at which no energy is made, and none is lost without an absorber."""
        gains = scattering.transmittance + scattering.reflectance > 1 + MOST_GAIN
        return ~gains & (energy_error(scene, scattering) < self.energy_tolerance)

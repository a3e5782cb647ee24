"""Turns a material's permittivity over the band into the medium that a study stores."""

from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.scene import Medium

# Above this |ε|, as for copper at microwaves, a surface absorbs under 0.3% and counts as perfect.
CONDUCTOR = 1e6


@dataclass(frozen=True)
class Material:
    """One entry of a study's `materials`, looked up over its band."""

    medium: Medium


def medium_of(name: str, wavelengths: Real, eps: Complex, max_fit_error: float) -> Medium:
    """Return the medium that has the permittivity `eps` at `wavelengths`."""
    if (abs(eps) > CONDUCTOR).all():
        return Medium(name, pec=True)
    return Medium.tabulated(name, 2 * np.pi / wavelengths, eps, max_fit_error)

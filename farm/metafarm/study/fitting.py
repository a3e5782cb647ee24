"""Turns a material's permittivity over the band into the medium that a study stores."""

from dataclasses import dataclass, replace

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.scene import Medium
from metafarm.scene.medium import Measured
from metafarm.scene.poles import fit_error, fit_medium, without_negligible_loss
from metafarm.study.spec import MaterialSpec

# Above this |ε|, as for copper at microwaves, a surface absorbs under 0.3% and counts as perfect.
CONDUCTOR = 1e6


@dataclass(frozen=True)
class Material:
    """A medium, with the largest relative error in ε of its poles over the whole band."""

    medium: Medium
    fit_error: float


def fit(name: str, spec: MaterialSpec, wavelengths: Real, eps: Complex) -> Material:
    """Return a medium that keeps the values `eps`, and has poles that are fitted to them."""
    if (abs(eps) > CONDUCTOR).all():
        return Material(Medium(name, pec=True), 0.0)
    omega = 2 * np.pi / wavelengths
    medium = fit_medium(name, omega, eps)
    error = fit_error(medium, omega, eps)
    if medium.dispersive or error > 1e-6:
        measured = Measured.of(omega, without_negligible_loss(eps), spec.max_fit_error)
        medium = replace(medium, measured=measured)
    return Material(medium, error)

"""Turns the entries of a study's `materials` into media, some of which vary from point to point."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.errors import InputError, StudyError
from metafarm.scene import Medium
from metafarm.study.expressions import Evaluator
from metafarm.study.materials import permittivity
from metafarm.study.spec import MaterialSpec, Unit
from metafarm.study.values import ANY, NOT_NEGATIVE, POSITIVE

# Above this |ε|, as for copper at microwaves, a surface absorbs under 0.3% and counts as perfect.
CONDUCTOR = 1e6
_LIMITS = {"n": POSITIVE, "k": NOT_NEGATIVE, "permittivity": ANY, "loss_tangent": NOT_NEGATIVE}


@dataclass(frozen=True)
class Material:
    """One entry of a study's `materials`, looked up over its band.

    Attributes:
        medium: If the material depends on the parameters, this is the medium at a typical point.
    """

    medium: Medium


@dataclass(frozen=True)
class LookedUp:
    """What loading a study learns of one material.

    Attributes:
        fingerprint: A text that changes whenever the material's values do. It enters rows' ids.
        conductance: The smallest |ε|·ω in the band. Times a thickness, it says how opaque a good
            conductor is.
    """

    medium: Medium
    fingerprint: str
    conductance: float = np.inf


def medium_of(name: str, wavelengths: Real, eps: Complex, max_fit_error: float) -> Medium:
    """Return the medium that has the permittivity `eps` at `wavelengths`."""
    if (abs(eps) > CONDUCTOR).all():
        return Medium(name, pec=True)
    return Medium.tabulated(name, 2 * np.pi / wavelengths, eps, max_fit_error)


def look_up(
    name: str, spec: MaterialSpec, wavelengths: Real, unit: Unit, folder: Path, evaluate: Evaluator
) -> LookedUp:
    """Read a material's files from `folder`, and evaluate its expressions at a typical point."""
    key = f"materials.{name}"
    if spec.principal:
        axes = [look_up(name, s, wavelengths, unit, folder, evaluate) for s in spec.principal]
        fingerprint = f"{'; '.join(axis.fingerprint for axis in axes)}; turned by {spec.angle}"
        return LookedUp(_crystal(name, spec, [a.medium for a in axes], evaluate), fingerprint)
    numbers = _with_numbers(spec, evaluate, key)
    try:
        eps = permittivity(numbers, wavelengths, unit, folder)
    except InputError as error:
        raise StudyError(f"{key}: {error}") from None
    digest = hashlib.sha256(" ".join(f"{value:.8g}" for value in eps).encode()).hexdigest()
    formulas = ", ".join(f"{k} = {v}" for k in _LIMITS if (v := getattr(spec, k)) is not None)
    return LookedUp(
        medium_of(name, wavelengths, eps, spec.max_fit_error),
        formulas if spec.varies else f"ε = {eps[0]:.5g} … ({digest[:12]})",
        (abs(eps) * 2 * np.pi / wavelengths).min(),
    )


def medium_at(
    spec: MaterialSpec, typical: Medium, wavelengths: Real, evaluate: Evaluator
) -> Medium:
    """Return a material's medium at the point of `evaluate`, given the one that was looked up."""
    if not spec.varies:
        return typical
    name = typical.name
    if spec.principal:
        pairs = zip(spec.principal, typical.components, strict=True)
        return _crystal(name, spec, [medium_at(*p, wavelengths, evaluate) for p in pairs], evaluate)
    numbers = _with_numbers(spec, evaluate, f"materials.{name}")
    eps = permittivity(numbers, wavelengths, "nm", Path())  # a constant has no unit and no file
    return medium_of(name, wavelengths, eps, spec.max_fit_error)


def _with_numbers(spec: MaterialSpec, evaluate: Evaluator, key: str) -> MaterialSpec:
    numbers = {
        name: limits.at(value, evaluate, f"{key}.{name}")
        for name, limits in _LIMITS.items()
        if isinstance(value := getattr(spec, name), str)
    }
    return spec.model_copy(update=numbers)


def _crystal(name: str, spec: MaterialSpec, axes: list[Medium], evaluate: Evaluator) -> Medium:
    if any(axis.pec for axis in axes):
        raise StudyError(
            f"materials.{name}: it is a perfect conductor along one axis, which cannot be "
            "simulated. Draw the wires that make it so, or lower that permittivity."
        )
    return Medium.crystal(name, axes, ANY.at(spec.angle, evaluate, f"materials.{name}.angle"))

"""Splits a band into parts, over each of which a few poles follow every material closely enough.

Time stepping needs each material as a sum of poles. One fit often cannot follow measured data over
a whole band, for example across a semiconductor's band edge. A fit is judged by an estimate of its
effect on r and t, so a thick layer gets a closer one than a thin film does.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.scene import Medium, Scene
from metafarm.solvers.fdtd.grid.crystals import is_turned
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.poles import fit_strengths, fit_whole_band, fit_within, has_sharp_pole
from metafarm.solvers.settings import Settings

RESONANCE = 3.0  # the factor by which a structure is taken to magnify an error in the index
# The kernels couple x and y through ε∞ alone. If ε_xy exceeds this share of the lower principal ε,
# poles would make that inaccurate at a wall, so the band is split until none are needed.
STRONG_BIREFRINGENCE = 0.2


class Use(NamedTuple):
    """A medium, and what a scene asks of its fit.

    Attributes:
        thickness: The total thickness of the layers that hold it.
        densest: If the medium varies within its study, the version whose poles are tried first.
        no_poles: The fit must be a constant with a conductivity, wherever one can be.
    """

    medium: Medium
    thickness: float
    densest: Medium | None = None
    no_poles: bool = False


def split_band(scene: Scene, settings: Settings) -> list[tuple[Integers, Scene]]:
    """Return each part's wavelength indices, and the scene there with media that are only poles."""
    uses, crystals = _tabulated(scene), _turned_crystals(scene)
    if not uses and not crystals:
        return [(np.arange(len(scene.light.wavelengths)), scene)]
    parts, tolerance = [], level_of(settings).fit_tolerance
    for part, fits in _parts(uses, crystals, scene.light.wavelengths, tolerance):
        media = {use.medium: fit for use, fit in zip(uses, fits, strict=True)}
        parts.append((part, scene.at_wavelengths(part).with_media(media)))
    return parts


def unsupported_crystal(scene: Scene, settings: Settings) -> str | None:
    """Say what time stepping cannot do with the scene's anisotropic media, if anything."""
    omega, tolerance = scene.light.omega, level_of(settings).fit_tolerance
    for use in _turned_crystals(scene):
        if (abs(_birefringence(use.medium, omega).imag) > _allowed(use, omega, tolerance)).any():
            return (
                f"turn {use.medium.name} by anything but a multiple of 90°, because its two axes "
                "in the plane absorb differently (rcwa can)"
            )
    for medium in (m for layer in scene.layers if layer.regions for m in layer.media):
        if medium.anisotropic and medium.is_metal(omega):
            return f"pattern {medium.name}, which is anisotropic and opaque along some axis"
    return None


def _thickness(scene: Scene, medium: Medium) -> float:
    """The greatest total thickness of the layers that hold a medium, or a crystal made of it."""
    return sum(
        thickest
        for layer, thickest in zip(scene.layers, scene.envelope.thicknesses, strict=True)
        if any(medium == held or medium in held.components for held in layer.media)
    )


def _tabulated(scene: Scene) -> tuple[Use, ...]:
    """The isotropic media, and the crystals' principal media, that need a fit."""
    densest, uses = {medium.name: medium for medium in scene.envelope.densest}, []
    for medium in scene.media:
        models = densest.get(medium.name, medium).components
        strong = _is_strongly_coupled(medium, scene.light.omega)
        for part, model in zip(medium.components, models * 3, strict=False):
            if part.measured:
                varies = model != part and model.measured
                thickness = _thickness(scene, part)
                uses.append(Use(part, thickness, model if varies else None, strong))
    return tuple(dict.fromkeys(uses))


def _is_strongly_coupled(medium: Medium, omega: Real) -> bool:
    if not is_turned(medium):
        return False
    lower = np.min([abs(part.permittivity(omega)) for part in medium.components[:2]], axis=0)
    return bool((abs(_birefringence(medium, omega)) > STRONG_BIREFRINGENCE * lower).any())


def _turned_crystals(scene: Scene) -> tuple[Use, ...]:
    """The crystals whose xy entry is not a real constant. The angle of the turn plays no part."""
    crystals = (medium for medium in scene.media if medium.dispersive and is_turned(medium))
    return tuple(Use(replace(medium, turn=0.0), _thickness(scene, medium)) for medium in crystals)


@lru_cache(maxsize=64)
def _parts(
    uses: tuple[Use, ...],
    crystals: tuple[Use, ...],
    wavelengths: tuple[float, ...],
    tolerance: float,
) -> list[tuple[Integers, list[Medium]]]:
    """Halve the band until every medium has a fit. One wavelength can always be met exactly."""
    omega = 2 * np.pi / np.array(wavelengths)
    parts, pending = [], [np.argsort(omega)]
    while pending:
        part = pending.pop()
        fits = _fits(uses, crystals, omega[part], tolerance)
        if fits is None:
            pending += np.array_split(part, 2)
        else:
            parts.append((np.sort(part), fits))
    return parts


def _fits(
    uses: tuple[Use, ...], crystals: tuple[Use, ...], omega: Real, tolerance: float
) -> list[Medium] | None:
    """A fit for each use, or None if these frequencies are too wide a band."""
    for use in crystals if len(omega) > 1 else ():
        xy = _birefringence(use.medium, omega)
        if (abs(xy - xy.real.mean()) > _allowed(use, omega, tolerance)).any():
            return None
    fits = []
    for use in uses:
        if not (fit := _fit(use, omega.tobytes(), tolerance)):
            return None
        fits.append(fit)
    return fits


def _birefringence(crystal: Medium, omega: Real) -> Complex:
    """The xy entry of a crystal's ε when it is turned by 45°, where that entry is largest."""
    first, second, _ = crystal.components
    return (first.permittivity(omega) - second.permittivity(omega)) / 2


def _allowed(use: Use, omega: Real, tolerance: float) -> Real:
    """The |Δε| at each frequency that would change r or t by about `tolerance`."""
    index = use.medium.index(omega)
    size = np.maximum(abs(index), 1)
    # An error in the index changes what a face reflects, and the phase and loss behind that face.
    radians = np.minimum(omega * use.thickness, 1 / np.maximum(index.imag, 1e-12))
    allowed = 2 * size * tolerance / (RESONANCE * (1.5 / size + radians))
    measured = use.medium.measured
    return np.minimum(allowed, measured.max_error * size**2) if measured else allowed


@lru_cache(maxsize=512)  # when one medium varies within a study, the others are not fitted again
def _fit(use: Use, frequencies: bytes, tolerance: float) -> Medium | None:
    """Return the first fit that is close enough, trying the cheapest first, or None."""
    medium, omega = use.medium, np.frombuffer(frequencies)
    eps, allowed = medium.permittivity(omega), _allowed(use, omega, tolerance)

    def is_close(fit: Medium) -> bool:
        return bool((abs(fit.permittivity(omega) - eps) <= allowed).all())

    if use.no_poles:
        conductor = Medium(medium.name, conductivity=float(eps.imag.any()))
        if is_close(fit := fit_strengths(conductor, medium.name, omega, eps, allowed)):
            return fit
        if len(omega) > 1:
            return None
    # With the same poles in all rows of a study, no search is needed and the data stays smooth.
    model = use.densest and _fit(Use(use.densest, use.thickness), frequencies, tolerance)
    if model and is_close(fit := fit_strengths(model, medium.name, omega, eps, allowed)):
        return fit
    fit = fit_whole_band(medium).medium
    if is_close(fit) and not has_sharp_pole(fit, omega):
        return fit
    fit = fit_within(medium.name, omega, eps, allowed)
    return fit if len(omega) == 1 or is_close(fit) else None

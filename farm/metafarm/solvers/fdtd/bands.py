"""Splits a band into parts, over each of which a few poles follow every material closely enough.

Time stepping needs a material as a sum of poles. One fit often cannot follow measured data over a
whole band, for example across a semiconductor's band edge. A fit is judged by an estimate of its
effect on r and t, so a thick layer gets a closer one than a thin film does.
"""

from functools import lru_cache

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.scene import Medium, Scene
from metafarm.scene.medium import Measured
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.poles import fit_whole_band, fit_within, has_sharp_pole
from metafarm.solvers.settings import Settings

RESONANCE = 3.0  # the factor by which a structure is taken to magnify an error in the index

Use = tuple[Medium, Measured, float]  # with its table and its thickness


def split_band(scene: Scene, settings: Settings) -> list[tuple[Integers, Scene]]:
    """Return each part's wavelength indices, and the scene there with media that are only poles."""
    uses = tuple(_use(scene, medium, medium.measured) for medium in scene.media if medium.measured)
    if not uses:
        return [(np.arange(len(scene.light.wavelengths)), scene)]
    parts = []
    for part, fits in _parts(uses, scene.light.wavelengths, level_of(settings).fit_tolerance):
        media = {use[0]: fit for use, fit in zip(uses, fits, strict=True)}
        parts.append((part, scene.at_wavelengths(part).with_media(media)))
    return parts


def _use(scene: Scene, medium: Medium, measured: Measured) -> Use:
    layers = zip(scene.layers, scene.envelope.thicknesses, strict=True)
    return medium, measured, sum(thickest for layer, thickest in layers if medium in layer.media)


@lru_cache(maxsize=64)
def _parts(
    uses: tuple[Use, ...], wavelengths: tuple[float, ...], tolerance: float
) -> list[tuple[Integers, list[Medium]]]:
    """Halve the band until every medium has a fit. One wavelength can always be met exactly."""
    omega = 2 * np.pi / np.array(wavelengths)
    parts, pending = [], [np.argsort(omega)]
    while pending:
        part = pending.pop()
        fits = []
        for use in uses:
            if not (fit := _fit(use, omega[part], tolerance)):
                pending += np.array_split(part, 2)
                break
            fits.append(fit)
        else:
            parts.append((np.sort(part), fits))
    return parts


def _fit(use: Use, omega: Real, tolerance: float) -> Medium | None:
    """The whole band's poles if they will do, else new ones, or None if none are close enough."""
    medium, measured, thickness = use
    eps, index = medium.permittivity(omega), medium.index(omega)
    size = np.maximum(abs(index), 1)
    # An error in the index changes what a face reflects, and the phase and loss behind that face.
    radians = np.minimum(omega * thickness, 1 / np.maximum(index.imag, 1e-12))
    allowed = 2 * size * tolerance / (RESONANCE * (1.5 / size + radians))
    allowed = np.minimum(allowed, measured.max_error * size**2)
    fit = fit_whole_band(medium).medium
    if (abs(fit.permittivity(omega) - eps) <= allowed).all() and not has_sharp_pole(fit, omega):
        return fit
    fit = fit_within(medium.name, omega, eps, allowed)
    return fit if len(omega) == 1 or (abs(fit.permittivity(omega) - eps) <= allowed).all() else None

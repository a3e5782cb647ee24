"""Absorbing boundaries, designed for the waves that this cell can emit.

Along z the grid is a ladder network, so a wave's reflection from the last few cells is known in
closed form. Each half cell is given the complex length that minimises that reflection, for the
travelling and the evanescent orders alike. This needs a third of the planes that a graded perfectly
matched layer (PML) and the gap before it would take.
"""

from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from metafarm.common.arrays import Complex, Pair, Real
from metafarm.response import GRAZING
from metafarm.scene import Medium, Scene
from metafarm.solvers.fdtd.grid.plasmonic import is_damped

MIN_CELLS, MAX_CELLS = 3, 14
SHIFT = 0.1  # the absorber's frequency shift, over the lowest frequency; it damps static fields


def z_terms(real: Real, lossy: Real, shift: float, dt: float) -> Real:
    """The kernel's three coefficients for half cells of length real + lossy / (shift − iω)."""
    rate = shift + lossy / real
    gain = dt / 2 / (1 + rate * dt / 2)
    decay = 1 - 2 * rate * gain
    pull = dt * lossy / real**2 * gain
    return np.stack([dt / real - pull, decay, -pull * (1 + decay)], axis=-1)


def allowed_reflections(scene: Scene, reflection: float) -> Pair:
    """Return the amplitudes that the lower and the upper boundary may reflect.

    Args:
        reflection: The amplitude that is allowed in the worst case, a sharp resonance.
    """
    omega = scene.light.omega
    reflection *= 5 if is_damped(scene) else 1
    films = [layer for layer in scene.layers if not layer.regions]
    depth = sum(
        min((omega * part.index(omega).imag).min() for part in film.fill.components)
        * film.thickness
        for film in films
    )
    # Whole powers of ten, so that a study's structures share a few designs.
    return reflection, min(reflection * 10 ** int(depth / np.log(10)), 0.02)


@lru_cache(maxsize=1024)
def design_boundary(
    medium: Medium,
    step: float,
    band: Pair,
    excited: Pair,
    bloch: Pair,
    lattice: Pair,
    reflection: float,
) -> tuple[Real, Real, float]:
    """Return `z_terms`' arguments for alternate E and H half cells, going away from the layers.

    Args:
        band: The frequencies that are measured. `excited` is all that the source drives.
        bloch: The in-plane wavevector, along the two axes of `lattice`.
        lattice: The reciprocal periods; 0 along an axis where nothing varies.
    """
    shift = SHIFT * excited[0]
    if medium.pec:
        return np.full(2, step), np.zeros(2), shift
    omega, kz, weight = _waves(medium, step, band, excited, bloch, lattice)
    center = np.sqrt(band[0] * band[1])
    response = center / (shift - 1j * omega)
    absorbing = 1 / (center * step * max(1.0, abs(medium.index(np.array([center]))[0])))

    def residuals(logs: Real) -> Real:
        real, lossy = np.split(np.exp(logs), 2, axis=-1)
        lengths = (1 + real)[..., None] + lossy[..., None] * response
        rho = _reflection(lengths, kz * step) * weight
        # The imaginary part of an evanescent wave's echo is gain or loss to a resonance.
        return np.concatenate([rho.real, rho.imag * np.where(kz.imag > kz.real, 3, 1)], axis=-1)

    def jacobian(logs: Real) -> Real:
        nudged = residuals(logs + np.vstack([np.zeros(len(logs)), 1e-6 * np.eye(len(logs))]))
        return (nudged[1:] - nudged[0]).T / 1e-6

    depth = np.linspace(0, 1, 2 * MIN_CELLS)
    logs = np.log([0.3 * 20**depth, absorbing * 0.05 * 40**depth])
    best = (np.inf, logs)
    for cells in range(MIN_CELLS, MAX_CELLS + 1):
        # Each design starts from the last, spread over one more cell.
        depth, old = np.linspace(0, 1, 2 * cells), np.linspace(0, 1, logs.shape[1])
        start = np.concatenate([np.interp(depth, old, row) for row in logs]) - 0.2
        found = least_squares(
            residuals, start.clip(-7, 11), jacobian, bounds=(-8, 12), max_nfev=40, ftol=1e-2
        )
        logs = found.x.reshape(2, -1)
        worst = abs(found.fun).max()
        best = min(best, (worst, logs), key=lambda design: design[0])
        if worst < reflection:
            break
    real, lossy = np.exp(best[1])
    return (1 + real) * step, lossy * center * step, shift


def _waves(
    medium: Medium, step: float, band: Pair, excited: Pair, bloch: Pair, lattice: Pair
) -> tuple[Real, Complex, Real]:
    """Return a spread of (ω, kz) that the boundary must absorb, and the weight of each."""
    inside = np.unique(np.geomspace(*band, 13))
    omega = np.concatenate([inside, np.geomspace(*excited, 7)])[:, None]
    k2 = omega**2 * medium.permittivity(omega)
    tilt = np.hypot(*bloch)
    reach = 1.2 * np.sqrt(abs(k2).max()) + tilt
    x, y = (g * np.arange(-(n := int(reach / g) + 1), n + 1) if g else np.zeros(1) for g in lattice)
    across = np.unique(np.hypot(bloch[0] + x, bloch[1] + y[:, None]).round(14))
    if any(lattice):
        across = np.concatenate([across, np.geomspace(across[-1], max(across[-1], 2 / step), 5)])
    kz = np.sqrt(k2 - across**2 + 0j)
    specular = abs(across - tilt) < 1e-12
    weight = np.where(np.arange(len(omega))[:, None] < len(inside), 1.0, 0.03) * np.ones(kz.shape)
    steepness = abs(kz) / np.sqrt(abs(k2))
    # Diffracted light is weaker than the beam, and nothing can absorb it at its cut-off.
    weight[:, ~specular] *= 0.5 * np.minimum(1, steepness[:, ~specular] / (2 * GRAZING)) ** 3
    weight[:, specular] *= np.minimum(1, steepness[:, specular] / GRAZING) ** 3
    weight[len(inside) :] *= np.minimum(1, steepness[len(inside) :]) ** 2
    omega = np.broadcast_to(omega, kz.shape)
    # A large cell has thousands of orders; one of each kind will do.
    kinds = np.column_stack(
        [(4 * np.log(v.ravel() + 1e-9)).round() for v in (omega**2, steepness, weight)]
        + [(kz.imag > kz.real).ravel()]
    )
    kept = np.unique(kinds, axis=0, return_index=True)[1]
    return omega.ravel()[kept], kz.ravel()[kept] + 1e-9 * excited[0], weight.ravel()[kept]


def _reflection(lengths: Complex, kz: Complex) -> Complex:
    """Return the reflection from a row of half cells that ends in a metal wall.

    Args:
        lengths: The half cells' complex lengths, as [..., half cell, wave]. They alternate between
            E and H, and are in units of the grid step.
        kz: Each wave's wavenumber, in the same unit.
    """
    e, slope = np.zeros_like(lengths[..., 0, :]), -np.ones_like(lengths[..., 0, :])
    for at in range(lengths.shape[-2] - 1, 0, -2):
        e = e - lengths[..., at, :] * slope
        slope = slope + lengths[..., at - 1, :] * kz**2 * e
    total, difference = (e - slope / 2) / np.sqrt(1 - kz**2 / 4), slope / (1j * kz)
    return (total - difference) / (total + difference)

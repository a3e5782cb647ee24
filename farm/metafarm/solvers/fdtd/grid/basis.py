"""Writes any permittivity as a sum of the scene's own poles, with non-negative strengths.

A cell that mixes materials is then stepped like any other, cannot have gain, and changes smoothly
with the geometry.
"""

import numpy as np
from scipy.optimize import nnls

from metafarm.common.arrays import Complex, Real
from metafarm.scene import Scene
from metafarm.scene.medium import lorentzian

SAMPLES = 12  # frequencies at which a mixed cell's ε is fitted
EPS_INF, CONDUCTIVITY, POLES = 0, 1, 2  # where each kind of coefficient starts


class Basis:
    """The poles of all of a scene's media.

    A cell's coefficients are ε∞, the conductivity, and then one strength for each pole.
    """

    def __init__(self, scene: Scene, dt: float, *, conductivity: bool) -> None:
        """Without `conductivity`, a heavily damped Drude pole stands in for it."""
        band = np.sort(scene.light.omega)
        omega = band[np.unique(np.linspace(0, len(band) - 1, SAMPLES).round().astype(int))]
        media = [part for medium in scene.media for part in medium.components]
        poles = [(p.frequency, p.damping) for medium in media for p in medium.poles]
        conducts = any(medium.conductivity for medium in media)
        if conducts and not conductivity:
            poles.append((0.0, 10 * band[-1]))
        self.omega, self.dispersive = omega, bool(conducts or poles)
        self.poles = np.array(list(dict.fromkeys(poles))).reshape(-1, 2)
        frequency, damping = self.poles.T
        # Losses are centred in time, which weakens them by this factor.
        centred = np.sqrt(1 - (omega * dt / 2) ** 2)[:, None]
        # An explicit pole is stable only if ε∞ leaves it this much room per unit of strength.
        self._room = np.concatenate([[1, 0], dt**2 / np.maximum(4 - (frequency * dt) ** 2, 1e-3)])
        ohmic = 1j * centred / omega[:, None] * (conducts and conductivity)
        resonant = lorentzian(omega[:, None], frequency, damping * centred)
        self._columns = np.hstack([np.zeros_like(ohmic), ohmic, resonant]) + self._room

    @property
    def size(self) -> int:
        return POLES + len(self.poles)

    def fit(self, eps: Complex) -> Real:
        """Turn [cell, frequency] permittivities, sampled at `omega`, into [cell, coefficient]."""
        values = np.zeros((len(eps), self.size))
        if not eps.imag.any() and (eps == eps[:, :1]).all() and (eps.real >= 1 - 1e-12).all():
            values[:, EPS_INF] = eps[:, 0].real
            return values
        active = self._columns.any(axis=0)
        columns = self._columns[:, active]
        scale = np.linalg.norm(columns, axis=0)
        weight = np.tile(1 / np.maximum(abs(eps), 1), 2)
        matrix = np.vstack([columns.real, columns.imag]) / scale
        targets = np.hstack([eps.real - 1, eps.imag]) * weight
        for row, (target, w) in enumerate(zip(targets, weight, strict=True)):
            values[row, active] = nnls(matrix * w[:, None], target, maxiter=1000)[0] / scale
        values[:, EPS_INF] = 1 + values @ self._room
        return values

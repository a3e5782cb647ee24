"""A cell's diffraction orders: their wavenumbers, and which of them carry power."""

import numpy as np

from metafarm.common.arrays import Flags, Integers, Pair, Real
from metafarm.scene import Medium, Scene

GRAZING = 0.15  # an order is grazing while |kz| is less than this share of k: 1.1% in wavelength


def grazing(scene: Scene, bloch: tuple[float | Real, float | Real] | None = None) -> Flags:
    """The wavelengths at which a diffracted order runs along the surface.

    No boundary can absorb such an order, so results there are less accurate and may never settle.
    `bloch` defaults to the light's.
    """
    omega = scene.light.omega
    kx, ky = bloch or (in_plane_wavenumber(scene), 0.0)
    found = np.zeros(len(omega), bool)
    for medium in {scene.below, scene.above}:
        if medium.pec:
            continue
        k2 = omega**2 * medium.permittivity(omega)
        x, y = (
            np.reshape(k, (-1, 1)) + 2 * np.pi / period * order_range(scene, medium, axis)
            for axis, (k, period) in enumerate(zip((kx, ky), scene.period, strict=True))
        )
        kz2 = k2[:, None, None] - x[:, None, :] ** 2 - y[:, :, None] ** 2
        # A large cell has many weak orders, of which one is always fairly close.
        crowding = np.maximum(1, np.sqrt(abs(k2)) * max(scene.period) / (2 * np.pi))
        close = abs(kz2) < (GRAZING**2 * abs(k2) / crowding)[:, None, None]
        close[:, y.shape[1] // 2, x.shape[1] // 2] &= medium != scene.source
        found |= close.any(axis=(1, 2))
    return found


def in_plane_wavenumber(scene: Scene) -> Real:
    """The incident wave's kx at each wavelength."""
    light = scene.light
    return light.omega * scene.source.index(light.omega).real * np.sin(np.radians(light.angle))


def order_range(scene: Scene, medium: Medium, axis: int) -> Integers:
    """The orders along one axis that can carry power away, or come close to it."""
    if scene.envelope.uniform[axis] or medium.pec:
        return np.zeros(1, int)
    omega = scene.light.omega
    reach = (omega * medium.index(omega).real + abs(in_plane_wavenumber(scene))).max()
    last = int(1.1 * reach * scene.period[axis] / (2 * np.pi))
    return np.arange(-last, last + 1)


def wavenumbers(period: Pair, bloch: Pair, last: tuple[int, int], step: Pair) -> tuple[Real, Real]:
    """The kx, and as a column the ky, of the orders up to `last`, on a grid with these steps."""
    x, y = (
        k + 2 * np.pi * np.arange(-end, end + 1) / length
        for k, end, length in zip(bloch, last, period, strict=True)
    )
    return x * np.sinc(x * step[0] / (2 * np.pi)), (y * np.sinc(y * step[1] / (2 * np.pi)))[:, None]

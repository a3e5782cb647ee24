"""A cell's diffraction orders: their wavenumbers, and which of them carry power."""

import numpy as np

from metafarm.common.arrays import Flags, Integers, Pair, Real
from metafarm.scene import Medium, Scene

GRAZING = 0.15  # an order is grazing while |kz| is less than this share of k: 1.1% in wavelength


def grazing(scene: Scene, bloch: Pair | None = None) -> Flags:
    """Flag the wavelengths at which a diffracted order runs along the surface.

    No absorbing boundary can take up such an order, so time stepping is less accurate there, and
    may never settle.

    Args:
        bloch: The in-plane wavevector (kx, ky) at all wavelengths. By default, it is the light's.
    """
    omega = scene.light.omega
    kx, ky = bloch or scene.in_plane_wavevector.T
    found = np.zeros(len(omega), bool)
    for medium in {scene.below, scene.above}:
        if medium.pec:
            continue
        k2 = omega**2 * medium.permittivity(omega)
        m, n = (order_range(scene, medium, axis) for axis in (0, 1))
        x = np.reshape(kx, (-1, 1)) + 2 * np.pi / scene.period[0] * m
        y = np.reshape(ky, (-1, 1)) + 2 * np.pi / scene.period[1] * n
        kz2 = k2[:, None, None] - x[:, None, :] ** 2 - y[:, :, None] ** 2
        # A large cell has many weak orders, of which one is always fairly close to its cut-off.
        crowding = np.maximum(1, np.sqrt(abs(k2)) * max(scene.period) / (2 * np.pi))
        close = abs(kz2) < (GRAZING**2 * abs(k2) / crowding)[:, None, None]
        close[:, len(n) // 2, len(m) // 2] &= medium != scene.source
        found |= (close & order_exists(scene, m, n[:, None])).any(axis=(1, 2))
    return found


def order_exists(scene: Scene, m: Integers, n: Integers) -> Flags:
    """Flag the orders (m, n) that the lattice has. A hexagonal one has only those of even m + n."""
    return ((m + n) % 2 == 0) | (not scene.hexagonal)


def in_plane_wavenumber(scene: Scene) -> Real:
    """The incident wave's wavenumber along its plane of incidence, at each wavelength."""
    return scene.in_plane_wavevector @ scene.light.axes[:, 0]


def order_range(scene: Scene, medium: Medium, axis: int) -> Integers:
    """The orders along x (axis 0) or y that can carry power into a medium, or come close to it."""
    if scene.envelope.uniform[axis] or medium.pec:
        return np.zeros(1, int)
    omega = scene.light.omega
    reach = (omega * medium.index(omega).real + abs(in_plane_wavenumber(scene))).max()
    last = int(1.1 * reach * scene.period[axis] / (2 * np.pi))
    return np.arange(-last, last + 1)


def wavenumbers(period: Pair, bloch: Pair, last: tuple[int, int], step: Pair) -> tuple[Real, Real]:
    """Return the kx, and as a column the ky, of the orders from −`last` to `last`.

    They are the values that finite differences see on a grid with the given `step` along x and y.
    Steps of zero give the true values.
    """
    x, y = (
        k + 2 * np.pi * np.arange(-end, end + 1) / length
        for k, end, length in zip(bloch, last, period, strict=True)
    )
    return x * np.sinc(x * step[0] / (2 * np.pi)), (y * np.sinc(y * step[1] / (2 * np.pi)))[:, None]

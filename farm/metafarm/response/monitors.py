"""The post-processor that turns the fields on two planes into r, t and the orders' powers."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Integers, Pair, Real
from metafarm.response.orders import wavenumbers
from metafarm.response.results import Scattering
from metafarm.scene import Light, Medium, Scene


@dataclass(frozen=True)
class Monitor:
    """Fourier coefficients of the tangential fields on a plane in one half-space.

    Attributes:
        e, h: (Ex, Ey) and (Hy, −Hx), as [wavelength, component, y order, x order]. Orders run from
            −M to M, and phases refer to the cell's origin.
        distance: From the nearest face of the layers.
        step: The grid's (dx, dy, dz) here, or zeros for exact fields. The plane lies midway between
            two planes that hold E, and `e` is their mean. Waves are separated with the grid's own
            wavenumbers, so the monitor's position adds no error.
    """

    e: Complex
    h: Complex
    distance: float
    step: tuple[float, float, float]


def scatter(scene: Scene, bloch: Pair, entry: Monitor, leaving: Monitor) -> Scattering:
    """Reduce the fields on both sides of a cell lit by an x-polarised source.

    The incident wave is read from the entry plane itself, so no empty-cell run is needed.
    """
    near = _Waves(entry, scene, scene.below, bloch)
    incoming, outgoing = near.specular()
    delay = np.exp(1j * near.kz[near.zeroth] * entry.distance)[:, None]
    near_scale = near.power_scale()
    incident = (incoming * delay * near_scale)[:, 0]
    power = abs(incident) ** 2
    r = outgoing / delay * near_scale / incident[:, None]
    reflected = -near.flux() / power[:, None, None]
    reflected[near.zeroth] = (abs(r) ** 2).sum(axis=1)

    far = _Waves(leaving, scene, scene.above, bloch)
    far_scale = far.power_scale() / incident[:, None]
    at_face = far.outgoing_at(0.0)
    t = at_face[far.zeroth_vector] * far_scale
    transmitted = (far.flux() if scene.above.lossless else far.power(at_face)) / power[
        :, None, None
    ]
    transmitted[far.zeroth] = (abs(t) ** 2).sum(axis=1)

    field = np.empty((len(t), 2, 0, 0), complex)
    if scene.macrocell:
        readout = scene.macrocell.readout
        phase = np.exp(-1j * far.kz[far.zeroth].real * readout)[:, None]
        amplitudes = far.outgoing_at(readout)
        amplitudes[far.zeroth_vector] = at_face[far.zeroth_vector] / phase
        along_x, along_y = map(site_means, far.orders, scene.macrocell.shape, strict=False)
        field = along_y @ amplitudes @ along_x.T * (far_scale * phase)[..., None, None]
    return Scattering(
        t,
        r,
        transmitted.sum(axis=(1, 2)),
        reflected.sum(axis=(1, 2)),
        far.pick(transmitted),
        near.pick(reflected),
        field,
    )


def incident_field(scene: Scene, bloch: Pair, entry: Monitor) -> Complex:
    """The incident wave's full E at the origin of the entry face, signed as its x component."""
    near = _Waves(entry, scene, scene.below, bloch)
    kz = near.kz[near.zeroth]
    along_x = near.specular()[0][:, 0] * np.exp(1j * kz * entry.distance)
    return along_x * np.sqrt(1 + (bloch[0] / kz) ** 2)


@lru_cache(maxsize=8)  # a run is looked at many times, and a study's runs are alike
def _along_z(
    light: Light, medium: Medium, across2: bytes, columns: int, dz: float
) -> tuple[Complex, Complex, Complex, Complex]:
    """k², the true kz, the grid's kz, and cos(kz·dz/2). `across2` holds each order's kx² + ky²."""
    omega = light.omega[:, None, None]
    k2 = omega**2 * medium.permittivity(omega)
    # The tiny loss picks the decaying root, and keeps an order at its cut-off finite.
    exact = np.sqrt(k2 - np.frombuffer(across2).reshape(-1, columns) + 1e-14j * omega**2)
    kz = 2 / dz * np.arcsin(exact * dz / 2) if dz else exact
    return k2, exact, kz, np.cos(kz * dz / 2)


class _Waves:
    """The plane waves of one half-space, as [wavelength, y order, x order]."""

    def __init__(self, monitor: Monitor, scene: Scene, medium: Medium, bloch: Pair) -> None:
        self.monitor, self.wanted = monitor, scene.light.orders
        rows, columns = (size // 2 for size in monitor.e.shape[2:])
        self.orders = np.arange(-columns, columns + 1), np.arange(-rows, rows + 1)
        self.zeroth = np.s_[:, rows, columns]
        self.zeroth_vector = np.s_[:, :, rows, columns]
        self.kx, self.ky = wavenumbers(scene.period, bloch, (columns, rows), monitor.step[:2])
        self.omega = scene.light.omega[:, None, None]
        self.k2, self.exact_kz, self.kz, self.half_step = _along_z(
            scene.light, medium, (self.kx**2 + self.ky**2).tobytes(), len(self.kx), monitor.step[2]
        )

    def _admittance(self) -> Complex:
        """H over E of the zeroth order, along x and y. It is diagonal, since kx·ky = 0."""
        rows, columns = self.zeroth[1:]
        across = np.array([self.ky[rows, 0], self.kx[columns]]) ** 2
        return (self.k2[:, 0] - across) / (self.omega[:, 0] * self.exact_kz[self.zeroth][:, None])

    def specular(self) -> tuple[Complex, Complex]:
        """The zeroth order's upward and downward E, on the monitor."""
        total = self.monitor.e[self.zeroth_vector] / self.half_step[self.zeroth][:, None]
        difference = self.monitor.h[self.zeroth_vector] / self._admittance()
        return (total + difference) / 2, (total - difference) / 2

    def power_scale(self) -> Real:
        admittance = self._admittance() * self.half_step[self.zeroth][:, None]
        return np.sqrt(np.maximum(admittance.real, 0))

    def outgoing_at(self, distance: float) -> Complex:
        """E of every order above the layers, `distance` from their face."""
        travel = np.exp(1j * self.kz * (distance - self.monitor.distance)) / self.half_step
        return self.monitor.e * travel[:, None]

    def flux(self) -> Real:
        """Power along +z. Unlike amplitude times admittance, E × H stays finite at a cut-off."""
        return (self.monitor.e * self.monitor.h.conj()).real.sum(axis=1)

    def power(self, e: Complex) -> Real:
        """The power of upward waves with tangential field `e`."""
        sideways = abs(self.ky * e[:, 0] - self.kx * e[:, 1]) ** 2
        drive = self.k2 * (abs(e) ** 2).sum(axis=1) - sideways
        return (drive * self.half_step / (self.omega * self.exact_kz)).real

    def pick(self, powers: Real) -> Real:
        """The wanted orders' columns. One that was not recorded carries nothing."""
        rows, columns = self.zeroth[1:]
        picked = np.zeros((len(powers), len(self.wanted)))
        for at, (m, n) in enumerate(self.wanted):
            if abs(m) <= columns and abs(n) <= rows:
                picked[:, at] = powers[:, rows + n, columns + m]
        return picked


def site_means(orders: Integers, sites: int) -> Complex:
    """Each order's mean over each site along one axis, as [site, order]."""
    centers = (np.arange(sites) + 0.5) / sites - 0.5
    return np.exp(2j * np.pi * np.outer(centers, orders)) * np.sinc(orders / sites)

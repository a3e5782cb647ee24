"""The post-processor that turns the fields on two planes into r, t and the orders' powers."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from metafarm.common.arrays import Complex, Integers, Pair, Real
from metafarm.response.orders import wavenumbers
from metafarm.response.plane_waves import PlaneWaves, turned
from metafarm.response.results import Scattering
from metafarm.scene import Medium, Scene


@dataclass(frozen=True)
class Monitor:
    """The Fourier coefficients of the tangential fields, on a plane in one of the half-spaces.

    Attributes:
        e, h: (Ex, Ey) and (Hy, −Hx), as [wavelength, component, y order, x order]. Orders run from
            −M to M, and phases refer to the cell's origin. H is multiplied by the impedance of
            free space.
        distance: From the nearest face of the layers.
        step: The grid's (dx, dy, dz) here, or zeros for exact fields. On a grid, the plane lies
            midway between two planes that hold E, and `e` is their mean. Waves are then separated
            with the grid's own wavenumbers, so the monitor's position adds no error.
    """

    e: Complex
    h: Complex
    distance: float
    step: tuple[float, float, float]

    def transposed(self) -> Self:
        """Return the same fields with x and y exchanged."""
        e, h = (field[:, ::-1].swapaxes(2, 3) for field in (self.e, self.h))
        return replace(self, e=e, h=h, step=(self.step[1], self.step[0], self.step[2]))


def scatter(
    scene: Scene, bloch: Pair, entry: Monitor, leaving: Monitor, *, along: Pair = (1.0, 0.0)
) -> Scattering:
    """Reduce the fields on both sides of a cell, which is lit from below, to r, t and powers.

    The incident wave is read from the entry plane itself, so no run of an empty cell is needed.

    Args:
        scene: The structure, with the monitors' wavelengths.
        bloch: The in-plane wavevector (kx, ky) of the zeroth order.
        entry: The fields below the layers.
        leaving: The fields above the layers.
        along: The unit vector of the incident wave's tangential E. The default is x polarisation.

    Returns:
        The amplitudes along the cell's x and y, and the powers, for an incident power of 1.
    """
    near = _HalfSpace(entry, scene, scene.below, bloch)
    incoming, outgoing = near.specular()
    incoming = near.power_amplitudes(incoming)
    size, sign = np.linalg.norm(incoming, axis=1), np.sign(incoming @ along)
    incident, power = (size * sign)[:, None], size[:, None, None] ** 2
    r = near.power_amplitudes(outgoing) / incident
    reflected = -near.flux() / power
    reflected[near.zeroth] = (abs(r) ** 2).sum(axis=1)

    far = _HalfSpace(leaving, scene, scene.above, bloch)
    at_face = far.outgoing_at(0.0)
    t = far.power_amplitudes(at_face[far.zeroth_vector]) / incident
    transmitted = (far.flux() if scene.above.lossless else far.power(at_face)) / power
    transmitted[far.zeroth] = (abs(t) ** 2).sum(axis=1)

    field = np.empty((len(t), 2, 0, 0), complex)
    if scene.macrocell:
        readout = scene.macrocell.readout
        phase = np.exp(-1j * far.kz[far.zeroth].real * readout)[:, None]
        amplitudes = far.outgoing_at(readout)
        amplitudes[far.zeroth_vector] = at_face[far.zeroth_vector] / phase
        along_x, along_y = map(site_means, far.orders, scene.macrocell.shape, strict=False)
        field = far.power_amplitudes(along_y @ amplitudes @ along_x.T)
        field = field * (phase / incident)[..., None, None]
    s_power = np.zeros((len(t), 2, 0))
    if scene.light.orders:
        s_power = np.stack([far.pick(far.s_flux() / power), near.pick(-near.s_flux() / power)], 1)
    return Scattering(
        t,
        r,
        transmitted.sum(axis=(1, 2)),
        reflected.sum(axis=(1, 2)),
        far.pick(transmitted),
        near.pick(reflected),
        field,
        s_power,
    )


def incident_field(scene: Scene, bloch: Pair, entry: Monitor) -> Complex:
    """Return the incident wave's E at the origin of the entry face, as [wavelength, (x, y)].

    The wave's Ez is folded in: the p-polarised part is lengthened to that of the whole vector.
    """
    near = _HalfSpace(entry, scene, scene.below, bloch)
    secant = np.sqrt(1 + np.dot(bloch, bloch) / near.kz[near.zeroth] ** 2)
    return near.scaled(near.specular()[0], np.column_stack([secant, np.ones_like(secant)]))


@lru_cache(maxsize=8)  # a run's spectrum is looked at many times, and a study's runs are alike
def _along_z(
    wavelengths: tuple[float, ...], medium: Medium, across2: bytes, columns: int, dz: float
) -> tuple[PlaneWaves, Complex, Complex]:
    """The exact p and s waves, the grid's kz, and cos(kz·dz/2).

    `across2` holds each order's kx² + ky², in rows of `columns` values.
    """
    omega = 2 * np.pi / np.array(wavelengths)[:, None, None]
    is_p = np.array([True, False])[:, None, None, None]
    orders = np.frombuffer(across2).reshape(-1, columns)
    exact = PlaneWaves(omega, medium.permittivity(omega), orders, is_p)
    kz = 2 / dz * np.arcsin(exact.kz * dz / 2) if dz else exact.kz
    return exact, kz, np.cos(kz * dz / 2)


class _HalfSpace:
    """The diffraction orders on one monitor. Arrays are [wavelength, y order, x order]."""

    def __init__(self, monitor: Monitor, scene: Scene, medium: Medium, bloch: Pair) -> None:
        self.monitor, self.wanted = monitor, scene.light.orders
        rows, columns = (size // 2 for size in monitor.e.shape[2:])
        self.orders = np.arange(-columns, columns + 1), np.arange(-rows, rows + 1)
        self.zeroth = np.s_[:, rows, columns]
        self.zeroth_vector = np.s_[:, :, rows, columns]
        self.kx, self.ky = wavenumbers(scene.period, bloch, (columns, rows), monitor.step[:2])
        across2 = (self.kx**2 + self.ky**2).tobytes()
        self.exact, self.kz, self.half_step = _along_z(
            scene.light.wavelengths, medium, across2, len(self.kx), monitor.step[2]
        )
        # The direction of the zeroth order's p wave, and its p and s admittances.
        self._p = np.divide(bloch, np.hypot(*bloch)) if any(bloch) else None
        shunt, kz = self.exact.shunt[:, :, rows, columns], self.exact.kz[self.zeroth]
        self._admittance = (shunt / kz).T

    def scaled(self, field: Complex, factors: Complex) -> Complex:
        """Multiply the p and s parts of a [wavelength, (x, y), ...] field by their own factors."""
        factors = np.expand_dims(factors, tuple(range(2, field.ndim)))
        if self._p is None:
            return field * factors
        cos, sin = self._p
        return turned(turned(field, cos, sin) * factors, cos, -sin)

    def specular(self) -> tuple[Complex, Complex]:
        """The zeroth order's upward and downward E on the lowest face of the layers."""
        total = self.monitor.e[self.zeroth_vector] / self.half_step[self.zeroth][:, None]
        difference = self.scaled(self.monitor.h[self.zeroth_vector], 1 / self._admittance)
        delay = np.exp(1j * self.kz[self.zeroth] * self.monitor.distance)[:, None]
        return (total + difference) / 2 * delay, (total - difference) / 2 / delay

    def power_amplitudes(self, e: Complex) -> Complex:
        """Scale a tangential E so that its squared modulus is the zeroth order's power."""
        admittance = self._admittance * self.half_step[self.zeroth][:, None]
        return self.scaled(e, np.sqrt(np.maximum(admittance.real, 0)))

    def outgoing_at(self, distance: float) -> Complex:
        """The E of every order above the layers, `distance` from their face."""
        travel = np.exp(1j * self.kz * (distance - self.monitor.distance)) / self.half_step
        return self.monitor.e * travel[:, None]

    def flux(self) -> Real:
        """The power along +z. Unlike |E|² times the admittance, E × H stays finite at a cut-off."""
        return (self.monitor.e * self.monitor.h.conj()).real.sum(axis=1)

    def s_flux(self) -> Real:
        """The s-polarised part of `flux`."""
        angle = np.arctan2(self.ky, self.kx)
        e, h = (turned(f, np.cos(angle), np.sin(angle)) for f in (self.monitor.e, self.monitor.h))
        return (e[:, 1] * h[:, 1].conj()).real

    def power(self, e: Complex) -> Real:
        """The power of upward waves whose tangential field is `e`."""
        omega, eps, kz = self.exact.omega, self.exact.eps, self.exact.kz
        sideways = abs(self.ky * e[:, 0] - self.kx * e[:, 1]) ** 2
        drive = omega**2 * eps * (abs(e) ** 2).sum(axis=1) - sideways
        return (drive * self.half_step / (omega * kz)).real

    def pick(self, powers: Real) -> Real:
        """Return the powers of the light's orders. An order that was not recorded carries none."""
        rows, columns = self.zeroth[1:]
        picked = np.zeros((len(powers), len(self.wanted)))
        for at, (m, n) in enumerate(self.wanted):
            if abs(m) <= columns and abs(n) <= rows:
                picked[:, at] = powers[:, rows + n, columns + m]
        return picked


def site_means(orders: Integers, sites: int) -> Complex:
    """Each order's mean over each site of a macrocell along one axis, as [site, order]."""
    centers = (np.arange(sites) + 0.5) / sites - 0.5
    return np.exp(2j * np.pi * np.outer(centers, orders)) * np.sinc(orders / sites)

"""A thick substrate with its back face, for any solver.

Light loses its phase across a slab that is far thicker than its coherence length, so the passes
through the slab add up in power. The pattern is solved coherently, with the slab as a half-space:
once for the light from outside, and once for the light that comes back out of the slab. Light that
enters through the back face needs only the second solve.

The zeroth order is followed through all of its round trips, with its state of polarisation. A
diffracted order is followed to the back face, where it escapes by Fresnel's formulas or is trapped.
What the back face returns of a diffracted order is counted as lost. It lands a slab's thickness or
so to the side, and thus beside a sample of the usual size.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.response import Response, Scattering, order_exists, order_range
from metafarm.response.plane_waves import CONDUCTOR, PlaneWaves
from metafarm.scene import Medium, Scene
from metafarm.scene.cell import Order, Polarization
from metafarm.scene.symmetry import find_mirror

FAINT = 1e-9  # light from the slab that is weaker than this is not worth a solve


class ThickSubstrate:
    """The coherent scenes that a scene with a `substrate` needs, and the sum of their powers.

    In the arrays here the zeroth order comes first, and p comes before s.
    """

    def __init__(self, scene: Scene) -> None:
        assert scene.substrate
        self._scene, self._substrate = scene, scene.substrate
        self._slab: Medium = getattr(scene, self._substrate.side)
        self._through_back = scene.light.side == self._substrate.side
        self._orders = list(dict.fromkeys([(0, 0), *scene.light.orders, *self._escaping_orders()]))

        omega = scene.light.omega[:, None, None]
        across2 = (self._wavevectors(self._orders) ** 2).sum(axis=2)[:, None]
        slab, behind = (
            PlaneWaves(omega, medium.permittivity(omega), across2, np.array([[True], [False]]))
            for medium in (self._slab, self._substrate.behind)
        )
        inner = slab.admittance
        outer = np.full_like(inner, CONDUCTOR) if self._substrate.behind.pec else behind.admittance
        travels = (slab.kz.real > slab.kz.imag) & (not self._slab.pec)
        # Each of these is [wavelength, polarisation, order].
        self._crossing = travels * np.exp(-2 * slab.kz.imag * self._substrate.thickness)
        self._bounce = (inner - outer) / (inner + outer)
        leaving = abs(1 + self._bounce) ** 2 * outer.real / np.where(travels, inner.real, 1)
        self._escape = self._crossing * leaving
        self._entering = 4 * inner.real * outer.real / abs(inner + outer) ** 2

    @property
    def scenes(self) -> list[Scene]:
        """The coherent scenes that `solve` will ask for."""
        return [scene for scene in (self._from_outside, self._from_slab) if scene]

    def solve(self, solve: Callable[[Scene], Response]) -> Response:
        """Return the powers outside the slab, given a function that solves a coherent scene.

        The phase is lost, so t and r are real: they are the roots of the zeroth order's powers.
        """
        outside, inside = (solve(s) if s else None for s in (self._from_outside, self._from_slab))
        responses = [response for response in (outside, inside) if response]
        return Response(
            {p: self._total(p, outside, inside) for p in self._scene.light.polarizations},
            converged=all(response.converged for response in responses),
            energy_error=max((response.energy_error for response in responses), default=0.0),
        )

    @cached_property
    def _from_outside(self) -> Scene | None:
        """The pattern, lit from its open side."""
        light = replace(self._scene.light, orders=tuple(self._orders[1:]))
        return None if self._through_back else replace(self._scene, substrate=None, light=light)

    @cached_property
    def _reached(self) -> Integers:
        """The indices of the wavelengths at which light comes to the pattern out of the slab."""
        crossing = self._crossing[:, 0, 0]
        returned = crossing**2 * (abs(self._bounce[..., 0]) ** 2).max(axis=1)
        return np.flatnonzero((crossing if self._through_back else returned) > FAINT)

    @cached_property
    def _from_slab(self) -> Scene | None:
        """The pattern, lit from within the slab with the same in-plane wavevector."""
        if not len(self._reached):
            return None
        whole = self._scene
        scene = whole.at_wavelengths(self._reached)
        light = replace(
            scene.light,
            side=self._substrate.side,
            polarizations=whole.light.polarizations if _keeps_polarization(whole) else ("x", "y"),
            orders=tuple(self._orders[1:]),
            measured_in=whole.incident_medium,
        )
        # Light cannot start in an absorber. A slab that it can cross absorbs too weakly to matter
        # at the pattern, and its loss is counted on the way through.
        clear = self._slab
        if not clear.lossless:
            clear = Medium.tabulated(clear.name, light.omega, clear.index(light.omega).real ** 2)
        below, above = (clear, scene.above) if light.side == "below" else (scene.below, clear)
        return replace(scene, substrate=None, light=light, below=below, above=above)

    def _total(
        self, polarization: Polarization, outside: Response | None, inside: Response | None
    ) -> Scattering:
        """Add up all passes through the slab, for one incident polarisation."""
        count, own = len(self._bounce), "xy".index(polarization)
        bounce, crossing = self._bounce[..., 0], self._crossing[:, 0, 0]
        # The power that goes from the pattern into the slab, and that which leaves the open side.
        into_slab, opened = np.zeros((2, count, 2, len(self._orders)))
        open_total = np.zeros(count)
        if outside:
            first = outside.scattering[polarization]
            into_slab += self._by_order(first, polarization, "t")
            opened += self._by_order(first, polarization, "r")
            open_total += first.reflectance
            amplitude = first.t * bounce * crossing[:, None]
        else:
            amplitude = np.outer(np.sqrt(self._entering[:, own, 0] * crossing), np.eye(2)[own])

        if inside:
            at = self._reached
            r, t = (_jones(inside, kind) for kind in "rt")
            trip = (bounce * crossing[:, None])[at, :, None] * r * _passive(inside)[:, None]
            arriving = _all_round_trips(amplitude[at], trip)
            for part, jones in ((into_slab, r), (opened, t)):
                part[at, :, 0] += np.einsum("wij,wjk,wik->wi", jones, arriving, jones.conj()).real
            open_total[at] += np.einsum("wij,wjk,wik->w", t, arriving, t.conj()).real
            for lit, found in inside.scattering.items():
                share = arriving.diagonal(axis1=1, axis2=2)[:, "xy".index(lit)].real
                for part, kind in ((into_slab, "r"), (opened, "t")):
                    diffracted = self._by_order(found, lit, kind, at)[..., 1:]
                    part[at, :, 1:] += share[:, None, None] * diffracted
                open_total[at] += share * (found.transmittance - (abs(found.t) ** 2).sum(axis=1))

        escaped = into_slab * self._escape
        if self._through_back:
            escaped[:, own, 0] += abs(bounce[:, own]) ** 2
        sides = (opened, open_total), (escaped, escaped.sum(axis=(1, 2)))
        (ahead, transmittance), (back, reflectance) = sides if self._through_back else sides[::-1]
        wanted = [self._orders.index(order) for order in self._scene.light.orders]
        return Scattering(
            np.sqrt(np.maximum(ahead[..., 0], 0)) + 0j,
            np.sqrt(np.maximum(back[..., 0], 0)) + 0j,
            transmittance,
            reflectance,
            ahead.sum(axis=1)[:, wanted],
            back.sum(axis=1)[:, wanted],
            np.empty((count, 2, 0, 0), complex),
        )

    def _by_order(
        self, found: Scattering, lit: Polarization, kind: str, at: Integers | slice = slice(None)
    ) -> Real:
        """The transmitted ("t") or reflected powers, as [wavelength, polarisation, order]."""
        powers = found.transmitted_orders if kind == "t" else found.reflected_orders
        if found.s_power is not None:
            s = found.s_power[:, "tr".index(kind)]
        else:
            # Without the solver's word, an order's tangential E is taken to be the incident one's.
            # That is exact for an order that lies in a mirror plane of the cell and the light.
            kx, ky = np.moveaxis(self._wavevectors(self._orders[1:])[at], 2, 0)
            x, y = self._scene.light.axes[:, "xy".index(lit)]
            s = powers * np.sin(np.arctan2(ky, kx) - np.arctan2(y, x)) ** 2
        zeroth = abs(getattr(found, kind)) ** 2
        return np.concatenate([zeroth[..., None], np.stack([powers - s, s], axis=1)], axis=2)

    def _wavevectors(self, orders: list[Order]) -> Real:
        """The orders' in-plane wavevectors, as [wavelength, order, 2]."""
        lattice = 2 * np.pi * np.reshape(orders, (-1, 2)) / self._scene.period
        return self._scene.in_plane_wavevector[:, None] + lattice

    def _escaping_orders(self) -> list[Order]:
        """The orders that travel in the slab and can pass its back face, at any wavelength."""
        scene, behind, omega = self._scene, self._substrate.behind, self._scene.light.omega
        if behind.pec:
            return []
        ranges = (order_range(scene, self._slab, axis) for axis in (0, 1))
        m, n = (array.ravel() for array in np.meshgrid(*ranges))
        orders = [(x, y) for x, y in np.column_stack([m, n])[order_exists(scene, m, n)].tolist()]
        # An absorber behind the slab takes power even from an order that is totally reflected.
        media = [self._slab, behind] if behind.lossless else [self._slab]
        limit = omega * np.min([medium.index(omega).real for medium in media], axis=0)
        passes = np.linalg.norm(self._wavevectors(orders), axis=2) < limit[:, None]
        return [order for order, found in zip(orders, passes.any(axis=0), strict=True) if found]


def _keeps_polarization(scene: Scene) -> bool:
    """Whether a mirror of the cell keeps the zeroth order's p and s from mixing."""
    light = scene.light
    if light.azimuth % 90:
        return False
    axes = [int(light.azimuth % 180 == 0)] if light.angle else [0, 1]
    return any(find_mirror(scene, axis) is not None for axis in axes)


def _jones(response: Response, kind: str) -> Complex:
    """`Response.jones`, with zeros for a polarisation that was not solved as it cannot arise."""
    columns = {p: getattr(found, kind) for p, found in response.scattering.items()}
    nothing = np.zeros_like(next(iter(columns.values())))
    return np.stack([columns.get(p, nothing) for p in ("x", "y")], axis=2)


def _passive(response: Response) -> Real:
    """The factor, as [wavelength, 1], that takes a solver's slight gain out of an amplitude.

    Between two good mirrors the round trips would otherwise magnify that gain without bound.
    """
    totals = [found.transmittance + found.reflectance for found in response.scattering.values()]
    return (np.max(totals, axis=0).clip(min=1) + FAINT)[:, None] ** -0.5


def _all_round_trips(amplitude: Complex, trip: Complex) -> Complex:
    """Sum the coherency matrices of a wave after 0, 1, 2 ... round trips, which is a series.

    Args:
        amplitude: The wave's p and s amplitudes, as [wavelength, 2].
        trip: The Jones matrix of one round trip, as [wavelength, 2, 2].
    """
    first = np.einsum("wi,wj->wij", amplitude, amplitude.conj()).reshape(-1, 4, 1)
    step = np.einsum("wik,wjl->wijkl", trip, trip.conj()).reshape(-1, 4, 4)
    return np.linalg.solve(np.eye(4) - step, first).reshape(-1, 2, 2)

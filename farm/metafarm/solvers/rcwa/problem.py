"""One structure at one truncation: its solution at any frequency, and the light that leaves."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.response import Scattering
from metafarm.response.monitors import site_means
from metafarm.scene.cell import Polarization
from metafarm.solvers.layered.films import Surroundings
from metafarm.solvers.rcwa.basis import Expansion, Sector, directions, sectors
from metafarm.solvers.rcwa.layers import (
    Plan,
    Transfer,
    face_fields,
    patterned_transfer,
    plan_tangent,
    uniform_transfer,
)
from metafarm.solvers.rcwa.permittivity import Permittivity
from metafarm.solvers.rcwa.structure import Geometry, Stack, is_plain

# Gives a sector's outgoing waves at some frequencies, as [frequency, t or r, unknown, input].
Waves = Callable[[Sector, Real], Complex]
# A layer that is exactly half a wave thick makes F infinite. Round numbers can hit that exactly,
# so every thickness is stretched by this factor.
DETUNING = 1 + 3e-10
PROBED = 40  # the lowest channels of each kind that the random source drives


class Problem:
    """A stack whose fields are expanded in one set of orders."""

    def __init__(self, stack: Stack, geometry: Geometry, expansion: Expansion) -> None:
        self.stack, self.geometry, self.expansion = stack, geometry, expansion
        self.scene = scene = stack.scene
        # The wavenumber at which the orders are cut off. With no pattern it does not matter.
        self.highest = 2 * np.pi * np.divide(expansion.radii, scene.period).max()
        plane = np.array(stack.plane) * stack.oblique

        def keeps_light(x: int, y: int) -> bool:
            return bool((plane * (x, y) == plane).all())

        group = tuple(op for op in geometry.symmetries if keeps_light(*op))
        # Reversing time conjugates the fields and reverses every wavevector. If a symmetry turns
        # the light's wavevector back again, the two together leave a lossless problem unchanged.
        lossless = all(medium.lossless for layer in stack.core for medium in layer.media)
        reversals = [(-x, -y) for x, y in geometry.symmetries[::-1] if keeps_light(-x, -y)]
        reversal = reversals[0] if reversals and lossless else None
        self.all_sectors = sectors(expansion, group, reversal, stack.oblique)
        self.exchanges = geometry.square and not stack.oblique
        # The columns are p and s light, in the zeroth order's two channels.
        self.axes = np.eye(2) if stack.oblique else scene.light.axes

    def lit_sectors(self, polarizations: Sequence[Polarization]) -> list[Sector]:
        """Return the sectors that these polarisations excite."""
        lit = self.axes[:, ["xy".index(p) for p in polarizations]].any(axis=1)
        return [sector for sector in self.all_sectors if lit[sector.inputs].any()]

    def solved_sectors(self, polarizations: Sequence[Polarization]) -> list[Sector]:
        """Return the sectors to solve. In a square pattern, the second follows from the first."""
        return [self.all_sectors[0]] if self.exchanges else self.lit_sectors(polarizations)

    @cached_property
    def sectors(self) -> list[Sector]:
        return self.solved_sectors(self.scene.light.polarizations)

    @property
    def unknowns(self) -> int:
        """The size of the largest matrix."""
        return max(len(sector.channels) for sector in self.sectors)

    def wavevectors(self, orders: Integers, omega: Real) -> tuple[Real, Real]:
        """Return `directions` for these orders, with the frequency as the first axis."""
        return directions(orders, self.scene.period, self.stack.bloch(omega), self.stack.plane)

    def surroundings(self, omega: Real, k: Real, is_p: Flags) -> Surroundings:
        stack = self.stack
        return stack.films(omega, k, is_p).surroundings(stack.lower, stack.upper, stack.end)

    def tensors(self, layer: int, omega: float) -> Complex:
        """Return ε in a layer of the core, as [medium, 3, 3]."""
        media = self.stack.core[layer].media
        return np.array([medium.tensor(np.array([omega]))[0] for medium in media], complex)

    def permittivity(self, sector: Sector, layer: int, omega: float) -> Permittivity:
        matrices = self.geometry.matrices(sector)[layer]
        return matrices.at(self.tensors(layer, omega), self.highest / omega)

    def plan(self, layer: int, thickness: float) -> Plan:
        """Plan a slice's tangent for the whole band, so that the answer is smooth in frequency."""
        travelling, decaying = self._fastest
        return plan_tangent(travelling[layer] * thickness / 2, decaying * thickness / 2)

    @cached_property
    def _fastest(self) -> tuple[list[float], float]:
        """The largest kz of a travelling wave in each layer, and the fastest decay in any."""
        omega = self.scene.light.omega
        travelling = [
            max((omega * abs(medium.index(omega))).max() for medium in layer.media)
            for layer in self.stack.core
        ]
        return travelling, self.highest + abs(self.stack.bloch(omega)).max()

    def faces(
        self, sector: Sector, omega: float, slices: Sequence[tuple[int, float]]
    ) -> tuple[Complex, Complex, Surroundings]:
        """Solve one sector at one frequency.

        Args:
            sector: The basis.
            omega: The angular frequency.
            slices: The core from bottom to top, as pairs of a layer's index and a thickness.

        Returns:
            Tangential E and (Hy, −Hx) on each face of the slices, as [face, unknown, column], and
            the surroundings. There is a column for a unit incident E in each of the zeroth order's
            channels, and a last one for a random source on both outer faces.
        """
        k, units = (array[0] for array in self.wavevectors(sector.leaders, np.array([omega])))
        k = k[sector.leader_of]
        outside = self.surroundings(np.array([omega]), k[None], sector.is_p)

        @cache
        def transfer(layer: int, thickness: float) -> Transfer:
            tensors, depth = self.tensors(layer, omega), DETUNING * omega * thickness
            if is_plain(self.stack.core[layer]):
                return uniform_transfer(tensors[0, 0, 0], k / omega, sector.is_p, depth)
            eps = self.permittivity(sector, layer, omega).in_channels(sector, units)
            return patterned_transfer(*eps, k / omega, depth, self.plan(layer, thickness))

        zeroth = sector.zeroth
        sources = np.zeros((2, len(k), len(zeroth) + 1), complex)
        drive = -1j * outside.drive[0, zeroth] * sector.zeroth_phases
        sources[0, zeroth, np.arange(len(zeroth))] = drive
        sources[..., -1] = _probe(len(sector.leaders))[:, sector.channels]
        loads = -1j * np.vstack([outside.below, outside.above])
        e, h = face_fields([transfer(*piece) for piece in slices], loads, sources, zeroth)
        return sector.from_real(e), 1j * sector.from_real(h), outside

    def sample(self, sector: Sector, omega: float) -> Complex:
        """Return a sector's solution at one frequency, as [4, unknown, column].

        The first two parts are the transmitted and the reflected waves: E for an s channel and H
        for a p channel, since those stay smooth at an order's cut-off. The last two are E on the
        core's upper and lower face. The columns are those of `faces`.
        """
        slices = [(at, layer.thickness) for at, layer in enumerate(self.stack.core)]
        e, _, outside = self.faces(sector, omega, slices)
        waves = np.array([outside.to_exit.T * e[-1], outside.to_entry.T * e[0]])
        waves[1, sector.zeroth, np.arange(len(sector.zeroth))] += outside.mirrored[0, sector.zeroth]
        # Only the waves that `scattering` reads are kept.
        is_read = np.isin(self.expansion.index(sector.leaders[sector.leader_of]), self._read)
        waves *= (_scale(outside, sector.is_p)[0] * is_read)[..., None]
        return np.array([*waves, e[-1], e[0]])

    @cached_property
    def _read(self) -> Integers:
        """The orders that may carry power away, or that reach a macrocell's readout plane."""
        stack, orders, omega = self.stack, self.expansion.orders, self.scene.light.omega
        if self.scene.macrocell or not stack.media[stack.end].lossless:
            return np.arange(len(orders))
        index = np.maximum(*(abs(stack.media[at].index(omega)) for at in (0, stack.end)))
        reach = 1.1 * (omega * index + abs(stack.bloch(omega))).max()
        return np.flatnonzero(np.hypot(*(2 * np.pi * orders / self.scene.period).T) <= reach)

    def scattering(self, waves: Waves, omega: Real) -> dict[Polarization, Scattering]:
        """Return the response to each polarisation, from the sectors' outgoing waves."""
        orders, count = self.expansion.orders[self._read], len(self._read)
        found = np.zeros((len(omega), 2, 2, count, 2), complex)  # [ω, t or r, p or s, order, input]
        for sector in self.sectors:
            unknown, factor = (array[:, self._read] for array in sector.unfolding)
            found[..., sector.inputs] = waves(sector, omega)[:, :, unknown] * factor[..., None]
        if self.exchanges:
            # Light along y is light along x, mirrored in the diagonal.
            image = np.searchsorted(self._read, self.expansion.index(orders[:, ::-1]))
            found[..., 1] = found[..., image, 0] * np.array([1, -1])[:, None]

        k, units = self.wavevectors(orders, omega)
        is_p = np.arange(2 * count) < count
        outside = self.surroundings(omega, np.tile(k, 2), is_p)
        found /= _scale(outside, is_p).reshape(-1, 2, 2, count, 1)
        if self.exchanges:
            found[:, :, :, 0, 1] = found[:, :, ::-1, 0, 0]
        found = found @ self.axes

        admittance = np.stack([outside.end, outside.source], axis=1).real.clip(0)
        admittance = admittance.reshape(-1, 2, 2, count)
        incident = admittance[:, 1, None, :, 0]  # as [ω, 1, input]
        scale = np.sqrt(admittance[..., None] / incident[:, None, None])
        channels = abs(found * scale) ** 2
        powers = channels.sum(axis=2)
        specular = self.axes.T @ (found * scale)[:, :, :, 0]
        wanted = np.reshape(self.scene.light.orders, (-1, 1, 2))
        picks = (wanted == orders).all(axis=2)
        picked, s_parts = picks @ powers, picks @ channels[:, :, 1]
        sites = self._site_fields(found[:, 0], scale[:, 0, :, 0], omega, k, units)
        return {
            name: Scattering(
                t=specular[:, 0, :, at],
                r=specular[:, 1, :, at],
                transmittance=powers[:, 0, :, at].sum(axis=1),
                reflectance=powers[:, 1, :, at].sum(axis=1),
                transmitted_orders=picked[:, 0, :, at],
                reflected_orders=picked[:, 1, :, at],
                field=sites[..., at],
                s_power=s_parts[..., at],
            )
            for name in self.scene.light.polarizations
            for at in ["xy".index(name)]
        }

    def _site_fields(self, e: Complex, scale: Real, omega: Real, k: Real, units: Real) -> Complex:
        """Return a macrocell's mean E over each site, as [ω, component, y, x, input].

        Args:
            e: The transmitted E at the exit face, as [ω, p or s, order, input].
            scale: Turns the zeroth order's E into a power amplitude, as [ω, p or s, input].
            omega, k, units: The frequencies, and the orders' `wavevectors`.
        """
        macrocell, orders = self.scene.macrocell, self.expansion.orders
        if not macrocell:
            return np.empty((len(omega), 2, 0, 0, 2), complex)
        kz = self.stack.films(omega, k, np.array(False)).wave(self.stack.end).kz
        # The zeroth order's own delay is taken out, so that a uniform array gives its t.
        travel = np.exp(1j * (kz - kz[:, :1].real) * macrocell.readout)
        travel[:, 0] = 1
        travel *= np.exp(-2j * np.pi * orders @ np.divide(self.geometry.origin, self.scene.period))
        cos, sin = np.moveaxis(units @ self.scene.light.axes, 2, 0)[..., None]
        e = np.stack([cos * e[:, 0] - sin * e[:, 1], sin * e[:, 0] + cos * e[:, 1]], axis=1)
        x, y = map(site_means, orders.T, macrocell.shape, strict=True)
        return np.einsum("yo,xo,wcoi,wo,wci->wcyxi", y, x, e, travel, scale, optimize=True)


def _scale(outside: Surroundings, is_p: Flags) -> Complex:
    """The factor from E to the waves of `Problem.sample`, as [frequency, t or r, channel]."""
    return np.where(is_p, np.stack([outside.end, outside.source], axis=1), 1)


@cache
def _probe(leaders: int) -> Real:
    """A fixed random source on both faces. It excites even the modes that light barely reaches."""
    values = np.random.default_rng(0).standard_normal((2, 2, leaders))
    return (values * (np.arange(leaders) < PROBED)).reshape(2, -1) / np.sqrt(PROBED)

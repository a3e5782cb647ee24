"""The plane waves in which the fields are expanded, and the combinations that symmetry allows.

Each diffraction order has two channels: p, with tangential E along the order's wavevector, and s,
with E across it. In this basis every uniform, isotropic medium is diagonal.

A symmetry operation is a pair of signs (sx, sy) that multiplies (x, y): a mirror, or the half turn.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Pair, Real

Operation = tuple[int, int]
OPERATIONS: tuple[Operation, ...] = ((1, 1), (-1, 1), (1, -1), (-1, -1))


@dataclass(frozen=True)
class Expansion:
    """The diffraction orders (m, n) inside an ellipse.

    Attributes:
        radii: The ellipse's half axes, in orders. One of 0 keeps only the order 0 along that axis.
        centred: Only the orders with an even m + n exist, as on a hexagonal lattice.
    """

    radii: Pair
    centred: bool = False

    @property
    def last(self) -> tuple[int, int]:
        """The highest order along x and along y."""
        return int(self.radii[0]), int(self.radii[1])

    @property
    def orders(self) -> Integers:
        """The orders as [order, (m, n)], from the zeroth outwards."""
        return _orders(self)

    def index(self, orders: Integers) -> Integers:
        """Return the row of `self.orders` at which each of these orders stands."""
        return _positions(self)[orders[..., 0], orders[..., 1]]


@lru_cache(32)
def _orders(expansion: Expansion) -> Integers:
    x, y = expansion.last
    orders = np.mgrid[-x : x + 1, -y : y + 1].reshape(2, -1).T
    distance = ((orders / np.maximum(expansion.radii, 1)) ** 2).sum(axis=1)
    kept = (distance <= 1) & (orders.sum(axis=1) % (1 + expansion.centred) == 0)
    return orders[kept][np.argsort(distance[kept], kind="stable")]


@lru_cache(32)
def _positions(expansion: Expansion) -> Integers:
    positions = np.zeros([2 * last + 1 for last in expansion.last], int)
    positions[*expansion.orders.T] = np.arange(len(expansion.orders))
    return positions


def directions(orders: Integers, period: Pair, bloch: Real, plane: Pair) -> tuple[Real, Real]:
    """Return each order's in-plane wavenumber, and the unit vector along which its p channel lies.

    Args:
        orders: The orders as [order, (m, n)]. The first is the zeroth.
        period: The cell's size.
        bloch: The incident wave's in-plane wavenumber, of any shape. It may be negative.
        plane: The unit vector along `bloch`. It is also the zeroth order's direction.

    Returns:
        Arrays of shape [..., order] and [..., order, (x, y)].
    """
    vectors = 2 * np.pi * orders / period + np.multiply.outer(bloch, plane)[..., None, :]
    length = np.hypot(vectors[..., 0], vectors[..., 1])
    units = np.where(length[..., None] > 0, vectors / np.maximum(length, 1e-300)[..., None], plane)
    units[..., 0, :], length[..., 0] = plane, bloch
    return length, units


@dataclass(frozen=True)
class Sector:
    """The fields that have one parity under each of a cell's symmetry operations.

    Orders that the operations exchange then have equal or opposite amplitudes, so one of them, the
    leader, stands for them all. The unknowns are the leaders' p channels and then their s channels,
    less those that the parity forces to zero.

    Attributes:
        group: The operations that leave both the cell and the light's direction unchanged.
        parity: The factor, +1 or −1, that each of them gives Ez.
        reversal: An operation on the orders that, together with complex conjugation, leaves the
            lossless problem unchanged, or None. It gives a basis in which the matrices are real.
        oblique: Whether the zeroth order has an in-plane wavevector. If not, its two channels are
            Ex and Ey.
    """

    expansion: Expansion
    group: tuple[Operation, ...]
    parity: tuple[int, ...]
    reversal: Operation | None
    oblique: bool

    @cached_property
    def _images(self) -> Integers:
        """The row of each order's image, as [operation, order]."""
        return self.expansion.index(self.expansion.orders * np.array(self.group)[:, None])

    @cached_property
    def _leading(self) -> Integers:
        return np.unique(self._images.min(axis=0))

    @cached_property
    def leaders(self) -> Integers:
        """The leading orders, as [leader, (m, n)]. The first is the zeroth."""
        return self.expansion.orders[self._leading]

    @cached_property
    def _fixed(self) -> Flags:
        """Whether each operation leaves each leader in its place, as [operation, leader]."""
        return self._images[:, self._leading] == self._leading

    @cached_property
    def signs(self) -> dict[str, Integers]:
        """The factor that each operation gives the components x, y and z, and an s channel."""
        (sx, sy), z = np.array(self.group).T, np.array(self.parity)
        return {"x": z * sx, "y": z * sy, "z": z, "s": z * sx * sy}

    @cached_property
    def present(self) -> dict[str, Flags]:
        """For each component, the leaders at which the parity does not force it to zero."""
        return {name: signs @ self._fixed > 0 for name, signs in self.signs.items()}

    @cached_property
    def channels(self) -> Integers:
        """The unknowns, as indices into the leaders' p channels followed by their s channels."""
        kept = np.array([self.present["z"], self.present["s"]])
        # The zeroth order's channels lie along and across the plane of incidence.
        if not self.oblique:
            kept[:, 0] = self.present["x"][0], self.present["y"][0]
        return np.flatnonzero(kept)

    @cached_property
    def leader_of(self) -> Integers:
        return self.channels % len(self.leaders)

    @cached_property
    def is_p(self) -> Flags:
        return self.channels < len(self.leaders)

    @cached_property
    def zeroth(self) -> Integers:
        """The one or two unknowns that belong to the zeroth order."""
        return np.flatnonzero(self.leader_of == 0)

    @property
    def inputs(self) -> Integers:
        """Which channel each of the `zeroth` unknowns is: 0 for p, and 1 for s."""
        return 1 - self.is_p[self.zeroth]

    @cached_property
    def _differences(self) -> Integers:
        """Flat indices into a table, as [operation, leader, leader]."""
        width = 4 * self.expansion.last[1] + 1
        flat = self.expansion.orders @ [width, 1]
        middle = 2 * self.expansion.last[0] * width + width // 2
        return middle + flat[self._leading, None] - flat[self._images[:, None, self._leading]]

    @cached_property
    def _weights(self) -> Real:
        share = self._fixed.sum(axis=0) ** -0.5
        return np.outer(share, share)

    def convolutions(self, table: Complex, components: str) -> Complex:
        """Return the matrices that multiply field components by the function with this table.

        Args:
            table: It reaches twice as far as the expansion's orders.
            components: Letters from "xyz", one for each matrix.

        Returns:
            An array [component, leader, leader].
        """
        signs = np.array([self.signs[name] for name in components], float)
        return np.tensordot(signs, table.ravel()[self._differences], 1) * self._weights

    @cached_property
    def _followers(self) -> tuple[Integers, Integers]:
        """For each order, its leader and the operation that leads there."""
        return np.searchsorted(self._leading, self._images.min(axis=0)), self._images.argmin(axis=0)

    def spread(self, values: Complex, component: str) -> Complex:
        """Turn a component's amplitudes at the leaders into those of all orders."""
        leader, operation = self._followers
        share = np.sqrt(self._fixed.sum(axis=0) / len(self.group))
        return values[..., leader] * (share[leader] * self.signs[component][operation])

    @cached_property
    def unfolding(self) -> tuple[Integers, Real]:
        """For each channel of every order, as [p or s, order]: its unknown, and the factor."""
        slots = np.full(2 * len(self.leaders), -1)
        slots[self.channels] = np.arange(len(self.channels))
        unknown = slots.reshape(2, -1)[:, self._followers[0]]
        factor = np.array([self.spread(np.ones(len(self.leaders)), name) for name in "zs"])
        return unknown, factor * (unknown >= 0)

    @cached_property
    def _real_basis(self) -> tuple[Integers, Complex, Complex]:
        """Real basis vector j is `own[j]` of unknown j plus `other[j]` of unknown `partner[j]`."""
        assert self.reversal
        image = self.expansion.index(self.leaders[self.leader_of] * self.reversal)
        partner, factor = (array[1 - self.is_p, image] for array in self.unfolding)
        sign = np.sign(factor) * np.where(self.is_p, 1, self.reversal[0] * self.reversal[1])
        if not self.oblique:
            sign[self.zeroth] = np.where(self.is_p[self.zeroth], *self.reversal)
        place = np.arange(len(partner))
        own = np.where(partner == place, np.sqrt(sign + 0j), np.where(place < partner, 1, 1j))
        own = own / np.where(partner == place, 1, np.sqrt(2))
        return partner, own, own.conj() * sign * (partner != place)

    @property
    def _paired(self) -> bool:
        return self.reversal not in (None, (1, 1))

    def to_real(self, matrix: Complex) -> Complex:
        """Return a matrix over the first unknowns in the real basis, if the sector has one."""
        if not self._paired:
            return matrix
        partner, own, other = (array[: len(matrix)] for array in self._real_basis)
        matrix = matrix * own + matrix[:, partner] * other
        return (own.conj()[:, None] * matrix + other.conj()[:, None] * matrix[partner]).real

    def from_real(self, fields: Complex) -> Complex:
        """Turn amplitudes in the real basis, as [..., unknown, column], into the channels' own."""
        if not self._paired:
            return fields
        partner, own, other = self._real_basis
        return own[:, None] * fields + (other[:, None] * fields)[..., partner, :]

    @cached_property
    def zeroth_phases(self) -> Complex:
        """The amplitude in the real basis of a unit wave in each of the zeroth order's channels."""
        return self._real_basis[1][self.zeroth].conj() if self._paired else np.ones(1, complex)


@lru_cache(6)  # a sector keeps index tables that are as large as its matrices
def sectors(
    expansion: Expansion, group: tuple[Operation, ...], reversal: Operation | None, oblique: bool
) -> tuple[Sector, ...]:
    """Return the sectors that a plane wave can excite: that of Ex, and that of Ey if it differs."""
    parities = dict.fromkeys(zip(*group, strict=True))
    return tuple(Sector(expansion, group, parity, reversal, oblique) for parity in parities)

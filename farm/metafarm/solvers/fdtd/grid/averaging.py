"""Sub-pixel averaging of one layer, for each field component at its own place in the Yee cell.

Along the surface normal n, D is continuous and 1/ε is averaged. Across it, E is continuous and ε is
averaged. So between dielectrics the inverse tensor is <1/ε> n nᵀ + (1 − n nᵀ) / <ε>.

With a lossy metal, the off-diagonal terms cannot be stepped passively, and without them that
formula would shrink a slanted wall. So there the cell is cut into slices across the field, which
are added in series like capacitors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import correlate1d

from metafarm.common.arrays import Complex, Flags, Pair, Real
from metafarm.scene import Layer, Medium
from metafarm.scene.medium import rotation
from metafarm.scene.outlines import edges
from metafarm.solvers.fdtd.grid.basis import EPS_INF, Basis
from metafarm.solvers.fdtd.grid.crystals import (
    crystal_coefficients,
    inverse,
    is_turned,
    mixed_inverse,
)
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.fdtd.grid.plasmonic import add_metal
from metafarm.solvers.fdtd.grid.raster import coverage

# Where Ex, Ey and Ez sit, in half cells (x, y) from the node. Hy, Hx and the node share them.
SITES = ((1, 0), (0, 1), (0, 0))
SLICES = 8  # into which a cell that holds a lossy metal is cut
# Both were chosen on random fins, pillars and cylinders, against runs three times as fine.
COMPENSATION = 0.3  # the share of the grid's on-axis slowing that a wave in a pillar meets
BLUR = 0.05  # in half cells; with blurred walls, the error depends less on where they fall


@dataclass(frozen=True)
class Slab:
    """One layer on the grid. Arrays are [..., y, x], or broadcast to that.

    Attributes:
        values: `Basis` coefficients as [coefficient, component, y, x].
        tensor: The xx, yy and xy parts of ε∞ at the nodes, where dielectrics meet.
        walls: Which x and y edges leave a low-loss metal, as [component, y, x].
        opaque: The layer is metal throughout.
        turned: The layer holds a turned crystal.
    """

    values: Real
    tensor: Real | None = None
    walls: Flags | None = None
    opaque: bool = False
    turned: bool = False


def uniform_slab(medium: Medium, basis: Basis) -> Slab:
    """Return the slab of a layer that is one medium throughout."""
    if medium.anisotropic:
        values, tensor = crystal_coefficients(medium.tensor(basis.omega), basis)
        coupled = tensor[:, None, None] if tensor[2] else None
        return Slab(
            values[..., None, None],
            coupled,
            opaque=medium.is_metal(basis.omega),
            turned=is_turned(medium),
        )
    values = basis.fit(medium.permittivity(basis.omega)[None])
    values = np.broadcast_to(values.reshape(-1, 1, 1, 1), (basis.size, 3, 1, 1))
    return Slab(values, opaque=medium.is_metal(basis.omega))


def average(layer: Layer, dz: float, period: Pair, mesh: Mesh, basis: Basis) -> Slab:
    """Return the slab of a layer whose cells are `dz` tall."""
    if all(region.outline.is_empty for region in layer.regions):
        return uniform_slab(layer.fill, basis)
    # Perfect conductors and low-loss metals are laid on afterwards; their neighbours fill in.
    # A metal keeps one scheme in every part of a split band, or its spectrum would have steps.
    noble = [m for m in layer.media if m.name in mesh.noble and m.is_metal(basis.omega)]
    rest = [medium for medium in layer.media if not medium.pec and medium not in noble]

    def shares(media: list[Medium], split: tuple[int, int] = (2, 2)) -> Real:
        """Each material's coverage, as [material, y, x]."""
        drawn = [
            coverage(region.outline, period, mesh.x, mesh.y, split) for region in layer.regions
        ]
        drawn.insert(0, (1 - np.sum(drawn, axis=0)).round(9).clip(0, 1))
        return np.array([drawn[layer.media.index(medium)] for medium in media])

    if len(rest) < 2:
        slab = uniform_slab([*rest, *noble, layer.fill][0], basis)
    else:
        upright = np.sin(np.radians(layer.sidewall)) ** 2
        coupled = any(map(is_turned, rest)) or (not noble and not _is_rectilinear(layer))
        slab = _mix(rest, shares, dz, mesh, basis, upright, coupled=coupled)
    for medium in noble:
        (pixels,), pure = shares([medium]), uniform_slab(medium, basis).values[:, 0, 0, 0]
        covered = [_cell_sums(pixels, at) / 4 for at in SITES]
        values, walls = add_metal(slab.values, pure, covered)
        tensor = None if slab.tensor is None else _beside_metal(slab.tensor, values, covered)
        slab = Slab(values, tensor, walls if slab.walls is None else walls | slab.walls)
    return replace(slab, turned=any(map(is_turned, rest)))


def _mix(
    media: list[Medium],
    shares: Callable[..., Real],
    dz: float,
    mesh: Mesh,
    basis: Basis,
    upright: float,
    *,
    coupled: bool,
) -> Slab:
    """Average the media of one layer.

    Args:
        shares: Gives the media's coverage of the pixels into which each cell is split.
        upright: The share of the walls' squared normal that lies in the plane. It is 1 unless they
            slope, and removes about half of a staircase's error.
        coupled: Whether the xy part of 1/ε is wanted.
    """
    anisotropic = any(medium.anisotropic for medium in media)
    # `eps` is [component, material, frequency], and `pure` is [material, coefficient, component].
    if anisotropic:
        tensors = np.array([_compensated_tensor(m, dz, mesh, basis.omega) for m in media])
        eps = np.moveaxis(tensors.diagonal(axis1=2, axis2=3), 2, 0)
        in_plane = np.array([eps[0], eps[1], tensors[:, :, 0, 1]])
        fitted = [crystal_coefficients(tensor, basis) for tensor in tensors]
        pure, eps_inf = (np.array(each) for each in zip(*fitted, strict=True))
    else:
        eps = np.array([[_compensated(medium, dz, mesh, basis.omega) for medium in media]] * 3)
        pure = np.vstack([basis.fit(row[None]) for row in eps[0]])[..., None].repeat(3, axis=2)
    pixels = sharp = shares(media)
    metal = any(medium.is_metal(basis.omega) for medium in media)
    for axis in () if metal else (1, 2):
        pixels = correlate1d(pixels, [BLUR, 1 - 2 * BLUR, BLUR], axis, mode="wrap").round(9)
    fractions = [_normalised(_cell_sums(pixels, site)) for site in SITES]
    values = np.stack([np.tensordot(pure[..., at].T, fractions[at], 1) for at in range(3)], axis=1)
    mixed = [fraction.max(axis=0) < 1 for fraction in fractions]

    if metal:
        for axis in (0, 1):
            slices = _slices(shares(media, (2, SLICES) if axis else (SLICES, 2)), axis)[mixed[axis]]
            in_series = _fitted(slices, partial(_in_series, eps[axis]), basis)
            values[:, axis][:, mixed[axis]] = in_series.T
        if not any(map(is_turned, media)):
            return Slab(values)
        metals = [medium.is_metal(basis.omega) for medium in media]
        covered = [fraction[metals].sum(axis=0) for fraction in fractions]
        tensor = np.tensordot(eps_inf.T, fractions[2], 1)
        return Slab(values, _beside_metal(tensor, values, covered))

    products = _normal_products(sharp, mesh)
    normals = [_cell_sums(products, site) for site in SITES]
    normals = [normal / (normal[0] + normal[1] + 1e-30) for normal in normals]
    for axis in (0, 1):
        if anisotropic:
            wall, rule = normals[axis], partial(_between_crystals, in_plane, axis)
        else:
            wall, rule = upright * normals[axis][axis, None], partial(_between_dielectrics, eps[0])
        cells = np.vstack([wall[:, mixed[axis]], fractions[axis][:, mixed[axis]]]).T
        values[:, axis][:, mixed[axis]] = _fitted(cells, rule, basis).T
    if not coupled:
        return Slab(values)
    if anisotropic:
        nodes = fractions[2].reshape(len(media), -1).T, normals[2].reshape(3, -1)
        tensor = inverse(mixed_inverse(eps_inf.T[..., None], *nodes))
        return Slab(values, tensor.reshape(normals[2].shape).round(9))
    across = np.tensordot(pure[:, EPS_INF, 0], fractions[2], 1)
    along = 1 / np.tensordot(1 / pure[:, EPS_INF, 0], fractions[2], 1)
    along = along if upright == 1 else 1 / (upright / along + (1 - upright) / across)
    identity = np.array([1.0, 1.0, 0.0])[:, None, None]
    return Slab(values, across * identity + (along - across).round(9) * normals[2])


def _in_series(eps: Complex, cells: Real) -> Complex:
    """The ε of cells, given as [cell, slice, material], whose slices lie across the field."""
    return 1 / (1 / (cells @ eps)).mean(axis=1)


def _between_dielectrics(eps: Complex, cells: Real) -> Complex:
    """The ε of cells given as the squared normal along the field, then each material's share."""
    along, parts = cells[:, :1], cells[:, 1:]
    return 1 / (along * (parts @ (1 / eps)) + (1 - along) / (parts @ eps))


def _between_crystals(tensors: Complex, axis: int, cells: Real) -> Complex:
    """The ε along an axis, of cells given as the normal's three products and then the shares."""
    eps = 1 / mixed_inverse(tensors, cells[:, 3:], cells[:, :3].T)[axis]
    return eps.round(12)  # so that rounding does not pass for dispersion


def _beside_metal(tensor: Real, values: Real, covered: list[Real]) -> Real:
    """Return a crystal's ε∞ at the nodes of a layer that also holds metal.

    A node whose edges hold metal loses its xy part, which could be unstable there. It takes the
    largest ε∞ of its edges, so that a crystal in the next layer is coupled weakly enough to them.

    Args:
        values: The layer's coefficients, with the metal in them.
        covered: The metal's share of the cell round each Ex and each Ey.
    """
    x, y = covered[0] > 0, covered[1] > 0
    clear = ~(x | np.roll(x, 1, axis=1) | y | np.roll(y, 1, axis=0))
    xx, yy = (np.maximum(v, np.roll(v, 1, 1 - at)) for at, v in enumerate(values[EPS_INF, :2]))
    return np.where(clear, tensor, [xx, yy, 0 * xx])


def _compensated_tensor(medium: Medium, dz: float, mesh: Mesh, omega: Real) -> Complex:
    """`_compensated` along each of a medium's principal axes, as [frequency, 3, 3]."""
    principal = np.array([_compensated(m, dz, mesh, omega) for m in (medium.components * 3)[:3]])
    axes = np.eye(3)
    axes[:2, :2] = rotation(medium.turn)
    return (axes * principal.T[:, None]) @ axes.T


def _compensated(medium: Medium, dz: float, mesh: Mesh, omega: Real) -> Complex:
    """Return ε, lowered to make up for the grid's slowing of waves: (kΔ)²/12 along an axis."""
    eps = medium.permittivity(omega)
    if medium.is_metal(omega):
        return eps
    steps = [dz, *(axis.effective_step for axis in (mesh.x, mesh.y) if not axis.uniform)]
    # A constant medium takes one correction, weighted to the short waves, whose error is largest.
    frequency2 = omega**2 if medium.poles else np.average(omega**2, weights=omega**4)
    slowing = COMPENSATION * (eps.real - 1) * frequency2 * np.mean(np.square(steps)) / 12
    return eps - eps.real * np.minimum(slowing, 0.1)


def _fitted(cells: Real, permittivity: Callable[[Real], Complex], basis: Basis) -> Real:
    """Fit each cell's coefficients to its `permittivity`. Cells that are equal share one fit."""
    if not basis.dispersive or not len(cells):
        return basis.fit(permittivity(cells))
    distinct, inverse = np.unique(cells.round(8), axis=0, return_inverse=True)
    return basis.fit(permittivity(distinct))[inverse]


def _slices(shares: Real, axis: int) -> Real:
    """The cell round each Ex (axis 0) or Ey, cut across that axis: [y, x, slice, material]."""
    shares = np.roll(shares.swapaxes(1, 2) if axis else shares, 1, axis=1)
    strips = _normalised(shares[:, ::2] + shares[:, 1::2])
    cells = np.moveaxis(strips.reshape(*strips.shape[:2], -1, SLICES), 0, -1)
    return cells.swapaxes(0, 1) if axis else cells


def _cell_sums(pixels: Real, site: tuple[int, int]) -> Real:
    """Sum the four half-cell pixels round each site."""
    pixels = np.roll(pixels, (1 - site[1], 1 - site[0]), axis=(-2, -1))
    pairs = pixels[..., ::2] + pixels[..., 1::2]
    return pairs[..., ::2, :] + pairs[..., 1::2, :]


def _normalised(shares: Real) -> Real:
    total = shares.sum(axis=0)
    shares[0] += total == 0
    return shares / np.where(total == 0, 1, total)


def _normal_products(pixels: Real, mesh: Mesh) -> Real:
    """The xx, yy and xy products of the coverage's gradient.

    Products, unlike the gradient itself, do not cancel between the two walls of a thin part.
    """
    # Scharr's weights make the gradient's direction nearly independent of the wall's angle.
    slope, smooth = [-1.0, 0.0, 1.0], [3.0, 10.0, 3.0]
    dx, dy = (np.repeat(a.sizes, 2) if a.sizes else np.array([a.step]) for a in (mesh.x, mesh.y))
    gx, gy = (
        correlate1d(correlate1d(pixels, slope, a, mode="wrap"), smooth, b, mode="wrap") / step
        for a, b, step in ((2, 1, dx), (1, 2, dy[:, None]))
    )
    return np.array([gx * gx, gy * gy, gx * gy]).sum(axis=1)


def _is_rectilinear(layer: Layer) -> bool:
    """Walls along the axes have off-diagonal terms only at corners, not worth a slower kernel."""
    lines = np.vstack([edges(region.outline) for region in layer.regions])
    run = abs(lines[:, 2:] - lines[:, :2])
    return bool((run.min(axis=1) <= 1e-9 * run.max(axis=1)).all())

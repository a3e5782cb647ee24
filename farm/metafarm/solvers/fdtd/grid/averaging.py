"""Sub-pixel averaging of one layer, for each field component at its own place in the Yee cell.

Along the surface normal n, D is continuous and 1/ε is averaged; across it, E is continuous and ε is
averaged. So between dielectrics the inverse tensor is <1/ε> n nᵀ + (1 − n nᵀ) / <ε>.

A lossy metal's off-diagonal terms cannot be stepped passively, and without them that formula
shrinks a slanted wall. There the cell is cut into slices across the field, added in series.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import correlate1d

from metafarm.common.arrays import Complex, Flags, Pair, Real
from metafarm.scene import Layer, Medium
from metafarm.scene.outlines import edges
from metafarm.solvers.fdtd.grid.basis import EPS_INF, Basis
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.fdtd.grid.plasmonic import add_metal
from metafarm.solvers.fdtd.grid.raster import coverage

# Where Ex, Ey and Ez sit, in half cells (x, y) from the node. Hy, Hx and the node share them.
SITES = ((1, 0), (0, 1), (0, 0))
SLICES = 8
# Both were chosen on random fins, pillars and cylinders, against runs three times as fine.
COMPENSATION = 0.3  # the share of the grid's on-axis slowing that a wave in a pillar meets
BLUR = 0.05  # of a half cell, to each side; the error then depends less on where a wall falls


@dataclass(frozen=True)
class Slab:
    """One layer on the grid. Arrays are [..., y, x], or broadcast to that.

    Attributes:
        values: `Basis` coefficients as [coefficient, component, y, x].
        tensor: The xx, yy and xy parts of ε∞ at the nodes, where dielectrics meet.
        walls: Which x and y edges leave a low-loss metal, as [component, y, x].
        opaque: The layer is metal throughout.
    """

    values: Real
    tensor: Real | None = None
    walls: Flags | None = None
    opaque: bool = False


def uniform_slab(medium: Medium, basis: Basis) -> Slab:
    values = basis.fit(medium.permittivity(basis.omega)[None])
    values = np.broadcast_to(values.reshape(-1, 1, 1, 1), (basis.size, 3, 1, 1))
    return Slab(values, opaque=medium.is_metal(basis.omega))


def average(layer: Layer, dz: float, period: Pair, mesh: Mesh, basis: Basis) -> Slab:
    if all(region.outline.is_empty for region in layer.regions):
        return uniform_slab(layer.fill, basis)
    # Perfect conductors and low-loss metals are laid on afterwards; their neighbours stand in.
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
        slab = _mix(rest, shares, dz, mesh, basis, coupled=not noble and not _is_rectilinear(layer))
    for medium in noble:
        (pixels,), pure = shares([medium]), uniform_slab(medium, basis).values[:, 0, 0, 0]
        values, walls = add_metal(slab.values, pure, [_cell_sums(pixels, at) / 4 for at in SITES])
        slab = Slab(values, walls=walls if slab.walls is None else walls | slab.walls)
    return slab


def _mix(
    media: list[Medium],
    shares: Callable[..., Real],
    dz: float,
    mesh: Mesh,
    basis: Basis,
    *,
    coupled: bool,
) -> Slab:
    eps = np.array([_compensated(medium, dz, mesh, basis.omega) for medium in media])
    pure = np.vstack([basis.fit(row[None]) for row in eps])
    pixels = sharp = shares(media)
    metal = any(medium.is_metal(basis.omega) for medium in media)
    for axis in () if metal else (1, 2):
        pixels = correlate1d(pixels, [BLUR, 1 - 2 * BLUR, BLUR], axis, mode="wrap").round(9)
    fractions = [_normalised(_cell_sums(pixels, site)) for site in SITES]
    values = np.stack([np.tensordot(pure.T, fraction, 1) for fraction in fractions], axis=1)
    mixed = [fraction.max(axis=0) < 1 for fraction in fractions]

    if metal:
        for axis in (0, 1):
            slices = _slices(shares(media, (2, SLICES) if axis else (SLICES, 2)), axis)[mixed[axis]]
            in_series = _fitted(slices, lambda cells: 1 / (1 / (cells @ eps)).mean(axis=1), basis)
            values[:, axis][:, mixed[axis]] = in_series.T
        return Slab(values)

    def diagonal(cells: Real) -> Complex:
        along, parts = cells[:, :1], cells[:, 1:]
        return 1 / (along * (parts @ (1 / eps)) + (1 - along) / (parts @ eps))

    products = _normal_products(sharp, mesh)
    normals = [_cell_sums(products, site) for site in SITES]
    normals = [normal / (normal[0] + normal[1] + 1e-30) for normal in normals]
    for axis in (0, 1):
        cells = np.vstack([normals[axis][axis][mixed[axis]], fractions[axis][:, mixed[axis]]]).T
        values[:, axis][:, mixed[axis]] = _fitted(cells, diagonal, basis).T
    if not coupled:
        return Slab(values)
    across = np.tensordot(pure[:, EPS_INF], fractions[2], 1)
    along = 1 / np.tensordot(1 / pure[:, EPS_INF], fractions[2], 1)
    identity = np.array([1.0, 1.0, 0.0])[:, None, None]
    return Slab(values, across * identity + (along - across).round(9) * normals[2])


def _compensated(medium: Medium, dz: float, mesh: Mesh, omega: Real) -> Complex:
    """ε, lowered by as much as the grid slows a wave in it: (kΔ)²/12 along an axis."""
    eps = medium.permittivity(omega)
    if medium.is_metal(omega):
        return eps
    steps = [dz, *(axis.effective_step for axis in (mesh.x, mesh.y) if not axis.uniform)]
    # A constant medium takes one correction, weighted to the short waves, whose error is largest.
    frequency2 = omega**2 if medium.poles else np.average(omega**2, weights=omega**4)
    slowing = COMPENSATION * (eps.real - 1) * frequency2 * np.mean(np.square(steps)) / 12
    return eps - eps.real * np.minimum(slowing, 0.1)


def _fitted(cells: Real, permittivity: Callable[[Real], Complex], basis: Basis) -> Real:
    """Coefficients for each cell. Symmetric cells repeat, and a fit is worth doing only once."""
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

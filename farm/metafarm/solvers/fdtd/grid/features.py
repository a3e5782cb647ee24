"""Finds where a cell's metal needs finer steps than its wavelength does.

The field changes within a few nanometres at a gold or silver wall, across a thin wire or a narrow
gap, and in a thin spacer between two metals. An even grid would miss those.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import shapely
from scipy.spatial import KDTree

from metafarm.common.arrays import Pair, Real
from metafarm.scene import Layer, Scene
from metafarm.scene.outlines import edges, tiled
from metafarm.solvers.fdtd.grid.plasmonic import is_plasmonic

DETOUR = 4.0  # two points of one wall face each other if the way along it is this much longer
FINEST_SLANT = 12  # a slanted wall may ask for steps this many times finer than the even grid's
PER_PLASMON = 7  # cells in a plasmon's wavelength, as a multiple of those across a narrow part
ACROSS_CURVE = 5  # cells across a curved gold or silver shape, as the same multiple
NEEDED_BELOW = 0.3  # a lossy metal gets a graded grid if it needs this share of the even step


@dataclass
class Features:
    """What a scene asks of a graded grid.

    Attributes:
        demands: For x and for y, arrays with rows of (from, to, step).
        walls: For x and for y, arrays with rows of (coordinate, step) that want a node.
        faces: The z step at the faces of each layer that has such walls, by its index.
        unresolved: Some wall is too near another for these steps.
    """

    demands: tuple[list[Real], list[Real]] = field(default_factory=lambda: ([], []))
    walls: tuple[list[Real], list[Real]] = field(default_factory=lambda: ([], []))
    faces: dict[int, float] = field(default_factory=dict)
    unresolved: bool = False


def find_features(scene: Scene, step: float, cells: float) -> Features:
    """Find where the metal needs finer steps. The result is empty if the even `step` will do.

    Args:
        cells: How many cells a narrow part or a gap should have across it.
    """
    found, omega, plasmonic = Features(), scene.light.omega, False
    for at, layer in enumerate(scene.layers):
        metal_fill = layer.fill.is_metal(omega)
        media = [r for r in layer.regions if metal_fill or r.medium.is_metal(omega)]
        outlines = [region.outline for region in media if not region.outline.is_empty]
        if not outlines:
            continue
        skins = [m.skin_depth(omega) for m in layer.media if is_plasmonic(m, omega)]
        # A flat piece's edge is as sharp as the piece is thin, unless it is a perfect sheet.
        thickness = np.inf if any(m.pec for m in layer.media) else layer.thickness
        scale = min(_spacer(scene, at), *skins, thickness if skins else np.inf)
        plasmonic |= bool(skins)
        over = min(step, _plasmon_wavelength(scene, at) / (PER_PLASMON * cells)) if skins else None
        finest = [
            _add_outline(found, outline, layer.wall_run, scene, scale, step, cells, over)
            for outline in outlines
        ]
        found.faces[at] = min(finest)
    needed = plasmonic or min(found.faces.values(), default=step) < NEEDED_BELOW * step
    return found if needed and found.faces else Features()


def narrowest(scene: Scene, within: float) -> float:
    """The width of the narrowest metal part, gap or spacer, if that is less than `within`."""
    omega, widths = scene.light.omega, [within]
    for at, layer in enumerate(scene.layers):
        for region in layer.regions:
            if region.medium.is_metal(omega) or layer.fill.is_metal(omega):
                pieces, width = _widths(region.outline, scene.period, within)
                widths.append(_spacer(scene, at))
                # A sharp tip or a cusp is narrow too, but only over a short length.
                order = np.argsort(width)
                lengths = np.hypot(*(pieces[order, 2:] - pieces[order, :2]).T)
                widths += width[order][np.cumsum(lengths) > 4 * within][:1].tolist()
    return min(widths)


def _spacer(scene: Scene, at: int) -> float:
    """The distance along z from a layer to the nearest other metal that does not touch it."""
    omega, nearest = scene.light.omega, np.inf
    below = [*scene.layers[:at][::-1], Layer(0, scene.below)]
    for others in (below, [*scene.layers[at + 1 :], Layer(0, scene.above)]):
        distance = 0.0
        for other in others:
            if any(medium.is_metal(omega) for medium in other.media):
                nearest = min(nearest, distance or np.inf)
                break
            distance += other.thickness
    return nearest


def _plasmon_wavelength(scene: Scene, at: int) -> float:
    """Roughly the shortest plasmon that a layer's metal guides, in itself or in a spacer by it."""
    omega, layer = scene.light.omega, scene.layers[at]
    clear = [m.permittivity(omega).real for m in scene.media if not m.is_metal(omega)]
    around, wavenumbers = np.max([np.ones_like(omega), *clear], axis=0), []
    for metal in (medium for medium in layer.media if is_plasmonic(medium, omega)):
        in_gap = omega**2 * around * (1 + 2 * metal.skin_depth(omega) / _spacer(scene, at))
        # Where |ε| is smaller than this, the plasmon dies before it has gone a wavelength.
        size = np.maximum(abs(metal.permittivity(omega)), 6 * around)
        wavenumbers.append(np.sqrt(in_gap + (2 * around / (size * layer.thickness)) ** 2).max())
    return 2 * np.pi / max(wavenumbers)


def _add_outline(
    found: Features,
    outline: shapely.Geometry,
    wall_run: float,
    scene: Scene,
    scale: float,
    step: float,
    cells: float,
    over: float | None,
) -> float:
    """Add one outline's demands, and return its finest step.

    Args:
        wall_run: How far sloped walls move into the outline, from one face to the other.
        scale: A length that every wall must resolve with `cells` cells.
        over: For a low-loss metal, the largest step anywhere over it.
    """
    plasmonic = over is not None
    reach = cells * step * (1 if plasmonic else NEEDED_BELOW)
    pieces, width = _widths(outline, scene.period, reach)
    run = abs(pieces[:, 2:] - pieces[:, :2])
    slanted = run.min(axis=1) > 1e-9 * run.max(axis=1)
    # A curved wall's steps follow its size, below. So a skin depth counts at straight walls alone.
    wanted = np.minimum(width, np.where(slanted & plasmonic, np.inf, scale)) / cells
    floor = step / FINEST_SLANT
    if np.hypot(*run[slanted & (width < 1.5 * floor)].T).sum() > 4 * step:
        found.unresolved = True
    wanted = np.where(slanted, np.maximum(wanted, floor), wanted).clip(max=step)
    finest = float(wanted.min(initial=step))
    for axis in (0, 1):
        low, high = np.sort(pieces[:, axis::2], axis=1).T
        # A wall needs fine steps across itself, and not along itself.
        facing = run[:, 1 - axis] / np.hypot(*run.T)
        steps = wanted / np.maximum(facing, 1e-9)
        # A sloped wall needs them over all of the ground that it crosses.
        inwards = (pieces[:, 3 - axis] - pieces[:, 1 - axis]) * (2 * axis - 1) / np.hypot(*run.T)
        crossed = low + np.minimum(wall_run * inwards, 0), high + np.maximum(wall_run * inwards, 0)
        found.demands[axis].append(np.column_stack([*crossed, steps])[steps < step])
        found.walls[axis].append(np.column_stack([low, wanted])[~slanted & (facing > 0.5)])
        if over:
            bounds = shapely.bounds(shapely.get_parts(outline))[:, axis::2]
            found.demands[axis].append(np.column_stack([bounds, np.full(len(bounds), over)]))
    if over and slanted.any():
        largest = max(min(2 * scale / cells, over), floor)
        finest = min(finest, _add_curves(found, outline, scene, largest, cells))
    return finest


def _add_curves(
    found: Features, outline: shapely.Geometry, scene: Scene, largest: float, cells: float
) -> float:
    """Give each curved shape even steps in proportion to its size, and return the finest.

    The shape's staircase is then the same at every size, so its spectrum moves smoothly.
    """
    finest, period = np.inf, np.array(scene.period)
    # The count of cells is that of the study's typical structure, and so does not change in it.
    typical = scene.envelope.feature / scene.own_envelope.feature
    for ring in shapely.get_rings(shapely.get_parts(tiled(outline, scene.period))):
        run = abs(np.diff(shapely.get_coordinates(ring), axis=0))
        low, high = np.reshape(ring.bounds, (2, 2))
        elsewhere = (low > period / 2).any() or (high < -period / 2).any()
        if elsewhere or (run.min(axis=1) <= 1e-9 * run.max(axis=1)).all():
            continue
        sizes = np.minimum(high - low, period)
        least = ACROSS_CURVE * cells * (sizes / sizes.max()) ** 0.5
        needed = sizes * typical / largest
        rungs = np.ceil(np.log(np.maximum(needed / least, 1)) / math.log(1.5))
        steps = sizes / (2 * np.ceil(least * 1.5**rungs / 2))
        for axis in (0, 1):
            found.demands[axis].append(np.array([[low[axis], high[axis], steps[axis]]]))
            found.walls[axis].append(
                np.array([[low[axis], steps[axis]], [high[axis], steps[axis]]])
            )
        finest = min(finest, steps.min())
    return finest


def _widths(outline: shapely.Geometry, period: Pair, reach: float) -> tuple[Real, Real]:
    """Cut an outline's walls into pieces, and find how far each is from a wall that faces it.

    Returns:
        The pieces in the cell as rows of (x0, y0, x1, y1), and their distances. A distance is
        infinite if it is beyond `reach`.
    """
    pattern = shapely.segmentize(tiled(outline, period, margin=reach), reach / 2)
    pieces = edges(pattern)
    start, end = pieces[:, :2], pieces[:, 2:]
    lengths, middles = np.hypot(*(end - start).T), (start + end) / 2
    first = np.append(True, (start[1:] != end[:-1]).any(axis=1))[: len(pieces)]
    ring, travelled = np.cumsum(first) - 1, np.cumsum(lengths) - lengths / 2
    inside = (abs(middles) <= np.multiply(period, 0.5 + 1e-9)).all(axis=1)

    pairs = KDTree(middles).query_pairs(1.25 * reach, output_type="ndarray")
    one, other = np.vstack([pairs, pairs[:, ::-1]]).T
    one, other = one[inside[one]], other[inside[one]]
    along = end[other] - start[other]
    share = (((middles[one] - start[other]) * along).sum(axis=1) / lengths[other] ** 2).clip(0, 1)
    distance = np.hypot(*(start[other] + share[:, None] * along - middles[one]).T)
    way = abs(travelled[other] + (share - 0.5) * lengths[other] - travelled[one])
    way = np.minimum(way, np.bincount(ring, lengths)[ring[one]] - way)
    # Round a small part, the opposite wall is only about twice as far as it is straight across.
    opposite = ((end - start)[one] * along).sum(axis=1) < -0.99 * lengths[one] * lengths[other]
    facing = (ring[one] != ring[other]) | (way > DETOUR * distance) | opposite
    widths = np.full(len(pieces), np.inf)
    np.minimum.at(widths, one[facing], distance[facing])
    widths[widths > reach] = np.inf
    return pieces[inside], widths[inside]

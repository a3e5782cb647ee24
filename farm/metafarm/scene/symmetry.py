"""Finds, from the outlines alone, a cell's mirrors and whether two cells are copies."""

from collections.abc import Iterator

import numpy as np

from metafarm.common.arrays import Pair, Real
from metafarm.scene.cell import Scene
from metafarm.scene.regions import moved, wrap

MAX_CANDIDATES = 8  # a missed symmetry costs only time; a long search always does


def find_mirror(scene: Scene, axis: int) -> float | None:
    """Return c such that the cell is unchanged by x → 2c − x (axis 0) or y → 2c − y (axis 1)."""
    matrix = np.diag([-1.0, 1.0] if axis == 0 else [1.0, -1.0])
    places = [anchor[axis] for anchor in scene.anchors] or [0.0]
    candidates = [places[0], 0.0]
    if scene.macrocell is None:
        candidates += [(places[0] + place) / 2 for place in places]
    for center in list(dict.fromkeys(candidates))[:MAX_CANDIDATES]:
        shift = (2 * center, 0.0) if axis == 0 else (0.0, 2 * center)
        if _maps_onto(scene, scene, matrix, shift):
            return center
    return None


def is_copy(source: Scene, target: Scene, matrix: Real) -> bool:
    """Whether `target` is `source` transformed by `matrix`, and then shifted by any amount."""
    if _stack(source) != _stack(target):
        return False
    if not np.allclose(abs(matrix) @ source.period, target.period, rtol=1e-12, atol=0):
        return False
    for one, other in zip(source.regions, target.regions, strict=True):
        if abs(one.outline.area - other.outline.area) > _tolerance(source):
            return False
    return any(_maps_onto(source, target, matrix, s) for s in _shifts(source, target, matrix))


def _stack(scene: Scene) -> tuple[object, ...]:
    layers = [(f"{layer.thickness:.12g}", layer.media) for layer in scene.layers]
    return scene.below, scene.above, scene.light, scene.macrocell, layers


def _shifts(source: Scene, target: Scene, matrix: Real) -> Iterator[Pair]:
    yield 0.0, 0.0
    # A macrocell's field is stored site by site, so a shifted one is a different answer.
    if source.anchors and source.macrocell is None:
        first = matrix @ source.anchors[0]
        for x, y in target.anchors[:MAX_CANDIDATES]:
            yield x - first[0], y - first[1]


def _maps_onto(source: Scene, target: Scene, matrix: Real, shift: Pair) -> bool:
    for one, other in zip(source.regions, target.regions, strict=True):
        image = wrap(moved(one.outline, matrix, shift), target.period)
        # Overlaying outlines that agree only to rounding is reliable once both are snapped.
        grid = 1e-11 * min(target.period)
        if image.symmetric_difference(other.outline, grid_size=grid).area > _tolerance(source):
            return False
    return True


def _tolerance(scene: Scene) -> float:
    return 1e-9 * scene.period[0] * scene.period[1]

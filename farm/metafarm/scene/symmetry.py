"""Finds a structure's mirror planes, and whether two scenes are copies, without solving either."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from metafarm.common.arrays import Pair, Real
from metafarm.scene.cell import Scene
from metafarm.scene.light import Light
from metafarm.scene.medium import Medium
from metafarm.scene.regions import moved, wrap

MAX_CANDIDATES = 8  # mirror planes or shifts to try; a missed symmetry costs only time


def find_mirror(scene: Scene, axis: int) -> float | None:
    """Return c such that the structure is unchanged by x → 2c − x (axis 0) or y → 2c − y (axis 1).

    The structure includes its media's axes, but not its light.
    """
    matrix = np.diag([-1.0, 1.0] if axis == 0 else [1.0, -1.0])
    if not _media_map_onto(scene, scene, matrix):
        return None
    places = [anchor[axis] for anchor in scene.anchors] or [0.0]
    candidates = [places[0], 0.0]
    if scene.macrocell is None:
        candidates += [(places[0] + place) / 2 for place in places]
    for center in list(dict.fromkeys(candidates))[:MAX_CANDIDATES]:
        shift = (2 * center, 0.0) if axis == 0 else (0.0, 2 * center)
        if _outlines_map_onto(scene, scene, matrix, shift):
            return center
    return None


def is_copy(source: Scene, target: Scene, matrix: Real) -> bool:
    """Whether `target` is `source` transformed by `matrix`, and then shifted by any amount.

    The light must be carried along too: see `polarization_map`.
    """
    if _stack(source) != _stack(target) or not _media_map_onto(source, target, matrix):
        return False
    if polarization_map(source.light, target.light, matrix) is None:
        return False
    if not np.allclose(abs(matrix) @ source.period, target.period, rtol=1e-12, atol=0):
        return False
    for one, other in zip(source.regions, target.regions, strict=True):
        if abs(one.outline.area - other.outline.area) > _tolerance(source):
            return False
    shifts = _shifts(source, target, matrix)
    return any(_outlines_map_onto(source, target, matrix, shift) for shift in shifts)


def polarization_map(source: Light, target: Light, matrix: Real) -> Real | None:
    """Return P such that Jones matrices go from t to P t Pᵀ when `matrix` transforms the scene.

    Returns None unless `matrix` takes the direction of `source` to that of `target`, and each of
    its two polarisations to one of the target's, with either sign.
    """
    before, after = (np.sin(np.radians(x.angle)) * x.axes[:, 0] for x in (source, target))
    mapping = target.axes.T @ matrix @ source.axes
    error = max(abs(matrix @ before - after).max(), abs(mapping - mapping.round()).max())
    return mapping.round() + 0.0 if error < 1e-9 else None


def _stack(scene: Scene) -> tuple[object, ...]:
    """All that a mirror or a turn about z leaves as it is."""
    layers = [
        (f"{x.thickness:.12g}", f"{x.wall_run:.12g}", x.upside_down, len(x.regions))
        for x in scene.layers
    ]
    light = replace(scene.light, angle=0.0, azimuth=0.0)
    return scene.below, scene.above, light, scene.macrocell, scene.substrate, layers


def _media_map_onto(source: Scene, target: Scene, matrix: Real) -> bool:
    omega = source.light.omega

    def same(one: Medium, other: Medium) -> bool:
        if not (one.anisotropic and other.anisotropic):
            return one == other
        tensors = one.transformed(matrix).tensor(omega), other.tensor(omega)
        return np.allclose(*tensors, rtol=0, atol=1e-9)

    layers = zip(source.layers, target.layers, strict=True)
    return all(all(map(same, one.media, other.media, strict=True)) for one, other in layers)


def _shifts(source: Scene, target: Scene, matrix: Real) -> Iterator[Pair]:
    yield 0.0, 0.0
    # A macrocell's field is stored site by site, so a shifted one is a different answer.
    if source.anchors and source.macrocell is None:
        first = matrix @ source.anchors[0]
        for x, y in target.anchors[:MAX_CANDIDATES]:
            yield x - first[0], y - first[1]


def _outlines_map_onto(source: Scene, target: Scene, matrix: Real, shift: Pair) -> bool:
    for one, other in zip(source.regions, target.regions, strict=True):
        image = wrap(moved(one.outline, matrix, shift), target.period)
        # Overlaying outlines that agree only to rounding is reliable once both are snapped.
        grid = 1e-11 * min(target.period)
        if image.symmetric_difference(other.outline, grid_size=grid).area > _tolerance(source):
            return False
    return True


def _tolerance(scene: Scene) -> float:
    """The largest area by which two outlines may differ and still count as the same."""
    return 1e-9 * scene.period[0] * scene.period[1]

"""Changes of parameters that give the same structure, mirrored, turned or shifted.

They are found from the geometry: candidates exchange parameters that have equal ranges, reverse a
range or go half-way round a cycle, and are kept if the outlines agree at several random points.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, permutations, product
from threading import Lock
from typing import Any

import numpy as np
import shapely
from cachetools import LRUCache, cached

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.common.errors import StudyError
from metafarm.scene import Scene
from metafarm.scene.symmetry import is_copy
from metafarm.study.sampling import sample
from metafarm.study.study import Study

MAX_CANDIDATES, PROBES = 200, 8
# Comparing outlines takes a time that grows with their vertices, and a missed symmetry costs only
# simulations. So the search ends after so many vertices, and is not begun on an intricate cell.
SEARCHED_VERTICES, CELL_VERTICES = 400_000, 4000
# The eight symmetries of a square, with the identity first.
SQUARE = [
    np.diag(signs)[order] for order in ([0, 1], [1, 0]) for signs in product((1, -1), repeat=2)
]


@dataclass(frozen=True)
class Move:
    """Exchanges parameters, and then reverses some and moves some half-way round their cycle."""

    order: Integers
    reverse: Flags
    turn: Flags

    def apply(self, study: Study, points: Real) -> Real:
        return study.space.rounded(self.formula(study, points, np.asarray))

    def formula(self, study: Study, points: Any, array: Callable[[Any], Any]) -> Any:
        """Unrounded, for any kind of array. `array` makes one of that kind from a list."""
        low, high = study.space.bounds
        constants = (
            low,
            high,
            np.where(self.turn, high - low, 1),
            1.0 * self.reverse,
            1.0 * self.turn,
        )
        low, high, cycle, reverse, turn = (array(constant.tolist()) for constant in constants)
        points = points[..., self.order.tolist()]
        points = points + reverse * (low + high - 2 * points)
        return points + turn * ((points - low + cycle / 2) % cycle + low - points)


@dataclass(frozen=True)
class Twin(Move):
    """The structure at `apply(points)` is the one at `points`, transformed by `matrix`.

    Attributes:
        columns: For each of the twin's outputs, the original's output and its sign.
    """

    matrix: Real
    columns: dict[str, tuple[str, float]]

    def outputs(self, values: dict[str, Real]) -> dict[str, Real]:
        return {name: sign * values[source] for name, (source, sign) in self.columns.items()}

    def holds(self, study: Study, point: Real) -> bool:
        """Check one point. A `when` can break the symmetry where no probe fell."""
        try:
            return is_copy(study.scene(point), study.scene(self.apply(study, point)), self.matrix)
        except StudyError:
            return False


# Complicated outlines take a second to compare, and one command asks several times.
_remembered = partial(cached, key=lambda study: json.dumps(study.physics()), lock=Lock())


@_remembered(LRUCache(8))
def find_twins(study: Study) -> list[Twin]:
    space = study.space
    if not space.size or study.spec.cell.array or not study.spec.solver.symmetry:
        return []
    first = _scene(study, sample(space, 1)[0])
    if first and _vertices(first) > CELL_VERTICES:
        return []
    # At an angle, only the mirror in the plane of incidence leaves the light as it was.
    matrices = [m for m in SQUARE if not study.light.angle or m[0, 0] == 1]
    usable = [(m, columns) for m in matrices if (columns := _columns(study, m)) is not None]
    twins = []
    for move, matching in _symmetries(study, [matrix for matrix, _ in usable], trivial=False):
        at = next(matching, None)
        if at is not None:
            twins.append(Twin(move.order, move.reverse, move.turn, *usable[at]))
    return twins


def site_symmetries(study: Study) -> list[tuple[Real, Move]]:
    """Each mirror or turn of a macrocell's site that a change of its parameters can make."""
    site = study.resized(1, 1)
    px, py = site.scene(sample(site.space, 1)[0]).period
    matrices = [
        m for m in SQUARE if (px == py or m[0, 0]) and (not study.light.angle or m[0, 0] == 1)
    ]
    found: dict[int, Move] = {}
    for move, matching in _symmetries(site, matrices, trivial=True):
        found = dict.fromkeys(matching, move) | found
    return [(matrices[at], found[at]) for at in sorted(found)]


@_remembered(LRUCache(8))
def find_cycles(study: Study) -> Flags:
    """The parameters whose two ends give the same structure, as an angle's do."""
    space = study.space
    cycles = np.zeros(space.size, bool)
    if study.spec.cell.array or not space.size:
        return cycles
    probes = sample(space, 2, "random", seed=1)
    for at, parameter in enumerate(space.parameters.values()):
        pairs = (
            [
                _scene(study, np.where(np.arange(space.size) == at, end, probe))
                for end in space.bounds
            ]
            for probe in probes
        )
        same = all(one and other and is_copy(one, other, np.eye(2)) for one, other in pairs)
        cycles[at] = same and not parameter.values
    return cycles


def _symmetries(
    study: Study, matrices: list[Real], *, trivial: bool
) -> Iterator[tuple[Move, Iterator[int]]]:
    """Each candidate, with the indices of the matrices that it amounts to at every probe."""
    probes = sample(study.space, PROBES, "random", seed=1)
    scene = cache(lambda point: _scene(study, np.array(point)))

    searched = 0

    def agree(one: Scene | None, other: Scene | None, matrix: Real) -> bool:
        nonlocal searched
        if not (one and other) or searched > SEARCHED_VERTICES:
            return False
        searched += _vertices(one)
        return is_copy(one, other, matrix)

    def matching(images: Real) -> Iterator[int]:
        for at, matrix in enumerate(matrices):
            pairs = (
                (scene(tuple(a)), scene(tuple(b))) for a, b in zip(probes, images, strict=True)
            )
            if all(agree(one, other, matrix) for one, other in pairs):
                yield at

    for move in islice(_candidates(study, probes[0]), MAX_CANDIDATES):
        if searched > SEARCHED_VERTICES:
            return
        images = move.apply(study, probes)
        if trivial or not np.array_equal(images, probes):
            yield move, matching(images)


def _columns(study: Study, matrix: Real) -> dict[str, tuple[str, float]] | None:
    origins = {name: output.origin(matrix) for name, output in study.outputs.items()}
    columns = {name: (output.name, sign) for name, (output, sign) in origins.items()}
    return columns if all(source in study.outputs for source, _ in columns.values()) else None


def _candidates(study: Study, point: Real) -> Iterator[Move]:
    parameters, scene = list(study.spec.parameters.values()), _scene(study, point)
    same, cycles = np.arange(len(parameters)), find_cycles(study)
    groups: dict[object, list[int]] = {}
    choices = []
    for at, parameter in enumerate(parameters):
        groups.setdefault((parameter.bounds, parameter.values), []).append(at)
        # Reversing an angle or a position keeps every area; reversing a size does not.
        reversed_point = Move(same, same == at, same < 0).apply(study, point)
        image = None if parameter.values else _scene(study, reversed_point)
        keeps_areas = scene and image and np.allclose(_sizes(scene), _sizes(image), 1e-9, 0)
        reversals = (False, True) if keeps_areas else (False,)
        choices.append(list(product(reversals, {False, bool(cycles[at])})))
    places = np.concatenate(list(groups.values()))
    shuffles = [list(islice(permutations(group), MAX_CANDIDATES)) for group in groups.values()]
    for shuffle in product(*shuffles):
        order = same.copy()
        order[places] = np.concatenate(shuffle)
        for changes in product(*choices):
            yield Move(order, *np.array(changes).T)


def _vertices(scene: Scene) -> int:
    return int(shapely.get_num_coordinates([region.outline for region in scene.regions]).sum())


def _sizes(scene: Scene) -> list[float]:
    return [scene.height, *scene.period, *(region.outline.area for region in scene.regions)]


def _scene(study: Study, point: Real) -> Scene | None:
    try:
        return study.scene(point)
    except StudyError:
        return None

"""Finds the changes of parameters that give the same scene, mirrored, turned or shifted.

Such a copy, called a twin, needs no simulation of its own. The candidates exchange parameters that
have equal ranges, reverse a range, or go half-way round a cycle such as an angle's. One is kept if
the outlines, the media and the light's direction agree at several random points.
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
from metafarm.errors import StudyError
from metafarm.scene import Scene
from metafarm.scene.symmetry import is_copy, polarization_map
from metafarm.study.resonance_columns import copied_resonances
from metafarm.study.sampling import sample
from metafarm.study.study import Study

MAX_CANDIDATES = 200  # changes of parameters that are tried
PROBES = 8  # random points at which a symmetry must hold
# Comparing outlines takes a time that grows with their vertices, and a missed symmetry costs only
# simulations. So the search ends after so many vertices, and is not begun on an intricate cell.
SEARCHED_VERTICES, CELL_VERTICES = 400_000, 4000
# The eight symmetries of a square, with the identity first.
SQUARE = [
    np.diag(signs)[order] for order in ([0, 1], [1, 0]) for signs in product((1, -1), repeat=2)
]


@dataclass(frozen=True)
class Move:
    """A change of parameters. Each attribute has one entry for each parameter.

    Attributes:
        order: The parameter from which this one takes its value.
        reverse: Whether the value is then mirrored about the middle of its range.
        turn: Whether the value is then moved half-way round its range, which is a cycle.
    """

    order: Integers
    reverse: Flags
    turn: Flags

    def apply(self, study: Study, points: Real) -> Real:
        return study.space.rounded(self.formula(study, points, np.asarray))

    def formula(self, study: Study, points: Any, array: Callable[[Any], Any]) -> Any:
        """Like `apply`, but unrounded and also for tensors, which `array` makes from lists."""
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
        polarizations: The signed permutation P that takes each Jones matrix t to P t Pᵀ. It is
            `matrix` as seen along the p and s directions.
        columns: For each of the twin's outputs, the original's output and its sign.
    """

    matrix: Real
    polarizations: Real
    columns: dict[str, tuple[str, float]]

    def outputs(self, values: dict[str, Real]) -> dict[str, Real]:
        """Return the twin's outputs, from those of the original."""
        copied = {name: sign * values[source] for name, (source, sign) in self.columns.items()}
        return copied | copied_resonances(values, self.polarizations)

    def holds(self, study: Study, point: Real) -> bool:
        """Check the symmetry at one point, since a `when` can break it where no probe fell."""
        one, other = _scene(study, point), _scene(study, self.apply(study, point))
        return bool(one and other and _is_copy(one, other, self.matrix, self.polarizations))


# Results are cached, because a search can take a second and one command asks several times.
_remembered = partial(cached, key=lambda study: json.dumps(study.physics()), lock=Lock())


@_remembered(LRUCache(8))
def find_twins(study: Study) -> list[Twin]:
    """Return the study's symmetries for which every output of a copy follows from the original."""
    space = study.space
    if not space.size or study.spec.cell.array or not study.spec.solver.symmetry:
        return []
    first = _scene(study, sample(space, 1)[0])
    if first and _vertices(first) > CELL_VERTICES:
        return []
    twins = []
    for move, matching in _symmetries(study, partial(_columns, study), trivial=False):
        for matrix, polarizations in islice(matching, 1):
            columns = _columns(study, matrix, polarizations)
            twins.append(Twin(move.order, move.reverse, move.turn, matrix, polarizations, columns))
    return twins


def site_symmetries(study: Study) -> list[tuple[Real, Move]]:
    """Each mirror or turn of a macrocell's site that a change of its parameters can make.

    Only those are given that act on the polarisations as they do on the cell.
    """
    found: dict[int, Move] = {}
    for move, matching in _symmetries(study.resized(1, 1), np.array_equal, trivial=True):
        for matrix, _ in matching:
            found.setdefault(next(at for at, m in enumerate(SQUARE) if m is matrix), move)
    return [(SQUARE[at], found[at]) for at in sorted(found)]


@_remembered(LRUCache(8))
def find_cycles(study: Study) -> Flags:
    """Flag the parameters whose two ends give the same scene, as 0° and 180° do for a fin."""
    space = study.space
    cycles = np.zeros(space.size, bool)
    if study.spec.cell.array or not space.size:
        return cycles
    # Two probes might both fall on normal light, where the azimuth has a shorter cycle.
    probes = sample(space, 4 * PROBES if study.spec.light.varies else 2, "random", seed=1)
    for at, parameter in enumerate(space.parameters.values()):
        pairs = (
            [
                _scene(study, np.where(np.arange(space.size) == at, end, probe))
                for end in space.bounds
            ]
            for probe in probes
        )
        same = (
            one and other and _is_copy(one, other, SQUARE[0], SQUARE[0]) for one, other in pairs
        )
        cycles[at] = not parameter.values and all(same)
    return cycles


def _is_copy(one: Scene, other: Scene, matrix: Real, polarizations: Real) -> bool:
    """Whether `matrix` turns one scene into the other, with this effect on the polarisations."""
    found = polarization_map(one.light, other.light, matrix)
    # P and −P give the same Jones matrices.
    same = found is not None and abs((found * polarizations).sum()) == 2
    return same and is_copy(one, other, matrix)


def _symmetries(
    study: Study, usable: Callable[[Real, Real], object], *, trivial: bool
) -> Iterator[tuple[Move, Iterator[tuple[Real, Real]]]]:
    """Yield each candidate move, with the transformations that it amounts to at every probe.

    Args:
        usable: Says whether a matrix, with its effect on the polarisations, is worth checking.
        trivial: Include the move that changes nothing.
    """
    probes = sample(study.space, PROBES, "random", seed=1)
    if study.spec.light.varies:  # normal light has more symmetries than the rest
        probes = np.vstack([study.typical_point(), probes])
    scene = cache(lambda point: _scene(study, np.array(point)))
    searched = 0

    def agree(one: Scene | None, other: Scene | None, matrix: Real, polarizations: Real) -> bool:
        nonlocal searched
        if not (one and other) or searched > SEARCHED_VERTICES:
            return False
        searched += _vertices(one)
        return _is_copy(one, other, matrix, polarizations)

    def matching(images: Real) -> Iterator[tuple[Real, Real]]:
        first, image = scene(tuple(probes[0])), scene(tuple(images[0]))
        if not (first and image):
            return
        for matrix in SQUARE:
            polarizations = polarization_map(first.light, image.light, matrix)
            if polarizations is None or not usable(matrix, polarizations):
                continue
            pairs = (
                (scene(tuple(a)), scene(tuple(b))) for a, b in zip(probes, images, strict=True)
            )
            if all(agree(one, other, matrix, polarizations) for one, other in pairs):
                yield matrix, polarizations

    for move in islice(_candidates(study, probes[0]), MAX_CANDIDATES):
        if searched > SEARCHED_VERTICES:
            return
        images = move.apply(study, probes)
        if trivial or not np.array_equal(images, probes):
            yield move, matching(images)


def _columns(study: Study, matrix: Real, polarizations: Real) -> dict[str, tuple[str, float]]:
    """Where each output of a copy comes from. It is empty if the study lacks one of those."""
    origins = {name: o.origin(matrix, polarizations) for name, o in study.outputs.items()}
    columns = {name: (output.name, sign) for name, (output, sign) in origins.items()}
    return columns if all(source in study.outputs for source, _ in columns.values()) else {}


def _candidates(study: Study, point: Real) -> Iterator[Move]:
    """Yield the moves that could be symmetries, judging by one point."""
    parameters, scene = list(study.spec.parameters.values()), _scene(study, point)
    same, cycles = np.arange(len(parameters)), find_cycles(study)
    groups: dict[object, list[int]] = {}
    choices = []
    for at, parameter in enumerate(parameters):
        groups.setdefault((parameter.bounds, parameter.values), []).append(at)
        # Reversing a shape's angle or position can be a symmetry; reversing a size cannot.
        reversed_point = Move(same, same == at, same < 0).apply(study, point)
        image = None if parameter.values else _scene(study, reversed_point)
        alike = scene and image and np.allclose(_invariants(scene), _invariants(image), 1e-9, 0)
        reversals = (False, True) if alike else (False,)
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


def _invariants(scene: Scene) -> list[complex]:
    """Numbers that no mirror in x or y changes."""
    omega = scene.light.omega[:1]
    media = (scene.below, scene.above, *(m for layer in scene.layers for m in layer.media))
    return [
        *(scene.height, *scene.period, abs(scene.light.angle)),
        *(region.outline.area for region in scene.regions),
        *(layer.wall_run for layer in scene.layers),
        *(np.trace(medium.tensor(omega)[0]) for medium in media),
    ]


def _scene(study: Study, point: Real) -> Scene | None:
    """The scene at a point, or None if it cannot be drawn there."""
    try:
        return study.scene(point)
    except StudyError:
        return None

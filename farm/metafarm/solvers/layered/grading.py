"""Chooses the elements of a mesh.

The field is singular at the corners of a strip, so the elements shrink geometrically toward each
wall while their polynomial degree falls. The error then falls exponentially with the mesh's level.
"""

import math

import numpy as np

from metafarm.common.arrays import Real
from metafarm.solvers.layered.mesh import Kind, Mesh
from metafarm.solvers.layered.section import Section

GROWTH = 5.0  # the ratio of the distances of successive cuts from their wall
WIDEST = 16.0  # radians of phase across one element
SMALLEST = 1e-10  # the narrowest element that double precision can use, in wavelengths


def plan_mesh(section: Section, kind: Kind, level: int, *, symmetry: bool = True) -> Mesh:
    """The mesh at one level of refinement.

    Args:
        section: A structure with at least one patterned layer.
        kind: The light. If E has a part across the lines, it is infinite at the corners.
        level: From 0 up. Each level raises the degrees, and adds smaller elements at the walls.
        symmetry: Whether to mesh only half of a period that has a mirror, under normal light.
    """
    waves = (section.omega[:, None] * section.wave_index).max(axis=0)
    table = np.array([slab.media for slab in section.slabs])
    wavenumbers = np.maximum(waves[table].max(axis=0), waves[[0, section.end]].max())
    first, count = _first_cuts(section, level, crossing=kind != "te"), len(section.walls)
    normal = not (section.bloch.any() or section.conical)
    mirror = section.mirror if symmetry and normal else None
    intervals = np.arange(count) if mirror is None else (mirror + np.arange(count // 2 + 1)) % count

    elements = []
    for at in intervals:
        width, k = section.widths[at], wavenumbers[at]
        reach = min(0.3 * width, WIDEST / k)
        left, right = (_graded(first[wall], reach) for wall in (at, (at + 1) % count))
        rest = width - sum(left) - sum(right)
        if mirror is not None and at == intervals[0]:
            left, rest = [], rest / 2
        if mirror is not None and at == intervals[-1]:
            right, rest = [], rest / 2
        parts = math.ceil(k * rest / WIDEST)
        # An element's rank counts the elements between it and its wall. The middle ranks high
        # enough for its degree to rise with every level, even in an interval with no grading.
        middle = (max(len(left) + 1, len(right) + 1, 1.5 * level + 1), rest / parts)
        for rank, size in [*enumerate(left), *[middle] * parts, *[*enumerate(right)][::-1]]:
            elements.append((size, _degree(level, rank, k * size), at, _damping(level, rank)))
    return Mesh(
        kind, section.period, mirror is not None, *map(np.array, zip(*elements, strict=True))
    )


def _first_cuts(section: Section, level: int, *, crossing: bool) -> Real:
    """The width of the elements on both sides of each wall.

    They are equal because unequal ones give a metal wall plasmons that it does not have.
    """
    decay = (section.omega[:, None] * np.sqrt(abs(section.eps))).max(axis=0)
    metal = section.pec | (crossing & (section.eps.real < 0).any(axis=0))
    scale = np.full(len(section.walls), section.period / 4)
    sharp = np.zeros(len(scale), bool)
    for at in section.patterned:
        here = section.slabs[at].media
        before = np.roll(here, 1)
        finest = 2 / np.maximum(decay[here], decay[before])
        if crossing:
            near = [slab.thickness for slab in section.slabs[max(at - 1, 0) : at + 2]]
            finest = np.minimum(finest, 4 * min(filter(None, near), default=np.inf))
        scale = np.where(here != before, np.minimum(scale, finest), scale)
        sharp |= (here != before) & (metal[here] | metal[before])
    # Corner plasmons also arise where a wall between two dielectrics stands on a metal.
    sharp |= crossing and section.plasmonic.any()
    # The mild corners of a dielectric staircase need no elements that are finer than its steps.
    room = np.minimum(section.widths, np.roll(section.widths, 1)) / 2
    scale = np.where(sharp, np.minimum(scale, room), scale)
    depth = np.where(sharp, 2 + level, 1 + level / 2 if crossing else level / 2)
    return np.maximum(scale / GROWTH**depth, SMALLEST * 2 * np.pi / section.omega.max())


def _graded(first: float, reach: float) -> list[float]:
    """The widths of the elements from a wall outward, as many as fit within `reach`."""
    count = max(0, math.floor(math.log(reach / first, GROWTH) + 1))
    return np.diff(first * GROWTH ** np.arange(count), prepend=0).tolist()


def _degree(level: int, rank: float, phase: float) -> int:
    """The degree of the element that is `rank` from its wall and `phase` radians wide."""
    for_corner = min(2 + rank / 2 + level / 4, 3 + level)
    for_wave = 1 + phase * (0.6 + 0.08 * level) + (1 + 0.7 * level) * min(phase, 8) ** (1 / 3)
    return math.ceil(max(for_corner, for_wave))


def _damping(level: int, rank: float) -> float:
    """Loss that rises gently through the smallest elements, and recedes as the level grows.

    A corner plasmon runs into its corner with an ever shorter wavelength, until the metal has
    absorbed it. Without this loss, the end of the mesh would reflect it, and the answer would swing
    from one level to the next.
    """
    depth = 0.8 * level
    return 0.25 * (1 - rank / depth) ** 2 if rank < depth else 0.0

"""Estimates what a structure will cost, from the size of its matrices."""

import numpy as np

from metafarm.common.arrays import Real
from metafarm.scene import Scene
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.rcwa.basis import Expansion
from metafarm.solvers.rcwa.layers import products
from metafarm.solvers.rcwa.problem import Problem
from metafarm.solvers.rcwa.spectrum import SHORT
from metafarm.solvers.rcwa.structure import Stack, find_geometry, is_plain
from metafarm.solvers.rcwa.truncation import (
    COARSER,
    FINER,
    REFINEMENTS,
    plan_expansion,
    plan_slices,
)
from metafarm.solvers.settings import Settings

PRODUCT_SECONDS = 7e-11  # of a product of two real matrices, over the cube of their size
ENTRY_SECONDS = 1.2e-7  # of all the other work on a layer, for each entry of its matrix
START_SECONDS, SOLVE_SECONDS = 4e-3, 8e-4  # of Python, for each structure and for each solution
JOINING, LAST_JOINING = 11, 8  # matrix products that join a layer to the next, and to the source
FEWEST_SAMPLES, SAMPLES_PER_MODE = 7, 1.5
MATRICES = 16  # that are alive at once, besides five for each layer
SYMMETRY_ORDERS = 8.0  # this many orders along each axis are enough to show a cell's symmetry


def estimate(scene: Scene, settings: Settings) -> Estimate:
    """Return the cost of a scene that is lit from below. No large array is made."""
    stack = Stack.of(scene.staircase(plan_slices(scene, settings)))
    x, y = plan_expansion(scene, settings).radii
    small = Expansion((min(x, SYMMETRY_ORDERS), min(y, SYMMETRY_ORDERS)), scene.hexagonal)
    problem = Problem(stack, find_geometry(stack, small, symmetry=settings.symmetry), small)
    growth = max(1, x / SYMMETRY_ORDERS) * max(1, y / SYMMETRY_ORDERS)
    terms, size = round(len(small.orders) * growth), problem.unknowns * growth
    if growth < 100:
        problem = Problem(stack, problem.geometry, plan_expansion(scene, settings))
        terms, size = len(problem.expansion.orders), problem.unknowns

    core, real = stack.core, problem.sectors[0].reversal is not None
    work: float = LAST_JOINING + JOINING * (len(core) - 1)
    for at, layer in enumerate(core):
        work += 0 if is_plain(layer) else 2 + products(problem.plan(at, layer.thickness))

    def seconds(factor: float) -> float:
        n = size * factor ** np.count_nonzero([x, y])
        arithmetic = PRODUCT_SECONDS * work * n**3 * (1 if real else 3.5)
        return arithmetic + len(core) * (SOLVE_SECONDS + ENTRY_SECONDS * n**2 * (1 if real else 2))

    count = len(scene.light.wavelengths)
    samples = count if count <= SHORT or settings.recheck else min(count, _samples(problem))
    usual = len(problem.sectors) * (seconds(1) + seconds(COARSER))
    finer = len(problem.sectors) * sum(map(seconds, FINER ** np.arange(1, REFINEMENTS + 1)))
    return Estimate(
        seconds=float(START_SECONDS * len(core) + samples * usual),
        longest_seconds=float(START_SECONDS * len(core) + (count + SHORT) * (usual + finer)),
        bytes=int((MATRICES + 5 * len(core)) * size**2 * (8 if real else 16)),
        method="Fourier modes",
        description=f"{terms:,} terms in {len(core)} layer{'s' * (len(core) > 1)}",
    )


def _samples(problem: Problem) -> float:
    """The solutions that a band needs: a few for each stretch between cut-offs, and for each mode.

    The modes are counted as those of a box that is as large and as dense as the layers.
    """
    scene, omega = problem.scene, problem.scene.light.omega
    area = scene.period[0] * scene.period[1]
    share = 1 / len(problem.sectors[0].group) / (1 + scene.hexagonal)
    lengths = np.array(scene.period)[np.logical_not(scene.envelope.uniform)]
    ends = omega[[omega.argmin(), omega.argmax()]]

    def waves(index: Real) -> Real:
        """The number of travelling channels in a medium, at the band's two ends."""
        across = np.outer(ends * index / np.pi, lengths).prod(axis=1)
        return 2 * share * across * (np.pi / 4) ** (len(lengths) == 2)

    modes = np.zeros(2)
    for layer in scene.layers:
        areas = [region.outline.area / area for region in layer.regions]
        for medium, part in zip(layer.media, [1 - sum(areas), *areas], strict=True):
            index = medium.index(ends).real * (not medium.is_metal(ends))
            modes += part * (1 + waves(index)) * ends * index * layer.thickness / np.pi
    outer = [medium for medium in {scene.below, scene.above} if not medium.is_metal(ends)]
    cutoffs = sum(abs(np.diff(np.floor(waves(m.index(ends).real) / 2))[0]) for m in outer)
    return FEWEST_SAMPLES * (1 + cutoffs) + SAMPLES_PER_MODE * abs(modes[1] - modes[0])

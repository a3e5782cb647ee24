"""Chooses the Fourier orders, and the slices of a sloped wall, from the accuracy.

Both come from the study's envelope and band, so every structure of a study starts with the same.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from metafarm.scene import Scene
from metafarm.solvers.rcwa.basis import Expansion
from metafarm.solvers.rcwa.problem import Problem
from metafarm.solvers.rcwa.structure import Stack, find_geometry
from metafarm.solvers.settings import Accuracy, Settings


@dataclass(frozen=True)
class Level:
    """What an accuracy means for this solver.

    Attributes:
        fineness: Multiplies the highest order along each axis.
        agreement: How far any amplitude or power may be from that of a coarser truncation.
        line_shift: The share of its wavelength by which a line may lie apart in the two.
        most_unknowns: A structure that fails the check gets more terms, up to this matrix size.
    """

    fineness: float
    agreement: float
    line_shift: float
    most_unknowns: int


LEVELS: dict[Accuracy, Level] = {
    "draft": Level(0.72, 0.08, 0.01, 900),
    "standard": Level(1.0, 0.025, 0.004, 1500),
    "fine": Level(1.4, 0.012, 0.002, 2400),
}
COARSER = 0.72  # the checking truncation has about half the terms
FINER, REFINEMENTS = 1.3, 2  # the growth of the orders after a failed check, and how often
RECHECK = 1.2  # an audit uses this many times the orders, to share no truncation with the rows
# At standard accuracy the highest order has this many periods across the narrowest feature, and
# this many for each wavelength in the densest medium: the first for glass, the second for silicon.
PER_FEATURE, PER_WAVELENGTH = 0.6, (1.4, 2.9)
FEWEST_ORDERS, MOST_FOR_FEATURES = (5.0, 7.5), 6.0  # along each axis of one meta-atom
SHORTEST_AXIS = 2.5  # orders
METAL, GRATING = 1.6, 3.0  # factors for a patterned metal, and for a pattern with one direction
SLICES = 10.0  # in a wall whose run and height, in wavelengths, have a product of 1


def level_for(scene: Scene, settings: Settings) -> Level:
    """Return the accuracy's level. A metal converges unevenly, so its check is twice as strict."""
    level = LEVELS[settings.accuracy]
    return replace(level, agreement=level.agreement / 2) if has_patterned_metal(scene) else level


def plan_expansion(scene: Scene, settings: Settings, factor: float = 1.0) -> Expansion:
    """Return the orders to keep, `factor` times as far out as usual."""
    envelope = scene.envelope
    periods = np.array(envelope.period) * np.logical_not(envelope.uniform)
    if settings.terms and periods.all():
        radii = periods * math.sqrt(settings.terms * (1 + scene.hexagonal) / np.pi / periods.prod())
    elif settings.terms:
        radii = (periods > 0) * settings.terms / 2
    else:
        radii = periods * _resolution(scene) * LEVELS[settings.accuracy].fineness
    # Even a short axis keeps enough orders for the coarser truncation to have fewer.
    radii = np.where(periods > 0, np.maximum(radii, SHORTEST_AXIS), 0)
    x, y = (radii * factor * (RECHECK if settings.recheck else 1)).tolist()
    return Expansion((x, y), scene.hexagonal)


def _densest(scene: Scene) -> tuple[float, float]:
    """Return the patterned layers' largest refractive index, and its largest n/λ, metals aside."""
    omega = scene.light.omega
    media = [medium for layer in scene.layers if layer.regions for medium in layer.media]
    names = {medium.name for medium in media}
    media += [medium for medium in scene.envelope.densest if medium.name in names]
    found = [np.where(m.is_opaque(omega), 1, m.index(omega).real) for m in media]
    index = np.max([np.ones(len(omega)), *found], axis=0)
    return float(index.max()), float((index * omega).max() / (2 * np.pi))


def has_patterned_metal(scene: Scene) -> bool:
    omega = scene.light.omega
    return any(m.is_metal(omega) for layer in scene.layers if layer.regions for m in layer.media)


def _resolution(scene: Scene) -> float:
    """The spatial frequency of the highest order at standard accuracy, in periods per length."""
    envelope, (index, waves) = scene.envelope, _densest(scene)
    sites = np.divide(envelope.period, scene.sites)[np.logical_not(envelope.uniform)]
    if not len(sites):
        return 0.0
    site = sites.min() if scene.hexagonal else np.exp(np.log(sites).mean())
    features = min(PER_FEATURE / envelope.feature, MOST_FOR_FEATURES / site)
    needed = max(
        np.interp(index, (1.5, 3.5), PER_WAVELENGTH) * waves + features,
        np.interp(index, (1.5, 3.5), FEWEST_ORDERS) / site,
    )
    # A diffracted order that travels in a uniform layer or a half-space must be kept too.
    omega = scene.light.omega
    clear = [(omega * m.index(omega).real * ~m.is_opaque(omega)).max() for m in scene.media]
    travelling = (max(clear) + np.hypot(*scene.in_plane_wavevector.T).max()) / (2 * np.pi)
    needed = max(needed, travelling / COARSER)
    return (
        needed * (METAL if has_patterned_metal(scene) else 1) * (GRATING if len(sites) < 2 else 1)
    )


def plan_slices(scene: Scene, settings: Settings, factor: float = 1.0) -> list[int]:
    """Return the number of slices in each layer, for a staircase that stands in for its slope.

    The staircase's error grows with the wall's run and with the layer's optical thickness, and
    falls as the square of the number of slices.
    """
    envelope, waves = scene.envelope, _densest(scene)[1]
    counts = []
    for at, layer in enumerate(scene.layers):
        run = max(envelope.wall_runs[at] if envelope.wall_runs else 0, abs(layer.wall_run))
        depth = 1 + envelope.thicknesses[at] * waves
        usual = SLICES * math.sqrt(run * waves * depth)
        usual = max(2, usual * LEVELS[settings.accuracy].fineness)
        counts.append(math.ceil(factor * usual) if run else 1)
    return counts


def problems(scene: Scene, settings: Settings) -> Iterator[Problem]:
    """Yield a scene's truncations: the usual one, the coarser one that checks it, then finer ones.

    Args:
        scene: It must be lit from below.
        settings: With `terms`, there are no finer ones.
    """
    refinements = 0 if settings.terms else REFINEMENTS
    for factor in (1.0, COARSER, *FINER ** np.arange(1, refinements + 1)):
        # The check has half the slices, as it has half the terms.
        slices = plan_slices(scene, settings, factor if factor >= 1 else 0.5)
        stack = Stack.of(scene.staircase(slices))
        expansion = plan_expansion(scene, settings, factor)
        geometry = find_geometry(stack, expansion, symmetry=settings.symmetry)
        problem = Problem(stack, geometry, expansion)
        if factor > 1 and problem.unknowns > LEVELS[settings.accuracy].most_unknowns:
            return
        yield problem

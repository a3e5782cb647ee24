"""Chooses the Yee grid. Every face of a layer lies on a plane, and the steps along z are graded.

The steps along x and y are even, unless the cell's metal needs finer ones near its walls.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from metafarm.common.arrays import Pair, Real
from metafarm.errors import StudyError
from metafarm.scene import Layer, Medium, Scene
from metafarm.solvers.fdtd.grid.axis import Axis, divide, graded_axis, wanted_steps
from metafarm.solvers.fdtd.grid.crystals import is_turned
from metafarm.solvers.fdtd.grid.features import Features, find_features, narrowest
from metafarm.solvers.fdtd.grid.plasmonic import CORNER, is_plasmonic
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.settings import Settings

COURANT = 0.98  # the time step, as a share of the largest one that is stable
SLACK = 1.1  # the factor by which a structure may exceed its study's envelope, on the same grid
MAX_STEPS_PER_PERIOD = 200_000
GROWTH = 1.15  # the factor by which the z step grows from one cell to the next
# Next to a perfect conductor, an edge may be this many times as open as the face that it bounds.
CONFORMAL_RATIO = 1.5
# The grid's phase error grows with the distance travelled. Past this many radians through the
# patterned layers, the steps shrink so that it grows no more.
DEEP = 15.0
# A factor on the time step: beside a wall, a turned crystal makes light a little too fast.
TURNED_MARGIN = 0.9

Mirrors = tuple[float | None, float | None] | list[float | None]


@dataclass(frozen=True)
class Mesh:
    """The grid within the layers, and the z step with which each half-space begins.

    Attributes:
        layers: Each layer's z steps. A conducting sheet has none.
        resolved: False if a part or gap of the metal is too narrow for this grid.
        noble: The names of the media that are low-loss metals anywhere in the whole band.
    """

    x: Axis
    y: Axis
    layers: tuple[Real, ...]
    outer: Pair
    dt: float
    resolved: bool = True
    noble: frozenset[str] = frozenset()

    @property
    def graded(self) -> bool:
        return bool(self.x.sizes or self.y.sizes)


def plan_mesh(
    scene: Scene,
    settings: Settings,
    mirrors: Mirrors = (None, None),
    *,
    staggered: bool = False,
    even: bool = False,
) -> Mesh:
    """Choose the grid for a scene.

    Args:
        mirrors: The x and y of mirror planes, which become nodes of the grid.
        staggered: The y mirror lies midway between two nodes instead.
        even: Keep the steps along x and y even, as a macrocell and a given `solver.step` also do.
    """
    turned, scene = any(map(is_turned, scene.media)), _with_densest_media(scene)
    envelope, step = scene.envelope, settings.step or _lateral_step(scene, settings)
    _check_time_step(scene, step, step)
    if even or settings.step or scene.macrocell:
        features = Features(unresolved=narrowest(scene, step) < step / 2)
    else:
        features = find_features(scene, step, level_of(settings).points_per_feature)
    x, y = (
        _axis(scene, at, step, features, mirrors[at], between=staggered and at == 1)
        for at in (0, 1)
    )
    faces = np.cumsum([0.0, *(layer.thickness for layer in scene.layers)])
    rows = [(z, z, fine) for at, fine in features.faces.items() for z in faces[at : at + 2]]
    demands = np.reshape(rows, (-1, 3))
    layers = []
    for at, (layer, thickest) in enumerate(zip(scene.layers, envelope.thicknesses, strict=True)):
        thickest, sheet_below = max(thickest, layer.thickness / SLACK), features.faces.get(at, step)
        if not layer.thickness or (any(m.pec for m in layer.media) and thickest < sheet_below / 2):
            layers.append(np.empty(0))
            continue
        fine, coarse = _layer_steps(layer, thickest, step, scene, settings)
        if len(demands):
            ends = np.vstack([demands, *([z, z, fine] for z in faces[at : at + 2])])
            steps = np.diff(divide(faces[at], faces[at + 1], ends, coarse), append=faces[at + 1])
        else:
            # A layer far below its greatest thickness gets fewer cells, as thin ones shrink dt.
            steps = _graded(min(thickest, 2.5 * layer.thickness), fine, coarse)
        layers.append(steps * layer.thickness / steps.sum())
    # The outer steps are powers of two apart, as each needs its own absorbing boundary.
    halvings = np.round(np.log2(step / wanted_steps(faces[[0, -1]], demands, step)))
    below, above = (
        min(step / 2**count, _bulk_step(medium, step, scene, settings))
        for medium, count in zip((scene.below, scene.above), halvings.tolist(), strict=True)
    )
    thinnest = np.concatenate([*layers, [below, above]]).min()
    dt = COURANT / math.hypot(1 / x.smallest, 1 / y.smallest, 1 / thinnest)
    patterned = {medium for layer in scene.layers if layer.regions for medium in layer.media}
    if any(medium.pec for medium in patterned):
        dt /= math.sqrt(CONFORMAL_RATIO)
    noble = frozenset(m.name for m in patterned if is_plasmonic(m, scene.light.omega))
    if noble:
        dt *= math.sqrt(CORNER)  # light is faster on the weakened edges at its corners
    if turned:
        dt *= TURNED_MARGIN
    _check_time_step(scene, dt, min(thinnest, x.smallest, y.smallest))
    return Mesh(x, y, tuple(layers), (below, above), dt, not features.unresolved, noble)


def _with_densest_media(scene: Scene) -> Scene:
    """Replace each dielectric that varies within the study by its densest version.

    All structures of the study then get one grid. A medium that is far denser still keeps its own.
    """
    densest, omega, media = {m.name: m for m in scene.envelope.densest}, scene.light.omega, {}
    for medium in scene.media:
        other = densest.get(medium.name)
        if not other or medium.is_metal(omega) or other.is_metal(omega):
            continue
        if abs(medium.index(omega)).max() <= SLACK * abs(other.index(omega)).max():
            media[medium] = other
    return scene.with_media(media) if media else scene


def _check_time_step(scene: Scene, dt: float, smallest: float) -> None:
    if (steps := max(scene.light.wavelengths) / dt) > MAX_STEPS_PER_PERIOD:
        raise StudyError(
            f"A grid step of {smallest:.3g} would need {steps:,.0f} time steps for each "
            f"period, and {MAX_STEPS_PER_PERIOD:,} are allowed. Thicken the thinnest layer, widen "
            "the narrowest metal part or gap, or raise solver.step."
        )


def _axis(
    scene: Scene, at: int, step: float, features: Features, mirror: float | None, *, between: bool
) -> Axis:
    """Lay out the cells along x (`at` 0) or y: graded if the metal demands it, or else even."""
    period, sites = scene.period[at], scene.sites[at]
    if scene.envelope.uniform[at]:
        return Axis(1, step, uniform=True)
    walls = np.vstack([np.empty((0, 2)), *features.walls[at]])
    demands = np.vstack([np.empty((0, 3)), *features.demands[at]])
    if len(demands):
        walls = np.unique(walls.round(9), axis=0)
        ranked = walls[np.argsort(walls[:, 1], kind="stable"), 0] if len(walls) else demands[:1, 0]
        demands = np.unique(demands, axis=0)
        return graded_axis(demands, ranked, period, step, mirror, between=between)
    # An even count puts mirror planes on the grid, and each site gets the same cells.
    pairs = math.ceil(max(scene.envelope.period[at], period / SLACK) / sites / step / 2 - 1e-9)
    cells = sites * max(4, 2 * pairs)
    axis = Axis(cells, period / cells)
    return axis if mirror is None else replace(axis, origin=mirror + between * axis.step / 2)


def radians(medium: Medium, thickness: float, omega: Real) -> float:
    """Return the most phase that light gains in a medium, until it has crossed or is absorbed."""
    index = medium.index(omega)
    reach = np.minimum(omega * thickness, 1 / np.maximum(index.imag, 1e-12))
    return 0.0 if medium.pec else float((index.real * reach).max())


def _inner_wavelength(medium: Medium, scene: Scene, *, skin: bool = False) -> float:
    """The shortest wavelength that travels in a medium. With `skin`, 2π skin depths count too."""
    omega = scene.light.omega
    wavelengths = 2 * np.pi / (omega * np.maximum(abs(medium.index(omega)), 1))
    return float(wavelengths[skin | ~medium.is_opaque(omega)].min(initial=np.inf))


def _depth(scene: Scene, *, patterned: bool) -> float:
    """The phase across all patterned layers, or across all uniform ones."""
    return sum(
        max(radians(medium, thickest, scene.light.omega) for medium in layer.media)
        for layer, thickest in zip(scene.layers, scene.envelope.thicknesses, strict=True)
        if bool(layer.regions) == patterned
    )


def _lateral_step(scene: Scene, settings: Settings) -> float:
    """Choose the even step along x and y, from the wavelength and the narrowest part."""
    level, envelope, omega = level_of(settings), scene.envelope, scene.light.omega
    shortest = min(_inner_wavelength(medium, scene) for medium in scene.media)
    shortest = min(shortest, min(scene.light.wavelengths))
    if all(envelope.uniform):
        return shortest / (8 * level.points_per_wavelength)  # one column of cells costs nothing
    patterned = [medium for layer in scene.layers if layer.regions for medium in layer.media]
    axes = zip(envelope.period, scene.sites, envelope.uniform, strict=True)
    pitch = min(period / count for period, count, uniform in axes if not uniform)
    # A meta-atom of several wavelengths resonates more sharply, which magnifies the grid's error.
    crowding = math.sqrt(np.clip(pitch / shortest / 2, 1, 1.25))
    crowding *= math.sqrt(max(_depth(scene, patterned=True) / DEEP, 1))
    step = min(shortest / crowding, pitch) / level.points_per_wavelength
    if any(is_plasmonic(medium, omega) for medium in patterned) and not scene.macrocell:
        return step  # the grid is graded towards the metal
    # Very thin parts would need an impossibly fine grid, so they are averaged or graded instead.
    feature = max(envelope.feature, step / 2)
    # The fields change fast at a metal's edges, and fastest if the metal has little loss.
    if any(is_plasmonic(medium, omega) for medium in patterned):
        return min(step, feature / (1.5 * level.points_per_feature))
    if any(medium.is_metal(omega) for medium in patterned):
        graded = envelope.feature < feature and not scene.macrocell
        return step if graded else min(step, feature / level.points_per_feature)
    return min(step, 2 * feature / level.points_per_feature)


def _bulk_step(medium: Medium, step: float, scene: Scene, settings: Settings) -> float:
    """The z step that a uniform medium needs, whatever its thickness."""
    if medium.pec:
        return step
    points = level_of(settings).points_per_wavelength
    # The thinnest cell sets the time step, and a skin far thinner than the grid acts as a wall.
    skin = max(_inner_wavelength(medium, scene, skin=True) / points, step / 3)
    travelling = _inner_wavelength(medium, scene) / points
    return min(skin, travelling) if medium.is_metal(scene.light.omega) else travelling


def _layer_steps(
    layer: Layer, thickest: float, step: float, scene: Scene, settings: Settings
) -> Pair:
    """A layer's z step at its faces, and in its middle."""
    if layer.regions:
        return step, step
    bulk = _bulk_step(layer.fill, step, scene, settings)
    if layer.fill.is_opaque(scene.light.omega).all():
        return min(step, bulk), 3 * bulk  # little light gets deep into it
    # The grid's phase error over a length L is kL(kΔ)²/24. Each layer has its own allowance, which
    # gives way to the even step, and all uniform layers together have four times as much.
    k, error = 2 * np.pi / _inner_wavelength(layer.fill, scene), level_of(settings).phase_error
    own = math.sqrt(24 * error / radians(layer.fill, thickest, scene.light.omega)) / k
    shared = math.sqrt(24 * 4 * error / _depth(scene, patterned=False)) / k
    coarse = min(bulk, max(own, step / 2), shared)
    return min(step, coarse), coarse


def _graded(length: float, fine: float, coarse: float) -> Real:
    """Steps that are `fine` at both ends and grow towards `coarse`, until they cover `length`."""
    ramp = fine * GROWTH ** np.arange(math.ceil(math.log(coarse / fine, GROWTH) - 1e-9))
    ends = np.repeat(ramp, 2)
    count = int(np.searchsorted(np.cumsum(ends), length * (1 - 1e-9))) + 1
    if count > len(ends):
        count = len(ends) + math.ceil((length - ends.sum()) / coarse - 1e-9)
    from_end = np.minimum(np.arange(count), np.arange(count)[::-1])
    return np.append(ramp, coarse)[np.minimum(from_end, len(ramp))]

"""Chooses the Yee grid: uniform in x and y, graded in z, with every face on a plane."""

import math
from dataclasses import dataclass

import numpy as np

from metafarm.arrays import Pair, Real
from metafarm.errors import StudyError
from metafarm.scene import Layer, Medium, Scene
from metafarm.solvers.grid.plasmonic import is_plasmonic
from metafarm.solvers.settings import Settings

COURANT = 0.98
SLACK = 1.1  # by which a structure may outgrow its study's envelope before it gets more cells
MAX_STEPS_PER_PERIOD = 200_000
GROWTH = 1.15  # of the z step, from one cell to the next
# Next to a perfect conductor, an edge may be this many times as open as the face that it bounds.
CONFORMAL_RATIO = 1.5


@dataclass(frozen=True)
class Axis:
    """Nodes at `origin + i * step`, for i below `cells`, which together span one period."""

    cells: int
    step: float
    origin: float = 0.0
    uniform: bool = False  # nothing varies along it, so the cells stand for any length

    def nodes(self, offset: float = 0.0) -> Real:
        return self.origin + (np.arange(self.cells) + offset) * self.step


@dataclass(frozen=True)
class Mesh:
    """The grid within the layers, and the z step with which each half-space begins."""

    x: Axis
    y: Axis
    layers: tuple[Real, ...]  # z steps; none for a conducting sheet
    outer: Pair
    dt: float


def plan_mesh(scene: Scene, settings: Settings) -> Mesh:
    envelope = scene.envelope
    step = settings.step or _lateral_step(scene, settings)
    axes = []
    for period, widest, uniform, sites in zip(
        scene.period, envelope.period, envelope.uniform, scene.sites, strict=True
    ):
        # An even count lets mirror planes fall on the grid, and every site meets it alike.
        pairs = math.ceil(max(widest, period / SLACK) / sites / step / 2 - 1e-9)
        cells = sites * max(4, 2 * pairs)
        axes.append(Axis(1, step, uniform=True) if uniform else Axis(cells, period / cells))
    layers = tuple(
        _layer_steps(layer, max(thickest, layer.thickness / SLACK), step, scene, settings)
        for layer, thickest in zip(scene.layers, envelope.thicknesses, strict=True)
    )
    below, above = (
        min(step, _bulk_step(m, step, scene, settings)) for m in (scene.below, scene.above)
    )
    thinnest = np.concatenate([*layers, [below, above]]).min()
    dt = COURANT / math.hypot(1 / axes[0].step, 1 / axes[1].step, 1 / thinnest)
    if any(layer.regions and any(m.pec for m in layer.media) for layer in scene.layers):
        dt /= math.sqrt(CONFORMAL_RATIO)
    if max(scene.light.wavelengths) > MAX_STEPS_PER_PERIOD * dt:
        raise StudyError(
            f"A grid step of {min(thinnest, step):.3g} needs more than {MAX_STEPS_PER_PERIOD:,} "
            "time steps for each period. Thicken the thinnest layer, or raise solver.step."
        )
    return Mesh(axes[0], axes[1], layers, (below, above), dt)


def _inner_wavelength(medium: Medium, scene: Scene) -> float:
    """The shortest wavelength in a medium; in a metal, 2π skin depths."""
    omega = scene.light.omega
    return float(2 * np.pi / (omega * np.maximum(abs(medium.index(omega)), 1)).max())


def _lateral_step(scene: Scene, settings: Settings) -> float:
    level, envelope, omega = settings.level, scene.envelope, scene.light.omega
    shortest = min(_inner_wavelength(m, scene) for m in scene.media if not m.is_metal(omega))
    if all(envelope.uniform):
        return shortest / (8 * level.points_per_wavelength)  # one column of cells costs nothing
    patterned = [medium for layer in scene.layers if layer.regions for medium in layer.media]
    axes = zip(envelope.period, scene.sites, envelope.uniform, strict=True)
    pitch = min(period / count for period, count, uniform in axes if not uniform)
    # A meta-atom with room for more waves resonates more sharply, which magnifies the grid's error.
    crowding = math.sqrt(np.clip(pitch / shortest / 2, 1, 1.25))
    step = min(shortest / crowding, pitch) / level.points_per_wavelength
    # Hair-thin parts would ask for a grid that never finishes; they are averaged instead.
    feature = max(envelope.feature, step / 2)
    # The fields at a metal's edges are sharper, and sharpest where little loss blunts them.
    if any(is_plasmonic(medium, omega) for medium in patterned):
        return min(step, feature / (1.5 * level.points_per_feature))
    if any(medium.is_metal(omega) for medium in patterned):
        return min(step, feature / level.points_per_feature)
    return min(step, 2 * feature / level.points_per_feature)


def _bulk_step(medium: Medium, step: float, scene: Scene, settings: Settings) -> float:
    """The z step that a uniform medium needs, whatever its thickness."""
    wanted = _inner_wavelength(medium, scene) / settings.level.points_per_wavelength
    if medium.is_metal(scene.light.omega):
        # The thinnest cell sets the time step, and a skin far thinner than the grid acts as a wall.
        return step if medium.pec else max(wanted, step / 3)
    return wanted


def _layer_steps(
    layer: Layer, thickest: float, step: float, scene: Scene, settings: Settings
) -> Real:
    conducts = any(medium.pec for medium in layer.media)
    if conducts and thickest < step / 2:
        return np.empty(0)
    if layer.thickness == 0:
        return np.empty(0)
    fine = coarse = step
    if not layer.regions:
        coarse = _bulk_step(layer.fill, step, scene, settings)
        if layer.fill.is_metal(scene.light.omega):
            fine, coarse = min(step, coarse), 3 * coarse  # little light gets deep into it
        else:
            # The grid's phase error over a length L is kL(kΔ)²/24.
            k = 2 * np.pi / _inner_wavelength(layer.fill, scene)
            allowed = math.sqrt(24 * settings.level.phase_error / (k * thickest)) / k
            coarse = min(coarse, max(allowed, step / 2))
    fine = min(fine, coarse)
    # A layer far below its greatest thickness gives up cells, or they would shrink the time step.
    steps = _graded(min(thickest, 2.5 * layer.thickness), fine, coarse)
    return steps * layer.thickness / steps.sum()


def _graded(length: float, fine: float, coarse: float) -> Real:
    """Steps that are `fine` at both ends and grow towards `coarse`, until they cover `length`."""
    ramp = fine * GROWTH ** np.arange(math.ceil(math.log(coarse / fine, GROWTH) - 1e-9))
    ends = np.repeat(ramp, 2)
    count = int(np.searchsorted(np.cumsum(ends), length * (1 - 1e-9))) + 1
    if count > len(ends):
        count = len(ends) + math.ceil((length - ends.sum()) / coarse - 1e-9)
    from_end = np.minimum(np.arange(count), np.arange(count)[::-1])
    return np.append(ramp, coarse)[np.minimum(from_end, len(ramp))]

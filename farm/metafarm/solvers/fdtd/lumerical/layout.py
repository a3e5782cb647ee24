"""Where things go in one run's simulation region. Lengths are in the scene's unit."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.constants import speed_of_light

from metafarm.common.arrays import Pair, Real
from metafarm.scene import Medium, Scene
from metafarm.solvers.fdtd.grid.mesh import Mesh, plan_mesh
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.settings import Settings

FINE_CELLS = 4  # each half-space begins with this many cells of the layers' own step
MONITOR_CELLS = 1.5  # from the face; any nearer, a monitor would interpolate across the face


@dataclass(frozen=True)
class HalfSpace:
    """How one half-space is meshed. The lengths are distances from the face of the layers."""

    step: float
    fine: float  # how far `step` is kept
    depth: float  # to the boundary
    opaque: bool  # no light gets as far as the boundary

    @property
    def monitor(self) -> float:
        return MONITOR_CELLS * self.step


@dataclass(frozen=True)
class Layout:
    """The layers rest on z = 0, and the region is centred on the origins of `mesh`.

    Attributes:
        metres: The length at which one unit of the scene is drawn.
        halved: Along x and y, whether a mirror through the centre is used.
        source_angles: In degrees, the azimuth of the source's plane of incidence, and its
            polarisation, which is 0 for p and 90 for s.
    """

    run: Run
    settings: Settings
    metres: float
    mesh: Mesh
    halved: tuple[bool, bool]
    below: HalfSpace
    above: HalfSpace
    source_angles: Pair

    @property
    def center(self) -> Pair:
        return self.mesh.x.origin, self.mesh.y.origin

    @property
    def span(self) -> Pair:
        """The period, or two cells along an axis on which nothing varies."""
        x, y = (max(axis.cells, 2) * axis.step for axis in (self.mesh.x, self.mesh.y))
        return x, y

    @property
    def overhang(self) -> Pair:
        """The span of whatever must pass through the region's sides."""
        return self.span[0] + 4 * self.mesh.x.step, self.span[1] + 4 * self.mesh.y.step

    @property
    def faces(self) -> Real:
        """The z of each layer's foot, then of the top. A conducting sheet has no thickness."""
        return np.cumsum([0.0, *(steps.sum() for steps in self.mesh.layers)])

    @property
    def band(self) -> Pair:
        """The lowest and highest ω of the media's band, kept apart so that a fit has a range."""
        omega = self.run.fitted.light.omega
        return min(omega.min(), 0.99 * omega.mean()), max(omega.max(), 1.01 * omega.mean())

    def hertz(self, omega: Real) -> Real:
        return omega * speed_of_light / (2 * np.pi * self.metres)

    def box(self, span: Pair, low: float, high: float) -> dict[str, float]:
        z = {"z": (low + high) / 2 * self.metres, "z span": (high - low) * self.metres}
        return self.plane(span, 0.0) | z

    def plane(self, span: Pair, z: float) -> dict[str, float]:
        lengths = {"x": self.center[0], "x span": span[0], "y": self.center[1], "y span": span[1]}
        return {name: length * self.metres for name, length in (lengths | {"z": z}).items()}

    def folded(self, at: int, position: float) -> float:
        """The copy of a position along x (0) or y (1) that lies within the region."""
        low = self.center[at] - self.span[at] / 2
        return low + (position - low) % self.span[at]


def plan_layout(run: Run, settings: Settings, metres: float | None = None) -> Layout:
    """Lay out a run's region. Without `metres`, the scale is chosen from the wavelength."""
    mesh = plan_mesh(run.whole, settings, even=True)
    # A cut may lie in the half that a mirror leaves out, where a monitor records nothing.
    x, y = (None, None) if run.cuts else run.mirrors()
    mesh = replace(mesh, x=replace(mesh.x, origin=x or 0.0), y=replace(mesh.y, origin=y or 0.0))
    halved = settings.symmetry and x is not None, settings.symmetry and y is not None
    media = run.scene.below, run.scene.above
    below, above = (
        _half_space(run.whole, settings, medium, step, cells * step)
        for medium, step, cells in zip(media, mesh.outer, run.padding(mesh), strict=True)
    )
    # Turning the polarisation back by the azimuth keeps E as nearly along x as it can be.
    azimuth = math.degrees(math.atan2(run.bloch[1] + 0.0, run.bloch[0] + 0.0)) % 180
    metres, angles = metres or _optical_scale(run.whole), (azimuth, -azimuth % 180)
    return Layout(run, settings, metres, mesh, halved, below, above, angles)


def _optical_scale(scene: Scene) -> float:
    """Choose the length, in metres, at which one unit of the scene is drawn.

    A scene has no unit, and its scale changes no result. The band is brought to between 0.1 and 100
    µm, so that visible and infrared studies are drawn at their true size.
    """
    return 1e-6 / 1000.0 ** math.floor(math.log10(10 * min(scene.light.wavelengths)) / 3)


def _half_space(
    scene: Scene, settings: Settings, medium: Medium, step: float, reach: float
) -> HalfSpace:
    omega, level = scene.light.omega, level_of(settings)
    k = omega * medium.index(omega)
    if not medium.is_metal(omega):
        # The monitors interpolate between planes, which is wrong by up to (kΔ)²/8.
        step = min(step, math.sqrt(8 * level.phase_error) / abs(k).max())
    fine = (math.ceil(reach / step) + FINE_CELLS) * step
    if medium.pec:
        return HalfSpace(step, fine, fine, opaque=True)
    # A PML does not absorb evanescent orders, so they get a wavelength in which to fade.
    room = max(2 * np.pi / np.maximum(abs(k), omega).min(), FINE_CELLS * step)
    opaque = math.exp(-2 * k.imag.min() * room) < level.reflection
    return HalfSpace(step, fine, fine + room, opaque)

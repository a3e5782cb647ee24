"""Compares the GPU with the CPU, before a process trusts it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shapely

from metafarm.errors import SetupError
from metafarm.scene import AIR, PEC, Layer, Light, Medium, Pole, Region, Scene
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.grid.sources import Source
from metafarm.solvers.fdtd.yee.cpu import YeeStepper
from metafarm.solvers.fdtd.yee.gpu import REMEDY
from metafarm.solvers.fdtd.yee.gpu.image import Kind
from metafarm.solvers.fdtd.yee.gpu.stepper import GpuStepper
from metafarm.solvers.fdtd.yee.gpu.turns import Turns
from metafarm.solvers.maps import Cut
from metafarm.solvers.settings import Settings

TOLERANCE = 1e-4  # of the largest field
SETTINGS = Settings(accuracy="draft", step=40)

_lock = threading.Lock()
_passed: set[Kind] = set()


def require_agreement(kind: Kind) -> None:
    """Check the kernel for one kind of run, unless this process has done so already."""
    with _lock:
        if kind in _passed:
            return
        if not (found := disagreement(kind)) <= TOLERANCE:
            raise SetupError(
                f"The GPU's fields differ from the CPU's by {found:.1e}, where {TOLERANCE:.0e} is "
                f"allowed, so it will not be used. Check its driver and numba-cuda. {REMEDY}"
            )
        _passed.add(kind)


def disagreement(kind: Kind) -> float:
    """The largest relative difference, over two small runs that use every term of the equations."""
    bloch = (2e-3 * kind.oblique, 0.0)
    scene = _scene()
    from_above = Source(side=1, component=1, order=(1, 1))
    runs = [
        Run(scene, scene, bloch),
        Run(scene, scene, (bloch[0] / 2, bloch[0]), (Cut("y", 30, 40),), source=from_above),
    ]
    steppers = [GpuStepper(run, SETTINGS, Turns()) for run in runs]
    for stepper in steppers:
        stepper.image.kind = kind  # the kernel for huge runs can step small ones too
    with ThreadPoolExecutor(len(runs)) as pool:  # so that they share launches
        return float(np.max(list(pool.map(_difference, steppers))))


def _difference(gpu: GpuStepper) -> float:
    with gpu.resident():
        planes, cuts = gpu.advance(gpu.pulse.samples)
    exact = YeeStepper(gpu.run, SETTINGS, 1).advance(gpu.pulse.samples)
    pairs = zip([planes, *cuts], [exact[0], *exact[1]], strict=True)
    return float(np.max([abs(a - b).max() / abs(b).max() for a, b in pairs]))


def _scene() -> Scene:
    """A dielectric disc, a conducting sheet, and a lossy film with a pole; it has two mirrors."""
    disc = shapely.Point(0, 0).buffer(130)
    layers = (
        Layer(120, AIR, (Region(Medium("dense", 6.0), disc),)),
        Layer(0, AIR, (Region(PEC, shapely.box(-70, -110, 70, 110)),)),
        Layer(60, Medium("lossy", 2.0, 1e-3, (Pole(0.02, 1e-3, 4e-4),))),
    )
    light = Light((900.0, 1300.0))
    return Scene((400, 320), Medium("glass", 2.25), AIR, layers, light, anchors=((0.0, 0.0),))

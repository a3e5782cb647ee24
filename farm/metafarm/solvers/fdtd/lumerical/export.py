"""One run as a script file, with a heading that says how to read it."""

from dataclasses import replace

import numpy as np

from metafarm.errors import StudyError
from metafarm.response import in_plane_wavenumber
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.fdtd.bands import split_band
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.lighting import driven_axes, narrowed
from metafarm.solvers.fdtd.lumerical.adapter import LumericalSolver
from metafarm.solvers.fdtd.lumerical.calls import script
from metafarm.solvers.fdtd.lumerical.layout import plan_layout
from metafarm.solvers.fdtd.lumerical.project import build
from metafarm.solvers.settings import Settings


def scene_script(
    scene: Scene, settings: Settings, polarization: Polarization, *, metres: float, title: str
) -> str:
    """Return the script that builds one scene in Lumerical.

    Args:
        metres: The length of the scene's unit, in metres.
        title: The first line of the script's heading.
    """
    if reason := LumericalSolver.unsupported(scene, settings):
        raise StudyError(f"A Lumerical script cannot {reason}.")
    comments = [
        title,
        f"Written by metafarm for {polarization} polarisation at {settings.accuracy} accuracy.",
        "It discards the open project and builds a new one, which it neither saves nor runs.",
    ]
    if scene.substrate:
        comments.append("The thick substrate is drawn as a half-space, without its back face.")
    if scene.light.side == "above":
        comments.append("The structure is mirrored in z, so that the light comes from below.")
    axes = driven_axes(scene.light, [polarization])
    if axes == [1]:
        comments.append("x and y are exchanged, so that the light is polarised along x.")
    scene = scene.lit_from_below()
    wavelengths, middle = scene.light.wavelengths, len(scene.light.wavelengths) // 2
    part = None
    if scene.light.angle:
        part = np.array([middle])
        comments.append(
            f"A run is at the wanted angle for one wavelength only: here, {wavelengths[middle]:g}."
        )
    # A script covers the whole band. If no one fit does, Lumerical is given the measured values.
    (_, fitted), *others = split_band(scene, settings)
    whole = Run(scene, scene, find_mirrors=len(axes) == 1)
    run = narrowed(whole, scene if others else fitted, in_plane_wavenumber(scene)[middle], part)
    layout = plan_layout(run.transposed() if axes == [1] else run, settings, metres)
    if len(axes) == 2:
        angles = scene.light.azimuth, 90.0 * (polarization == "y")
        layout = replace(layout, source_angles=angles)
    return script(build(layout), comments)

"""One run as a script file, with a heading that says how to read it."""

import numpy as np

from metafarm.response import in_plane_wavenumber
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.fdtd.bands import split_band
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.lumerical.calls import script
from metafarm.solvers.fdtd.lumerical.layout import plan_layout
from metafarm.solvers.fdtd.lumerical.project import build
from metafarm.solvers.fdtd.time_domain import plan_run
from metafarm.solvers.settings import Settings


def scene_script(
    scene: Scene, settings: Settings, polarization: Polarization, *, metres: float, title: str
) -> str:
    """`metres` is the length of the scene's unit."""
    comments = [
        title,
        f"Written by metafarm for {polarization} polarisation at {settings.accuracy} accuracy.",
        "It discards the open project and builds a new one, which it neither saves nor runs.",
    ]
    if scene.light.side == "above":
        comments.append("The structure is mirrored in z, so that the light comes from below.")
    if polarization == "y":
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
    run = plan_run(
        Run(scene, scene),
        scene if others else fitted,
        polarization,
        in_plane_wavenumber(scene)[middle],
        part,
    )
    return script(build(plan_layout(run, settings, metres)), comments)

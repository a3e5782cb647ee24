"""The commands that build one run: structure, region, mesh, source and monitors."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from scipy.constants import speed_of_light

from metafarm.scene.medium import rotation
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.fdtd.lumerical.calls import Call, Properties, Value, add
from metafarm.solvers.fdtd.lumerical.layout import Layout
from metafarm.solvers.fdtd.lumerical.structures import materials, shapes
from metafarm.solvers.maps import Cut

ENTRY, LEAVING = "entry", "leaving"
STEEP_ANGLE = 3  # the PML profile meant for periodic cells
SLACK = 1 + 1e-6  # a mesh step is a maximum, and rounding must not add a cell
# Under light along x, the mirror across x is an electric wall and that across y a magnetic one.
WALLS = ("Anti-Symmetric", "Symmetric")


def build(layout: Layout) -> list[Call]:
    """Return the calls that build a run. They start from an empty project every time."""
    calls = [Call("newproject"), *materials(layout), *shapes(layout)]
    calls += add("addfdtd", _region(layout))
    for override in _overrides(layout):
        calls += add("addmesh", override)
    calls += add("addplane", _source(layout))
    top = layout.faces[-1]
    for name, z in ((ENTRY, -layout.below.monitor), (LEAVING, top + layout.above.monitor)):
        calls += _monitor(layout, name, Cut("z", z))
    for at, cut in enumerate(layout.run.cuts):
        calls += _monitor(layout, cut_name(at), cut)
    return calls


def cut_name(at: int) -> str:
    return f"cut {at + 1}"


def _region(layout: Layout) -> Properties:
    settings, mesh, metres = layout.settings, layout.mesh, layout.metres
    points = level_of(settings).points_per_wavelength
    period = 2 * np.pi / layout.run.scene.light.omega.mean() * metres / speed_of_light
    steps = [mesh.x.step, mesh.y.step, layout.below.step, layout.above.step]
    # Variant 1 treats curved perfect conductors better, but real metals worse on a coarse mesh.
    media, omega = layout.run.scene.media, layout.run.whole.light.omega
    metals = {medium.pec for medium in media if medium.is_metal(omega)}
    return {
        "dimension": "3D",
        **layout.box(layout.span, -layout.below.depth, layout.faces[-1] + layout.above.depth),
        "simulation time": level_of(settings).max_periods * period,
        "auto shutoff min": settings.settling_tolerance**2,  # of energy, not of amplitude
        "mesh type": "auto non-uniform",
        "mesh accuracy": min(8, math.ceil((points - 2) / 4)),  # 6 points, and 4 more per level
        "mesh refinement": f"conformal variant {int(metals == {True})}",
        "min mesh step": np.concatenate([steps, *mesh.layers]).min() / 2 * metres,
        # The runs of one band must share a mesh, whichever wavelengths each of them has.
        "override simulation bandwidth for mesh generation": 1,
        "mesh wavelength min": 2 * np.pi / layout.band[1] * metres,
        "mesh wavelength max": 2 * np.pi / layout.band[0] * metres,
        **_sides(layout),
        "z min bc": "PML",
        "z max bc": "Metal" if layout.above.opaque else "PML",
        "pml profile": STEEP_ANGLE,
        "pml layers": round(points),
    }


def _sides(layout: Layout) -> Properties:
    sides: dict[str, Value] = {"allow symmetry on all boundaries": 1} if any(layout.halved) else {}
    for axis, k, halved, wall in zip("xy", layout.run.bloch, layout.halved, WALLS, strict=True):
        if halved:
            sides |= {f"{axis} min bc": wall, f"{axis} max bc": wall}
        elif k:
            sides |= {f"{axis} min bc": "Bloch", "set based on source angle": 0}
            sides |= {"bloch units": "SI", f"k{axis}": k / layout.metres}
        else:
            sides[f"{axis} min bc"] = "Periodic"
    return sides


def _overrides(layout: Layout) -> Iterator[Properties]:
    """The mesh overrides that give Lumerical the built-in solver's grid, in and near the layers."""
    mesh, below, above = layout.mesh, layout.below, layout.above
    bands = [(below.step, below.fine)]
    bands += [(step, sum(equal)) for steps in mesh.layers for step, equal in groupby(steps)]
    bands.append((above.step, above.fine))
    low = -below.fine
    for number, (step, thickness) in enumerate(bands, 1):
        override: dict[str, Value] = {"name": f"mesh {number}"}
        override |= layout.box(layout.span, low, low + thickness)
        for axis, size in zip("xyz", (mesh.x.step, mesh.y.step, step), strict=True):
            override |= {f"override {axis} mesh": 1, f"d{axis}": size * SLACK * layout.metres}
        yield override
        low += thickness


def _source(layout: Layout) -> Properties:
    scene, (phi, polarization) = layout.run.scene, layout.source_angles
    omega = scene.light.omega
    # Lumerical's angle is that of the band's centre, and fixes the in-plane wavevector for all.
    center = np.array([(omega.min() + omega.max()) / 2])
    wavenumber = np.dot(layout.run.bloch, rotation(phi)[:, 0])
    sine = wavenumber / (center * scene.below.index(center).real).item()
    return {
        "name": "source",
        "injection axis": "z-axis",
        "direction": "Forward",
        **layout.plane(layout.overhang, -(layout.below.fine + layout.below.depth) / 2),
        "angle theta": math.degrees(math.asin(sine)),
        "angle phi": phi,
        "polarization angle": polarization,
        "override global source settings": 1,
        "wavelength start": min(scene.light.wavelengths) * layout.metres,
        "wavelength stop": max(scene.light.wavelengths) * layout.metres,
        # At an angle, a short pulse reaches frequencies that run sideways and never leave.
        "optimize for short pulse": int(not sine),
    }


def _monitor(layout: Layout, name: str, cut: Cut) -> list[Call]:
    if cut.axis == "z":
        place = layout.plane(layout.span, cut.position)
    else:
        low, high = cut.margin + layout.below.step, cut.margin + layout.above.step
        place = layout.box(layout.span, -low, layout.faces[-1] + high)
        place[cut.axis] = layout.folded("xy".index(cut.axis), cut.position) * layout.metres
        del place[f"{cut.axis} span"]
    properties: Properties = {
        "name": name,
        "monitor type": f"2D {cut.axis.upper()}-normal",
        **place,
        "spatial interpolation": "specified position",
        "override global monitor settings": 1,
        "sample spacing": "custom",
        "custom frequency samples": layout.hertz(np.unique(layout.run.scene.light.omega))[:, None],
    }
    return add("adddftmonitor", properties)

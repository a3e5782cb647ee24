"""Leaves thick uniform layers off the grid, since they have an exact answer.

On the grid they would gather phase error, and light would ring in them for a long time.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from metafarm.response import order_exists
from metafarm.scene import Layer, Medium, Scene
from metafarm.solvers.fdtd.grid.exterior import Exterior
from metafarm.solvers.fdtd.grid.mesh import radians
from metafarm.solvers.fdtd.grid.run import Port, Run

THICK = 6.0  # the uniform layers on one side are left off if they add this many radians
KEPT = 2.0  # radians of them that stay on the grid, where the evanescent orders are strong
FAINT = 1e-3  # an order is no port if its round trip to the first face off the grid leaves less


def peel(scene: Scene) -> Run | None:
    """Return the run without the thick layers below and above the pattern, if there are any.

    On each side that has such layers, the first of them becomes the half-space of the run's scene.
    """
    patterned = [at for at, layer in enumerate(scene.layers) if not _is_film(layer)]
    low, high = (patterned[0], patterned[-1] + 1) if patterned else (0, 0)
    media, exteriors, ports = [scene.below, scene.above], [], set()
    for side, layers in enumerate((scene.layers[:low][::-1], scene.layers[high:])):
        cut = _cut(scene, layers, lit=side == 0)
        exteriors.append(None if cut is None else Exterior(layers[cut:], media[side]))
        if cut is not None:
            media[side] = layers[cut].fill
            ports |= _ports(scene, side, layers[: cut + 1])
    if not any(exteriors):
        return None
    below, above = (len(exterior.layers) if exterior else 0 for exterior in exteriors)
    kept, envelope = slice(below, len(scene.layers) - above), scene.envelope
    core = replace(
        scene,
        below=media[0],
        above=media[1],
        layers=scene.layers[kept],
        shared_envelope=replace(
            envelope, thicknesses=envelope.thicknesses[kept], wall_runs=envelope.wall_runs[kept]
        ),
    )
    return Run(core, core, exteriors=(exteriors[0], exteriors[1]), ports=frozenset(ports))


def _is_film(layer: Layer) -> bool:
    """Whether a layer is uniform and isotropic, so that each plane wave crosses it on its own."""
    return not layer.regions and not layer.fill.anisotropic


def _cut(scene: Scene, outwards: Sequence[Layer], *, lit: bool) -> int | None:
    """Return the index of the first layer to leave off, counted from the pattern outwards."""
    omega = scene.light.omega
    phases = np.cumsum([radians(layer.fill, layer.thickness, omega) for layer in outwards])
    if not outwards or phases[-1] < THICK or (lit and any(a.fill.pec for a in outwards)):
        return None
    clear = [not layer.fill.is_opaque(omega).all() for layer in outwards]
    return next((at for at in range(len(outwards)) if clear[at] and phases[at] > KEPT), None)


def _ports(scene: Scene, side: int, layers: Sequence[Layer]) -> set[Port]:
    """Return the orders that cross these layers and come back, at any wavelength of the band."""
    if any(layer.fill.pec for layer in layers):
        return set()
    omega, tilt = scene.light.omega, scene.in_plane_wavevector
    decay = -np.log(FAINT) / 2
    depth = sum(layer.thickness for layer in layers)
    reach = (
        max(_wavenumber(layer.fill, scene) for layer in layers)
        + np.hypot(*tilt.T).max()
        + decay / depth
    )
    last = [
        0 if uniform else int(reach * period / (2 * np.pi))
        for period, uniform in zip(scene.period, scene.envelope.uniform, strict=True)
    ]
    m, n = (array.ravel() for array in np.meshgrid(*(np.arange(-end, end + 1) for end in last)))
    kx, ky = 2 * np.pi * m / scene.period[0], 2 * np.pi * n / scene.period[1]
    across2 = (tilt[:, :1] + kx) ** 2 + (tilt[:, 1:] + ky) ** 2
    lost = sum(
        np.sqrt((omega**2 * layer.fill.permittivity(omega))[:, None] - across2).imag
        * layer.thickness
        for layer in layers
    )
    returns = (np.min(lost, axis=0) < decay) & order_exists(scene, m, n)
    returns |= (m == 0) & (n == 0) & (side == 0)
    orders = zip(m[returns].tolist(), n[returns].tolist(), strict=True)
    return {(side, kind, x, y) for x, y in orders for kind in (0, 1)}


def _wavenumber(medium: Medium, scene: Scene) -> float:
    return float((scene.light.omega * medium.index(scene.light.omega).real).max())

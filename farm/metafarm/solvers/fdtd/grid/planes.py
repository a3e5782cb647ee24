"""Stacks the averaged layers into the z planes of the grid.

Plane k holds Ex, Ey and Hz at its height, and Ez, Hx and Hy half a step above. The geometry is
extruded, so a few distinct planes serve the whole volume.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from metafarm.common.arrays import Real
from metafarm.scene import Layer, Scene
from metafarm.solvers.fdtd.grid.averaging import Slab, average, uniform_slab
from metafarm.solvers.fdtd.grid.basis import EPS_INF, Basis
from metafarm.solvers.fdtd.grid.conformal import OPEN, Opening, opening
from metafarm.solvers.fdtd.grid.crystals import inverse
from metafarm.solvers.fdtd.grid.mesh import Mesh
from metafarm.solvers.fdtd.grid.plasmonic import CORNER
from metafarm.solvers.fdtd.grid.sidewalls import sliced_layers
from metafarm.solvers.fdtd.grid.stretching import scales, straightened

SHUT = 1e-20  # the opening of an edge or face inside a perfect conductor


@dataclass(frozen=True)
class Plane:
    """Material coefficients, as arrays that broadcast to [..., y, x].

    Attributes:
        values: `Basis` coefficients as [coefficient, component, y, x].
        coupling: The xy part of 1/ε∞ at the nodes.
        mu: The permeability that Hx, Hy and Hz see, on a graded grid or beside a conductor.
    """

    values: Real
    coupling: Real | None
    mu: Real | None


@dataclass(frozen=True)
class Stack:
    """`planes[kinds[k]]` is at the foot of a cell `steps[k]` tall.

    The first cell lies in the lower half-space and the last in the upper; a solver repeats
    `planes[0]` below them and `planes[-1]` above.
    """

    planes: list[Plane]
    kinds: list[int]
    steps: Real


def stack_planes(scene: Scene, mesh: Mesh, basis: Basis) -> Stack:
    """Average every layer, and the two half-spaces, into planes of coefficients."""
    top = Layer(0, scene.above)
    slices = [
        (Layer(0, scene.below), np.array(mesh.outer[:1])),
        *chain.from_iterable(sliced_layers(scene, mesh)),
        (top, np.array(mesh.outer[1:])),
    ]
    planes: list[Plane] = []
    kinds: list[int] = []
    under: tuple[Slab, float] | None = None
    touching: list[Opening] = []
    for layer, steps in slices:
        drawn, even = straightened(layer, mesh)
        if not len(steps):
            touching.append(opening(drawn, scene.period, even, sheet=True))
            continue
        gaps = opening(drawn, scene.period, even, sheet=False)
        if layer.regions:
            slab = average(drawn, steps[0], scene.period, even, basis)
        else:
            slab = uniform_slab(layer.fill, basis)
        lower, lower_step = under or (slab, steps[0])
        kinds.append(len(planes))
        share = steps[0] / (steps[0] + lower_step)
        planes.append(_plane(lower, slab, share, [*touching, gaps], mesh))
        if len(steps) > 1 or layer is top:
            kinds += [len(planes)] * (len(steps) - 1)
            planes.append(_plane(slab, slab, 1.0, [gaps], mesh))
        under, touching = (slab, steps[-1]), [gaps]
    return Stack(planes, kinds, np.concatenate([steps for _, steps in slices]))


def _plane(lower: Slab, upper: Slab, share: float, openings: list[Opening], mesh: Mesh) -> Plane:
    """The plane between two slabs. `share` and the last opening are the upper one's."""
    # Ex and Ey lie along the face, so ε itself is averaged. Ez is wholly in the upper slab.
    weight = np.array([share, share, 1.0])[:, None, None]
    values = weight * upper.values + (1 - weight) * lower.values
    if lower is not upper:
        if lower.turned or upper.turned:
            values = _with_shared_tensor(values, lower, upper, share)
        values = _with_corners(values, lower, upper)
    mu = None
    if any(gaps is not OPEN for gaps in openings):
        inside = openings[-1]
        x, y, face = (
            np.min(np.broadcast_arrays(*(getattr(gaps, part) for gaps in openings)), axis=0)
            for part in ("x", "y", "face")
        )
        edges = np.array(np.broadcast_arrays(x, y, inside.node))
        values = values / np.maximum(edges, SHUT)
        values[EPS_INF + 1 :] *= edges > 0
        mu = np.array(np.broadcast_arrays(inside.y, inside.x, face))
        mu[mu < 1e-9] = 1  # no edge round such a face is open, so its field stays zero
    if mesh.graded:
        eps_scale, mu_scale = scales(mesh)
        values, mu = values * eps_scale, mu_scale if mu is None else mu * mu_scale
    coupling = None
    if lower.tensor is not None or upper.tensor is not None:
        tensor = share * _tensor(upper) + (1 - share) * _tensor(lower)
        coupling = _stable(inverse(tensor)[2], 1 / values[EPS_INF])
    return Plane(values, coupling, mu)


def _with_shared_tensor(values: Real, lower: Slab, upper: Slab, share: float) -> Real:
    """Correct the ε∞ of Ex and Ey on the face of a turned crystal.

    The kernels use one over the inverse tensor's diagonal, which is ε_xx − ε_xy²/ε_yy for Ex. On a
    face the tensor itself is averaged, so the second term must come from that average.
    """

    def lowering(tensor: Real) -> Real:
        return tensor[2] ** 2 / tensor[1::-1]

    below, above = _tensor(lower), _tensor(upper)
    mixed = share * above + (1 - share) * below
    x, y = share * lowering(above) + (1 - share) * lowering(below) - lowering(mixed)
    values[EPS_INF, 0] += (x + np.roll(x, -1, axis=1)) / 2
    values[EPS_INF, 1] += (y + np.roll(y, -1, axis=0)) / 2
    return values


def _with_corners(values: Real, lower: Slab, upper: Slab) -> Real:
    """Weaken the edges that leave a low-loss metal's rim, where a wall meets the layer's face."""
    if lower.walls is None and upper.walls is None:
        return values
    one, other = (False if slab.walls is None else slab.walls for slab in (lower, upper))
    # A wall that stands on a metal has no rim there.
    rim = np.logical_xor(one, other) & (not lower.opaque and not upper.opaque)
    factor = np.where(rim, CORNER, 1.0)
    return values * np.concatenate([factor, np.ones_like(factor[:1])])


def _tensor(slab: Slab) -> Real:
    """The xx, yy and xy parts of a slab's ε∞ at the nodes."""
    if slab.tensor is not None:
        return slab.tensor
    return slab.values[EPS_INF, 2] * np.array([1.0, 1.0, 0.0])[:, None, None]


def _stable(coupling: Real, diagonal: Real) -> Real:
    """Limit the coupling so that the electric energy stays positive.

    Each edge shares its diagonal term between its two nodes, in proportion to their need.
    """
    need = abs(coupling) + 1e-30
    room = 1.0
    for component, axis in ((0, 1), (1, 0)):
        burden = (need + np.roll(need, -1, axis)) / diagonal[component]
        room = room * need / (burden + np.roll(burden, 1, axis))
    limit = 4 * 0.95 * np.sqrt(room)
    return coupling.clip(-limit, limit)

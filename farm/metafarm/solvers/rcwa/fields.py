"""E and H on planes through a cell."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely

from metafarm.common.arrays import Complex, Real
from metafarm.response.plane_waves import CONDUCTOR
from metafarm.scene import Layer
from metafarm.scene.cell import Polarization
from metafarm.solvers.layered.films import Films
from metafarm.solvers.layered.section import Slab
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.rcwa.basis import Sector
from metafarm.solvers.rcwa.problem import Problem

ROWS_PER_WAVELENGTH = 16  # of a vertical cut, in the densest medium
FEWEST_ROWS, MOST_ROWS = 4, 200  # in one layer
POINTS_PER_ORDER, FEWEST_POINTS = 6, 32  # along x or y


def field_maps(problem: Problem, cuts: Sequence[Cut], polarization: Polarization) -> list[FieldMap]:
    """Return the fields on each cut of a scene that is lit from below."""
    scene = problem.scene
    counts = [max(FEWEST_POINTS, POINTS_PER_ORDER * last) for last in problem.expansion.last]
    x, y = (((np.arange(n) + 0.5) / n - 0.5) * p for n, p in zip(counts, scene.period, strict=True))
    grids = []
    for cut in cuts:
        grid = {"x": x, "y": y, "z": _rows(problem, cut.margin)} | {cut.axis: [cut.position]}
        grids.append([np.asarray(grid[axis], float) for axis in "xyz"])
    heights = np.unique(np.hstack([z for _, _, z in grids]))

    found: list[list[Complex]] = [[] for _ in cuts]
    for omega in scene.light.omega:
        planes = _Planes(problem, omega, heights, polarization)
        for values, (x, y, z) in zip(found, grids, strict=True):
            values.append(np.stack([planes.on_grid(x, y, height) for height in z], axis=1))
    maps = []
    for cut, values, (x, y, z) in zip(cuts, found, grids, strict=True):
        fields = np.squeeze(values, axis=2 + "zyx".index(cut.axis))
        rows, columns = {"x": (z, y), "y": (z, x), "z": (y, x)}[cut.axis]
        maps.append(FieldMap(cut, rows, columns, fields[:, :3], fields[:, 3:]))
    return maps


def _rows(problem: Problem, margin: float) -> Real:
    """The heights of a vertical cut's rows. None lies on a face, where Ez jumps."""
    scene, omega = problem.scene, problem.scene.light.omega
    densest = max((omega * medium.index(omega).real).max() for medium in scene.media)
    step = 2 * np.pi / densest / ROWS_PER_WAVELENGTH
    margin += step  # so that the outermost rows lie beyond the margin that was asked for
    faces = np.cumsum([-margin, margin, *(layer.thickness for layer in scene.layers), margin])
    rows = []
    for low, high in pairwise(np.unique(faces)):
        count = min(MOST_ROWS, max(FEWEST_ROWS, math.ceil((high - low) / step)))
        rows.append(low + (np.arange(count) + 0.5) * (high - low) / count)
    return np.hstack(rows)


class _Planes:
    """The Fourier coefficients of the fields at some heights, for one frequency."""

    def __init__(self, problem: Problem, omega: float, heights: Real, name: Polarization) -> None:
        self.problem, self.omega, stack = problem, omega, problem.stack
        self.bottom = sum(slab.thickness for slab in stack.lower)
        self.faces = self.bottom + np.cumsum([0, *(layer.thickness for layer in stack.core)])
        inside = heights[(heights > self.faces[0]) & (heights < self.faces[-1])]
        self.cuts = np.unique(np.hstack([self.faces, inside]))
        # Thicknesses are rounded, so that equal slices share their matrices.
        slices = [
            (self._layer((low + high) / 2), float(f"{high - low:.11g}"))
            for low, high in pairwise(self.cuts)
        ] or [(0, 0.0)]

        # A p wave of unit |E| has a smaller tangential part.
        frequency = np.array([omega])
        self.bloch = stack.bloch(frequency)[0]
        sine = self.bloch / omega / stack.media[0].index(frequency).real[0]
        incident = problem.axes[:, "xy".index(name)] * [np.sqrt(1 - sine**2), 1]
        self.coefficients = dict.fromkeys(heights, np.zeros((8, 1), complex))
        for sector in problem.lit_sectors([name]):
            e, g, _ = problem.faces(sector, omega, slices)
            lit = np.zeros(len(sector.channels))
            lit[sector.zeroth] = incident[sector.inputs]
            e, g = (field[..., :-1] @ lit[sector.zeroth] for field in (e, g))
            for z, values in zip(heights, self._sector(sector, heights, e, g, lit), strict=True):
                self.coefficients[z] = self.coefficients[z] + values

    def _layer(self, z: float) -> int:
        """The index of the core's layer at a height: −1 under the core, and its length over it."""
        return int(np.searchsorted(self.faces, z, "right")) - 1

    def _sector(
        self, sector: Sector, heights: Real, e: Complex, g: Complex, lit: Real
    ) -> list[Complex]:
        """At each height, E, H and the in-plane D of all orders, as [8, order]."""
        problem, omega, stack = self.problem, self.omega, self.problem.stack
        k, units = (array[0] for array in problem.wavevectors(sector.leaders, np.array([omega])))
        films = stack.films(np.array([omega]), k[None, sector.leader_of], sector.is_p)
        matrices = [problem.permittivity(sector, at, omega) for at in range(len(stack.core))]
        found = []
        for z in heights:
            layer, values = self._layer(z), np.zeros((2, 2 * len(k)), complex)
            if 0 <= layer < len(stack.core):
                face = np.searchsorted(self.cuts, z)
                values[:, sector.channels], eps = (e[face], g[face]), None
            else:
                *outer, eps = self._outside(films, z, e[0 if layer < 0 else -1], lit)
                values[:, sector.channels] = np.vstack(outer)
            p, s = values.reshape(2, 2, -1).swapaxes(0, 1)
            (ex, hy), (ey, minus_hx) = (
                p * units[:, 0] - s * units[:, 1],
                p * units[:, 1] + s * units[:, 0],
            )
            dz, hz = -k * p[1] / omega, k * s[0] / omega
            if eps is None:
                m = matrices[layer]
                ez, dx, dy = m.inverse_z @ dz, m.xx @ ex + m.xy @ ey, m.yx @ ex + m.yy @ ey
            else:
                ez, dx, dy = dz / eps, eps * ex, eps * ey
            parts = ex, ey, ez, -minus_hx, hy, hz, dx, dy
            found.append(np.array([*map(sector.spread, parts, "xyzyxsxy", strict=True)]))
        return found

    def _outside(
        self, films: Films, z: float, face: Complex, lit: Real
    ) -> tuple[Complex, Complex, complex]:
        """Tangential E and (Hy, −Hx) at a height outside the core, and ε there.

        Args:
            face: E on the nearer face of the core.
            lit: The incident wave's tangential E.
        """
        stack, under = self.problem.stack, z < self.faces[0]
        medium, slabs = (0, stack.lower[::-1]) if under else (stack.end, stack.upper)
        distance = self.faces[0] - z if under else z - self.faces[-1]
        near, far = [], [*slabs, Slab(distance + 1, np.array([medium]))]
        while distance >= far[0].thickness:
            near.append(far.pop(0))
            distance -= near[-1].thickness
        here = far[0].media
        if films.pec[here[0]]:
            return 0 * face, 0 * face, 1.0
        near.append(Slab(distance, here))
        far = [Slab(far[0].thickness - distance, here), *far[1:]][:-1]
        half_space = films.half_space(medium)
        load, to_face = films.through(far, half_space)
        e, eps = face * films.through(near, load)[1], films.eps[0, 0, here[0]]
        if not under:
            return e, load * e, eps
        # The incident wave adds the standing wave that it would make on a mirror at the core.
        if not far:
            to_face = np.exp(-1j * films.wave(0).kz.real * distance)
        upward = films.through(near[::-1], CONDUCTOR)[0]
        standing = lit * 2 * half_space * to_face / (upward + load)
        return e + standing, upward * standing - load * e, eps

    def on_grid(self, x: Real, y: Real, z: float) -> Complex:
        """Return E and H at one height, as [6, y, x]."""
        problem, layer = self.problem, self._layer(z)
        expansion, plane = problem.expansion, problem.stack.plane
        table = np.zeros((8, *(2 * last + 1 for last in expansion.last)), complex)
        table[:, *(expansion.orders + expansion.last).T] = self.coefficients[z]
        phase = np.exp(1j * self.bloch * (plane[0] * x + plane[1] * y[:, None]))
        fields = self._evaluate(table, x, y) * phase
        if 0 <= layer < len(problem.stack.core) and (pattern := problem.geometry.patterns[layer]):
            # The series of E rings where E jumps. Across a wall, take E from D, which does not.
            xx, xy = self._evaluate(pattern.normals, x, y).real
            normal = np.array([[xx, xy], [xy, 1 - xx]])
            media = _media_at(problem.stack.core[layer], x, y, problem.scene.period)
            eps = problem.tensors(layer, self.omega)[media][..., :2, :2]
            excess = fields[6:] - np.einsum("yxab,byx->ayx", eps, fields[:2])
            across = np.einsum("abyx,yxab->yx", normal, eps)
            fields[:2] += np.einsum("abyx,byx->ayx", normal, excess) / across
        return fields[:6]

    def _evaluate(self, tables: Complex, x: Real, y: Real) -> Complex:
        """Sum Fourier series, given as [series, x order, y order], into [series, y, x]."""
        origin, period = self.problem.geometry.origin, self.problem.scene.period
        along_x, along_y = (
            np.exp(2j * np.pi * np.outer(places - start, np.arange(size) - size // 2) / length)
            for places, start, size, length in zip(
                (x, y), origin, tables.shape[1:], period, strict=True
            )
        )
        return along_y @ tables.swapaxes(1, 2) @ along_x.T


def _media_at(layer: Layer, x: Real, y: Real, period: tuple[float, float]) -> Real:
    """The index of the layer's medium at each point, as [y, x]."""
    x, y = (
        (places / length + 0.5) % 1 * length - length / 2
        for places, length in zip((x, y), period, strict=True)
    )
    media = np.zeros((len(y), len(x)), int)
    for at, region in enumerate(layer.regions, 1):
        media[shapely.intersects_xy(region.outline, x, y[:, None])] = at
    return media

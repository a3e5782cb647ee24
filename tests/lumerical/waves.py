"""Exact fields for the stand-in, as sums of plane waves in SI units."""

from dataclasses import dataclass

import numpy as np
import tmm
from scipy.constants import mu_0, speed_of_light

from lumerical.vocabulary import PEC

SOURCE = 0.7 * np.exp(0.9j)  # the source's strength and phase must cancel
CONDUCTOR = 1e9 * (1 + 1j)  # an index that reflects all but 1e-9


@dataclass(frozen=True)
class Wave:
    k: tuple
    e: tuple  # Ex and Ey at (0, 0, `origin`)
    origin: float
    low: float  # it exists between these heights
    high: float


def superpose(waves, hertz, axes, quantity):
    """E or H as [x, y, z, component]."""
    x, y, z = np.meshgrid(*axes, indexing="ij")
    total = np.zeros((*x.shape, 3), complex)
    for wave in waves:
        (kx, ky, kz), (ex, ey) = wave.k, wave.e
        vector = np.array([ex, ey, -(kx * ex + ky * ey) / kz])
        if quantity == "H":
            vector = np.cross(wave.k, vector) / (2 * np.pi * hertz * mu_0)
        here = (wave.low <= z) & (z < wave.high)
        phase = kx * x[here] + ky * y[here] + kz * (z[here] - wave.origin)
        total[here] += SOURCE * np.exp(1j * phase)[:, None] * vector
    return total


def stack_waves(project, hertz):
    """The transfer-matrix solution for the materials on the region's axis."""
    region, (source,) = project.region, project.all("addplane")
    slabs = project.all("addrect")
    faces = np.unique(np.round([s["z"] + s["z span"] / 2 for s in slabs], 18))[:-1]
    heights = [source["z"], *(faces[1:] + faces[:-1]) / 2, faces[-1] + 1e-12]
    names = [project.material_at(region["x"], region["y"], z).item() for z in heights]
    for sheet in project.all("add2dpoly"):
        names[abs(faces - sheet["z"]).argmin() + 1] = PEC
    names = names[: names.index(PEC) + 1] if PEC in names else names
    faces = faces[: len(names) - 1]
    indices = np.array([CONDUCTOR if n == PEC else project.index(n, hertz) for n in names])

    bloch, k0 = project.bloch(), 2 * np.pi * hertz / speed_of_light
    phi = np.radians(source["angle phi"])
    along, across = np.array([np.cos(phi), np.sin(phi)]), np.array([-np.sin(phi), np.cos(phi)])
    turn = np.radians(source["polarization angle"])
    angle = np.arcsin(bloch @ along / (k0 * indices[0].real))
    thicknesses = [np.inf, *np.diff(faces) * k0, np.inf]
    bounds = [-np.inf, *faces, np.inf]
    waves = []
    for kind, weight in (("p", np.cos(turn)), ("s", np.sin(turn))):
        solved = tmm.coh_tmm(kind, indices, thicknesses, angle, 2 * np.pi)
        for at, (up, down) in enumerate([(1, solved["r"]), *solved["vw_list"][1:]]):
            cos, kz = np.cos(solved["th_list"][at]), solved["kz_list"][at] * k0
            place = faces[max(at - 1, 0)], bounds[at], bounds[at + 1]
            for sign, amplitude in ((1, up), (-1, down)):
                e = weight * amplitude * (sign * cos * along if kind == "p" else across)
                if abs(weight) > 1e-12 and amplitude and names[at] != PEC:
                    waves.append(Wave((*bloch, sign * kz), tuple(e), *place))
    return waves


def given_orders(reflected, transmitted):
    """Fields in air with these (Ex, Ey) at the faces, by order, for an incident Ex of 1."""

    def waves(project, hertz):
        region, bloch = project.region, project.bloch()
        top = max(shape["z max"] for shape in project.all("addpoly"))

        def wave(order, e, sign, *place):
            kx, ky = bloch + 2 * np.pi * np.divide(order, (region["x span"], region["y span"]))
            kz = np.sqrt((2 * np.pi * hertz / speed_of_light) ** 2 - kx**2 - ky**2 + 0j)
            return Wave((kx, ky, sign * kz), e, *place)

        return [
            wave((0, 0), (1, 0), 1, 0, -np.inf, 0),
            *(wave(order, e, -1, 0, -np.inf, 0) for order, e in reflected.items()),
            *(wave(order, e, 1, top, top, np.inf) for order, e in transmitted.items()),
        ]

    return waves

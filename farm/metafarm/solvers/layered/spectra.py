"""Joins a structure's layers, and gives the light that leaves it.

An answer is one row of numbers for each incident polarisation: t along x and y, r along x and y,
T, R, the transmitted power in each of the light's orders, the reflected power in each, and then the
s-polarised parts of those powers.
"""

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.response import Scattering
from metafarm.solvers.layered.films import Films
from metafarm.solvers.layered.mesh import Mesh
from metafarm.solvers.layered.modes import LOSS, face_factors, layer_admittances
from metafarm.solvers.layered.orders import find_orders
from metafarm.solvers.layered.section import Section, Slab

EXACT_ORDERS = 1.2  # orders are exact up to this multiple of the wavenumber in any uniform medium


def to_scattering(rows: Complex) -> Scattering:
    """Unpack one polarisation's answers, given as [wavelength, number]."""
    transmitted, reflected, *s_parts = np.hsplit(rows[:, 6:].real, 4)
    field = np.empty((len(rows), 2, 0, 0), complex)
    powers = rows[:, 4].real, rows[:, 5].real
    return Scattering(
        rows[:, :2], rows[:, 2:4], *powers, transmitted, reflected, field, np.stack(s_parts, axis=1)
    )


def flat_answers(section: Section, polarization: str) -> Complex:
    """The exact answers of a stack of uniform layers, as [wavelength, number]."""
    count, output = len(section.bloch), "xy".index(polarization)
    is_p = np.full(count, polarization == "x")
    films = Films(section.eps, section.pec, section.omega, section.bloch**2, is_p)
    source, end = films.half_space(0).real, films.half_space(section.end)
    load, transfer = films.through(section.slabs, end)
    entering = 2 * source / (source + load)
    t, r = entering * transfer * np.sqrt(np.maximum(end.real, 0) / source), entering - 1
    rows = np.zeros((count, 4), complex)
    rows[:, output], rows[:, 2 + output] = t, r
    powers = abs(np.column_stack([t, r])) ** 2
    specular = [order == (0, 0) for order in section.orders]
    orders = np.hstack([powers[:, :1] * specular, powers[:, 1:] * specular])
    return np.hstack([rows, powers, orders, orders * (polarization == "y")])


class Grating:
    """A section with patterned layers, on one mesh, for one kind of light."""

    def __init__(self, section: Section, mesh: Mesh) -> None:
        self.section, self.mesh = section, mesh
        first, last = section.patterned[0], section.patterned[-1] + 1
        self.lower, self.upper = section.slabs[:first], section.slabs[last:]
        self.core = [(slab, self._unknowns(slab)) for slab in section.slabs[first:last]]
        self.reach = _reach(section, mesh)
        # With no Bloch phase, the orders are the same at every wavelength.
        self.orders = None if section.crossing else find_orders(mesh, 0.0, self.reach.max())

    def answers(self, at: int) -> Complex:
        """The answers at the wavelength of index `at`, as [polarisation, number].

        Conical light has the rows x and y. TE and TM light have one row each.
        """
        section = self.section
        ku, kv = section.bloch[at] * np.array(section.plane)
        orders = self.orders or find_orders(self.mesh, ku, self.reach[at])
        basis, is_p = orders.waves(self.mesh.kind, kv, section.plane)
        families = len(is_p) // len(orders.ku)
        along = np.tile(orders.ku**2 + kv**2, families)
        films = Films(section.eps[at], section.pec, section.omega[at], along, is_p)
        zeroth = np.argmin(abs(orders.numbers)) + len(orders.ku) * np.arange(families)

        outside = films.surroundings(self.lower, self.upper, section.end)
        # The incident wave drives the lowest patterned face with the H that a mirror there would
        # feel. What that mirror would reflect is added to the light that the face sends down.
        drive = basis[:, zeroth] * outside.drive[zeroth]

        def on_mesh(admittances: Complex) -> Complex:
            return (basis * admittances[..., None, :]) @ basis.conj().T

        def admittances(slab: Slab) -> Complex:
            if slab.uniform:
                waves = films.wave(slab.media[0], LOSS)
                return on_mesh(waves.admittance * face_factors(waves.kz, slab.thickness))
            media = slab.media[self.mesh.intervals]
            eps, conducting = section.eps[at, media], section.pec[media]
            if self.mesh.kind != "te" and section.plasmonic[at]:
                eps = eps + 1j * self.mesh.damping * abs(eps)
            return layer_admittances(
                self.mesh, eps, conducting, slab.thickness, section.omega[at], (ku, kv)
            )

        layers = [(kept, admittances(slab) if slab.thickness else None) for slab, kept in self.core]
        bottom, top = _face_fields(on_mesh(outside.below), layers, on_mesh(outside.above), drive)
        reflected = outside.to_entry[:, None] * (basis.conj().T @ bottom)
        reflected[zeroth, np.arange(families)] += outside.mirrored[zeroth]
        transmitted = outside.to_exit[:, None] * (basis.conj().T @ top)
        t, r = (
            field * np.sqrt(np.maximum(side.real, 0)[:, None] / outside.source[zeroth].real)
            for field, side in ((transmitted, outside.end), (reflected, outside.source))
        )
        return self._rows(np.array([t, r]), zeroth, orders.numbers)

    def _unknowns(self, slab: Slab) -> Flags:
        """Which values of tangential E are not held at zero by a conductor in the slab."""
        points, nodes = self.mesh.free(self.section.pec[slab.media[self.mesh.intervals]])
        return {"tm": points, "te": nodes, "conical": np.hstack([points, nodes])}[self.mesh.kind]

    def _rows(self, waves: Complex, zeroth: Integers, numbers: Integers) -> Complex:
        """Turn power amplitudes, as [t or r, wave, polarisation], into answers."""
        axis, count = self.section.axis, len(zeroth)
        tm = self.section.tm_polarization
        outputs = {"tm": [tm], "te": [1 - tm], "conical": [0, 1]}[self.mesh.kind]
        specular = np.zeros((2, 2, count), complex)
        specular[:, outputs] = waves[:, zeroth]
        if self.mesh.kind == "conical" and axis == 0:  # the mesh's s wave then has the other sign
            specular *= np.array([[1, -1], [-1, 1]])
        families = (abs(waves) ** 2).reshape(2, count, -1, count)
        powers, s_parts = families.sum(axis=1), families[:, -1] * (self.mesh.kind != "tm")
        wanted = np.reshape(self.section.orders, (-1, 2))
        across, along = wanted[:, axis, None], wanted[:, 1 - axis, None]
        picks = (across == numbers) * 1.0
        if self.mesh.folded:
            picks = (picks + (across == -numbers)) / 2
        picked = (picks * (along == 0)) @ np.vstack([powers, s_parts])[:, : len(numbers)]
        return np.vstack([*specular, powers.sum(axis=1), *picked]).T


def _reach(section: Section, mesh: Mesh) -> Real:
    """At each wavelength, the largest |ku| of the orders that must be exact."""
    uniform = [0, section.end, *(slab.media[0] for slab in section.slabs if slab.uniform)]
    travelling = EXACT_ORDERS * section.omega * section.wave_index[:, uniform].max(axis=1)
    if not section.eps[:, section.end].imag.any():
        return travelling
    # Evanescent orders carry power into an absorber too, so take those that the mesh resolves.
    highest = max((abs(order[section.axis]) for order in section.orders), default=0)
    wanted = abs(section.bloch) + 2 * np.pi * (highest + 0.1) / section.period
    return np.maximum(travelling, np.minimum(wanted, 1.2 * (mesh.degrees / mesh.widths).min()))


def _face_fields(
    below: Complex, layers: list[tuple[Flags, Complex | None]], above: Complex, drive: Complex
) -> tuple[Complex, Complex]:
    """Tangential E on the lowest and on the highest face, as [unknown, polarisation].

    H is matched across the open part of each face, from the top down.

    Args:
        below, above: The admittance matrices of all that lies under and over the layers.
        layers: Bottom to top, each one's unknowns and its own and mutual admittance matrices.
            A conducting sheet has no matrices: it only closes a part of its face.
        drive: The source's H on the lowest face.
    """
    load, free, steps = above, np.ones(len(above), bool), []
    for kept, matrices in reversed(layers):
        both = free & kept
        load = _part(load, both[free])
        if matrices is None:
            free = both
            continue
        (own, mutual), shared = matrices, both[kept]
        upward = np.linalg.solve(_part(own, shared) + load, mutual[shared])
        load, free = own - mutual[:, shared] @ upward, kept
        steps.append((kept, both, upward))
    field = bottom = np.zeros(drive.shape, complex)
    bottom[free] = np.linalg.solve(_part(below, free) + load, drive[free])
    for kept, both, upward in reversed(steps):
        field, lower = np.zeros(drive.shape, complex), field
        field[both] = upward @ lower[kept]
    return bottom, field


def _part(matrix: Complex, kept: Flags) -> Complex:
    return matrix if kept.all() else matrix[kept][:, kept]

"""Solves each wavelength on finer and finer meshes, until its answer stands still."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from metafarm.arrays import Complex, Flags
from metafarm.errors import SolverError
from metafarm.response import Response, energy_error
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.layered.mesh import Mesh, plan_mesh
from metafarm.solvers.layered.modes import Kind
from metafarm.solvers.layered.section import Section, cross_section
from metafarm.solvers.layered.spectra import Grating, flat_answers, to_scattering
from metafarm.solvers.settings import Accuracy, Settings

FIRST_LEVEL: dict[Accuracy, int] = {"draft": 0, "standard": 1, "fine": 2}
LAST_LEVEL = 9
# Refinement ends at a mesh of this many nodes, or of twice as many as the first mesh has.
BEARABLE: dict[Accuracy, int] = {"draft": 250, "standard": 450, "fine": 700}
MOST_GAIN = 0.005  # how far R + T may pass 1 in an answer that counts as converged


def solve(scene: Scene, settings: Settings) -> Response:
    """The response of a flat stack or of a one-dimensional grating.

    Args:
        scene: A scene that this method `suits`.
        settings: A grating has converged when two successive meshes agree, in every amplitude and
            power at every wavelength, within twice the settling tolerance.

    Raises:
        SolverError: If the spectrum is not finite.
    """
    section, polarizations = cross_section(scene), scene.light.polarizations
    answers, converged = {}, True
    if section.patterned:
        # The matrices are small: more BLAS threads would only spin.
        with _libraries().limit(limits=1, user_api="blas"):
            for kind, served in problems(section).items():
                rows, settled = _refine(section, kind, settings)
                answers |= dict(zip(served, rows.swapaxes(0, 1), strict=True))
                converged &= bool(settled.all())
    else:
        answers = {p: flat_answers(section, p) for p in polarizations}
    if not all(np.isfinite(rows).all() for rows in answers.values()):
        raise SolverError("The spectrum is not finite. Check the materials' permittivities.")
    scattering = {p: to_scattering(answers[p]) for p in polarizations}
    gain = max((s.transmittance + s.reflectance).max() for s in scattering.values()) - 1
    error = max(energy_error(scene, s).max() for s in scattering.values())
    return Response(scattering, converged and bool(gain <= MOST_GAIN), float(error))


def problems(section: Section) -> dict[Kind, tuple[Polarization, ...]]:
    """The independent problems of a grating, and the polarisations that each one answers."""
    if section.conical:
        return {"conical": ("x", "y")}
    polarizations = section.scene.light.polarizations
    return {"tm" if p == "xy"[section.axis] else "te": (p,) for p in polarizations}


def meshes(section: Section, kind: Kind, accuracy: Accuracy) -> Iterator[Mesh]:
    """The meshes that may be tried, coarsest first. There are at least three."""
    first, limit = FIRST_LEVEL[accuracy], BEARABLE[accuracy]
    for level in range(first, LAST_LEVEL + 1):
        mesh = plan_mesh(section, level, crossing=kind != "te")
        if level == first:
            limit = max(limit, 2 * mesh.size)
        if level > first + 2 and mesh.size > limit:
            return
        yield mesh


def _refine(section: Section, kind: Kind, settings: Settings) -> tuple[Complex, Flags]:
    """The answers as [wavelength, polarisation, number], and which wavelengths have settled."""
    ladder = (Grating(section, mesh, kind) for mesh in meshes(section, kind, settings.accuracy))
    coarsest, count = next(ladder), len(section.kx)
    answers = np.array([coarsest.answers(at) for at in range(count)])
    settled = np.zeros(count, bool)
    for grating in ladder:
        for at in np.flatnonzero(~settled):
            finer = grating.answers(at)
            settled[at] = abs(finer - answers[at]).max() < 2 * settings.settling_tolerance
            answers[at] = finer
        if settled.all():
            break
    return answers, settled


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()

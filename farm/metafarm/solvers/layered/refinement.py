"""Solves each wavelength on finer and finer meshes, until its answer stands still."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from metafarm.common.arrays import Complex
from metafarm.errors import SolverError
from metafarm.response import Response, energy_error
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.layered.grading import plan_mesh
from metafarm.solvers.layered.mesh import Kind, Mesh
from metafarm.solvers.layered.section import Section, cross_section
from metafarm.solvers.layered.spectra import Grating, flat_answers, to_scattering
from metafarm.solvers.settings import MOST_GAIN, Accuracy, Settings

FIRST_LEVEL: dict[Accuracy, int] = {"draft": 0, "standard": 0, "fine": 2}
LAST_LEVEL = 9
# Refinement ends at a mesh of this many nodes, or of twice as many as the first mesh has.
BEARABLE: dict[Accuracy, int] = {"draft": 250, "standard": 450, "fine": 700}
LINE_SHIFT = 1e-5  # the share of its wavelength by which a narrow line may still move


def solve(scene: Scene, settings: Settings) -> Response:
    """The response of a flat stack or of a one-dimensional grating.

    Args:
        scene: A scene that this method `suits`.
        settings: A grating has converged when two successive meshes agree, in every amplitude and
            power at every wavelength, within twice the settling tolerance. A recheck halves that,
            starts on a finer mesh, and uses no mirror.

    Raises:
        SolverError: If the spectrum is not finite.
    """
    section, polarizations = cross_section(scene), scene.light.polarizations
    answers: dict[Polarization, Complex] = {}
    converged = True
    if section.patterned:
        # The matrices are small: more BLAS threads would only spin.
        with blas_threads(1):
            for kind, served in problems(section, polarizations).items():
                rows, settled = _refine(section, kind, settings)
                answers |= dict(zip(served, rows.swapaxes(0, 1), strict=True))
                converged &= settled
    else:
        answers = {p: flat_answers(section, p) for p in polarizations}
    if not all(np.isfinite(rows).all() for rows in answers.values()):
        raise SolverError("The spectrum is not finite. Check the materials' permittivities.")
    scattering = {p: to_scattering(answers[p]) for p in polarizations}
    gain = max((s.transmittance + s.reflectance).max() for s in scattering.values()) - 1
    error = max(energy_error(scene, s).max() for s in scattering.values())
    return Response(scattering, converged and bool(gain <= MOST_GAIN), float(error))


def problems(
    section: Section, polarizations: tuple[Polarization, ...]
) -> dict[Kind, tuple[Polarization, ...]]:
    """The independent problems of a grating, and the polarisations that each one answers."""
    if section.conical:
        return {"conical": ("x", "y")}
    return {"tm" if p == "xy"[section.tm_polarization] else "te": (p,) for p in polarizations}


def meshes(section: Section, kind: Kind, settings: Settings) -> Iterator[Mesh]:
    """The meshes that may be tried, coarsest first. There are at least three."""
    first, limit = FIRST_LEVEL[settings.accuracy] + settings.recheck, BEARABLE[settings.accuracy]
    symmetry = settings.symmetry and not settings.recheck
    for level in range(first, LAST_LEVEL + 1):
        mesh = plan_mesh(section, kind, level, symmetry=symmetry)
        if level == first:
            limit = max(limit, 2 * mesh.size)
        if level > first + 2 and mesh.size > limit:
            return
        yield mesh


def _refine(section: Section, kind: Kind, settings: Settings) -> tuple[Complex, bool]:
    """The answers as [wavelength, polarisation, number], and whether all of them have settled."""
    count, tolerance = (
        len(section.bloch),
        settings.settling_tolerance * (1 if settings.recheck else 2),
    )
    ladder = (Grating(section, mesh) for mesh in meshes(section, kind, settings))
    fine = next(ladder)
    answers = np.array([fine.answers(at) for at in range(count)])
    # Corner plasmons converge slowly and may pause on the way, so they must stand still twice.
    needed, agreed = 1 + (section.plasmonic & (kind != "te")), np.zeros(count, int)
    for grating in ladder:
        coarse, fine = fine, grating
        for at in np.flatnonzero(agreed < needed).tolist():
            finer = fine.answers(at)
            agreed[at] = agreed[at] + 1 if abs(finer - answers[at]).max() < tolerance else 0
            answers[at] = finer
        if (agreed >= needed).all():
            break
    unsettled = np.flatnonzero(agreed == 0).tolist()
    return answers, all(_only_shifted(coarse, at, answers[at], tolerance) for at in unsettled)


def _only_shifted(coarse: Grating, at: int, answer: Complex, tolerance: float) -> bool:
    """Whether the coarser mesh gives the same answer at a wavelength that is very close by.

    On the flank of a narrow line, a negligible move of the line changes the value greatly. The
    line's place, height and Q are right all the same.
    """

    def misfit(shift: float) -> Complex:
        return (Grating(coarse.section.detuned(shift), coarse.mesh).answers(at) - answer).ravel()

    last, shift, before = 0.0, LINE_SHIFT / 1000, misfit(0.0)
    for _ in range(6):
        now = misfit(shift)
        if abs(now).max() < tolerance:
            return True
        slope = (now - before) / (shift - last)
        last, before = shift, now
        shift -= np.vdot(slope, now).real / np.vdot(slope, slope).real
        if not abs(shift) < LINE_SHIFT:
            break
    return False


def blas_threads(count: int) -> AbstractContextManager[object]:
    """Limit the threads of matrix routines, within a `with` block."""
    return _libraries().limit(limits=count, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()

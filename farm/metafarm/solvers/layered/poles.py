"""The poles of a flat stack or a grating, and its response anywhere in its band.

`refinement.solve` refines each wavelength by itself, so its spectrum has small steps that would
hide a narrow line's tails. Here one mesh serves the whole band, and it is refined until the poles
stand still.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from metafarm.common.arrays import Complex, Real
from metafarm.errors import SolverError
from metafarm.response import Response, energy_error
from metafarm.scene import Scene
from metafarm.scene.light import Polarization
from metafarm.solvers.layered.mesh import Kind, Mesh
from metafarm.solvers.layered.refinement import meshes, problems
from metafarm.solvers.layered.section import cross_section
from metafarm.solvers.layered.spectra import Grating, flat_answers, to_scattering
from metafarm.solvers.resonances.search import Sampled, search
from metafarm.solvers.settings import Settings

# The answers are exact to rounding, so a line's tails show from much further off than in time
# stepping, and the first samples may be sparse.
SPACING, NOISE = 5e-3, 1e-7


@dataclass
class LayeredBand:
    """A scene whose light asks for resonances, on one mesh for each of its independent problems.

    Attributes:
        converged: Whether the next coarser meshes gave the same lines and the same spectrum.
    """

    scene: Scene
    meshes: dict[Kind, Mesh]
    converged: bool = True
    _answers: dict[float, dict[Polarization, Complex]] = field(default_factory=dict)

    @cached_property
    def sampled(self) -> Sampled:
        return search(lambda omega: self.response(2 * np.pi / omega), self.scene, SPACING, NOISE)

    def poles(self, polarization: Polarization) -> Complex:
        return self.sampled.poles[polarization]

    def response(self, wavelengths: Sequence[float] | Real) -> Response:
        """Return the response at any wavelengths within the band. None is solved twice."""
        listed = np.asarray(wavelengths).tolist()
        if new := [wavelength for wavelength in listed if wavelength not in self._answers]:
            self._solve(new)
        scattering = {
            p: to_scattering(np.array([self._answers[wavelength][p] for wavelength in listed]))
            for p in self.scene.light.polarizations
        }
        error = max(energy_error(self.scene, own).max() for own in scattering.values())
        return Response(scattering, self.converged, float(error))

    def _solve(self, wavelengths: list[float]) -> None:
        # The band's ends decide which diffraction orders are exact, so every section has them.
        light, count = self.scene.light, len(wavelengths)
        listed = (*wavelengths, min(light.wavelengths), max(light.wavelengths))
        section = cross_section(replace(self.scene, light=replace(light, wavelengths=listed)))
        rows = {} if self.meshes else {p: flat_answers(section, p) for p in light.polarizations}
        for kind, mesh in self.meshes.items():
            grating, served = Grating(section, mesh), problems(section, light.polarizations)[kind]
            answers = np.array([grating.answers(at) for at in range(count)])
            rows |= dict(zip(served, answers.swapaxes(0, 1), strict=True))
        if not all(np.isfinite(own).all() for own in rows.values()):
            raise SolverError("The spectrum is not finite. Check the materials' permittivities.")
        for at, wavelength in enumerate(wavelengths):
            self._answers[wavelength] = {p: own[at] for p, own in rows.items()}


def band(scene: Scene, settings: Settings) -> LayeredBand:
    """Search a scene that this method `suits` for the resonances that its light asks for."""
    section = cross_section(scene)
    kinds = list(problems(section, scene.light.polarizations)) if section.patterned else []
    ladder = zip(*(meshes(section, kind, settings) for kind in kinds), strict=False)
    fine, agreed = LayeredBand(scene, dict(zip(kinds, next(ladder, ()), strict=True))), not kinds
    with threadpool_limits(1, "blas"):  # The matrices are small, so more threads would only spin.
        for finer in ladder:
            coarse, fine = fine, LayeredBand(scene, dict(zip(kinds, finer, strict=True)))
            if agreed := _agree(coarse, fine, settings.settling_tolerance):
                break
        fine.converged = agreed and fine.sampled.settled
    return fine


def _agree(coarse: LayeredBand, fine: LayeredBand, tolerance: float) -> bool:
    """Whether two meshes give the same lines, and the same spectrum but for the lines' shifts."""
    light = fine.scene.light
    before, after = (each.response(light.wavelengths).scattering for each in (coarse, fine))
    for p in light.polarizations:
        poles, earlier = fine.poles(p), np.append(coarse.poles(p), 0)
        shift, decay = poles - earlier[abs(poles[:, None] - earlier).argmin(axis=1)], -poles.imag
        # A narrow line may move by more than its width, as long as its place and Q are right.
        moved = abs(shift.real) > tolerance * np.maximum(poles.real / 20, 10 * decay)
        flanks = (2 * decay * abs(shift) / abs(light.omega[:, None] - poles) ** 2).sum(axis=1)
        changed = after[p].distance(before[p]) > 2 * tolerance + 2 * flanks
        if moved.any() or changed.any() or (abs(shift.imag) > 10 * tolerance * decay).any():
            return False
    return True

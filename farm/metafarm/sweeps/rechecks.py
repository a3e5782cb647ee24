"""Solves a few wavelengths of an angle sweep again, in a way that does not repeat its faults.

A finer grid would keep the same boundaries, material fits and interpolation between oblique runs.
`Settings.recheck` changes all three, so a fault in any of them shows as a difference.
"""

import json
from dataclasses import dataclass, replace

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.common.storage import Folder
from metafarm.jobs.scenes import Scenes, Solved, Unsolved
from metafarm.response import Response
from metafarm.run.checks import Checked, check_scenes, describe_problem
from metafarm.scene import Scene
from metafarm.solvers import Solver
from metafarm.study import Study
from metafarm.study.outputs import AXES, POWERS, Output

# Normal light is solved by another route than oblique light, so it is rechecked at this angle.
TINY_DEGREES = 1e-3
ALLOWED = {"draft": 0.05, "standard": 0.02, "fine": 0.02}  # the largest change in any power
COMPARED = [Output(power, source) for source in AXES for power in POWERS]
Repeat = tuple[tuple[float, ...], tuple[int, ...]]  # a point, and the indices of its wavelengths


@dataclass(frozen=True)
class Recheck:
    """How far the repeat of one angle differs from the sweep.

    Attributes:
        wavelengths: Those that were solved again.
        differences: For each polarisation, the largest change in any power at each of them.
        problem: Why the repeat itself cannot be trusted, or an empty string.
    """

    wavelengths: list[float]
    differences: dict[str, Real]
    problem: str


@dataclass(frozen=True)
class Repeats(Scenes[Repeat]):
    """Points of a study, each at a few wavelengths of its own."""

    study: Study
    first: Repeat

    def scene(self, key: Repeat) -> Scene:
        scene = self.study.scene(np.array(key[0])).at_wavelengths(np.array(key[1]))
        return replace(scene, light=replace(scene.light, angle=scene.light.angle or TINY_DEGREES))

    def typical_scene(self) -> Scene:
        return self.scene(self.first)

    def read(self, key: Repeat, response: Response) -> Real:
        """Return whether the run converged, its energy error, and then the `COMPARED` powers."""
        powers = [output.read(response, self.study.light) for output in COMPARED]
        return np.hstack([response.converged, response.energy_error, *powers])

    def identity(self, key: Repeat) -> bytes:
        return json.dumps([self.study.physics(), key], sort_keys=True).encode()

    def run(self, solver: Solver, job: Repeat) -> list[Solved[Repeat] | Unsolved[Repeat]]:
        """Keep an unconverged repeat too: it is reported beside the sweep, and does not end it."""
        results = super().run(solver, job)
        return [replace(r, converged=True) if isinstance(r, Solved) else r for r in results]


def recheck(found: Checked, folder: Folder, address: str | None) -> list[Recheck]:
    """Solve each point of a sweep again, at the wavelengths where it looks most doubtful."""
    wavelengths = np.array(found.study.light.wavelengths)
    spectra = np.stack([found.outputs[output.name] for output in COMPARED], axis=1)
    samples = [suspects(wavelengths, own) for own in spectra]
    keys = [
        (tuple(p), tuple(s.tolist())) for p, s in zip(found.points.tolist(), samples, strict=True)
    ]
    spec = replace(
        found.solver, settings=found.solver.settings.model_copy(update={"recheck": True})
    )
    results = check_scenes(
        Repeats(found.study, keys[0]), keys, folder / "checks" / "repeats", spec, address
    )
    rechecks = []
    for first, at, (_, (converged, error, *again)) in zip(spectra, samples, results, strict=True):
        change = abs(np.reshape(again, (-1, len(at))) - first[:, at])
        largest = change.reshape(len(AXES), len(POWERS), -1).max(axis=1)
        problem = describe_problem("ok" if converged else "unconverged", error)
        rechecks.append(
            Recheck(wavelengths[at].tolist(), dict(zip(AXES, largest, strict=True)), problem)
        )
    return rechecks


def suspects(wavelengths: Real, spectra: Real) -> Integers:
    """Choose up to five samples of the [spectrum, wavelength] powers to solve again.

    They are the band's ends, which keep the grid as it was, its middle, and the two sides of the
    step that is least like its neighbours.
    """
    order = wavelengths.argsort()
    chosen = [0, len(order) // 2, len(order) - 1]
    if len(order) >= 4:
        # A third difference is small along a smooth curve, and largest when centred on a step.
        step = int(abs(np.diff(spectra[:, order], 3)).max(axis=0).argmax()) + 1
        chosen += [step, step + 1]
    return np.unique(order[chosen])

"""Solves a few wavelengths of an angle sweep again, in a way that does not repeat its faults.

A finer grid would keep the same boundaries, material fits and interpolation between oblique runs.
`Settings.recheck` changes all three, so a fault in any of them shows as a difference.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.common.storage import Folder
from metafarm.run.checks import check
from metafarm.solvers import SolverSpec
from metafarm.study import Study
from metafarm.study.outputs import POWERS

# Normal light is solved by another route than oblique light, so it is rechecked at this angle.
TINY_DEGREES = 1e-3
ALLOWED = {"draft": 0.05, "standard": 0.02, "fine": 0.02}  # in any power


@dataclass(frozen=True)
class Recheck:
    """
    Attributes:
        wavelengths: Those that were solved again.
        differences: For each polarisation, the largest change in any power at each of them.
        problem: Why the repeat itself cannot be trusted, or an empty sentence.
    """

    wavelengths: list[float]
    differences: dict[str, Real]
    problem: str


def in_light(study: Study, samples: Integers, **changes: Any) -> Study:
    """The study at only these of its wavelengths, and with other changes to its `light`."""
    light = study.spec.light.model_dump()
    key = "wavelengths" if light["wavelengths"] else "frequencies_ghz"
    return study.varied(light=light | {key: [light[key][at] for at in samples]} | changes)


def recheck(
    study: Study,
    point: Real,
    outputs: dict[str, Real],
    folder: Folder,
    spec: SolverSpec,
    address: str | None,
) -> Recheck:
    """Solve `point` again where its `outputs`, each of shape [wavelength], look most doubtful."""
    names = {s: [f"{power}_{s}" for power in POWERS] for s in study.light.polarizations}
    spectra = np.array([outputs[name] for own in names.values() for name in own])
    samples = suspects(np.array(study.light.wavelengths), spectra)
    fewer = in_light(study, samples, angle=study.light.angle or TINY_DEGREES)
    spec = replace(spec, settings=spec.settings.model_copy(update={"recheck": True}))
    again = check(fewer, point[None], folder, spec, address, f"recheck-{study.light.angle:g}")
    differences = {
        str(source): np.max([abs(again.outputs[n][0] - outputs[n][samples]) for n in own], axis=0)
        for source, own in names.items()
    }
    return Recheck(list(fewer.light.wavelengths), differences, again.problems[0])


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

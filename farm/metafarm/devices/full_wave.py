"""Simulates a whole layout at once."""

import json
import math
from contextlib import closing
from dataclasses import replace
from io import BytesIO

import numpy as np
import psutil
from scipy import fft

from metafarm.common.arrays import Complex, Real
from metafarm.common.errors import InputError, SolverError
from metafarm.common.storage import Folder
from metafarm.dataset.schema import digest
from metafarm.devices.layout import Layout
from metafarm.optics.propagation import Waves
from metafarm.run.simulate import choose_solver
from metafarm.scene.cell import Polarization
from metafarm.solvers import DEFAULT_SOLVER
from metafarm.solvers.settings import Accuracy

TOLERANCE = 0.02  # of the worst of many thousand samples; the mean one is far closer
SAMPLES_PER_WAVELENGTH = 2.5


def exit_wavelengths(layout: Layout, wavelengths: tuple[float, ...]) -> Real:
    """The wavelengths inside the medium that the light leaves into."""
    cell = layout.study.scene(layout.sites[0, 0]).lit_from_below()
    return np.array(wavelengths) / cell.above.index(2 * np.pi / np.array(wavelengths)).real


def exit_field(
    layout: Layout,
    wavelengths: tuple[float, ...],
    polarizations: tuple[Polarization, ...],
    folder: Folder,
    *,
    padding: float = 0.0,
    tolerance: float = TOLERANCE,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "draft",
) -> Complex:
    """The travelling light at the exit face, as [wavelength, input, (Ex, Ey), y, x].

    It covers the layout's sites with a whole number of samples each. The array repeats, with
    `padding` of empty space on every side. The result is kept in `folder`, and paid for once.
    """
    inside, pitch = exit_wavelengths(layout, wavelengths), layout.pitch
    split, empty = (
        math.ceil(SAMPLES_PER_WAVELENGTH * pitch.max() / inside.min()),
        math.ceil(padding / pitch.min()),
    )
    readout = inside.max() / 2
    spec = choose_solver(layout.study, solver, accuracy, None)
    spec = replace(spec, settings=spec.settings.model_copy(update={"tolerance": tolerance}))
    arrays = (np.array(a, float).tobytes() for a in (layout.sites, layout.turns, layout.present))
    key = [
        layout.study.physics(),
        wavelengths,
        polarizations,
        empty,
        solver,
        accuracy,
        spec.kind.revision,
    ]
    name = f"_full-wave-{digest(json.dumps(key).encode() + b''.join(arrays))}.npy"
    if folder.has(name):
        return np.load(BytesIO(folder.read(name)))

    scene = layout.scene(wavelengths, empty, split, readout)
    scene = replace(scene, light=replace(scene.light, polarizations=polarizations))
    needed, free = spec.estimate(scene).bytes, psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"Simulating the whole array needs about {needed / 1e9:.0f} GB, and "
            f"{free / 1e9:.0f} GB are free. Check a smaller one."
        )
    with closing(spec.build(psutil.cpu_count(logical=False) or 1)) as built:
        response = built.solve(scene)
    if not response.converged:
        raise SolverError("The fields did not settle. Raise solver.max_periods in the study.")
    fields = np.stack([response.scattering[p].field for p in polarizations], axis=1)
    for at, wavelength in enumerate(inside):
        waves = Waves(fields.shape[-2:], pitch / split, wavelength)
        # The solver has taken off the delay of the wave along the axis, and only that.
        back = waves.delay(-readout) * np.exp(2j * np.pi * readout / wavelength) / waves.averaging
        fields[at] = fft.ifft2(fft.fft2(fields[at]) * back)
    own = slice(split * empty, -split * empty or None)
    np.save(data := BytesIO(), result := fields[..., own, own].astype(np.complex64))
    folder.write(name, data.getvalue())
    return result

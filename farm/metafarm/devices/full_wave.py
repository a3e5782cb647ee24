"""Simulates a whole layout as one scene, with the coupling between all of its cells."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Real
from metafarm.common.storage import Folder
from metafarm.devices.layout import Layout
from metafarm.jobs.scenes import Scenes
from metafarm.optics.propagation import Waves
from metafarm.response import Response
from metafarm.run.checks import check_scenes
from metafarm.run.simulate import choose_solver
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers import AUTO, DEFAULT_SOLVER
from metafarm.solvers.choice import choose
from metafarm.solvers.settings import Accuracy

# A run has settled when no sample of the field moves by more than this. The worst of many thousand
# samples decides, so the typical one has settled far more closely.
TOLERANCE = 0.02
SAMPLES_PER_WAVELENGTH = 2.5  # of the exit field, along x and y


def exit_wavelengths(layout: Layout, wavelengths: tuple[float, ...]) -> Real:
    """Convert vacuum wavelengths to those inside the medium that the light leaves into."""
    cell = layout.study.scene(layout.sites[0, 0]).lit_from_below()
    return np.array(wavelengths) / cell.above.index(2 * np.pi / np.array(wavelengths)).real


@dataclass(frozen=True)
class WholeArray(Scenes[None]):
    """A layout as a single scene, from which the field at the exit face is read.

    Attributes:
        layout: The array. It repeats along x and y.
        wavelengths: Vacuum wavelengths, in the study's unit.
        polarizations: The incident polarisations.
        empty: The number of empty sites that are added on every side.
    """

    layout: Layout
    wavelengths: tuple[float, ...]
    polarizations: tuple[Polarization, ...]
    empty: int

    @cached_property
    def _inside(self) -> Real:
        return exit_wavelengths(self.layout, self.wavelengths)

    @property
    def _split(self) -> int:
        """Samples of the field across one site."""
        return math.ceil(SAMPLES_PER_WAVELENGTH * self.layout.pitch.max() / self._inside.min())

    @property
    def _readout(self) -> float:
        """The distance from the exit face at which the solver records the field."""
        return self._inside.max() / 2

    @cached_property
    def _scene(self) -> Scene:
        scene = self.layout.scene(self.wavelengths, self.empty, self._split, self._readout)
        return replace(scene, light=replace(scene.light, polarizations=self.polarizations))

    def scene(self, key: None) -> Scene:
        return self._scene

    def typical_scene(self) -> Scene:
        return self._scene

    def identity(self, key: None) -> bytes:
        layout = self.layout
        facts = [layout.study.physics(), self.wavelengths, self.polarizations, self.empty]
        arrays = [np.array(a, float) for a in (layout.sites, layout.turns, layout.present)]
        facts += [array.shape for array in arrays]
        return json.dumps(facts).encode() + b"".join(array.tobytes() for array in arrays)

    def read(self, key: None, response: Response) -> Complex:
        """Carry the recorded field back to the exit face, and cut the empty sites off."""
        split, readout = self._split, self._readout
        fields = np.stack([response.scattering[p].field for p in self.polarizations], axis=1)
        for at, wavelength in enumerate(self._inside):
            waves = Waves(fields.shape[-2:], self.layout.pitch / split, wavelength)
            # The solver has already removed the phase delay of a wave along the axis.
            back = waves.delay(-readout) * np.exp(2j * np.pi * readout / wavelength)
            fields[at] = fft.ifft2(fft.fft2(fields[at]) * back / waves.averaging)
        own = slice(split * self.empty, -split * self.empty or None)
        return fields[..., own, own].astype(np.complex64)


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
    address: str | None = None,
) -> Complex:
    """Simulate a whole layout, and return the propagating part of the field at its exit face.

    Args:
        layout: The array. It repeats along x and y.
        wavelengths: Vacuum wavelengths, in the study's unit.
        polarizations: The incident polarisations.
        folder: Where the result is kept, so that a second call need not simulate again.
        padding: Empty space to add on every side, in the study's unit.
        tolerance: The run has settled once no sample of the field moves by more than this.
        solver: The solver's name, or `auto` to choose between `rcwa` and `yee`.
        accuracy: `draft`, `standard` or `fine`.
        address: A Ray cluster, as HOST:PORT. By default the array is solved on this machine.

    Returns:
        E as [wavelength, input, (Ex, Ey), y, x], with a whole number of samples in each site.
    """
    array = WholeArray(layout, wavelengths, polarizations, math.ceil(padding / layout.pitch.min()))
    if solver == AUTO:  # the choice must suit the whole array, and not one of its cells
        solver = choose([array.typical_scene()], layout.study.settings()).name
    spec = choose_solver(layout.study, solver, accuracy, address)
    spec = replace(spec, settings=spec.settings.model_copy(update={"tolerance": tolerance}))
    ((_, field),) = check_scenes(array, [None], folder, spec, address)
    return field

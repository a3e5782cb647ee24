"""A hologram that shows one picture for each of some wavelengths, in a plane close to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.common.storage import Folder
from metafarm.devices.full_wave import exit_field
from metafarm.devices.lattice import Lattice
from metafarm.devices.layout import Layout
from metafarm.devices.library import wavelength_inside
from metafarm.devices.pictures import Picture, picture_grid
from metafarm.optics.images import likeness, read_target
from metafarm.optics.phase_retrieval import near_field_levels
from metafarm.optics.polarization import jones_element, jones_vector
from metafarm.optics.propagation import Beam
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study

PIXELS_PER_SITE = 4  # of the images that are compared and drawn
# The whole array has settled when no sample of its field moves by more than this. Coupled
# resonators ring for a hundred periods and more, so a tighter limit would cost hours.
TOLERANCE = 0.05
COMPARISONS = (
    ("designed", "exact"),
    ("designed", "target"),
    ("full-wave", "designed"),
    ("full-wave", "target"),
)


@dataclass(frozen=True)
class NearFieldHologram:
    """What is wanted of a square array on a rectangular lattice, and how its images are judged.

    Attributes:
        study: The study of one cell.
        images: Each picture's file or `text:`, by a label for its wavelength.
        wavelengths: Each picture's vacuum wavelength.
        leaving: The light that the pictures appear in: `x`, `y`, `left` or `right`.
        arriving: The incident light.
        size: The number of cells on each side.
        distance: From the array to the pictures.
    """

    study: Study
    images: Mapping[str, str | PathLike[str]]
    wavelengths: tuple[float, ...]
    leaving: str
    arriving: str
    size: int
    distance: float

    @cached_property
    def _pitch(self) -> Real:
        return Lattice.of(self.study).pitch

    @cached_property
    def _inside(self) -> list[float]:
        return [wavelength_inside(self.study, each) for each in self.wavelengths]

    @property
    def _direction(self) -> int:
        return 1 if self.study.light.side == "below" else -1

    def phases(self, levels: int) -> tuple[Real, Integers]:
        """Return the distinct cells' phases as [cell, wavelength], and each [y, x] site's cell."""
        each = [
            near_field_levels(read_target(image, self.size), self._pitch, w, self.distance, levels)
            for image, w in zip(self.images.values(), self._inside, strict=True)
        ]
        distinct, cells = np.unique(
            np.reshape(each, (len(each), -1)).T, axis=0, return_inverse=True
        )
        return 2 * np.pi / levels * distinct, cells.reshape(self.size, self.size)

    def amplitudes(self, matrices: Complex) -> Complex:
        """Return the element that makes the pictures, from [..., output, input] Jones matrices."""
        return jones_element(matrices, self.leaving, self.arriving, self._direction)

    def simulated(
        self, layout: Layout, folder: Folder, solver: str, accuracy: Accuracy, address: str | None
    ) -> Complex:
        """Simulate the whole array, and return the amplitude that leaves as [y, x, wavelength]."""
        whole = exit_field(
            layout,
            self.wavelengths,
            ("x", "y"),
            folder,
            tolerance=TOLERANCE,
            solver=solver,
            accuracy=accuracy,
            address=address,
        )
        return self.amplitudes(whole.transpose(3, 4, 0, 2, 1))

    def compared(self, fields: Mapping[str, Complex]) -> tuple[dict[str, dict[str, float]], bytes]:
        """Propagate named [y, x, wavelength] fields, and return their images' figures and a PNG."""
        pixels = PIXELS_PER_SITE * self.size
        x, y = ((np.arange(pixels) - (pixels - 1) / 2) * p / PIXELS_PER_SITE for p in self._pitch)
        figures: dict[str, dict[str, float]] = {}
        pictures: dict[str, Picture] = {}
        for at, (label, source) in enumerate(self.images.items()):
            shown = {"target": read_target(source, pixels)}
            shown |= {name: self._image(f[..., at], at, x, y) for name, f in fields.items()}
            figures |= {
                f"{label}: {name} against {reference}": likeness(shown[name], shown[reference])
                for name, reference in COMPARISONS
                if name in shown
            }
            pictures |= {f"{label}: {name}": (x, y, image) for name, image in shown.items()}
        unit = self.study.spec.unit
        return figures, picture_grid(pictures, (f"x ({unit})", f"y ({unit})"), 1 + len(fields))

    def _image(self, field: Complex, at: int, x: Real, y: Real) -> Real:
        if len(field) == self.size:  # each site radiates as 2 by 2 point sources
            field = field.repeat(2, 0).repeat(2, 1)
        vector = np.multiply.outer(jones_vector(self.leaving, self._direction), field)
        step = self._pitch * self.size / len(field)
        beam = Beam.from_aperture(vector, step, self._inside[at], self.distance)
        return (abs(beam.field(x, y, self.distance)[:2]) ** 2).sum(axis=0)

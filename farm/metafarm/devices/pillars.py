"""The steps of designing a periodic array of pillars that need no surrogate."""

import numpy as np
import pyarrow as pa
from scipy import fft

from metafarm.common.arrays import Real
from metafarm.common.storage import Content, Folder
from metafarm.dataset.schema import encode, parameter_columns
from metafarm.devices.full_wave import exit_field
from metafarm.devices.layout import Layout
from metafarm.devices.matching import evenly_spaced
from metafarm.devices.pictures import picture_grid
from metafarm.devices.spacing import reaches
from metafarm.optics.propagation import Waves
from metafarm.run.checks import check
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study

WINDOWS = 256  # of a design, that are offered to a campaign


def level_sizes(study: Study, sizes: Real, levels: int, folder: Folder, spec: SolverSpec) -> Real:
    """Simulate uniform arrays of some sizes, and return the best size for each phase level.

    Args:
        study: A macrocell of one site, whose only parameter is the size.
    """
    found = check(study, sizes[:, None], folder, spec, label="library").trusted()
    name = f"field_{study.light.polarizations[0] * 2}"
    return sizes[evenly_spaced((found[f"{name}_re"] + 1j * found[f"{name}_im"])[:, 0], levels)]


def widths(study: Study, sizes: Real) -> Real:
    """Return the extent of the pillar of each size, along the wider of x and y."""
    distinct, which = np.unique(sizes, return_inverse=True)
    return 2 * reaches(study, distinct[:, None])[:, [0, 90]].max(axis=1)[which].reshape(sizes.shape)


def smallest_gap(widths: Real, shifts: Real, pitch: Real) -> float:
    """Return the least gap between the pillars' bounding boxes, which the real gaps exceed.

    Args:
        widths: Each pillar's, as [y, x].
        shifts: Each pillar's (dx, dy), as [y, x, 2]. With another number of shifts their
            directions are unknown, and the worst is assumed.
        pitch: The distance between sites, as (x, y).
    """
    known = shifts.shape[-1] == 2
    half = widths / 2 + (0 if known else abs(shifts).max(axis=-1, initial=0))
    gaps = []
    for along, axis in enumerate((1, 0)):
        centre = shifts[..., along] if known else 0
        gaps.append(pitch[along] + np.roll(centre - half, -1, axis) - (centre + half))
    return float(np.min(gaps))


def simulated_orders(
    layout: Layout, waves: Waves, folder: Folder, solver: str, accuracy: Accuracy
) -> Real:
    """Simulate a periodic array under x light, and return the power in each of its `waves`."""
    band = layout.study.light.wavelengths
    field = exit_field(layout, band, ("x",), folder, solver=solver, accuracy=accuracy)[0, 0]
    rows, columns = (fft.fftfreq(n, 1 / n).round().astype(int) for n in waves.shape)
    return waves.powers(fft.fft2(field, norm="forward")[:, rows[:, None], columns])


def orders_picture(waves: Waves, powers: dict[str, Real]) -> bytes:
    """Draw the power in each diffraction order, for each of some titled results."""
    x, y = (fft.fftshift(sines).ravel() for sines in waves.sines)
    shown = {title: (x, y, fft.fftshift(values)) for title, values in powers.items()}
    decades = max(2.5, np.log10(len(x)) * 1.7)
    return picture_grid(shown, ("sin θx", "sin θy"), 2, decades=decades, shared=True)


def windows_table(study: Study, sites: Real, seed: int) -> Content:
    """Cut macrocells out of a design at random, as a table for `campaign --candidates`.

    Args:
        study: The macrocell's study.
        sites: The design, as [y, x, parameter].
    """
    assert study.spec.cell.array
    (nx, ny), size = study.spec.cell.array.shape, len(sites)
    corners = np.random.default_rng(seed).permutation(size**2)[:WINDOWS]
    y, x = (
        (corner[:, None] + np.arange(n)) % size
        for corner, n in zip(divmod(corners, size), (ny, nx), strict=True)
    )
    points = np.moveaxis(sites[y[:, :, None], x[:, None, :]], -1, 1).reshape(len(corners), -1)
    return encode(pa.table(parameter_columns(study.space, points)))

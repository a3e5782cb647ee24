"""`audit`: simulates some of a dataset's rows again, another way, and compares."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
from matplotlib.figure import Figure

from metafarm.common.arrays import Real
from metafarm.common.storage import Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import matrix, points_of
from metafarm.errors import InputError, SolverError
from metafarm.jobs.scenes import Unsolved
from metafarm.plots import BLUE, GREY, ORANGE, new_figure, save_png, spectral_axis
from metafarm.run.checks import solve_scenes
from metafarm.run.placement import Automatic
from metafarm.run.second_solution import FINER, StoredRows, row_key, sample_rows, settings_for_check
from metafarm.run.simulate import choose_solver
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import Accuracy


@dataclass(frozen=True)
class Audit:
    """Some of a dataset's rows, beside fresh runs of the same points.

    Attributes:
        solver: The solver of the fresh runs.
        accuracy: Their accuracy.
        ids: The rows' ids.
        stored: Each output as it is in the dataset, as [row, value].
        again: Each output from the fresh runs, as [row, value].
        unconverged: How many of the fresh runs did not converge.
    """

    solver: str
    accuracy: Accuracy
    ids: list[str]
    stored: dict[str, Real]
    again: dict[str, Real]
    unconverged: int

    def differences(self) -> dict[str, Real]:
        """Return the absolute difference in each output, as [row, value]."""
        return {name: abs(self.again[name] - values) for name, values in self.stored.items()}


def audit(
    dataset: Location,
    *,
    rows: int = 8,
    seed: int = 0,
    solver: str | None = None,
    accuracy: Accuracy | None = None,
    plot: str | PathLike[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> Audit:
    """Compare a random sample of a dataset's `ok` rows with fresh runs, at every wavelength.

    The fresh runs share as few approximations as possible with the stored ones. Time stepping, for
    instance, also removes the boundaries' echoes, fits the materials more closely and solves each
    oblique wavelength alone, since a finer grid would repeat those errors. The dataset is not
    changed.

    Args:
        dataset: The dataset's folder, s3://bucket/prefix or URL.
        rows: How many rows to simulate again.
        seed: The seed that chooses them.
        solver: The solver of the fresh runs. By default, the dataset's own.
        accuracy: Their accuracy: `draft`, `standard` or `fine`. By default one level finer than
            the dataset's, or the same as the dataset's if a solver is named.
        plot: A PNG file in which to draw the differences.
        workers: The most structures to simulate at once. By default, one for each core.
        address: A Ray cluster, as HOST:PORT. By default everything runs on this machine.

    Returns:
        The stored and the fresh outputs of those rows.
    """
    opened = open_dataset(dataset)
    study, own = opened.study, opened.header.solver
    accuracy = accuracy or (own.settings.accuracy if solver else FINER[own.settings.accuracy])
    name = choose_solver(study, solver or own.name, accuracy, address).name
    spec = SolverSpec(name, settings_for_check(own.settings, accuracy))
    if rows < 1:
        raise InputError(f"An audit needs at least 1 row, not {rows}.")
    if not len(table := sample_rows(opened, rows, seed)):
        raise InputError(f"{opened.folder} has no row with status ok to audit. Simulate some.")
    band = range(len(study.light.wavelengths))
    keys, fresh = [row_key(point, band) for point in points_of(study.space, table)], {}
    for run in solve_scenes(StoredRows(study, keys[0]), keys, spec, Automatic(address, workers)):
        if isinstance(run, Unsolved):
            raise SolverError(f"At {study.space.describe(np.array(run.key[0]))}: {run.message}")
        fresh[run.key] = run
    result = Audit(
        name,
        accuracy,
        table["id"].to_pylist(),
        {output: matrix(table[output]) for output in study.outputs},
        study.split(np.array([fresh[key].values for key in keys])),
        sum(not run.converged for run in fresh.values()),
    )
    if plot is not None:
        save_png(_figure(result, opened), plot)
    return result


def _figure(result: Audit, dataset: Dataset) -> Figure:
    """Draw the spectrum that differs most, and every row's difference in that column."""
    differences, own = result.differences(), dataset.header.solver
    name = max(differences, key=lambda output: differences[output].mean())
    row = differences[name].mean(axis=1).argmax()
    figure, (left, right) = new_figure(2)
    x, order = spectral_axis(left, dataset.study, name)
    marker = "." if len(x) < 20 else None
    for values, color, label in (
        (result.stored, BLUE, f"stored: {own.name}, {own.settings.accuracy}"),
        (result.again, ORANGE, f"again: {result.solver}, {result.accuracy}"),
    ):
        left.plot(x, values[name][row, order], color=color, marker=marker, label=label)
    left.set(ylabel=name, title="the row and column that differ most")
    left.legend(frameon=False)
    spectral_axis(right, dataset.study, name)
    right.plot(x, differences[name][:, order].T, color=GREY, marker=marker, linewidth=0.8)
    right.set(ylabel=f"|difference| in {name}", title=f"all {len(result.ids)} rows", ylim=0)
    return figure

"""`audit`: simulates some of a dataset's rows again, another way, and compares."""

from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
from metafarm.common.scratch import scratch_folder
from metafarm.common.storage import Folder, Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.schema import matrix, points_of
from metafarm.plots import BLUE, GREY, ORANGE, new_figure, save_png, spectral_axis
from metafarm.run.checks import check
from metafarm.run.placement import Automatic
from metafarm.run.simulate import choose_solver
from metafarm.solvers.settings import Accuracy

FINER: dict[Accuracy, Accuracy] = {"draft": "standard", "standard": "fine", "fine": "fine"}


@dataclass(frozen=True)
class Audit:
    """`stored` and `again` hold each output as [row, value], for the rows in `ids`."""

    solver: str
    accuracy: Accuracy
    ids: list[str]
    stored: dict[str, Real]
    again: dict[str, Real]
    unconverged: int

    def differences(self) -> dict[str, Real]:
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
    """Compare a random sample of the `ok` rows with fresh runs. The dataset is not changed.

    With neither `solver` nor `accuracy`, the fresh runs are one level finer. They always remove
    the boundaries' echoes, fit the materials more closely and solve each oblique wavelength alone,
    since a finer grid would repeat those errors.
    """
    opened = open_dataset(dataset)
    study, own = opened.study, opened.header.solver
    accuracy = accuracy or (own.settings.accuracy if solver else FINER[own.settings.accuracy])
    spec = choose_solver(study, solver or own.name, accuracy, address)
    spec = replace(spec, settings=spec.settings.model_copy(update={"recheck": True}))
    table = _sample(opened, rows, seed)
    points = points_of(study.space, table)
    with scratch_folder() as scratch:
        executor = Automatic(address, workers)
        again = check(study, points, Folder.at(scratch), spec, executor=executor)
    stored = {name: matrix(table[name]) for name in study.outputs}
    unconverged = sum(status != "ok" for status in again.statuses)
    result = Audit(spec.name, accuracy, table["id"].to_pylist(), stored, again.outputs, unconverged)
    if plot is not None:
        save_png(_figure(result, opened), plot)
    return result


def _sample(dataset: Dataset, rows: int, seed: int) -> pa.Table:
    """The rows with the lowest random keys, found without holding the whole dataset."""
    rng = np.random.default_rng(seed)
    kept, keys = dataset.header.table([]), np.empty(0)
    for shard in dataset.tables():
        shard = shard.filter(pc.equal(shard["status"], "ok")).cast(kept.schema)
        keys = np.append(keys, rng.random(len(shard)))
        lowest = np.argsort(keys)[:rows]
        kept, keys = pa.concat_tables([kept, shard]).take(lowest), keys[lowest]
    if not len(kept):
        raise InputError(f"{dataset.folder} has no row with status ok to audit. Simulate some.")
    return kept


def _figure(result: Audit, dataset: Dataset) -> Figure:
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

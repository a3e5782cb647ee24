"""The rows that a model learns from. Their spectra stay on disk until they are needed."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from os import PathLike
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.common.storage import Folder, Location
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.remote import Served
from metafarm.dataset.schema import Header, differences, digest, matrix, points_of
from metafarm.dataset.writer import mixing_note
from metafarm.errors import DatasetError
from metafarm.formats.measured_error import MeasuredError
from metafarm.study import Study
from metafarm.study.copy_checks import holds_at
from metafarm.study.sampling import find_rows
from metafarm.study.symmetric_copies import Twin, find_twins

ROUNDING = 1e-6  # the rounding error of imported values, which are stored in single precision
COMPARED_VALUES = 1 << 24  # the most values in memory while two datasets are compared

Rows = tuple[Real, Real]  # points of shape (rows, parameters), and their outputs end to end
Datasets = Location | Sequence[Location]


@dataclass(frozen=True)
class Shard:
    """One Parquet file of a dataset."""

    dataset: Dataset
    name: str

    def read(self, columns: list[str], places: Integers) -> Real:
        """Return some columns of the rows at `places`, end to end, as (rows, values)."""
        table = self.dataset.read_shard(self.name, columns).take(places)
        return np.hstack([matrix(table[name]) for name in columns])


Reader = Callable[[Shard, list[str], Integers], Real]  # has the signature of `Shard.read`


@dataclass(frozen=True)
class Examples:
    """Rows from one or more datasets of a study: their points, and where to find their outputs.

    Attributes:
        header: The rows' study, solver and accuracy.
        points: The parameter values, shape (rows, parameters).
        origins: Shape (rows, 3). Each row has the index of its shard, its place in that shard, and
            −1. A symmetric copy has the place of its original, and its symmetry's index in `twins`
            instead of −1.
        shards: The files that hold the outputs.
        sources: Each dataset's name and snapshot, for a model's provenance.
        twins: The study's symmetries.
    """

    header: Header
    points: Real
    origins: Integers
    shards: Sequence[Shard]
    sources: list[dict[str, Any]]
    twins: Sequence[Twin]

    def measured_error(self) -> dict[str, Any] | None:
        """Return the `MeasuredError.summary` of the least accurate dataset that has one."""
        folders = {shard.dataset.folder for shard in self.shards}
        found = [error.summary() for error in map(MeasuredError.load, folders) if error]
        return max(filter(None, found), key=lambda summary: summary["mse"], default=None)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def study(self) -> Study:
        return self.header.study

    def take(self, rows: Integers | Flags | slice) -> Self:
        """Return the rows that an array of indexes, a mask or a slice selects."""
        return replace(self, points=self.points[rows], origins=self.origins[rows])

    @cached_property
    def values(self) -> Real:
        """The rows' outputs, end to end in the study's order, as (rows, values)."""
        return self.read(Shard.read)

    def read(self, reader: Reader) -> Real:
        """Read `values` through `reader`. Only the shards that hold these rows are fetched."""
        study, (shards, places, twin_of) = self.study, self.origins.T
        values = np.empty((len(self), study.output_count), np.float32)
        order = np.argsort(shards, kind="stable")
        numbers, starts = np.unique(shards[order], return_index=True)
        for number, rows in zip(numbers, np.split(order, starts[1:]), strict=False):
            values[rows] = reader(self.shards[number], list(study.outputs), places[rows])
        for at, twin in enumerate(self.twins):
            copies = twin.outputs(study.split(values[twin_of == at]))
            values[twin_of == at] = np.hstack(list(copies.values()))
        return values

    def keeping(self, outputs: Sequence[str] | None) -> Self:
        """Return the same rows with only these output columns. None keeps them all."""
        study = self.study.keeping(outputs)
        if study is self.study:
            return self
        return replace(self, header=replace(self.header, study=study), twins=find_twins(study))

    def with_twins(self) -> Self:
        """Add each row's symmetric copies, where the symmetry holds and the copy is new."""
        points, origins = self.points, self.origins
        for at, twin in enumerate(self.twins):
            image = twin.apply(self.study, self.points)
            new = find_rows(image, points) < 0
            new[new] = holds_at(self.study, twin, self.points[new])
            copies = np.column_stack([self.origins[new, :2], np.full(new.sum(), at)])
            points, origins = np.vstack([points, image[new]]), np.vstack([origins, copies])
        return replace(self, points=points, origins=origins)

    @property
    def fingerprint(self) -> str:
        """A hash of the shards that hold these rows. It changes if their spectra do."""
        names = (self.shards[at].name for at in np.unique(self.origins[:, 0]))
        return digest(" ".join(sorted(name.rpartition("-")[2] for name in names)).encode())

    @cached_property
    def structure_keys(self) -> Integers:
        """A pseudo-random key for each row, which its symmetric copies share."""
        return structure_keys(self.study, self.twins, self.points)

    def split(
        self, count: int, *, from_end: bool = False, spared: Flags | None = None
    ) -> tuple[Self, Self]:
        """Hold `count` structures out, and return the remaining rows and the held-out rows.

        The structures with the lowest keys are held out, or with `from_end` those with the highest.
        So symmetric copies stay together, and a structure stays on its side as a dataset grows.
        Rows that are marked in `spared` are held out only if there are too few others.
        """
        keys, first = np.unique(self.structure_keys, return_index=True)
        keys = keys if spared is None else keys[np.argsort(spared[first], kind="stable")]
        held = np.isin(self.structure_keys, (keys[::-1] if from_end else keys)[:count])
        return self.take(~held), self.take(held)

    @property
    def structures(self) -> int:
        """The number of distinct structures. Symmetric copies count as one."""
        return len(np.unique(self.structure_keys))


def structure_keys(study: Study, twins: Sequence[Twin], points: Real) -> Integers:
    """Return a pseudo-random 64-bit key for each point, which its symmetric copies share."""
    import pandas as pd

    images = [study.space.rounded(points), *(twin.apply(study, points) for twin in twins)]
    keys = [pd.util.hash_pandas_object(pd.DataFrame(image), index=False) for image in images]
    # The smallest of many keys tends to be low, so it is hashed again to make it uniform.
    return pd.util.hash_array(np.min(keys, axis=0))


@cache  # a campaign reads its datasets in every round
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)


def load_examples(datasets: Sequence[Dataset], *, unconverged: bool = False) -> Examples:
    """Join the converged rows of datasets that have one study, solver and accuracy.

    A structure that two datasets hold counts once, and is refused if their spectra differ. With
    `unconverged`, rows whose simulation did not converge are kept too.
    """
    first = datasets[0]
    for other in datasets[1:]:
        for found in differences(first.header.identity(), other.header.identity()):
            raise DatasetError(
                f"{other.folder} cannot be trained on together with {first.folder}: {found}. "
                "Train a model for each."
            )
    study = first.study
    indexes = [
        _index(dataset, ["id", "status", "solver", *study.spec.parameters]) for dataset in datasets
    ]
    for dataset, (index, _) in zip(datasets, indexes, strict=True):
        if note := mixing_note(dataset, index):
            _warn_once(note)
    table = pa.concat_tables(table for table, _ in indexes)
    counts = np.array([count for _, counts in indexes for count in counts], int)
    settled = pc.equal(table["status"], "ok").to_numpy()
    rows = np.flatnonzero(settled | unconverged)
    # Sorting by id makes the model independent of the order in which the workers finished.
    rows = rows[np.lexsort([table["id"].take(rows).to_numpy().astype(str), ~settled[rows]])]
    shard = counts.cumsum().searchsorted(rows, "right")
    places = rows - (counts.cumsum() - counts)[shard]
    joined = Examples(
        first.header,
        points_of(study.space, table.take(rows)),
        np.column_stack([shard, places, np.full(len(rows), -1)]),
        [Shard(dataset, name) for dataset in datasets for name in dataset.shards],
        [*map(_source, datasets)],
        find_twins(study),
    )
    earliest = find_rows(joined.points, joined.points)
    repeated = earliest != np.arange(len(joined))
    compared = repeated & settled[rows]
    _require_agreement(joined.take(earliest[compared]), joined.take(compared))
    return joined.take(~repeated)


def _require_agreement(ones: Examples, others: Examples) -> None:
    """Refuse pairs of rows that have the same point but, beyond numerical noise, other values."""
    solver = ones.header.solver
    allowed = ROUNDING if solver.name == "imported" else solver.settings.energy_tolerance
    names = np.array([shard.name for shard in ones.shards], str)
    # A shard's name contains its hash, so rows in two copies of one shard need not be read.
    (shard, place, _), (other_shard, other_place, _) = ones.origins.T, others.origins.T
    pairs = np.flatnonzero((names[shard] != names[other_shard]) | (place != other_place))
    pairs = pairs[np.lexsort([other_shard[pairs], shard[pairs]])]
    step = max(1, COMPARED_VALUES // ones.study.output_count)
    for part in (pairs[start : start + step] for start in range(0, len(pairs), step)):
        gaps = abs(ones.take(part).values - others.take(part).values).max(axis=1)
        if gaps.max() > allowed:
            at = part[gaps.argmax()]
            one, other = (ones.shards[n[at]].dataset.folder for n in (shard, other_shard))
            raise DatasetError(
                f"{one} and {other} give different spectra for the same structure "
                f"({ones.study.space.describe(ones.points[at])}): they differ by "
                f"{gaps.max():.3g}. One model cannot learn both, so train a model for each."
            )


def _index(dataset: Dataset, columns: list[str]) -> tuple[pa.Table, list[int]]:
    """Return some columns of every row, and the number of rows in each shard."""
    if isinstance(dataset.folder, Served):
        return dataset.skim(columns), [dataset.folder.row_counts[name] for name in dataset.shards]
    empty = dataset.header.table([]).select(columns)
    tables = [table.cast(empty.schema) for table in dataset.tables(columns)]
    return pa.concat_tables([empty, *tables]), [*map(len, tables)]


def _source(dataset: Dataset) -> dict[str, Any]:
    """Describe a dataset for a model's provenance."""
    uri = dataset.folder.uri
    source = {"name": uri.rpartition("/")[2], "snapshot": dataset.snapshot}
    if isinstance(dataset.folder, Served):
        source |= {"name": unquote(source["name"]), "url": uri}
    return source


def open_examples(datasets: Datasets, *, unconverged: bool = False) -> Examples:
    """Open datasets by their folders or URLs, and join them as `load_examples` does."""
    places = [datasets] if isinstance(datasets, str | PathLike | Folder) else datasets
    return load_examples([open_dataset(place) for place in places], unconverged=unconverged)

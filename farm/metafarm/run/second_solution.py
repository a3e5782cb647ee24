"""Solves stored rows again. `audit` and the measurement of a dataset's error both do this."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metafarm.common.arrays import Real
from metafarm.dataset import Dataset
from metafarm.jobs.scenes import Scenes
from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.solvers.settings import Accuracy, Settings
from metafarm.study import Study

FINER: dict[Accuracy, Accuracy] = {"draft": "standard", "standard": "fine", "fine": "fine"}
STEP_RATIO = 0.6  # between the grid steps of one accuracy and of the one before it
RowKey = tuple[tuple[float, ...], tuple[int, ...]]  # a point, and the indices of some wavelengths


@dataclass(frozen=True)
class StoredRows(Scenes[RowKey]):
    """Points of a study, each at some of its wavelengths. `first` stands for them in estimates."""

    study: Study
    first: RowKey

    def scene(self, key: RowKey) -> Scene:
        return spectrum_scene(self.study, np.array(key[0])).at_wavelengths(np.array(key[1]))

    def typical_scene(self) -> Scene:
        return self.scene(self.first)

    def identity(self, key: RowKey) -> bytes:
        return json.dumps([self.study.physics(), key], sort_keys=True).encode()

    def read(self, key: RowKey, response: Response) -> Real:
        """Return the study's outputs, end to end."""
        outputs = self.study.outputs.values()
        return np.hstack([output.read(response, self.study.light) for output in outputs])

    def split(self, key: RowKey, values: Real) -> dict[str, Real]:
        """Undo the joining in `read`, and return each output as [wavelength, site]."""
        study, band = self.study, len(self.study.light.wavelengths)
        sizes = [study.output_size(name) // band * len(key[1]) for name in study.outputs]
        parts = np.split(values, np.cumsum(sizes)[:-1])
        return {n: p.reshape(len(key[1]), -1) for n, p in zip(study.outputs, parts, strict=True)}


def spectrum_scene(study: Study, point: Real) -> Scene:
    """Return a point's scene without any search for resonances, which needs the whole band."""
    scene = study.scene(point)
    return replace(scene, light=replace(scene.light, resonances=None))


def row_key(point: Real, wavelengths: Sequence[int]) -> RowKey:
    """Name a point at the wavelengths that have these indices."""
    return tuple(point.tolist()), tuple(map(int, wavelengths))


def settings_for_check(own: Settings, accuracy: Accuracy) -> Settings:
    """Return settings at `accuracy` that share as few approximations as possible with `own`.

    A grid step or a number of terms that the study fixes would hide the change of accuracy, so it
    is scaled along with it.
    """
    levels = list(FINER)
    ratio = STEP_RATIO ** (levels.index(accuracy) - levels.index(own.accuracy))
    scaled = {
        "step": own.step and own.step * ratio,
        "terms": own.terms and round(own.terms / ratio),
    }
    return own.model_copy(update={"accuracy": accuracy, "recheck": True} | scaled)


def sample_rows(dataset: Dataset, count: int, seed: int, without: Collection[str] = ()) -> pa.Table:
    """Draw rows with status `ok` at random, and none whose id is in `without`.

    Each row gets a random key and the lowest keys are kept, so one shard is in memory at a time.
    """
    rng, left_out = np.random.default_rng(seed), pa.array(list(without), pa.string())
    kept, keys = dataset.header.table([]), np.empty(0)
    for shard in dataset.tables():
        usable = pc.and_not(pc.equal(shard["status"], "ok"), pc.is_in(shard["id"], left_out))
        shard = shard.filter(usable).cast(kept.schema)
        keys = np.append(keys, rng.random(len(shard)))
        lowest = np.argsort(keys)[:count]
        kept, keys = pa.concat_tables([kept, shard]).take(lowest), keys[lowest]
    return kept

"""Deals the rows to the workers, a batch at a time.

A dataset that does not fit in memory is cut into blocks of whole shards, and an epoch goes through
them one by one. Of a block, each worker holds a run of shards, on its own device. Every worker
works out the same batch and takes the rows that it holds, so their number does not matter.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from metafarm.common.arrays import Integers, Real
from metafarm.common.errors import MetafarmError
from metafarm_training.data.examples import Examples, Rows
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.networks import Network


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    targets: Tensor
    size: int  # over all workers


class Batches:
    def __init__(
        self, examples: Examples, training: int, memory: float, worker: TrainingProcess, seed: int
    ) -> None:
        """The first `training` rows are trained on. The rest are only there to be `pooled`."""
        self._examples, self._training, self._worker, self._seed = examples, training, worker, seed
        shards = examples.origins[:, 0]
        counts = np.bincount(shards)
        # Shards are shuffled into blocks, as neighbouring ones may cover one corner of a grid.
        order = np.random.default_rng(seed).permutation(len(counts))
        most = max(1, int(memory / (4 * examples.study.output_count)))
        block_of = ((counts[order].cumsum() - counts[order]) // most)[np.argsort(order)][shards]
        self._blocks = [np.flatnonzero(block_of == block) for block in np.unique(block_of)]
        self._read_last: tuple[int, Real] | None = None
        self._encoded: tuple[int, Integers, Tensor, Tensor] | None = None
        self._epoch = lru_cache(1)(self._shuffle)

    def _mine(self, block: int) -> Integers:
        rows, worker = self._blocks[block], self._worker
        by_shard = rows[np.lexsort(self._examples.origins[rows, :2].T[::-1])]
        return np.array_split(by_shard, worker.count)[worker.rank]

    def _read(self, block: int) -> Real:
        if self._read_last is None or self._read_last[0] != block:
            self._read_last, refusal = None, None
            try:
                self._read_last = (
                    block,
                    self._examples.take(self._mine(block)).read(self._worker.read),
                )
            except MetafarmError as error:
                refusal = error
            # All stop together, or the others would wait for the one that could not fetch its rows.
            for first in filter(None, self._worker.gather(refusal)):
                raise first
        assert self._read_last
        return self._read_last[1]

    def pooled(self, wanted: Integers) -> Rows:
        """Give every worker these rows, whichever holds them. They must ascend."""
        found = []
        for block in range(len(self._blocks)):
            kept = np.isin(mine := self._mine(block), wanted)
            found.append((mine[kept], self._read(block)[kept]))
        rows, values = zip(*(p for parts in self._worker.gather(found) for p in parts), strict=True)
        return self._examples.points[wanted], np.vstack(values)[np.argsort(np.concatenate(rows))]

    def steps_per_epoch(self, size: int) -> int:
        return len(self._epoch(size, 0, 0))

    def _shuffle(self, size: int, stage: int, epoch: int) -> list[tuple[int, Integers]]:
        random = np.random.default_rng([self._seed, stage, epoch])
        batches = []
        for block in random.permutation(len(self._blocks)).tolist():
            rows = random.permutation(self._blocks[block][self._blocks[block] < self._training])
            parts = np.array_split(rows, -(-len(rows) // size)) if len(rows) else []
            batches += [(block, part) for part in parts]
        return batches

    def take(self, network: Network, size: int, stage: int, epoch: int, step: int) -> Batch:
        block, rows = self._epoch(size, stage, epoch)[step]
        if self._encoded is None or self._encoded[0] != block:
            self._encoded = None
            mine, place = self._mine(block), np.full(len(self._examples), -1)
            place[mine] = np.arange(len(mine))
            held = (self._examples.points[mine], self._read(block))
            self._encoded = block, place, *encode(network, held, self._worker.device)
            self._read_last = None
        _, place, inputs, targets = self._encoded
        held_rows = torch.from_numpy(place[rows][place[rows] >= 0])
        held_rows = held_rows.to(inputs.device, non_blocking=True)
        return Batch(inputs[held_rows], targets[held_rows], len(rows))


def tensors(rows: Rows, device: torch.device) -> tuple[Tensor, Tensor]:
    points, values = (torch.as_tensor(a, dtype=torch.float32, device=device) for a in rows)
    return points, values


@torch.no_grad()
def encode(network: Network, rows: Rows, device: torch.device) -> tuple[Tensor, Tensor]:
    return network.encode(*tensors(rows, device))

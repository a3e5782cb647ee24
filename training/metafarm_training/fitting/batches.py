"""Divides the training rows into batches, and each batch among the workers.

A dataset that does not fit in memory is cut into blocks of whole shards, and an epoch goes through
the blocks one by one. Each worker holds a part of the current block on its own device. All workers
draw the same batch, and each takes those of its rows that it holds. So the result does not depend
on the number of workers.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from metafarm.common.arrays import Integers, Real
from metafarm.errors import MetafarmError
from metafarm_training.data.examples import Examples, Rows
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.networks import Network


@dataclass(frozen=True)
class Batch:
    """The rows of one training step that this worker holds, as the network encodes them."""

    inputs: Tensor
    targets: Tensor
    size: int  # the number of rows in the whole batch, over all workers


class Batches:
    """One worker's source of batches."""

    def __init__(
        self, examples: Examples, training: int, memory: float, worker: TrainingProcess, seed: int
    ) -> None:
        """Cut the rows into blocks of at most about `memory` bytes.

        Only the first `training` rows go into batches. The others can be fetched with `pooled`.
        """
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
        """Return the rows of a block that this worker holds."""
        rows, worker = self._blocks[block], self._worker
        by_shard = rows[np.lexsort(self._examples.origins[rows, :2].T[::-1])]
        return np.array_split(by_shard, worker.count)[worker.rank]

    def _read(self, block: int) -> Real:
        """Read the outputs of this worker's part of a block. The last block read is kept."""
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
        """Give every worker the rows with these ascending indexes, whichever worker holds them."""
        found = []
        for block in range(len(self._blocks)):
            kept = np.isin(mine := self._mine(block), wanted)
            found.append((mine[kept], self._read(block)[kept]))
        rows, values = zip(*(p for parts in self._worker.gather(found) for p in parts), strict=True)
        return self._examples.points[wanted], np.vstack(values)[np.argsort(np.concatenate(rows))]

    def steps_per_epoch(self, size: int) -> int:
        return len(self._epoch(size, 0, 0))

    def _shuffle(self, size: int, stage: int, epoch: int) -> list[tuple[int, Integers]]:
        """Return an epoch's batches, each as its block and its rows."""
        random = np.random.default_rng([self._seed, stage, epoch])
        batches = []
        for block in random.permutation(len(self._blocks)).tolist():
            rows = random.permutation(self._blocks[block][self._blocks[block] < self._training])
            parts = np.array_split(rows, -(-len(rows) // size)) if len(rows) else []
            batches += [(block, part) for part in parts]
        return batches

    def take(self, network: Network, size: int, stage: int, epoch: int, step: int) -> Batch:
        """Return this worker's part of the batch for one step of an epoch."""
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
    """Turn rows into the network's inputs and training targets, on the device."""
    return network.encode(*tensors(rows, device))

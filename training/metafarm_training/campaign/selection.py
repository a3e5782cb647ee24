"""Ways to pick a batch from a pool, given how unsure the model is at each point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from metafarm.common.arrays import Integers, Real

MOST_KNOWN = 2000  # rows that the variance is conditioned on


@dataclass(frozen=True)
class Pool:
    """
    Attributes:
        images: [copy, point, parameter] in the unit cube. The first copy is the pool itself.
        known: The same for the points that have been tried, or are about to be.
        capped: The doubt, held down so that one sharp resonance does not take the whole batch.
        share: How much of the space each point stands for.
        cost: Relative to that of a typical run.
    """

    images: Real
    known: Real
    doubt: Real
    capped: Real
    share: Real
    cost: Real

    def nearest(self) -> tuple[Real, Real]:
        """Each point's distance from the nearest known one, and which that is."""
        distance, at = KDTree(np.concatenate(self.known)).query(self.images[0])
        return distance, at % self.known.shape[1]

    def distance_from(self, at: int) -> Real:
        return cdist(self.images[:, at], self.images[0]).min(axis=0)


def thinned(doubt: Real, most: int) -> tuple[Integers, Real]:
    """Up to `most` points, denser where the doubt is, and how many each stands for."""
    chance = np.minimum(1, doubt * most / doubt.sum()) if len(doubt) > most else np.ones(len(doubt))
    kept = np.flatnonzero(np.random.default_rng(0).random(len(doubt)) < chance)[:most]
    return kept, 1 / chance[kept]


def top(pool: Pool, count: int) -> list[int]:
    """The most doubtful points. They huddle together, so this is only a baseline."""
    return np.argsort(-pool.doubt / pool.cost)[:count].tolist()


def lcmd(pool: Pool, count: int) -> list[int]:
    """Largest cluster, maximum distance (Holzmüller et al.). Doubt stretches the distances."""
    (distance, cluster), weight = pool.nearest(), pool.capped / pool.cost
    picked: list[int] = []
    while len(picked) < count and distance.any():
        size = weight * distance**2
        picked.append(
            int(np.argmax(size * (cluster == np.bincount(cluster, size * pool.share).argmax())))
        )
        new = pool.distance_from(picked[-1])
        cluster = np.where(new < distance, pool.known.shape[1] + len(picked), cluster)
        distance = np.minimum(distance, new)
    return picked


def variance(pool: Pool, count: int) -> list[int]:
    """Each pick removes the most variance from the whole pool, under a Gaussian process.

    The process is symmetric as the study is, reaches a few gaps between known points, and is scaled
    by the model's doubt.
    """
    distance, _ = pool.nearest()
    reach = 3 * np.median(distance) + 1e-9
    known = pool.known[:, np.argsort(cdist(pool.known[0], pool.images[0]).min(axis=1))[:MOST_KNOWN]]

    def kernel(images: Real, points: Real, kind: type = np.float64) -> Real:
        scaled = (cdist(image / reach, points / reach).astype(kind, copy=False) for image in images)
        return sum((1 + r) * np.exp(-r) for r in scaled)  # type: ignore[return-value]

    root = cholesky(kernel(known, known[0]) + 1e-4 * np.eye(known.shape[1]), lower=True)
    explained = solve_triangular(root, kernel(known, pool.images[0]), lower=True)
    explained = explained.astype(np.float32)  # only the factorisation needs more digits
    covariance = kernel(pool.images, pool.images[0], np.float32) - explained.T @ explained
    weight = (
        pool.share * pool.capped**2 / (covariance.diagonal() + 0.1 * covariance.diagonal().mean())
    )
    picked: list[int] = []
    weight = weight.astype(np.float32)
    removed = weight @ covariance**2
    for _ in range(min(count, len(weight))):
        own = covariance.diagonal().clip(0) + 1e-4
        gain = removed / own / pool.cost
        gain[picked] = -np.inf
        picked.append(int(gain.argmax()))
        step = covariance[picked[-1]] / np.sqrt(own[picked[-1]])
        removed += step * (step * (weight @ step**2) - 2 * (weight * step) @ covariance)
        covariance -= np.outer(step, step)
    return picked


METHODS: dict[str, Callable[[Pool, int], list[int]]] = {
    "variance": variance,
    "lcmd": lcmd,
    "top": top,
}

"""Methods that select a batch from a pool of candidate points, by the model's uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from metafarm.common.arrays import Integers, Real

MAX_KNOWN_POINTS = 2000  # the Gaussian process is conditioned on at most this many


@dataclass(frozen=True)
class Pool:
    """Candidate points, and what the selection methods need to know about each.

    Attributes:
        images: The candidates and their symmetric copies in the unit cube, shape (copies, points,
            parameters). The first copy is the candidates themselves.
        known: The same for the points that have been simulated, or are about to be.
        disagreement: How far the ensemble's members disagree at each candidate.
        capped: The disagreement with its highest values clipped, so that one sharp resonance does
            not take the whole batch.
        share: How much of the parameter space each candidate represents.
        cost: Each candidate's expected simulation time, over that of a typical structure.
    """

    images: Real
    known: Real
    disagreement: Real
    capped: Real
    share: Real
    cost: Real

    def nearest(self) -> tuple[Real, Real]:
        """Return each candidate's distance from the nearest known point, and that one's index."""
        distance, at = KDTree(np.concatenate(self.known)).query(self.images[0])
        return distance, at % self.known.shape[1]

    def distance_from(self, at: int) -> Real:
        """Return each candidate's distance from the nearest copy of candidate `at`."""
        return cdist(self.images[:, at], self.images[0]).min(axis=0)


def thinned(disagreement: Real, most: int) -> tuple[Integers, Real]:
    """Keep at most `most` candidates, with a chance in proportion to their disagreement.

    Returns the indexes of those kept, and how many of the original candidates each represents.
    """
    chance = (
        np.minimum(1, disagreement * most / disagreement.sum())
        if len(disagreement) > most
        else np.ones(len(disagreement))
    )
    kept = np.flatnonzero(np.random.default_rng(0).random(len(disagreement)) < chance)[:most]
    return kept, 1 / chance[kept]


def top(pool: Pool, count: int) -> list[int]:
    """Select the most uncertain points. They cluster together, so this is only a baseline."""
    return np.argsort(-pool.disagreement / pool.cost)[:count].tolist()


def lcmd(pool: Pool, count: int) -> list[int]:
    """Select by "largest cluster, maximum distance" (Holzmüller et al.).

    Each candidate belongs to the cluster of its nearest known point. The next pick is the farthest
    member of the largest cluster, with distances weighted by the disagreement.
    """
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
    """Select, one by one, the points that most reduce the variance over the whole pool.

    The variance is that of a Gaussian process with a Matérn kernel. The process has the study's
    symmetries, its length scale is a few times the spacing of the known points, and its amplitude
    follows the model's disagreement.
    """
    distance, _ = pool.nearest()
    reach = 3 * np.median(distance) + 1e-9
    known = pool.known[
        :, np.argsort(cdist(pool.known[0], pool.images[0]).min(axis=1))[:MAX_KNOWN_POINTS]
    ]

    def kernel(images: Real, points: Real, kind: type = np.float64) -> Real:
        scaled = (cdist(image / reach, points / reach).astype(kind, copy=False) for image in images)
        return sum((1 + r) * np.exp(-r) for r in scaled)  # type: ignore[return-value]

    root = cholesky(kernel(known, known[0]) + 1e-4 * np.eye(known.shape[1]), lower=True)
    explained = solve_triangular(root, kernel(known, pool.images[0]), lower=True)
    explained = explained.astype(np.float32)  # only the factorisation needs float64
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

"""The search for a vote's weights, on out-of-fold predictions."""

import numpy as np
from numba import njit

MAX_VECTORS = 200_000


def weight_grid(members: int) -> np.ndarray:
    """Every vector in {0, 0.1, …, 1}^members but the zero one. Past five members the steps grow, to keep it finite."""
    levels = max(min(int(MAX_VECTORS ** (1 / members)), 11), 2)
    if levels**members > MAX_VECTORS:
        return np.random.default_rng(0).integers(1, 11, (MAX_VECTORS, members)).astype(np.float32) / 10
    return (np.indices((levels,) * members).reshape(members, -1).T[1:] / (levels - 1)).astype(np.float32)


def weighted_vote(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(rows, members, classes) → (rows, classes)."""
    return np.einsum("rmc,m->rc", probabilities, weights / weights.sum())


def count_hits(grid: np.ndarray, probabilities: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """(vectors, folds, classes): the rows that each vector's vote gets right. A tie is wrong."""
    classes = probabilities.shape[2]
    true = np.take_along_axis(probabilities, labels[:, None, None], axis=2)
    rivals = (labels[:, None] + np.arange(1, classes)) % classes
    margins = (true - np.take_along_axis(probabilities, rivals[:, None, :], axis=2)).transpose(0, 2, 1)
    hits = np.zeros(((folds.max() + 1) * classes, len(grid)), np.int32)
    weights, margins = np.ascontiguousarray(grid.T, np.float32), np.ascontiguousarray(margins, np.float32)
    _count(weights, margins, folds * classes + labels, hits)
    return hits.T.reshape(len(grid), -1, classes)


@njit(cache=True, nogil=True)
def _count(weights: np.ndarray, margins: np.ndarray, cells: np.ndarray, hits: np.ndarray) -> None:
    vectors = weights.shape[1]
    lead, wins = np.empty(vectors, np.float32), np.empty(vectors, np.int32)
    for row in range(len(margins)):
        wins[:] = 1
        for margin in margins[row]:
            if margin.min() > 0:  # Every member beats this rival, so every vector does.
                continue
            lead[:] = 0
            for member in range(len(margin)):
                gap, weight = margin[member], weights[member]
                for vector in range(vectors):
                    lead[vector] += gap * weight[vector]
            for vector in range(vectors):
                wins[vector] &= lead[vector] > 0
        cell = hits[cells[row]]
        for vector in range(vectors):
            cell[vector] += wins[vector]


def mean_recall(hits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A score a vector, from the `hits` of the folds whose rows have these `labels`."""
    totals = np.bincount(labels, minlength=hits.shape[2])
    return (hits.sum(axis=1)[:, totals > 0] / totals[totals > 0]).mean(axis=1)


def best_weights(grid: np.ndarray, scores: np.ndarray, average_best: float) -> np.ndarray:
    """The best vector, the most even one among equals, or the mean of the best share. It sums to 1."""
    shares = grid / grid.sum(axis=1, keepdims=True)
    ranking = np.lexsort(((shares**2).sum(axis=1), -scores))
    return shares[ranking[: max(round(average_best * len(grid)), 1)]].mean(axis=0)

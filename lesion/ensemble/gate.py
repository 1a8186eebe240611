"""Telling dermoscopy images from other pictures, by how far a trunk's features lie from the training images'."""

from dataclasses import dataclass
from typing import Self

import numpy as np

COMPONENTS = 64
MARGIN = 1.3


def _directions(features: np.ndarray) -> np.ndarray:
    """The trunk's own summary, which does not depend on the mask, at unit length."""
    summary = features[:, : features.shape[1] // 2].astype(np.float32)
    return summary / (np.linalg.norm(summary, axis=1, keepdims=True) + 1e-9)


@dataclass(frozen=True)
class Gate:
    """A mean and principal axes: statistics that keep no single patient's features."""

    mean: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        directions = _directions(features)
        mean = directions.mean(axis=0)
        axes = np.linalg.svd(directions - mean, full_matrices=False)[2][: min(COMPONENTS, len(features) // 10 + 1)]
        return cls(mean, np.ascontiguousarray(axes))

    def distance(self, features: np.ndarray) -> np.ndarray:
        """The length of what the principal axes leave unexplained."""
        centred = _directions(features) - self.mean
        explained = np.square(np.einsum("if,af->ia", centred, self.axes)).sum(axis=1)
        return np.sqrt(np.maximum(np.square(centred).sum(axis=1) - explained, 0))


def fit_gate(features: np.ndarray, folds: np.ndarray) -> tuple[Gate, float]:
    """The gate, and a threshold that lies a margin beyond nearly all out-of-fold distances."""
    distances = [Gate.fit(features[folds != fold]).distance(features[folds == fold]) for fold in np.unique(folds)]
    return Gate.fit(features), MARGIN * float(np.quantile(np.concatenate(distances), 0.99))

"""Telling dermoscopy from clinical photographs, by a linear probe that ships with the package.

probes.json holds one for each of the shipped recipes' gates, with its data's credit and licence.
"""

import json
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from lesion.recipes.schema import Trunk

Kind = Literal["dermoscopy", "clinical"]
PROBES = Path(__file__).with_name("probes.json")
# Between log odds of 0 and this, an image's kind is in doubt.
SURE = 1.0


def probe_name(trunk: Trunk) -> str:
    return f"{trunk.backbone}, {trunk.size} pixels, {trunk.view} view, blocks {trunk.blocks}"


@cache
def _probes() -> dict[str, np.ndarray]:
    return {name: np.array(values, np.float32) for name, values in json.loads(PROBES.read_bytes())["probes"].items()}


def probe_for(trunk: Trunk) -> str | None:
    as_fitted = trunk.pretrained and not (trunk.mean or trunk.std)
    return probe_name(trunk) if as_fitted and probe_name(trunk) in _probes() else None


def shipped_probe(name: str) -> np.ndarray:
    return _probes()[name]


def fit_probe(directions: np.ndarray, clinical: np.ndarray) -> np.ndarray:
    """The weights, then the bias. `directions` are a trunk's summaries of some images, at unit length."""
    from sklearn.linear_model import LogisticRegression

    mean, spread = directions.mean(axis=0), directions.std(axis=0) + 1e-6
    fitted = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit(
        (directions - mean) / spread, clinical
    )
    weights = fitted.coef_[0] / spread
    return np.r_[weights, fitted.intercept_[0] - weights @ mean].astype(np.float32)


def log_odds(probe: np.ndarray, directions: np.ndarray, kind: Kind) -> np.ndarray:
    """That each image is of this kind and not the other."""
    return (np.einsum("if,f->i", directions, probe[:-1]) + probe[-1]) * (1 if kind == "clinical" else -1)

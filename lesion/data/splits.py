"""Splits that keep a group on one side.

Groups are ordered by a hash of their name and cut by their share of the rows, so adding a few moves few others.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesion.errors import LesionError, first_few
from lesion.recipes.schema import Recipe

TEST = -1


def _positions(groups: np.ndarray, labels: np.ndarray | None, salt: object) -> np.ndarray:
    """Each row's group's place, from 0 to 1, among the groups whose rarest class is the same."""
    codes, names = pd.factorize(groups)
    classes = np.zeros(len(groups), int) if labels is None else pd.factorize(labels, sort=True)[0]
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]
    stratum = np.full(len(names), rarity.max())
    np.minimum.at(stratum, codes, rarity)
    hashes = b"".join(hashlib.blake2b(f"{salt}:{name}".encode(), digest_size=8).digest() for name in names)
    table = pd.DataFrame({"stratum": stratum, "rows": np.bincount(codes, rarity == stratum[codes])})
    table = table.iloc[np.argsort(np.frombuffer(hashes, ">u8"))]
    rows = table.groupby("stratum")["rows"]
    return ((rows.cumsum() - table["rows"] / 2) / rows.transform("sum")).sort_index().to_numpy()[codes]


def grouped_slice(groups: np.ndarray, labels: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """True for about `share` of the rows, in whole groups, and of each class if there are `labels`."""
    return _positions(groups, labels, f"slice {seed}") < share


def assign_folds(cases: pd.DataFrame, classes: Sequence[str], recipe: Recipe) -> np.ndarray:
    """Each case's fold, from 0, or `TEST`."""
    groups = cases["image" if recipe.split.by == "image" else "group"].to_numpy(object)
    if cases["given_fold"].notna().any():
        folds = cases["given_fold"].replace("test", str(TEST)).astype(int).to_numpy()
    else:
        place = _positions(groups, cases["label"].to_numpy(object), recipe.seed) - recipe.test_fraction
        folds = np.where(place < 0, TEST, (place / (1 - recipe.test_fraction) * recipe.folds).astype(int))
    spread = pd.Series(folds[folds != TEST]).groupby(cases["label"].to_numpy()[folds != TEST]).nunique()
    if scarce := [name for name in classes if spread.get(name, 0) < 2]:
        raise LesionError(f"Too few separate cases of {first_few(scarce)} for {recipe.folds} folds. Add more.")
    return folds


def sample_cases(cases: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """At most `recipe.sample` cases, with the classes as even as their sizes allow, so that rare ones survive."""
    if not recipe.sample or recipe.sample >= len(cases):
        return cases.reset_index(drop=True)
    place = pd.Series(_positions(cases["image"].to_numpy(object), None, f"sample {recipe.seed}"))
    turn = place.groupby(cases["label"].to_numpy()).rank() + place
    return cases.iloc[np.sort(np.argsort(turn.to_numpy())[: recipe.sample])].reset_index(drop=True)

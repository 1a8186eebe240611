"""Splits that keep a group on one side.

Groups are ordered by a hash of their name and cut by their share of the rows, so adding a few moves few others.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from lesion.errors import LesionError, first_few
from lesion.recipes.schema import Recipe
from lesion.vocabulary.words import by_synonym, is_missing, plain

TEST = -1
SPLIT_WORDS = by_synonym(
    {"train": "training, train set", "val": "valid, validation, dev", "test": "testing, test set, holdout, held out"}
)
_IGNORE = "Mend the split, or pass --split-column none to have one made."


class GivenSplitError(LesionError):
    """The user's own split cannot be used."""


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


def parse_fold(cell: str) -> str | None:
    if is_missing(cell):
        return None
    if number := re.fullmatch(r"(?:fold[ _]?)?(\d{1,4})(?:[.,]0*)?", cell, re.IGNORECASE):
        return str(int(number[1]))
    if plain(cell) not in SPLIT_WORDS:
        raise LesionError(f'split "{cell}" is not train, val, test or a fold\'s number. {_IGNORE}')
    return SPLIT_WORDS[plain(cell)]


def assign_folds(cases: pd.DataFrame, classes: Sequence[str], recipe: Recipe) -> np.ndarray:
    """Each case's fold, from 0, or `TEST`."""
    groups = cases["image" if recipe.split.by == "image" else "group"].to_numpy(object)
    labels = cases["label"].to_numpy(object)
    if cases["given_fold"].astype(object).fillna("train").nunique() > 1:
        folds, count = _given_folds(cases, groups, recipe)
    else:
        positions, count = _positions(groups, labels, recipe.split.seed), recipe.folds
        folds = _cut(positions, recipe.test_fraction, count)
    training = folds != TEST
    if len(scarce := scarce_classes(cases.assign(group=groups)[training], folds[training], classes, count)):
        listing = first_few(f"{name} has {own} in {within} folds" for name, own, within in scarce.itertuples())
        fewer = " use fewer folds with --set folds=2," if count > 2 else ""
        raise LesionError(
            f"Too few separate cases to train on for {count} folds: {listing}. Add cases,{fewer} "
            f'merge classes with --relabel "{scarce.index[0]}=other", tell only benign from malignant with --set '
            f'data.target=malignant, or leave the class out with --where "label!={scarce.index[0]}".'
        )
    folds[training] = np.unique(folds[training], return_inverse=True)[1]
    return folds


def scarce_classes(cases: pd.DataFrame, folds: np.ndarray, classes: Iterable[str], count: int) -> pd.DataFrame:
    """The numbers of groups and of folds, for each class that has too few to train on with `count` folds."""
    spread = cases[["group"]].assign(fold=folds).groupby(cases["label"].to_numpy(object)).nunique()
    spread = spread.reindex(list(classes), fill_value=0)
    return spread[(spread["group"] < count) | (spread["fold"] < 2)]


def _cut(positions: np.ndarray, test_fraction: float, folds: int) -> np.ndarray:
    place = positions - test_fraction
    return np.where(place < 0, TEST, (place / (1 - test_fraction) * folds).astype(int))


def _given_folds(cases: pd.DataFrame, groups: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, int]:
    """`val` is the test where there is no other, and otherwise joins `train`, which is cut into folds as usual.

    A row with an empty cell follows its group.
    """
    typed = pd.Series(cases["given_fold"].to_numpy(object))
    given = typed.mask(typed == "val", "train" if (typed == "test").any() else "test")
    sides = given.groupby(groups).nunique()
    if len(cut := sides.index[sides > 1]):
        rows = pd.DataFrame({"image": cases["image"].to_numpy(), "side": given})[groups == cut[0]].dropna()
        listing = " and ".join(f"{image} ({side})" for image, side in rows.drop_duplicates("side").to_numpy()[:2])
        count = int((typed.groupby(groups).nunique() > 1).sum())
        raise GivenSplitError(
            f"The given split cuts {count:,} groups, so its scores would be flattering: {listing} are of one "
            f"patient or lesion, or are duplicates. {_IGNORE}"
        )
    given = given.groupby(groups).transform("first").fillna("train")
    numbers = sorted(set(given) - {"train", "test"}, key=int)
    if len(numbers) == 1:
        raise GivenSplitError(f"The given split has the single fold {numbers[0]}, and needs two or more. {_IGNORE}")
    folds = pd.Index(numbers, dtype=object).get_indexer(given).astype(int)  # `test` is not found, which gives -1.
    count, free = len(numbers) or recipe.folds, (given == "train").to_numpy()
    if free.any():
        positions = _positions(groups[free], cases["label"].to_numpy(object)[free], recipe.split.seed)
        folds[free] = _cut(positions, 0, count)
    return folds, count


def sample_cases(cases: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """At most `recipe.sample` cases, with the classes as even as their sizes allow, so that rare ones survive."""
    if not recipe.sample or recipe.sample >= len(cases):
        return cases.reset_index(drop=True)
    place = pd.Series(_positions(cases["image"].to_numpy(object), None, f"sample {recipe.split.seed}"))
    turn = place.groupby(cases["label"].to_numpy()).rank() + place
    return cases.iloc[np.sort(np.argsort(turn.to_numpy())[: recipe.sample])].reset_index(drop=True)

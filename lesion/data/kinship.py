"""Which rows the tables link: by patient, lesion, a column of the user's choice, or a list of duplicates."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

_PUBLIC_LESION = r"(?i)[a-z]+_\d{7}"  # ISIC's, which are unique everywhere


def pairs_sharing(values: pd.Series) -> np.ndarray:
    """(2, n) positions: each row that repeats a value, and the first row with that value."""
    codes = pd.factorize(values)[0]
    given = np.flatnonzero(codes >= 0)
    first = given[np.unique(codes[given], return_index=True)[1]][codes[given]]
    return np.stack([given, first])[:, given != first]


def components(count: int, pairs: Iterable[np.ndarray]) -> np.ndarray:
    """A number for each of `count` rows, equal for those that a chain of pairs connects."""
    one, other = np.concatenate(list(pairs), axis=1)
    firsts = np.arange(count)  # Prediction does without SciPy, whose `connected_components` this equals.
    while (firsts[one] != firsts[other]).any():
        ends = np.sort([firsts[one], firsts[other]], axis=0)
        np.minimum.at(firsts, ends[1], ends[0])
        while (firsts[firsts] != firsts).any():
            firsts = firsts[firsts]
    return np.unique(firsts, return_inverse=True)[1]


def own_lesions(cases: pd.DataFrame) -> pd.Series:
    """Where two patients have a lesion of one number, the patient becomes part of its id."""
    lesions = cases["lesion"]
    known = cases[["lesion", "patient"]].dropna().drop_duplicates()["lesion"]
    shared = lesions.isin(known[known.duplicated()]) & ~lesions.str.fullmatch(_PUBLIC_LESION)
    return lesions.mask(shared & cases["patient"].notna(), cases["patient"] + "/" + lesions)


def find_kin(rows: pd.DataFrame, duplicates: list[tuple[str, str]]) -> np.ndarray:
    """Equal patient ids link across sources: joining two strangers costs little, and parting one patient leaks.

    A lesion's id may be unique only within its patient, so it links only where a patient is unknown.
    """
    lesions = rows["lesion"].str.lower()
    nameless = ~rows["case"].isin(rows["case"][rows["patient"].notna()])
    links = [
        rows["case"],
        rows["patient"].str.lower(),
        rows["group"].str.lower(),
        lesions.where(lesions.isin(lesions[nameless].dropna()) | lesions.str.fullmatch(_PUBLIC_LESION)),
        # Roboflow names each altered copy of a photograph NAME.rf.HASH.
        rows["path"].fillna(rows["image"]).str.lower().pipe(_source_names),
        # ISIC_0024306_flipped shows the lesion of ISIC_0024306.
        rows["image"].str.upper().str.slice(0, 12).where(rows["image"].str.match(r"(?i)isic_\d{7}(\D|$)")),
    ]
    pairs = [pairs_sharing(link) for link in links]
    # Listed images follow the rows, so that a chain holds even through one that no table describes.
    listed = pd.Series([name for pair in duplicates for name in pair], dtype=rows["image"].dtype)
    if len(listed):
        names = pd.concat([rows["image"].where(rows["image"].isin(listed)), listed])
        pairs += [pairs_sharing(names), len(rows) + np.arange(len(listed)).reshape(-1, 2).T]
    return components(len(rows) + len(listed), pairs)[: len(rows)]


def _source_names(files: pd.Series) -> pd.Series:
    copies = files.where(files.str.contains(r"\.rf\.[0-9a-z]{6,}[^/]*$"))
    return copies.str.replace(r"^.*/|(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[^/]*$", "", regex=True)

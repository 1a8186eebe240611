"""Which rows the tables link: by patient, lesion, a column of the user's choice, or a list of duplicates."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def pairs_sharing(values: pd.Series) -> np.ndarray:
    """(2, n) positions: each row that repeats a value, and the first row with that value."""
    codes = pd.factorize(values)[0]
    given = np.flatnonzero(codes >= 0)
    first = given[np.unique(codes[given], return_index=True)[1]][codes[given]]
    return np.stack([given, first])[:, given != first]


def components(count: int, pairs: Iterable[np.ndarray]) -> np.ndarray:
    """A number for each of `count` rows, equal for those that a chain of pairs connects."""
    one, other = np.concatenate(list(pairs), axis=1)
    if not len(one):  # Spares a single prediction the import.
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(one), bool), (one, other)), (count, count)), directed=False)[1]


def own_lesions(rows: pd.DataFrame) -> pd.Series:
    """Where a table numbers each patient's lesions from 1, the patient becomes part of the lesion's id."""
    known = rows[["part", "lesion", "patient"]].dropna().drop_duplicates()
    most = known.groupby(["part", "lesion"]).size().groupby("part").max()
    restarts = most.index[(most > 2) & (most > known.groupby("part")["patient"].nunique() / 2)]
    return rows["lesion"].mask(
        rows["part"].isin(restarts) & rows["patient"].notna(), rows["patient"] + "/" + rows["lesion"]
    )


def find_kin(rows: pd.DataFrame, duplicates: list[tuple[str, str]]) -> np.ndarray:
    """Equal patient ids link across sources: joining two strangers costs little, and parting one patient leaks.

    Lesion ids do so only where a patient is unknown, or two clinics' numbers would chain all their patients together.
    """
    lesions = rows["lesion"].str.lower()
    links = [
        rows["case"],
        rows["patient"].str.lower(),
        rows["group"].str.lower(),
        rows["source"] + "\n" + lesions,
        lesions.where(lesions.isin(lesions[rows["patient"].isna()].dropna())),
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

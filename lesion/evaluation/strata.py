"""The kinds of case that the report counts and scores apart."""

import numpy as np
import pandas as pd

UNKNOWN, RARE = "unknown", "rare values, pooled"
# A value that few groups share is pooled: its score would say nothing, and its text could point to a person.
FEWEST_GROUPS = 5
MOST_VALUES = 20
_AGE_BANDS = {"under 30": 30, "30–44": 45, "45–59": 60, "60–74": 75, "75 and over": np.inf}


def strata(cases: pd.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Factor → value → its rows, for the factors that are known for some case."""
    ages = pd.cut(cases["age"].astype(float), [-np.inf, *_AGE_BANDS.values()], right=False, labels=[*_AGE_BANDS])
    # A source may be named after where its files lie.
    sources = cases["source"].astype("string").str.replace(r"^(/|\w+://|\w:\\)(.*[/\\])?(?=.)", "", regex=True)
    factors = {"sex": cases["sex"], "age": ages, "site": cases["site"], "source": sources}
    factors |= {name: cases[name] for name in ("skin_type", "confirmation")}
    return {name: _values(column, cases["group"]) for name, column in factors.items() if column.notna().any()}


def _values(column: pd.Series, groups: pd.Series) -> dict[str, np.ndarray]:
    known = column.notna().to_numpy() & (column.astype(str) != UNKNOWN).to_numpy()
    sizes = groups[known].groupby(column[known], observed=True).nunique()
    named = sizes[sizes >= FEWEST_GROUPS].nlargest(MOST_VALUES).sort_index().index
    rows = {str(value): column.isin([value]).to_numpy() for value in named}
    rows |= {RARE: known & ~column.isin(named).to_numpy(), UNKNOWN: ~known}
    return {value: own for value, own in rows.items() if own.any()}

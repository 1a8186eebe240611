"""The kinds of case that the report counts and scores apart."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from lesion.data.cases import EXTRA, each_value
from lesion.data.extra_columns import as_numbers, value_type
from lesion.vocabulary.values import parse_category, yes_or_no

UNKNOWN, RARE = "unknown", "rare values, pooled"
# A value that few groups share is pooled: its score would say nothing, and its text could point to a person.
FEWEST_GROUPS = 5
MOST_VALUES = 20
_MOST_UNBANDED = 8
_AGE_BANDS = {"under 30": 30, "30–44": 45, "45–59": 60, "60–74": 75, "75 and over": np.inf}


def strata(cases: pd.DataFrame, columns: Iterable[str] = ()) -> dict[str, dict[str, np.ndarray]]:
    """Factor → value → its rows, for the factors that are known for some case. `columns` are the user's own."""
    ages = pd.cut(cases["age"].astype(float), [-np.inf, *_AGE_BANDS.values()], right=False, labels=[*_AGE_BANDS])
    factors = {"sex": cases["sex"], "age": ages, "site": cases["site"], "source": source_names(cases)}
    factors |= {name: cases[name] for name in ("skin_type", "confirmation")}
    factors |= {"kind": cases["kind"]} if cases["kind"].nunique() > 1 else {}
    taken = {*factors, "class", "kind"}
    factors |= {f"{name} (column)" if name in taken else name: _users_column(cases, name) for name in columns}
    return {name: rows_by_value(column, cases["group"]) for name, column in factors.items() if column.notna().any()}


def source_names(cases: pd.DataFrame) -> pd.Series:
    """Without their paths: a source may be named after where its files lie."""
    return cases["source"].astype("string").str.replace(r"^(/|\w+://|\w:\\)(.*[/\\])?(?=.)", "", regex=True)


def _users_column(cases: pd.DataFrame, name: str) -> pd.Series:
    """Numbers with many values fall into bands, at their quartiles."""
    cells, holds = cases[EXTRA + name], value_type(cases, name)
    if holds == "yes/no":
        return each_value(cells, lambda cell: {True: "yes", False: "no", None: None}[yes_or_no(cell)])
    if holds != "number":
        return each_value(cells, parse_category)
    numbers = as_numbers(cells)
    if numbers.nunique() <= _MOST_UNBANDED:
        return numbers.astype("category").cat.rename_categories("{:.12g}".format)
    quartiles = {float(f"{cut:.3g}") for cut in numbers.quantile([0.25, 0.5, 0.75], "higher")}
    cuts = sorted(cut for cut in quartiles if cut > numbers.min()) or [numbers[numbers > numbers.min()].min()]
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    bands = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
    return pd.cut(numbers, [-np.inf, *cuts, np.inf], right=False, labels=bands)


def rows_by_value(column: pd.Series, groups: pd.Series) -> dict[str, np.ndarray]:
    known = column.notna().to_numpy() & (column.astype(str) != UNKNOWN).to_numpy()
    sizes = groups[known].groupby(column[known], observed=True).nunique()
    named = sizes[sizes >= FEWEST_GROUPS].nlargest(MOST_VALUES).sort_index().index
    rows = {str(value): column.isin([value]).to_numpy() for value in named}
    rows |= {RARE: known & ~column.isin(named).to_numpy(), UNKNOWN: ~known}
    return {value: own for value, own in rows.items() if own.any()}

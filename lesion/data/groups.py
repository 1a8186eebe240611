"""Groups: the images that must stay on one side of every split."""

from collections.abc import Callable

import numpy as np
import pandas as pd


def assign_groups(
    cases: pd.DataFrame,
    fingerprints: np.ndarray | None = None,
    pixels_at: Callable[[np.ndarray], np.ndarray] | None = None,
) -> pd.Series:
    """Each case's group, named after its first image. `pixels_at` gives the prepared images at some positions."""
    return cases.groupby(cases["lesion"].astype(object).fillna(cases["image"]))["image"].transform("min")


def grouping_level(cases: pd.DataFrame) -> str:
    return "lesion"

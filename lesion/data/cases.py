"""The table of cases that the reader gives, and the flags that steer it."""

from dataclasses import dataclass

import pandas as pd

from lesion.data.patient import Patient

# One row an image. `age` is a float and the rest is text; what is unknown is missing (NaN).
COLUMNS = (
    "image",  # its id, unique
    "path",  # an absolute path or URI; missing if the file was not found
    "mask_path",
    "label",
    "age",
    "sex",
    "site",
    "patient",
    "lesion",
    "given_fold",  # from the user's own split or fold column
    "source",
    "confirmation",
    "skin_type",
)


@dataclass(frozen=True)
class DataOptions:
    """What the user says where the reader cannot tell."""

    skip_bad: bool = False


def patients_of(cases: pd.DataFrame) -> list[Patient]:
    known = cases[list(Patient._fields)].astype(object)
    return [Patient(*row) for row in known.where(known.notna(), None).itertuples(index=False)]


def files_of(cases: pd.DataFrame) -> list[tuple[str, str | None]]:
    """Each case's image, and its mask if it has one."""
    pairs = zip(cases["path"], cases["mask_path"], strict=True)
    return [(path, mask if isinstance(mask, str) else None) for path, mask in pairs]

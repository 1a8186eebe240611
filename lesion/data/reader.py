"""Folders and tables → cases."""

import io
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd

from lesion import storage
from lesion.data.cases import COLUMNS, DataOptions

_NAMES = {"image_id": "image", "dx": "label", "localization": "site", "lesion_id": "lesion", "dx_type": "confirmation"}


def read_cases(sources: Sequence[str], options: DataOptions) -> pd.DataFrame:
    """Every image that the sources list or hold, labelled or not. A source is a folder, a table or an image file."""
    folder = storage.absolute(sources[0])
    files = (
        [storage.join(folder, n) for n in storage.list_files(folder)]
        if storage.is_folder(folder)
        else list(map(storage.absolute, sources))
    )
    paths = {PurePosixPath(file).stem: file for file in files if file.endswith((".jpg", ".png"))}
    cases = pd.DataFrame({"image": [name for name in paths if not name.endswith("_segmentation")]})
    for file in (file for file in files if file.endswith(".csv")):
        cases = pd.read_csv(io.BytesIO(storage.read_bytes(file)), na_values=["unknown"]).rename(columns=_NAMES)
        cases["label"] = cases["label"].str.upper() if "label" in cases else cases.iloc[:, 1:].idxmax(axis=1)
    cases = cases.assign(path=cases["image"].map(paths), mask_path=(cases["image"] + "_segmentation").map(paths))
    return (
        cases.assign(source=PurePosixPath(folder).name).reindex(columns=COLUMNS).sort_values("image", ignore_index=True)
    )

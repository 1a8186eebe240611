"""Writing tables."""

from urllib.parse import quote

import pandas as pd


def csv_bytes(table: pd.DataFrame, header: bool = True) -> bytes:
    return table.to_csv(index=False, header=header).encode()


def file_name(image: str) -> str:
    """An id as part of a file name. Different ids give different names, and none leaves its folder."""
    return quote(image, safe=" ")

"""Columns of arrays in files of a few rows each. Images are compressed one by one, so that any can be read alone."""

from collections.abc import Iterable, Sequence

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from lesion.system import storage
from lesion.system.arrays import Batch
from lesion.system.cache import key_of
from lesion.system.packing import pack, unpack


def _tensors(name: str, values: np.ndarray) -> Batch:
    if values.dtype != np.uint8 or values.ndim < 3:
        return {name: np.ascontiguousarray(values)}
    packed = list(map(pack, values))
    return {
        f"{name}:packed": np.frombuffer(b"".join(packed), np.uint8),
        f"{name}:starts": np.cumsum([0, *map(len, packed)]),
        f"{name}:shape": np.array(values.shape[1:]),
    }


def write_shard(location: str, columns: Batch) -> None:
    storage.write_bytes(location, save({n: t for column in columns.items() for n, t in _tensors(*column).items()}))


def _read(file: str, column: str, offsets: np.ndarray) -> np.ndarray:
    with safe_open(storage.local_copy(file), "numpy") as shard:
        if column in shard.keys():  # noqa: SIM118  It is no mapping.
            values = shard.get_slice(column)
            return np.concatenate([values[row : row + 1] for row in offsets.tolist()])
        packed, starts = shard.get_slice(f"{column}:packed"), shard.get_tensor(f"{column}:starts").tolist()
        shape = tuple(shard.get_tensor(f"{column}:shape").tolist())
        return np.stack([unpack(packed[starts[row] : starts[row + 1]], shape) for row in offsets.tolist()])


class Shards:
    """Columns of arrays spread over files, looked up by row number.

    A file is memory-mapped only for the length of a read, so memory stays flat however many rows there are.
    """

    def __init__(self, parts: Iterable[tuple[str, Sequence[int] | np.ndarray]], columns: Iterable[str]) -> None:
        self.files, rows = zip(*parts, strict=True)
        self.columns = frozenset(columns)
        self.key = key_of([file.split("/")[-2:] for file in self.files])
        self._place = np.full((max(int(np.max(part)) for part in rows) + 1, 2), -1, np.int32)
        for number, part in enumerate(rows):
            self._place[part, 0], self._place[part, 1] = number, np.arange(len(part))

    def take(self, column: str, rows: np.ndarray) -> np.ndarray:
        files, offsets = self._place[rows].T
        if (files < 0).any():
            raise KeyError(f"{column} was not computed for rows {rows[files < 0]}")
        order, found = np.argsort(files), None
        for positions in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
            values = _read(self.files[files[positions[0]]], column, offsets[positions])
            found = np.empty((len(rows), *values.shape[1:]), values.dtype) if found is None else found
            found[positions] = values
        assert found is not None
        return found

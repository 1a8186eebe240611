"""A selection of cases, with their large columns on storage and their small ones in memory."""

import fcntl
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from lesion.system import storage
from lesion.system.arrays import Batch, select
from lesion.system.cache import key_of
from lesion.system.shards import Shards


@dataclass(frozen=True)
class Rows:
    ids: np.ndarray  # row numbers in the stores
    stores: tuple[Shards, ...]
    columns: Batch

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, positions: np.ndarray | slice) -> "Rows":
        return Rows(self.ids[positions], self.stores, select(self.columns, positions))

    def with_columns(self, columns: Batch) -> "Rows":
        return replace(self, columns=self.columns | columns)

    def with_stores(self, stores: Sequence[Shards]) -> "Rows":
        return replace(self, stores=(*self.stores, *stores))

    def without_labels(self) -> "Rows":
        return replace(self, columns={name: values for name, values in self.columns.items() if name != "label"})

    def holds(self, name: str) -> bool:
        return name in self.columns or bool(self._holding(name))

    def take(self, names: Iterable[str], positions: np.ndarray | slice = slice(None)) -> Batch:
        return {name: self._take(name, positions) for name in names}

    def key(self, names: Iterable[str]) -> str:
        """Covers the content of these columns, and of no others."""
        sources = [self.columns[n] if n in self.columns else [s.key for s in self._holding(n)] for n in sorted(names)]
        return key_of(self.ids, sources)

    def copy_to_node(self, names: Iterable[str]) -> None:
        """Fetch these columns' shards from their bucket now. Each loader of each fit would otherwise fetch them."""
        stores = (store for name in names for store in self._holding(name))
        if files := {file for store in stores for file in store.files if storage.is_remote(file)}:
            with (storage.scratch_folder() / "copying.lock").open("w") as lock, ThreadPoolExecutor(8) as pool:
                fcntl.flock(lock, fcntl.LOCK_EX)
                list(pool.map(storage.local_copy, files))

    def _holding(self, name: str) -> list[Shards]:
        return [store for store in self.stores if name in store.columns]

    def _take(self, name: str, positions: np.ndarray | slice) -> np.ndarray:
        if name in self.columns:
            return self.columns[name][positions]
        values = [store.take(name, self.ids[positions]) for store in self._holding(name)]
        # Each voter that draws masks has a store of them.
        return np.stack(values, axis=1) if name == "member_masks" else values[0]

"""The folder of a run, a sweep or an ablation."""

import json
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lesion.errors import LesionError
from lesion.system import storage
from lesion.system.cache import key_of, working_folder
from lesion.system.output import COMMON_NAMES, OutputFolder

# These are a run's even where no list says so. Other results are known by the list that is written with them.
_RESULTS = ("model", "report.html", "cases.html", "metrics.json", "split.csv", "oof.csv", "recipe.yaml")


class RunFolder(OutputFolder):
    """`run.json` holds the recipe that the run chose, and whether the folder has finished results."""

    def __init__(self, location: str, overwrite: bool = False) -> None:
        super().__init__(location)
        if storage.exists(self.file("run.json")):
            self._state = json.loads(storage.read_bytes(self.file("run.json")))
        else:
            self._state = {"format_version": 1, "finished": any(storage.exists(self.file(name)) for name in _RESULTS)}
        if self._state["finished"] and not overwrite:
            self.close()
            raise LesionError(f"{self.location} already holds results. Choose another --out, or pass --overwrite.")

    @property
    def chosen_recipe(self) -> str | None:
        """The default that an unfinished run took, which it keeps even if the cluster has changed."""
        unfinished = not self._state["finished"] or self._state.get("overwriting")
        return self._state.get("default_recipe") if unfinished else None

    def choose_recipe(self, name: str) -> None:
        self.record(default_recipe=name, overwriting=self._state["finished"])

    def record(self, **state: Any) -> None:
        self._state |= state
        storage.write_bytes(self.file("run.json"), json.dumps(self._state).encode())

    @contextmanager
    def running(self, cache: str) -> Iterator[None]:
        """Records the run as unfinished, in the cache too. The last of a cache's runs to finish clears up there."""
        runs = storage.join(cache, "unfinished")
        own = storage.join(runs, key_of(self.location, storage.is_remote(self.location) or socket.gethostname()))
        self.spare(COMMON_NAMES)
        self.record()
        storage.write_bytes(own, self.location.encode(errors="replace"))
        yield
        storage.remove(own)
        storage.remove_partial_files(Path(cache).rglob(".*.partial"))
        if not storage.list_names(runs):
            working = working_folder(cache)
            for name in storage.list_names(working):  # First, so that no step that is half removed counts as done.
                storage.remove(storage.join(working, name, "step.json"))
            storage.remove(working)

    @contextmanager
    def new_results(self, replacing: Iterable[str] = _RESULTS) -> Iterator[str]:
        with super().new_results(replacing) as results:
            yield results
        self.record(finished=True, overwriting=False)

"""Steps cached by key: the one mechanism behind resuming, cheap sweeps and never reusing stale work."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from lesion.system import storage
from lesion.system.claims import Claim


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype == object else [value.shape, value.dtype.str, digest(value.tobytes())]
    raise TypeError(f"{type(value).__name__} cannot be part of a key")


def working_folder(cache: str) -> str:
    """What only an unfinished run needs. It gets deleted, so its name is one that no user's folder has."""
    return storage.join(cache, "lesion-working-files")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def key_of(*parts: object) -> str:
    return digest(json.dumps(parts, default=_plain, sort_keys=True).encode())


@dataclass(frozen=True)
class Step:
    """A folder of immutable files, committed by a manifest that is written last."""

    folder: str
    key: str

    @classmethod
    def at(cls, cache: str, name: str, version: int, *inputs: object) -> "Step":
        """`inputs` must cover all that the result depends on. Raise `version` when the step's code changes it."""
        key = key_of(name, version, *inputs)
        return cls(storage.join(cache, f"{name}-{key}"), key)

    def file(self, name: str) -> str:
        return storage.join(self.folder, name)

    @property
    def done(self) -> bool:
        return storage.exists(self.file("step.json"))

    def commit(self, **result: object) -> None:
        storage.write_bytes(self.file("step.json"), json.dumps(result).encode())

    def publish(self, files: Mapping[str, str | bytes], **result: object) -> None:
        """Write `files` and commit, unless another writer has. Two fits of one key differ, and must not be mixed."""
        with Claim(self.folder, wait=True):
            if not self.done:
                storage.publish(self.folder, files)
                self.commit(**result)

    def result(self) -> dict[str, Any]:
        return json.loads(storage.read_bytes(self.file("step.json")))

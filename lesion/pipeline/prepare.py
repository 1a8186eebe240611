"""The first step: every image decoded once, cleaned, and stored in shards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesion.data.checking import decode_case, read_files
from lesion.decoding.pixels import PIXEL_PATH_VERSION, read_file
from lesion.errors import ImageError
from lesion.imaging.fingerprints import fingerprint
from lesion.recipes.schema import Image
from lesion.system import storage
from lesion.system.arrays import Batch, spans
from lesion.system.cache import Step, digest
from lesion.system.mapping import Job, Mapper, text_columns
from lesion.system.shards import Shards, write_shard
from lesion.vocabulary.patient import STANDARD, Patient

SHARD_ROWS = 128
HELD_BYTES = 256 * 2**20
Files = Sequence[tuple[str, str | None]]  # image and mask


class _Contents:
    """A shard's files, each read once unless together they are too large to hold."""

    def __init__(self) -> None:
        self._held: dict[str, bytes] = {}
        self._digests: dict[str, str] = {}

    def read(self, location: str) -> bytes:
        if location in self._held:
            return self._held[location]
        content = read_file(location)
        self._digests[location] = digest(content)
        if sum(map(len, self._held.values())) + len(content) <= HELD_BYTES:
            self._held[location] = content
        return content

    def key(self, pair: Sequence[str | None]) -> list[str]:
        """Of what `read` last gave."""
        return [self._digests[location] for location in pair if location]


@dataclass(frozen=True)
class PrepareShard:
    """A row that fails is blank, and its key is that of no file. Its error is never stored, as it may pass."""

    cache: str
    settings: Image

    def __call__(self, batch: Batch) -> Batch:
        step, errors = self._write(list(zip(batch["path"], batch["mask_path"], strict=True)))
        named = {name: np.full(len(errors), value) for name, value in vars(step).items()}
        return named | {"error": np.array(errors)}

    def _write(self, files: Files) -> tuple[Step, list[str]]:
        contents, errors = _Contents(), [""] * len(files)
        keys: list[list[str]] = [[] for _ in files]
        for row, pair in enumerate(files):
            try:
                read_files(*pair, contents.read)
                keys[row] = contents.key(pair)
            except ImageError as error:
                errors[row] = str(error)
        if (step := self._step(keys)).done:
            return step, errors

        size, patients = self.settings.size, [Patient()] * len(files)
        pixels, raw = np.zeros((2, len(files), size, size, 3), np.uint8)
        masks = np.zeros((len(files), size, size), np.uint8)
        for row in [row for row, error in enumerate(errors) if not error]:
            try:
                image, mask = decode_case(*read_files(*files[row], contents.read), self.settings)
            except ImageError as error:
                keys[row], errors[row] = [], str(error)
                continue
            keys[row] = contents.key(files[row])
            pixels[row], raw[row], patients[row] = image.pixels, image.raw, image.patient
            masks[row] = 0 if mask is None else mask
        if not (step := self._step(keys)).done:
            fingerprints = np.stack([fingerprint(image) for image in raw])
            columns = {"pixels": pixels, "true_mask": masks, "fingerprint": fingerprints}
            columns |= {"raw": raw} if "raw" in self.settings.columns else {}
            write_shard(step.file("rows.safetensors"), columns)
            step.commit(patients=patients)
        return step, errors

    def _step(self, keys: list[list[str]]) -> Step:
        return Step.at(storage.join(self.cache, "images"), "prepare", 3, PIXEL_PATH_VERSION, self.settings, keys)


def prepare_cases(cases: pd.DataFrame, settings: Image, cache: str, mapper: Mapper) -> tuple[pd.DataFrame, Shards]:
    """The cases with their `row` in the shards, an `error` that is empty where all went well, and what their files
    add to the metadata."""
    job = Job("Preparing images", text_columns(cases, "path", "mask_path"), SHARD_ROWS, PrepareShard(cache, settings))
    steps, errors = [], []
    for shard in mapper.map(job):
        steps.append(Step(str(shard["folder"][0]), str(shard["key"][0])))
        errors += shard["error"].tolist()
    results, rows, parts = [step.result() for step in steps], np.arange(len(job)), spans(len(job), SHARD_ROWS)
    cases = cases.assign(row=rows, error=errors)
    tags = pd.DataFrame(
        [known[: len(STANDARD)] for result in results for known in result["patients"]], cases.index, STANDARD
    )
    for name in STANDARD:
        if tags[name].notna().any():
            cases[name] = cases[name].where(cases[name].notna(), tags[name])
    stored = [(step.file("rows.safetensors"), rows[part]) for step, part in zip(steps, parts, strict=True)]
    return cases, Shards(stored, [*settings.columns, "true_mask", "fingerprint"])

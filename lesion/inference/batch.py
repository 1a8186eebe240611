"""`lesion predict`: many files to a table, streamed."""

import io
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Unpack

import numpy as np
import pandas as pd
from PIL import Image, PngImagePlugin

import lesion
from lesion.data.cases import input_errors, patients_of
from lesion.data.keywords import Data, DataKeywords, Location, Several, data_options, several, sources_of
from lesion.data.writing import csv_bytes, file_name
from lesion.decoding.pixels import read_file
from lesion.ensemble.shift import shift_warning
from lesion.errors import ImageError, LesionError
from lesion.inference.columns import answer, answer_table, decode, patient_columns
from lesion.inference.manifest import Manifest, read_manifest
from lesion.inference.model import Model, class_shares, combine
from lesion.inference.reading import read_for_model
from lesion.inference.result import Result
from lesion.inference.saved_answers import SavedAnswers, result_text
from lesion.system import storage
from lesion.system.arrays import Batch, concatenate, select
from lesion.system.cache import digest, key_of
from lesion.system.compute import Compute, available_cores
from lesion.system.mapping import Job, Mapper, text_columns
from lesion.system.progress import say
from lesion.vocabulary.patient import Patient

_ROWS_PER_WRITE = 512
_SIGNATURE = "predicted by lesion"


def _mask_name(image: str) -> str:
    return f"{file_name(image)}_segmentation.png"


def _write_mask(location: str, mask: np.ndarray, key: str) -> None:
    picture, note = io.BytesIO(), PngImagePlugin.PngInfo()
    note.add_text("Source", _SIGNATURE)
    note.add_text("Comment", key)
    Image.fromarray(mask * np.uint8(255)).save(picture, "PNG", pnginfo=note, compress_level=1)
    storage.write_bytes(location, picture.getvalue())


def _spare_drawn_masks(folder: str, cases: pd.DataFrame) -> None:
    """Predicted masks have the names that a data set's true masks have."""
    present = set(storage.list_files(folder)) if storage.is_folder(folder) else set()
    taken = (storage.join(folder, name) for name in map(_mask_name, cases["image"]) if name in present)
    if drawn := next((path for path in taken if _SIGNATURE.encode() not in storage.read_bytes(path)), None):
        raise LesionError(f"--masks would replace {drawn}, which is not a prediction. Choose another folder.")


def _predict(masks: str | None, model: Model, cases: Batch) -> Batch:
    """Each case's result, with the digest of the file that gave it."""
    results, digests = answer(model, cases), cases["decoded/digest"]
    for image, key, found, result in zip(cases["image"], cases["key"], digests, results, strict=True):
        if masks and result.frame and result.prepared_mask is not None:
            mask = result.frame.restore(result.prepared_mask)
            _write_mask(storage.join(masks, _mask_name(image)), mask, key + found)
    return {"digest": digests, "result": np.array([result_text(result) for result in results], object)}


def _digests(masks: str | None, cases: Batch) -> Batch:
    """Of each case's file. Empty if it cannot be read, or if the mask that it should have is gone or another's."""
    digests = np.full(len(cases["key"]), "", object)
    for row, (image, path, key) in enumerate(zip(cases["image"], cases["path"], cases["key"], strict=True)):
        with suppress(ImageError):
            found = digest(read_file(path))
            if not masks or (key + found).encode() in read_file(storage.join(masks, _mask_name(image))):
                digests[row] = found
    return {"key": cases["key"], "digest": digests}


def _counting(results: Iterator[Result], verdicts: Counter[int]) -> Iterator[Result]:
    for result in results:
        if result.verdict is not None:
            verdicts[result.verdict] += 1
        yield result


def _find_model(model: Location) -> tuple[str, Manifest]:
    """One that is loaded stays as it was, whatever has been written to its folder since."""
    return (model.folder, model.manifest) if isinstance(model, Model) else read_manifest(os.fspath(model))


class BatchPrediction:
    def __init__(
        self,
        model: Location,
        patient: Patient,
        prevalence: Mapping[str, float] | None,
        masks: str | None,
        isic: bool,
        details: bool,
        by_lesion: bool,
    ) -> None:
        """`patient` fills in what a case's table leaves empty."""
        folder, self.manifest = _find_model(model)
        self.patient, self.isic, self.details, self.by_lesion = patient, isic, details, by_lesion
        if isic:
            self.manifest.require_classes("--format isic")
        own = model.prevalence if isinstance(model, Model) else None
        self.shares = class_shares(self.manifest, prevalence) if prevalence else own
        self.masks = masks and storage.absolute(masks)
        self.key = key_of(lesion.__version__, self.manifest, self.shares)
        self.load: Callable[[Compute], Model] = partial(Model, folder, prevalence=prevalence)
        if isinstance(model, Model):
            loaded = copy(model)
            loaded.prevalence = self.shares
            self.load = lambda compute: loaded

    def write(
        self, cases: pd.DataFrame, out: SavedAnswers | None, mapper: Mapper, tables: list[pd.DataFrame] | None
    ) -> int:
        """Write the table to `out` and to `tables`, or with neither to standard output. Counts the failed images."""
        if self.masks:
            _spare_drawn_masks(self.masks, cases)
        failed, verdicts = 0, Counter[int]()
        with ExitStack() as stack:
            stream = stack.enter_context(out.open()) if out else None
            if not out and tables is None:
                stream = stack.enter_context(open(sys.stdout.fileno(), "wb", closefd=False))
            results = _counting(self._answers(cases, out, mapper), verdicts)
            results = self._by_lesion(cases, list(results)) if self.by_lesion else results
            named = zip(cases["image"], results, strict=True)
            for number, some in enumerate(iter(lambda: list(islice(named, _ROWS_PER_WRITE)), [])):
                table = self._table(some)
                failed += len(some) - len(table) if self.isic else int(table["error"].count())
                if stream:
                    stream.write(csv_bytes(table, header=not number))
                if tables is not None:
                    tables.append(table)
        if warning := shift_warning(verdicts, cases["kin"]):
            say(warning)
        return failed

    def _table(self, named: list[tuple[str, Result]]) -> pd.DataFrame:
        if not self.isic:
            names, results = zip(*named, strict=True)
            return pd.concat(
                [pd.Series(names, name="image"), answer_table(self.manifest, results, self.details)], axis=1
            )
        for name, result in named:
            if not result.vote:
                say(f"{name}: {result.error}")
        rows = [{"image": name} | result.vote for name, result in named if result.vote]
        return pd.DataFrame(rows, columns=["image", *self.manifest.classes])

    def _answers(self, cases: pd.DataFrame, saved: SavedAnswers | None, mapper: Mapper) -> Iterator[Result]:
        patients = [patient.completed_by(self.patient) for patient in patients_of(cases)]
        listed = text_columns(cases.assign(error=input_errors(cases)), "image", "path", "error")
        # A key covers all that an answer depends on, but for its file's content.
        keys = [key_of(self.key, *case) for case in zip(listed["image"], patients, listed["error"], strict=True)]
        listed |= patient_columns(patients) | {"key": np.array(keys, object)}
        kept = self._still_valid(listed, saved, mapper) if saved else set()
        pending = select(listed, np.array([key not in kept for key in keys], bool))
        size = min(max(len(pending["key"]) // (8 * available_cores()), 1), 32)
        masks, load = self.masks, self.load
        stages = partial(decode, self.manifest, "path"), lambda compute: partial(_predict, masks, load(compute))
        batches = mapper.map(Job("Predicting", pending, size, *stages))
        outcomes = (outcome for batch in batches for outcome in zip(batch["digest"], batch["result"], strict=True))
        for key in keys:
            if saved and key in kept:
                yield saved.result(key)
                continue
            found, text = next(outcomes)
            result = Result(**json.loads(text))
            if saved and (result.vote or result.texture):  # An error may pass, so it is not kept.
                saved.add(key, found, result)
            yield result
        next(outcomes, None)  # Lets the mapper finish.

    def _still_valid(self, cases: Batch, saved: SavedAnswers, mapper: Mapper) -> set[str]:
        """The keys of the cases whose saved answers stand."""
        earlier = select(cases, np.array([bool(saved.digest(key)) for key in cases["key"]], bool))
        if not len(earlier["key"]):
            return set()
        checked = concatenate(
            list(mapper.map(Job("Checking saved answers", earlier, 64, partial(_digests, self.masks))))
        )
        kept = {key for key, found in zip(checked["key"], checked["digest"], strict=True) if found == saved.digest(key)}
        say(f"Resuming: {len(kept):,} of {len(cases['key']):,} images have their answers already.")
        return kept

    def _by_lesion(self, cases: pd.DataFrame, each: list[Result]) -> Iterator[Result]:
        for rows in cases.groupby([cases["source"], cases["patient"].fillna(""), "lesion"]).indices.values():
            together = combine(self.manifest, [each[row] for row in rows], self.shares)
            for row in (row for row in rows if not each[row].error):
                each[row] = replace(together, texture=each[row].texture)
        return iter(each)


def predict_data(
    mapper_for: Callable[..., AbstractContextManager[Mapper]],
    tables: list[pd.DataFrame] | None,
    model: Location,
    data: Data,
    *,
    out: Location | None,
    masks: Location | None,
    age: float | str | None,
    sex: str | None,
    site: str | None,
    with_: Mapping[str, object] | Several,
    format: str,
    by_lesion: bool,
    details: bool,
    prevalence: Mapping[str, float] | None,
    **keywords: Unpack[DataKeywords],
) -> int:
    """`lesion predict` and `Model.predict_table`. The table goes where `BatchPrediction.write` says."""
    out, masks = (os.fspath(location) if location else None for location in (out, masks))
    if out and not out.lower().endswith(".csv"):
        raise LesionError("--out names a .csv file.")
    if format not in ("table", "isic"):
        raise LesionError(f'--format is table or isic, not "{format}".')
    folder, manifest = _find_model(model)
    if not isinstance(with_, Mapping):
        if unpaired := [text for text in several(with_) if "=" not in text]:
            raise LesionError(f'--with "{unpaired[0]}" has no value. Write it as NAME=VALUE, such as itch=yes.')
        with_ = dict(text.split("=", 1) for text in several(with_))
    patient = manifest.side.patient({"age": age, "sex": sex, "site": site, **with_})
    job = BatchPrediction(model, patient, prevalence, masks, format == "isic", details, by_lesion)
    cases = read_for_model(manifest, sources_of(data), data_options(keywords), out, patient.values())
    with SavedAnswers(out) if out else nullcontext() as saved, mapper_for(cases, [folder], [masks]) as mapper:
        failed = job.write(cases, saved, mapper, tables)
    if failed:
        say(f"{failed:,} of {len(cases):,} images have no answer.")
    return failed

"""`lesion predict`: many files to a table, streamed."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pandas as pd

from lesion import storage
from lesion.data.cases import patients_of
from lesion.data.patient import Patient
from lesion.data.writing import csv_bytes, file_name
from lesion.imaging.texture import TEXTURE_NAMES
from lesion.inference.manifest import read_manifest
from lesion.inference.model import Model, class_shares, combine
from lesion.inference.result import Result
from lesion.inference.runtime import available_cores
from lesion.mapping import Mapper, WithLoaded, map_chunks
from lesion.progress import say

Case = tuple[str, str | None, Patient]  # id, path, patient
_ROWS_PER_WRITE = 512


def _predict(masks: str | None, model: Model, cases: Sequence[Case]) -> list[Result]:
    found = [(path, patient) for _, path, patient in cases if path]
    answers = iter(model.predict_batch(found))
    results = [next(answers) if path else Result(error="the file is missing.") for _, path, _ in cases]
    for (name, *_), result in zip(cases, results, strict=True):
        if masks and result.frame and result.prepared_mask is not None:
            picture = cv2.imencode(".png", result.frame.restore(result.prepared_mask) * np.uint8(255))[1]
            storage.write_bytes(storage.join(masks, f"{file_name(name)}_segmentation.png"), picture.tobytes())
    return [replace(result, prepared_mask=None) for result in results]


class BatchPrediction:
    def __init__(
        self,
        model: str,
        patient: Patient,
        prevalence: Mapping[str, float] | None,
        masks: str | None,
        isic: bool,
        details: bool,
        by_lesion: bool,
    ) -> None:
        """`patient` fills in what a case's table leaves empty."""
        folder, self.manifest = read_manifest(model)
        self.patient, self.isic, self.details, self.by_lesion = patient, isic, details, by_lesion
        self.shares = class_shares(self.manifest, prevalence)
        work = partial(_predict, masks and storage.absolute(masks))
        self.job = WithLoaded(partial(Model, folder, prevalence=prevalence), work)

    def write(self, cases: pd.DataFrame, out: str | None, mapper: Mapper) -> int:
        """Write the table to `out` or standard output, and count the images with no answer."""
        failed, rows, header = 0, [], True
        with storage.open_output(out) if out else open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            for position, (name, result) in enumerate(zip(cases["image"], self._results(cases, mapper), strict=True)):
                if self.isic and not result.vote:
                    say(f"{name}: {result.error}")
                else:
                    rows.append({"image": name} | (result.vote if self.isic else self._row(result)))
                failed += not result.vote if self.isic else bool(result.error)
                if len(rows) == _ROWS_PER_WRITE or position == len(cases) - 1:
                    stream.write(csv_bytes(pd.DataFrame(rows, columns=self._columns()), header))
                    rows, header = [], False
        return failed

    def _results(self, cases: pd.DataFrame, mapper: Mapper) -> Iterator[Result]:
        paths = [path if isinstance(path, str) else None for path in cases["path"]]
        patients = [patient.completed_by(self.patient) for patient in patients_of(cases)]
        listed, size = list(zip(cases["image"], paths, patients, strict=True)), len(cases) // (8 * available_cores())
        chunks = map_chunks(mapper, "Predicting", self.job, listed, min(max(size, 1), 32))
        results = (result for chunk in chunks for result in chunk)
        if not self.by_lesion:
            return results
        each = list(results)
        for rows in cases.groupby([cases["source"], cases["patient"].fillna(""), "lesion"]).indices.values():
            together = combine(self.manifest, [each[row] for row in rows], self.shares)
            for row in (row for row in rows if not each[row].error):
                each[row] = replace(together, texture=each[row].texture)
        return iter(each)

    def _columns(self) -> list[str]:
        classes = self.manifest.classes
        if self.isic:
            return ["image", *classes]
        columns = ["image", *classes, "prediction", "malignant_probability", "refer", "plausible", "warnings", "error"]
        members = [f"{member}:{name}" for member in self.manifest.voters for name in classes]
        return columns + ([*members, *TEXTURE_NAMES] if self.details else [])

    def _row(self, result: Result) -> dict[str, object]:
        members = {f"{member}:{name}": p for member, own in result.members.items() for name, p in own.items()}
        return {
            **result.probabilities,
            **{name: getattr(result, name) for name in ("prediction", "malignant_probability", "refer", "error")},
            "plausible": "; ".join(result.plausible),
            "warnings": "; ".join(result.warnings),
            **members,
            **result.texture,
        }

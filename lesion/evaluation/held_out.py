"""A trained model on other labelled data: to evaluate it, or to calibrate it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lesion import storage
from lesion.data.cases import files_of
from lesion.data.fingerprints import FINGERPRINT_BYTES, fingerprint
from lesion.data.groups import assign_groups
from lesion.data.labels import Labelled
from lesion.ensemble.calibration import Calibrations
from lesion.errors import ImageError, LesionError
from lesion.evaluation.report import Study, write_report
from lesion.evaluation.scored import Scored
from lesion.evaluation.scoring import score_cases
from lesion.inference.manifest import FINGERPRINTS, read_manifest
from lesion.inference.pixels import prepare_image, read_file, read_true_mask
from lesion.inference.runtime import Compute
from lesion.mapping import Mapper, map_chunks
from lesion.progress import say
from lesion.recipes.schema import Answers, Image
from lesion.training.cohort import known_to, refuse_bad_files
from lesion.training.packaging import fingerprint_file, publish_model


@dataclass(frozen=True)
class _Check:
    settings: Image

    def __call__(self, files: Sequence[tuple[str, str | None]], compute: Compute) -> list[tuple[np.ndarray, str]]:
        return [self._one(*pair) for pair in files]

    def _one(self, path: str, mask_path: str | None) -> tuple[np.ndarray, str]:
        try:
            image = prepare_image(read_file(path), self.settings)
            if mask_path:
                read_true_mask(mask_path, image.frame)
        except ImageError as error:
            return np.zeros(FINGERPRINT_BYTES, np.uint8), str(error)
        return fingerprint(image.raw), ""


def _pixels_of(cases: pd.DataFrame, settings: Image) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rows: np.stack([prepare_image(read_file(p), settings).raw for p in cases["path"].iloc[rows]])


def score_unseen(
    model: str, labelled: Labelled, mapper: Mapper, skip_bad: bool
) -> tuple[Scored, np.ndarray, dict[str, int]]:
    """The cases whose group the model never trained on, their fingerprints, and what was left out."""
    folder, manifest = read_manifest(model)
    settings = Image(size=manifest.image.size, hair="keep")
    files = files_of(labelled.cases)
    checks = map_chunks(mapper, "Checking images", _Check(settings), files, 64, uses_graphs=False)
    prints, errors = zip(*(pair for part in checks for pair in part), strict=True)
    cases = refuse_bad_files(labelled.cases.assign(error=errors), skip_bad)
    fingerprints = np.stack(prints)[[not error for error in errors]]
    cases["group"] = assign_groups(cases, fingerprints, _pixels_of(cases, settings))
    seen = cases["group"].isin(cases["group"][known_to(folder, fingerprints)]).to_numpy()
    if seen.all():
        raise LesionError(f"The model was fitted on all {len(cases):,} of these cases, so none is left to score.")
    left_out = labelled.left_out | {"unreadable": len(files) - len(cases), "the model trained on them": int(seen.sum())}
    left_out = {reason: count for reason, count in left_out.items() if count}
    for reason, count in left_out.items():
        say(f"Left out {count:,} images: {reason}.")
    return score_cases(folder, cases[~seen], mapper, "Predicting"), fingerprints[~seen], left_out


def evaluate(model: str, labelled: Labelled, out: str, mapper: Mapper, skip_bad: bool = False) -> dict[str, Any]:
    folder, _ = read_manifest(model)
    scored, _, left_out = score_unseen(folder, labelled, mapper, skip_bad)
    return write_report(out, Study(folder, scored.cases, left_out, test=scored))


def calibrate(
    model: str, labelled: Labelled, out: str, targets: Answers, mapper: Mapper, skip_bad: bool = False
) -> Scored:
    """Write the model again with its calibration and thresholds refitted. Returns the cases that they rest on."""
    folder, manifest = read_manifest(model)
    scored, fingerprints, _ = score_unseen(folder, labelled, mapper, skip_bad)
    malignant = np.isin(manifest.classes, manifest.malignant)
    calibration = Calibrations.fit(
        scored.answers["vote"], scored.bare_answers["vote"], scored.labels, malignant, targets
    )
    files: dict[str, str | bytes] = {name: storage.join(folder, name) for name in manifest.files}
    files[FINGERPRINTS] = fingerprint_file(fingerprints, folder)
    publish_model(out, manifest.model_copy(update={"calibration": calibration, "verified": False}), files)
    return scored

"""Labelled cases with all that a model said of them: what metrics and reports are made from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lesion.ensemble.gate import Verdict
from lesion.system.arrays import Batch, select


def overlap(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Two boolean masks' true positive, false positive, false negative and true negative pixels."""
    both, ours, theirs = (np.count_nonzero(mask) for mask in (found & truth, found, truth))
    return np.array([both, ours - both, theirs - both, truth.size - ours - theirs + both], float)


@dataclass(frozen=True)
class Scored:
    cases: pd.DataFrame
    labels: np.ndarray  # positions in the model's classes
    members: Batch  # name → (cases, classes), baselines too
    votes: Batch  # method → (cases, classes)
    answers: Batch  # as `Calibration.answer` gives them
    image_only_answers: Batch  # the same with the metadata withheld
    overlaps: Batch  # method → (cases, 4), NaN where no true mask counts; "final" is the mask that users get
    verdicts: np.ndarray  # the gate's. In the answers, a refused image counts as referred: it was not cleared.
    summaries: np.ndarray | None = None  # that the gate judged, where they are kept
    # Each has one row a lesion. "all" is every lesion's combined answer. For the lesions that have both kinds of
    # photograph, in one order, "both", "dermoscopy" and "clinical" are the answers from those photographs.
    by_lesion: dict[str, "Scored"] = field(default_factory=dict)

    @property
    def refused(self) -> np.ndarray:
        return self.verdicts >= Verdict.NO_LESION

    @property
    def unfamiliar(self) -> np.ndarray:
        return (self.verdicts > Verdict.FAMILIAR) & ~self.refused

    def subset(self, keep: np.ndarray) -> "Scored":
        """Some of the images. The lesions' answers rest on all of them, and so are dropped."""

        def part(values: Any) -> Any:
            return select(values, keep) if isinstance(values, dict) else values if values is None else values[keep]

        parts = {name: part(values) for name, values in vars(self).items() if name not in ("cases", "by_lesion")}
        return Scored(self.cases.iloc[keep].reset_index(drop=True), **parts)

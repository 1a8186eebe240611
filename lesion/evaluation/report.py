"""`metrics.json` and `report.html`."""

import html
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lesion import storage
from lesion.evaluation.scored import Scored


@dataclass(frozen=True)
class Study:
    """All that a report is made from."""

    model: str  # its folder
    cases: pd.DataFrame
    left_out: dict[str, int]  # reason → images
    out_of_fold: Scored | None = None
    test: Scored | None = None  # through the exported model: a run's test rows, or the data given to `evaluate`
    histories: dict[str, list[list[dict[str, float]]]] = field(default_factory=dict)  # network → folds → epochs
    seconds: float | None = None


def _scores(scored: Scored) -> dict[str, Any]:
    def recall(vote: np.ndarray) -> float:
        return float(np.mean([(vote.argmax(1) == c)[scored.labels == c].mean() for c in np.unique(scored.labels)]))

    return {
        "images": len(scored.labels),
        "balanced_accuracy": recall(scored.answers["vote"]),
        "models": {name: {"balanced_accuracy": recall(p)} for name, p in (scored.members | scored.votes).items()},
        "masks": {n: {"iou": float(np.nanmean(o[:, 0] / o[:, :3].sum(1)))} for n, o in scored.overlaps.items()},
    }


def write_report(folder: str, study: Study) -> dict[str, Any]:
    sections = {name: _scores(s) for name, s in (("out_of_fold", study.out_of_fold), ("test", study.test)) if s}
    metrics = {"balanced_accuracy": [*sections.values()][-1]["balanced_accuracy"], **sections}
    text = json.dumps(metrics, indent=1)
    storage.write_bytes(storage.join(folder, "metrics.json"), text.encode())
    storage.write_bytes(storage.join(folder, "report.html"), f"<pre>{html.escape(text)}</pre>".encode())
    return metrics


def headline(metrics: dict[str, Any]) -> str:
    """A few lines for the terminal."""
    return json.dumps(metrics, indent=1)

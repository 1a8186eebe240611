"""Fitting what turns a vote into an answer: the gate, the calibration and the thresholds."""

from dataclasses import dataclass

import numpy as np

from lesion.ensemble.calibration import Calibrations
from lesion.ensemble.gate import Gate, fit_gate, summaries_of
from lesion.ensemble.kinds import probe_for, shipped_probe
from lesion.ensemble.thresholds import Truth, highest_promise
from lesion.inference.manifest import Measured, SegmenterEntry
from lesion.inference.stages import mask_verdicts
from lesion.pipeline.ensemble import Ensemble, Features
from lesion.pipeline.lesion_answers import truth_of, without_metadata
from lesion.recipes.schema import Answers, Recipe
from lesion.system.arrays import Batch, select, spans, ungroup
from lesion.training.rows import Rows

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Safeguards:
    gate: Gate | None
    calibration: Calibrations
    measured: Measured | None
    by_fold: dict[int, Calibrations]  # each fitted on the other folds
    answers: Batch  # each case's, from its fold's
    image_only_answers: Batch


def calibrate_votes(
    evidence: Batch,
    truth: Truth,
    folds: np.ndarray,
    gate: Gate | None,
    malignant: np.ndarray,
    targets: Answers,
    earlier: Calibrations | None = None,
) -> Safeguards:
    """On cases that no network trained on."""
    calibration = Calibrations.fit(evidence, truth, malignant, targets)
    calibration = calibration.backed_by(earlier, truth) if earlier else calibration

    def fit(rows: np.ndarray) -> Calibrations:
        own, cancers = targets, len(np.unique(truth.groups[rows & malignant[truth.labels]]))
        # The other folds may have too few cancers for any threshold, though all have enough. Referring every case
        # would then flatter the model's sensitivity.
        if calibration.with_metadata.refer_threshold and cancers:
            own = targets.model_copy(update={"sensitivity": min(targets.sensitivity, highest_promise(cancers))})
        fitted = Calibrations.fit(select(evidence, rows), truth.subset(rows), malignant, own)
        return fitted.model_copy(update={"earlier": calibration.earlier})

    by_fold = {fold: fit(folds != fold) for fold in np.unique(folds)}
    answers, image_only = (
        ungroup([calibration.answer(select(own, folds == fold)) for fold, calibration in by_fold.items()], folds)
        for own in (evidence, without_metadata(evidence))
    )
    measured, cancer = None, malignant[truth.labels]
    if "refer" in answers:
        right = answers["refer"] == cancer
        sensitivity, specificity = (float(right[rows].mean()) if rows.any() else None for rows in (cancer, ~cancer))
        measured = Measured(images=len(cancer), cancers=cancer.sum(), sensitivity=sensitivity, specificity=specificity)
    return Safeguards(gate, calibration, measured, by_fold, answers, image_only)


def outline_verdicts(segmenter: SegmenterEntry, rows: Rows) -> np.ndarray:
    parts = spans(len(rows), _ROWS_AT_ONCE)
    return np.concatenate([mask_verdicts(segmenter, **rows.take(["mask", "pixels"], part)) for part in parts])


def _screen(recipe: Recipe, features: Features) -> tuple[Gate | None, Batch]:
    rows, parts = features.rows, spans(len(features.rows), _ROWS_AT_ONCE)
    verdicts = outline_verdicts(features.segmenter.entry, rows)
    if not recipe.gate:
        return None, {"verdict": verdicts, "photographs": np.zeros_like(verdicts)}
    column, drift = f"features/{recipe.gate}", None
    summaries = np.concatenate([summaries_of(rows.take([column], part)[column]) for part in parts])
    if rows.holds(copies := f"reencoded/{recipe.gate}") and (copied := rows.columns["copied"]).any():
        drift = summaries_of(rows.take([copies], copied)[copies]).astype(np.float32) - summaries[copied]
    probe = shipped_probe(name) if (name := probe_for(recipe.trunks[recipe.gate])) else None
    declared = features.cases["kind"].to_numpy(object, na_value="")
    gate, gated = fit_gate(summaries, rows.columns["fold"], drift, probe, declared)
    return gate, {"verdict": np.maximum(verdicts, gated), "photographs": gate.kinds_of(summaries)}


def fit_safeguards(recipe: Recipe, ensemble: Ensemble, malignant: np.ndarray) -> Safeguards:
    features, voting, columns = ensemble.features, ensemble.voting, ensemble.features.rows.columns
    gate, evidence = _screen(recipe, features)
    evidence |= {"vote": voting.vote, "image_only_vote": voting.image_only_vote}
    evidence["has_metadata"] = columns["known"].sum(axis=1) > 0
    truth = truth_of(features.cases, columns["label"])
    return calibrate_votes(evidence, truth, columns["fold"], gate, malignant, recipe.answers)

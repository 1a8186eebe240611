"""What a report is made from, and its account of the data and the model."""

import math
import platform
import re
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

import lesion
from lesion.data.absence import telling_absences
from lesion.data.cases import INPUT
from lesion.data.classes import ClassMapping
from lesion.data.groups import grouping_level
from lesion.evaluation.clinics import UnseenClinics
from lesion.evaluation.scored import Scored
from lesion.evaluation.statistics import Metrics
from lesion.evaluation.strata import strata
from lesion.evaluation.used_settings import patient_values, used_settings
from lesion.inference.manifest import Manifest
from lesion.vocabulary.kinds import KINDS
from lesion.vocabulary.patient import STANDARD

_DRAWN_ID = r"drawn\d+_\d{5}"  # as `draw_data_set` names its images
_LIBRARIES = ("numpy", "openvino", "ray", "scikit-learn", "scipy", "timm", "torch")
_FOR_TRAINING = ("timm", "torch")  # An installation that only evaluates lacks them.


@dataclass(frozen=True)
class Study:
    model: str  # its folder
    cases: pd.DataFrame
    left_out: dict[str, int]  # reason → images
    out_of_fold: Scored | None = None
    test: Scored | None = None  # through the exported model: a run's test rows, or the data given to `evaluate`
    histories: dict[str, list[list[dict[str, float]]]] = field(default_factory=dict)  # network → folds → epochs
    seconds: float | None = None
    cancers_left_out: int = 0  # among `left_out`: those that `evaluate` could not score
    strata: tuple[str, ...] = ()  # users' columns to score apart, each `cases["column:NAME"]`
    mappings: list[ClassMapping] = field(default_factory=list)
    started_from_model: bool = False
    clinics: UnseenClinics | None = None

    @property
    def sections(self) -> dict[str, Scored]:
        """The one that the headline rests on comes first."""
        return {name: scored for name, scored in (("test", self.test), ("out_of_fold", self.out_of_fold)) if scored}


def describe_data(study: Study, manifest: Manifest) -> Metrics:
    cases = study.cases
    folds = cases["fold"].to_numpy() if study.out_of_fold else np.full(len(cases), -1)
    parts = {f"fold {fold}": folds == fold for fold in np.unique(folds[folds >= 0])}
    parts |= {"test": folds < 0} if study.test else {}
    classes = {name: (cases["label"] == name).to_numpy() for name in manifest.classes}
    factors = {"class": classes} | strata(cases, study.strata)
    columns = {name if name in STANDARD else INPUT + name: name for name in patient_values(manifest)}
    absences = telling_absences(cases, (column for column in columns if column in cases))

    def counts(among: np.ndarray | bool) -> Metrics:
        return {
            factor: {v: int((rows & among).sum()) for v, rows in values.items()} for factor, values in factors.items()
        }

    sample = manifest.recipe.get("sample") if study.out_of_fold else None
    return {
        "images": len(cases),
        "sample": sample if sample and len(cases) + sum(study.left_out.values()) >= sample else None,
        "groups": cases["group"].nunique(),
        "lesions": cases["lesion"].nunique() if cases["lesion"].notna().all() else None,
        "patients": cases["patient"].nunique() if cases["patient"].notna().all() else None,
        "kinds": [kind for kind in KINDS if kind in {*cases["kind"]}] if cases["kind"].notna().all() else [],
        "grouping": grouping_level(cases),
        "drawn": bool(cases["image"].str.fullmatch(_DRAWN_ID).all()),
        "masks": int(cases["mask_path"].notna().sum()),
        "left_out": {reason: int(count) for reason, count in study.left_out.items() if count},
        "cancers_left_out": study.cancers_left_out,
        "absence_predicts_class": {columns[column]: shares for column, shares in absences.items()},
        "split": {
            part: {
                "images": int(rows.sum()),
                "groups": cases["group"][rows].nunique(),
                "classes": {name: int(own[rows].sum()) for name, own in classes.items()},
            }
            for part, rows in parts.items()
        },
        "given_split": bool(study.out_of_fold) and cases["given_fold"].astype(object).fillna("train").nunique() > 1,
        "counts": counts(True),
        "test_counts": counts(folds < 0) if study.test and study.out_of_fold else None,
        "mappings": [{"from": old, "to": new, "images": images} for old, new, images in study.mappings],
    }


def _borderline(manifest: Manifest) -> str | None:
    """What actinic keratoses count as, if the model can meet any."""
    if own := {"AK", "AKIEC"} & set(manifest.classes):
        return "malignant" if own & set(manifest.malignant) else "benign"
    return manifest.recipe["data"]["borderline"] if "malignant" in manifest.classes else None


def _shareable(value: Any) -> Any:
    """Strict JSON, with each path cut down to its last name."""
    if isinstance(value, dict):
        return {key: _shareable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shareable(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"(^|(?<=:))[/~.].*[/\\](?=.)", "…/", value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe_thresholds(manifest: Manifest) -> Metrics:
    """`unpromised` are the malignant classes with no promise of their own. It is None for pooled thresholds."""
    calibration = manifest.calibration
    promised = dict(zip(manifest.classes, calibration.with_metadata.promised or (), strict=False))
    return {
        "targets": calibration.targets.model_dump(),
        "refer_threshold": {
            "with_metadata": calibration.with_metadata.refer_threshold,
            "without_metadata": calibration.without_metadata.refer_threshold,
        },
        "unpromised": [name for name in manifest.malignant if not promised[name]] if promised else None,
    }


def describe_model(study: Study, manifest: Manifest, identifier: str | None) -> Metrics:
    return {
        "id": identifier,
        "classes": manifest.classes,
        "malignant": manifest.malignant,
        "borderline": _borderline(manifest),
        "grouping": manifest.grouping,
        "vote": manifest.vote,
        "weights": {name: member.weight for name, member in manifest.members.items() if not member.baseline},
        **describe_thresholds(manifest),
        "kinds": manifest.kinds,
        "calibrated_apart": list(manifest.calibration.by_photographs),
        "clinical_weight": manifest.calibration.clinical_weight,
        "patient_values": patient_values(manifest),
        "refers_unfamiliar": bool(manifest.gate),
        "started_from_model": study.started_from_model,
        "checks_kind": bool(manifest.gate and manifest.gate.checks_kind),
        "trained_with": manifest.lesion_version,
        "versions": {"lesion": lesion.__version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES if name not in _FOR_TRAINING or find_spec(name)},
        "recipe": _shareable(manifest.recipe),
        "settings": _shareable(used_settings(manifest)),
        "learning_curves": _shareable(study.histories),
    }

"""One image's answer, the same from Python, the command line and HTTP."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lesion.decoding.pixels import Frame
from lesion.ensemble.calibration import REASONS
from lesion.ensemble.gate import Verdict
from lesion.ensemble.photographs import COMBINATIONS
from lesion.imaging.texture import TEXTURE_NAMES
from lesion.inference.explain import HeatMap
from lesion.inference.manifest import Manifest
from lesion.system.arrays import Batch
from lesion.vocabulary.patient import Patient

if TYPE_CHECKING:
    from lesion.inference.plotting import ResultFigure

_KINDS = {"dermoscopy": "dermoscopy image", "clinical": "clinical photograph"}
_OTHER_KINDS = {"dermoscopy": "photograph taken without a dermoscope", "clinical": "dermoscopy image"}
_VERDICTS = {
    Verdict.UNFAMILIAR: "unfamiliar: the image differs from nearly all of those that the thresholds were set on",
    Verdict.KIND_IN_DOUBT: "unfamiliar: this may be a {other}, and the model learnt only {kind}s",
    Verdict.NO_LESION: "no lesion was found. If there is one, photograph it again, closer, or have it examined.",
    Verdict.UNLIKE: "this does not look like the {kind}s that the model was trained on.",
    Verdict.OTHER_KIND: "this looks like a {other}, and the model learnt only {kind}s.",
}
_BY_CLASS = ("probabilities", "vote", "image_only_vote")
OUTLINES_ONLY = "no diagnosis: the model only outlines lesions"
LEAKY = "leaky: the model was split by image, so its thresholds are optimistic"


@dataclass(frozen=True)
class Result:
    """With an `error`, or if the model only outlines, `prediction` and `refer` are None: doubt never reads as safe."""

    prediction: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    malignant_probability: float | None = None
    refer: bool | None = None
    plausible: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    refused: bool = False  # The file was readable, but is nothing to diagnose.
    unfamiliar: bool = False  # The answer is given, but the case is never cleared.
    verdict: int | None = field(default=None, repr=False)  # a `Verdict`, on the image that the mask is of
    photographs: str = field(default="one", repr=False)  # what it was made from: a name in `COMBINATIONS`
    reasons: list[str] = field(default_factory=list)  # why `refer` is true
    refer_threshold: float | None = field(default=None, repr=False)  # on `malignant_probability`
    vote: dict[str, float] = field(default_factory=dict, repr=False)  # under equal priors
    image_only_vote: dict[str, float] = field(default_factory=dict, repr=False)
    members: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)
    texture: dict[str, float] = field(default_factory=dict, repr=False)
    has_metadata: bool = field(default=False, repr=False)
    frame: Frame | None = field(default=None, repr=False)
    prepared_mask: np.ndarray | None = field(default=None, repr=False, compare=False)
    heat_map: HeatMap | None = field(default=None, repr=False, compare=False)
    source: str | bytes | np.ndarray | None = field(default=None, repr=False, compare=False)  # the image, for `plot`

    @cached_property
    def mask(self) -> np.ndarray | None:
        """(height, width) booleans that line up with the upright input image."""
        return self.frame.restore(self.prepared_mask) if self.frame and self.prepared_mask is not None else None

    def plot(self) -> "ResultFigure":
        """A matplotlib figure of the image with its outline and any heat map, beside the probabilities."""
        from lesion.inference.plotting import plot_result

        return plot_result(self)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


def answer_fields(manifest: Manifest, answers: Batch) -> dict[str, object]:
    """A `Result`'s decisions, from the first row of a calibration's answers."""
    classes, answer = manifest.classes, {name: values[0] for name, values in answers.items()}
    fields = {
        "prediction": classes[answer["prediction"]],
        **{name: dict(zip(classes, answer[name].tolist(), strict=True)) for name in _BY_CLASS},
        "plausible": [classes[c] for c in np.argsort(-answer["vote"]) if answer["plausible"][c]],
        "unfamiliar": bool(answer["verdict"]),
        "photographs": COMBINATIONS[answer["photographs"]],
        "has_metadata": bool(answer["has_metadata"]),
    }
    if "refer" not in answer:
        return fields
    return fields | {
        "malignant_probability": float(answer["malignant_probability"]),
        "refer": bool(answer["refer"]),
        "reasons": [words for reason, words in REASONS.items() if answer.get(reason)],
        "refer_threshold": None if np.isnan(answer["refer_threshold"]) else float(answer["refer_threshold"]),
    }


def _in_words(verdict: Verdict, kinds: Sequence[str]) -> str:
    only = kinds[0] if len(kinds) == 1 else ""
    return _VERDICTS[verdict].format(kind=_KINDS.get(only, "image"), other=_OTHER_KINDS.get(only))


def build_result(manifest: Manifest, voted: Batch, frame: Frame, patient: Patient, unusable: str | None) -> Result:
    """`voted` is one row of the vote stage. `unusable` is what `quality.unusable_because` said of the image."""
    if not all(np.isfinite(voted[name]).all() for name in _BY_CLASS if name in voted):
        return Result(error="the model gave no finite answer for this image.")
    verdict = Verdict(voted["verdict"][0])
    reason = unusable or (verdict >= Verdict.NO_LESION and _in_words(verdict, manifest.kinds))
    classes = manifest.classes
    evidence = {"frame": frame, "prepared_mask": voted["mask"][0], "verdict": Verdict.UNUSABLE if unusable else verdict}
    texture = dict(zip(TEXTURE_NAMES, voted["texture"][0].tolist(), strict=True))
    if not classes:
        said = {"error": reason, "refused": True} if reason else {"warnings": [OUTLINES_ONLY], "texture": texture}
        return Result(**said | evidence)  # type: ignore[arg-type]
    if reason:
        # ISIC's scorer wants scores for every readable image, so the vote stays.
        vote = dict(zip(classes, voted["vote"][0].tolist(), strict=True))
        return Result(error=f"no diagnosis: {reason}", refused=True, vote=vote, **evidence)  # type: ignore[arg-type]
    return Result(
        warnings=([_in_words(verdict, manifest.kinds)] if verdict else []) + _doubts(manifest, voted, patient),
        members={n: dict(zip(classes, voted[f"probabilities/{n}"][0].tolist(), strict=True)) for n in manifest.voters},
        texture=texture,
        **answer_fields(manifest, voted) | evidence,  # type: ignore[arg-type]
    )


def _doubts(manifest: Manifest, voted: Batch, patient: Patient) -> list[str]:
    prediction = voted["prediction"][0]
    agreeing = sum(
        manifest.members[name].weight
        for name in manifest.voters
        if voted[f"probabilities/{name}"][0].argmax() == prediction
    )
    doubts = {
        "members disagree": agreeing < 0.5,
        **{
            f"the {name} was not seen in training, and counts as unknown": True
            for name in manifest.side.unseen(patient)
        },
        LEAKY: manifest.leaky,
    }
    return [doubt for doubt, raised in doubts.items() if raised]

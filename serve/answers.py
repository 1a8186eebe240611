"""The JSON that the server gives. /docs is drawn from these descriptions."""

from collections.abc import Collection, Sequence
from typing import Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from lesion.ensemble.calibration import REASONS
from lesion.imaging.masks import inside
from lesion.inference.model import first_usable
from lesion.inference.result import Result
from lesion.vocabulary.kinds import KINDS
from serve.settings import ServedModel

NOTICE = "Research software, not a medical device."


class Described(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Described):
    """The body of every 4xx and 5xx."""

    error: str
    """The cause, and what to do."""
    prediction: None = None
    refer: None = None


class Outline(Described):
    """The lesion's border, in the pixels of the upright image."""

    width: int
    height: int
    polygons: list[list[tuple[float, float]]]
    """Closed rings of x, y. Fill them by the even-odd rule."""

    @classmethod
    def of(cls, result: Result) -> Self | None:
        mask, frame = result.prepared_mask, result.frame
        if result.error or mask is None or not frame:
            return None
        # Traced at twice the size, because a contour runs half a pixel inside the border.
        fine = inside(cv2.resize(mask, None, fx=2, fy=2)).view(np.uint8)
        left, top, right, bottom = frame.box
        scale = np.array([right - left, bottom - top]) / len(fine)
        contours, _ = cv2.findContours(fine, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rings = [
            (cv2.approxPolyDP(contour, 0.7, closed=True)[:, 0] + 0.5) * scale + (left, top) for contour in contours
        ]
        polygons = [ring.round(1).tolist() for ring in rings if len(ring) > 2]
        return cls(width=frame.size[0], height=frame.size[1], polygons=polygons)


class Heat(Described):
    """What drove the prediction."""

    box: tuple[int, int, int, int]
    """The left, top, right and bottom of the grid, in the pixels of the upright image."""
    values: list[list[float]]
    """Rows of cells: how far the prediction's log odds fall when the part at a cell is painted over with skin."""


class Photograph(Described):
    """What became of one image."""

    error: str | None
    """Why it was left out of the answer."""
    outline: Outline | None
    """Null if it was left out."""
    kind: str | None
    """dermoscopy or clinical: what a model that learnt both took it for."""

    @classmethod
    def of(cls, result: Result) -> Self:
        kind = result.photographs if result.photographs in KINDS else None
        return cls(error=result.error, outline=Outline.of(result), kind=kind)


class Answer(Described):
    """One lesion's answer. With an error, prediction and refer are null."""

    prediction: str | None
    """The class that wins when all are taken as equally common, and never a benign one over a likelier cancer."""
    probabilities: dict[str, float]
    """Calibrated, for each class."""
    malignant_probability: float | None
    """The sum over the malignant classes."""
    refer: bool | None
    """Whether the lesion should be seen by a specialist."""
    reasons: list[str]
    """Why it is referred."""
    refer_threshold: float | None
    """The malignant probability from which a case is referred. It is null if a prevalence has moved the scale."""
    unfamiliar: bool
    """The image differs from those that the threshold was set on, so it is referred whatever its probability."""
    plausible: list[str]
    """The classes that cannot be ruled out."""
    warnings: list[str]
    """Lesser doubts."""
    error: str | None
    """Why there is no diagnosis."""
    refused: bool
    """The file was readable, but is nothing to diagnose."""
    model: str
    """The version of the model that answered."""
    photograph: int
    """Which image, from 1, the outline, heat map and texture are of."""
    outline: Outline | None = None
    """On request."""
    heat_map: Heat | None = None
    """On request. It costs 16 more predictions."""
    texture: dict[str, float] | None = None
    """On request: the 21 texture values."""
    members: dict[str, dict[str, float]] | None = None
    """On request: each member's vote."""
    photographs: list[Photograph] | None = None
    """On request: each image's outline, or why it was left out."""

    @classmethod
    def of(cls, model: ServedModel, result: Result, photographs: Sequence[Result], include: Collection[str]) -> Self:
        names = [name for name, spec in cls.model_fields.items() if spec.is_required() or name in include]
        fields = {name: getattr(result, name, None) for name in names}
        if "outline" in include:
            fields["outline"] = Outline.of(result)
        if "photographs" in include:
            fields["photographs"] = list(map(Photograph.of, photographs))
        if heat := result.heat_map:
            fields["heat_map"] = Heat(box=heat.box, values=heat.values.astype(float).round(4).tolist())
        return cls.model_validate(fields | {"model": model.id.version, "photograph": first_usable(photographs) + 1})


EXAMPLE_ANSWER = Answer(
    prediction="MEL",
    probabilities={"BCC": 0.02, "MEL": 0.44, "NV": 0.54},
    malignant_probability=0.46,
    refer=True,
    reasons=[REASONS["over_threshold"], REASONS["named_malignant"]],
    refer_threshold=0.04,
    unfamiliar=False,
    plausible=["MEL", "NV"],
    warnings=[],
    error=None,
    refused=False,
    model="3f9c0a71b2de",
    photograph=1,
)


class Health(Described):
    status: str
    """ok, while every stage has a running replica."""

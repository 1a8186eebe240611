"""Where a run's networks start from: pretrained weights, and the models that the user named."""

from dataclasses import dataclass, field
from typing import Any

from lesion.inference.manifest import Manifest, read_checked
from lesion.recipes.backbone_names import identity, is_onnx, recorded_name, source_of
from lesion.recipes.schema import Component, Recipe
from lesion.system.cache import digest
from lesion.training.weights import read_weights, stage_weights

StoredModel = tuple[str, Manifest]  # its folder and manifest
BACKBONE_SETTINGS = ("architecture", "mean", "std", "output")  # These change what a backbone answers.
_Source = tuple[str, str | None]  # a backbone and its `architecture`


@dataclass(frozen=True)
class Origins:
    """Workers see only the cache, so each file is copied there, once."""

    weights_folder: str | None = None  # --weights
    segmenter: StoredModel | None = None  # --segmenter
    start: StoredModel | None = None  # --from
    start_named: str | None = None  # as it was typed: a run's folder also tells the training patients
    _copies: dict[_Source, str] = field(default_factory=dict)
    _digests: dict[_Source, str] = field(default_factory=dict)

    def _weights(self, source: _Source) -> bytes:
        content = read_weights(*source, self.weights_folder)
        self._digests[source] = digest(content)
        return content

    def pretrained(self, part: Component, cache: str) -> str | None:
        if not (backbone := part.pretrained_backbone):
            return None
        if (source := (backbone, getattr(part, "architecture", None))) not in self._copies:
            name = "weights.onnx" if is_onnx(backbone) else "weights.safetensors"
            self._copies[source] = stage_weights(self._weights(source), cache, name)
        return self._copies[source]

    def _without_path(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Files that the run never read have no digest."""
        if source_of(backbone := settings.get("backbone", "")) != "files":
            return settings
        known = self._digests.get((backbone, settings.get("architecture")), "")
        return settings | {"backbone": recorded_name(backbone, known)}

    def recorded(self, recipe: Recipe) -> dict[str, Any]:
        """The recipe as a model folder keeps it."""
        settings = recipe.model_dump(mode="json")
        for group in ("trunks", "members"):
            settings[group] = {name: self._without_path(part) for name, part in settings[group].items()}
        return settings | {"segmenter": self._without_path(settings["segmenter"])}

    def lends(self, segmenter: Component) -> bool:
        """The `--from` model's U-Net cannot be trained again without its encoder's files, so it is used as it is."""
        return bool(self.start) and source_of(segmenter.pretrained_backbone or "") == "model"

    def inherited(self, recipe: Recipe, group: str, name: str, *same: str) -> str | None:
        """The name of the `--from` model's file for this trunk or member, if they agree on the `same` settings."""
        if not self.start or not (entry := getattr(self.start[1], group).get(name)):
            return None
        ours = getattr(recipe, group)[name].model_dump(mode="json")
        source = (ours.get("backbone", ""), ours.get("architecture"))
        if source_of(source[0]) == "files" and source not in self._digests:
            self._weights(source)
        pair = [
            settings | {"backbone": identity(settings.get("backbone", ""))}
            for settings in (self._without_path(ours), self.start[1].recipe[group][name])
        ]
        if any(pair[0].get(key) != pair[1].get(key) for key in (*same, *BACKBONE_SETTINGS)):
            return None
        return entry.graph if group == "trunks" else entry.start

    def read(self, file: str) -> bytes:
        assert self.start
        return read_checked(self.start[0], file, self.start[1].files)

"""`manifest.json`: what a model folder holds and how its parts connect. docs/model-folder.md describes it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, ValidationError, model_validator
from safetensors.numpy import load

from lesion.decoding.pixels import PIXEL_PATH_VERSION
from lesion.ensemble.calibration import Calibrations
from lesion.ensemble.kinds import Kind, log_odds, probe_for, shipped_probe
from lesion.errors import LesionError
from lesion.imaging.views import View
from lesion.inference.side import SideEncoder
from lesion.recipes.schema import Image, Settings, Trunk, VoteMethod
from lesion.system import storage
from lesion.system.cache import digest
from lesion.system.output import whole

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
FINGERPRINTS = "fingerprints.safetensors"
_MIXED_KINDS = 2.0  # Mean log odds nearer to 0 than this are those of both kinds together.


def _inside_folder(name: str) -> str:
    if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
        raise ValueError(f"{name} lies outside the model folder")
    return name


File = Annotated[str, AfterValidator(_inside_folder)]


class Inputs(Settings):
    """What a network reads. With no `size` it reads no pixels."""

    size: int | None = None
    view: View = "full"
    trunks: list[str] = []
    texture: bool = False
    metadata: bool = False
    stacked: bool = False  # the voters' probabilities and masks
    member_masks: bool = False


class TrunkEntry(Settings):
    graph: File
    size: int
    view: View


class SegmenterEntry(Settings):
    kind: Literal["classical", "graph", "model"]
    location: File | None = None  # a graph, or the folder of another model
    size: int | None = None
    trunk: str | None = None
    cleans: bool = False  # Another model cleans images in its own way. In format 1 it took the borrower's.


class MemberEntry(Settings):
    inputs: Inputs
    graphs: list[File]  # one a fold
    flips: Annotated[int, Field(exclude_if=lambda count: count == 1)] = 1  # Older graphs make their own.
    gives_mask: bool = False
    weight: float = 0
    baseline: bool = False
    start: File | None = None  # torch weights for `train --from`; prediction never reads them


class GateEntry(Settings):
    trunk: str
    arrays: File
    threshold: float
    familiar_up_to: float | None = None
    checks_kind: bool = False
    probe: str | None = None  # the package's, for format 1, whose arrays hold none


class Measured(Settings):
    """How `refer` did on the cases that its thresholds were set on, each by thresholds from the other folds."""

    images: int
    cancers: int
    sensitivity: float | None
    specificity: float | None


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    pixel_path_version: int = PIXEL_PATH_VERSION
    lesion_version: str
    classes: list[str]  # none in a model that only outlines
    malignant: list[str]
    kinds: list[Kind] = []  # of image that it learnt; empty if nothing tells
    grouping: str
    leaky: bool
    tested: bool  # whether the run scored this calibration and these thresholds on test rows
    image: Image
    side: SideEncoder
    trunks: dict[str, TrunkEntry]
    segmenter: SegmenterEntry
    gate: GateEntry | None
    members: dict[str, MemberEntry]
    vote: VoteMethod
    stacker: MemberEntry | None
    calibration: Calibrations
    measured: Measured | None = None
    recipe: dict[str, Any]
    files: dict[File, str] = {}  # name → digest

    @model_validator(mode="after")
    def _agree(self) -> Self:
        """Format 1 has no digest of itself, so this is all that guards its classes."""
        flags = [name in self.malignant for name in self.classes]
        if self.classes != sorted(self.classes) or flags != self.calibration.with_metadata.malignant:
            raise ValueError("its classes do not agree with its calibration")
        return self

    def sealed(self) -> bytes:
        """The file's content, with a digest of the rest."""
        content = json.loads(self.model_dump_json())
        return json.dumps(content | {"digest": _digest_of(content)}, indent=1).encode()

    def require_classes(self, work: str) -> None:
        if not self.classes:
            raise LesionError(
                f"{work} needs a model that diagnoses. This one was trained on masks with no labels, and only "
                "outlines: use it with `predict --masks`, `features --model` or `train --segmenter`."
            )

    @property
    def voters(self) -> list[str]:
        """The members that a prediction runs."""
        return [name for name, member in self.members.items() if member.weight > 0]


def read_manifest(location: str) -> tuple[str, Manifest]:
    """The model's folder and manifest, given that folder or its run's."""
    location = whole(storage.absolute(location))
    for folder in (location, storage.join(location, "model")):
        if storage.exists(storage.join(folder, MANIFEST)):
            return folder, _parse(folder)
    raise LesionError(f"{location} holds no model. Name a folder that `lesion train --out` has finished.")


def read_checked(folder: str, name: str, digests: Mapping[str, str] | None) -> bytes:
    """A file's content, if it is what the manifest lists. Only the cache's files have no `digests`."""
    location, expected = storage.join(folder, name), (digests or {}).get(name, "")
    with suppress(FileNotFoundError):
        content = storage.local_copy(location, expected).read_bytes()
        if digests is None or digest(content) == expected:
            return content
    advice = "Delete its folder from the cache." if digests is None else "Copy the whole model folder again."
    raise LesionError(f"{location} is missing or damaged. {advice}")


def _digest_of(content: dict[str, Any]) -> str:
    return digest(json.dumps(content).encode())


def _parse(folder: str) -> Manifest:
    location = storage.join(folder, MANIFEST)
    try:
        content = json.loads(storage.read_bytes(location))
        if content["format_version"] > FORMAT_VERSION or content["pixel_path_version"] > PIXEL_PATH_VERSION:
            raise LesionError(f"{location} was written by a newer lesion. Upgrade to open it.")
        if content["format_version"] == 1:
            return _from_format_1(folder, content)
        if content.pop("digest") != _digest_of(content):
            raise ValueError("it has changed since it was written")
        return Manifest.model_validate(content)
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise LesionError(f"{location} is damaged. Copy the model folder again. ({error})") from error


def _from_format_1(folder: str, content: dict[str, Any]) -> Manifest:
    """It took age, sex and site alone. The probe is linear, so the gate's mean tells which kind of image it learnt."""
    side = content["side"]
    age = dict(zip(("low", "high"), side["age_range"], strict=True))
    fields = [
        {"name": "age", "kind": "number", "imputed": side["mean_age"], "flags_missing": side["flags_missing_age"]}
        | age,
        {"name": "sex", "kind": "category", "choices": side["sexes"]},
        {"name": "site", "kind": "category", "choices": side["sites"], "imputed": side["imputed_site"]},
    ]
    manifest = Manifest.model_validate(content | {"side": {"texture_range": side["texture_range"], "fields": fields}})
    changes: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if (gate := manifest.gate) and (probe := probe_for(Trunk.model_validate(manifest.recipe["trunks"][gate.trunk]))):
        mean = load(read_checked(folder, gate.arrays, manifest.files))["mean"]
        kinds = [kind for kind in get_args(Kind) if log_odds(shipped_probe(probe), mean[None], kind)[0] > -_MIXED_KINDS]
        changes |= {"gate": gate.model_copy(update={"probe": probe, "checks_kind": True}), "kinds": kinds}
    return manifest.model_copy(update=changes)

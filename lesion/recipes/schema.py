"""Every setting of a run. docs/recipes.md explains them."""

from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from lesion.errors import suggest
from lesion.imaging.views import View
from lesion.recipes.backbone_names import is_onnx, source_of
from lesion.recipes.kinds import KINDS, READS

Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Pixels = Annotated[int, Field(ge=28, le=2048)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
Spread = Annotated[float, Field(gt=0, le=1)]
_OMITTED = Field(exclude_if=lambda value: value is None)  # Unset, it is in no cache key and no model folder.
VoteMethod = Literal["majority", "weighted", "stacking"]
Copy = Literal["reencoded", "recoloured"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: Any) -> Any:
        if isinstance(given, dict) and (unknown := [str(key) for key in given if key not in cls.model_fields]):
            raise ValueError(f'unknown key "{unknown[0]}". {suggest(unknown[0], cls.model_fields)}')
        return given


class Data(Settings):
    target: Literal["diagnosis", "malignant", "vascular"] = "diagnosis"
    borderline: Literal["malignant", "benign"] = "malignant"
    require_metadata: bool = False


class Split(Settings):
    by: Literal["group", "image"] = "group"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0  # Its own, so that repeats with other seeds stay paired.


class Image(Settings):
    size: Pixels = 224
    hair: Literal["thin", "dullrazor", "keep"] = "thin"
    hair_threshold: Annotated[int, Field(ge=0, le=255)] = 10
    colour_constancy: bool = False

    @property
    def uncleaned(self) -> "Image":
        return Image(size=self.size, hair="keep", hair_threshold=self.hair_threshold)

    @property
    def columns(self) -> list[str]:
        """What is stored of an image. A borrowed segmenter cleans the `raw` one in its own way."""
        return ["pixels"] if self == self.uncleaned else ["pixels", "raw"]


class Metadata(Settings):
    sex: bool = True
    missing: Literal["flag", "impute"] = "flag"
    columns: list[str] = []  # of the user's table, beside age, sex and site
    forced_columns: list[str] = []


class Augmentation(Settings):
    flip: Literal["none", "horizontal", "both"] = "both"
    rotation: Annotated[float, Field(ge=0, le=180)] = 0
    shift: Share = 0
    zoom: Share = 0
    colour: Share = 0


class Training(Settings):
    epochs: Annotated[int, Field(ge=0)] = 10
    frozen_epochs: Annotated[int, Field(ge=0)] = 0
    fewest_steps: Annotated[int, Field(ge=0)] = 0
    batch_size: Annotated[int, Field(ge=2)] = 32
    optimiser: Literal["adam", "adamw", "adamax", "rmsprop", "sgd"] = "adamw"
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    plateau_patience: Count = 3
    lowest_rate: Annotated[float, Field(ge=0)] = 0
    early_stopping: Count | None = None
    validation_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    balance: Literal["sampling", "weights", "adjustment"] = "sampling"
    metadata_dropout: Share = 0
    mixup: Annotated[float, Field(ge=0)] = 0
    weight_averaging: Share = 0
    iou_weight: Annotated[float, Field(ge=0)] = 0
    compile: bool = False
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _train_at_all(self) -> Self:
        if not self.epochs + self.frozen_epochs:
            raise ValueError("epochs and frozen_epochs cannot both be 0.")
        return self

    @property
    def watches_validation(self) -> bool:
        """Only then are rows set aside, since they are lost to training."""
        return self.schedule == "plateau" or self.early_stopping is not None


class Component(Settings):
    """A trunk, segmenter, member or stacker. Its settings say what it needs."""

    @property
    def reads(self) -> dict[str, Any]:
        return self.model_dump(include={*READS, "view", "trunks"})

    @property
    def used_trunks(self) -> list[str]:
        return self.reads.get("trunks", [])

    @property
    def pretrained_backbone(self) -> str | None:
        return None


class Part(Component):
    """A component that is trained."""

    training: Training = Training()

    gives_mask: ClassVar[bool] = False
    is_light: ClassVar[bool] = False  # It fits in seconds, on one CPU.
    has_epochs: ClassVar[bool] = True  # Otherwise building its network fits it, on all rows.
    extra_columns: ClassVar[tuple[str, ...]] = ()  # that training feeds it as they are

    @property
    def steady_against(self) -> dict[Copy, float]:
        """The kinds of copy whose features it reads, and how firmly it ignores what they change."""
        return {}

    @property
    def regresses(self) -> bool:
        """It adds a regression on the metadata, even if that is only age, sex and site."""
        return False

    @property
    def flips(self) -> int:
        """How many flips of an image its prediction averages."""
        return 1


class Pretrained(Component):
    backbone: str
    pretrained: bool = True
    size: Pixels = 224
    architecture: Annotated[str | None, _OMITTED] = None
    mean: Annotated[tuple[Share, Share, Share] | None, _OMITTED] = None
    std: Annotated[tuple[Spread, Spread, Spread] | None, _OMITTED] = None

    @model_validator(mode="after")
    def _suit_the_backbone(self) -> Self:
        named, onnx = source_of(self.backbone) == "timm", is_onnx(self.backbone)
        if not (named or self.pretrained):
            raise ValueError("pretrained: false needs a timm name as the backbone, since a checkpoint is weights.")
        if self.architecture and (named or onnx):
            raise ValueError(f"architecture is for a checkpoint, and {self.backbone} is none. Remove it.")
        if onnx and not isinstance(self, Trunk):
            raise ValueError("an ONNX network cannot be trained. Make it a trunk, and read it with a head member.")
        if onnx and not (self.mean and self.std):
            raise ValueError(
                "an ONNX file does not say how to normalise pixels. Set mean and std, for levels from 0 to 1. "
                "ImageNet's are [0.485, 0.456, 0.406] and [0.229, 0.224, 0.225]."
            )
        if getattr(self, "output", None) and not onnx:
            raise ValueError("output is for an ONNX file. Other trunks choose blocks.")
        return self

    @property
    def pretrained_backbone(self) -> str | None:
        return self.backbone if self.pretrained else None


class Trunk(Pretrained):
    """A frozen network, run once an image, whose outputs any number of heads share."""

    view: View = "full"
    blocks: Annotated[list[int], Field(min_length=1)] = [-1]
    output: Annotated[str | None, _OMITTED] = None


class ClassicalSegmenter(Component):
    kind: Literal["classical"]


class LearnedSegmenter(Part):
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    images: Count | None = None

    baseline: ClassVar[bool] = False
    gives_mask = True


class UNetSegmenter(LearnedSegmenter, Pretrained):
    kind: Literal["unet"]
    decoder_width: Annotated[int, Field(ge=16)] = 256


class TrunkSegmenter(LearnedSegmenter):
    kind: Literal["trunk"]
    trunk: Name
    size: Pixels = 112
    altered: Share = 0

    extra_columns = ("tokens",)

    @property
    def used_trunks(self) -> list[str]:
        return [self.trunk]


class Member(Part):
    kind: str
    baseline: bool = False


class SideMember(Member):
    texture: bool = True
    metadata: bool = True


class FusingMember(SideMember):
    dropout: Share = 0.25
    side_width: Count = 512
    side_dropout: Share = 0.25
    hidden: Annotated[int, Field(ge=0)] = 1024
    hidden_dropout: Share = 0.04


class HeadMember(FusingMember):
    kind: Literal["head"]
    trunks: Annotated[list[Name], Field(min_length=1)]
    steadiness: Annotated[float, Field(ge=0)] = 0
    colour_steadiness: Annotated[float, Field(ge=0)] = 0
    regression: bool = False

    is_light = True

    @property
    def steady_against(self) -> dict[Copy, float]:
        strengths: dict[Copy, float] = {"reencoded": self.steadiness, "recoloured": self.colour_steadiness}
        return {kind: strength for kind, strength in strengths.items() if strength}

    @property
    def regresses(self) -> bool:
        return self.regression


class FusionMember(FusingMember, Pretrained):
    kind: Literal["fusion"]
    view: View = "full"
    drop_path: Share = 0
    test_views: Literal[1, 2, 4] = 1

    @property
    def flips(self) -> int:
        return self.test_views


class MaskMember(Member, Pretrained):
    kind: Literal["mask"]
    view: View = "enhanced"
    pool: Literal["average", "flatten"] = "average"
    dropout: Share = 0
    decoder_width: Annotated[int, Field(ge=16)] = 256

    gives_mask = True


class PlainMember(Member):
    kind: Literal["plain"]
    size: Pixels = 112
    view: View = "enhanced"


class SvmMember(SideMember):
    kind: Literal["svm"]
    size: Annotated[int, Field(ge=2, le=64)] = 8
    view: View = "enhanced"
    penalty: Annotated[float, Field(gt=0)] = 1

    is_light, has_epochs = True, False


class Stacker(Part):
    size: Pixels = 112
    training: Training = Training(optimiser="adam")

    kind: ClassVar[str] = "stacker"
    baseline: ClassVar[bool] = False

    @property
    def reads(self) -> dict[str, Any]:
        return super().reads | {"stacked": True}


class Vote(Settings):
    method: VoteMethod = "weighted"
    average_best: Share = 0
    stacker: Stacker = Stacker()


class Answers(Settings):
    sensitivity: Annotated[float, Field(gt=0, lt=1)] = 0.95
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9


def _by_kind(*bases: type) -> BeforeValidator:
    """Reads a mapping as the settings that its `kind` names."""

    def read(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if (kind := str(given.get("kind"))) in KINDS and issubclass(settings := resolve_name(KINDS[kind][0]), bases):
            return settings.model_validate(given)
        known = [name for name, (settings, _) in KINDS.items() if issubclass(resolve_name(settings), bases)]
        raise ValueError(f'there is no kind "{kind}". {suggest(kind, known)}')

    return BeforeValidator(read)


Segmenter = ClassicalSegmenter | UNetSegmenter | TrunkSegmenter


class Recipe(Settings):
    name: str = "custom"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    folds: Annotated[int, Field(ge=2)] = 3
    test_fraction: Share = 0.1
    sample: Count | None = None
    reencoded_images: Count = 1200
    gpus_per_fold: Annotated[int, Field(ge=0)] | None = None
    workers_per_fold: Count = 1
    data: Data = Data()
    split: Split = Split()
    image: Image = Image()
    metadata: Metadata = Metadata()
    trunks: dict[Name, Trunk] = {}
    gate: Name | None = None
    segmenter: Annotated[Segmenter, _by_kind(ClassicalSegmenter, LearnedSegmenter)]
    members: dict[Name, Annotated[SerializeAsAny[Member], _by_kind(Member)]]
    vote: Vote = Vote()
    answers: Answers = Answers()

    @model_validator(mode="after")
    def _connect(self) -> Self:
        if not self.voters:
            raise ValueError("at least one member that is not a baseline is needed.")
        if taken := self.members.keys() & {"majority", "weighted", "stacking", "segmenter", "classical", "final"}:
            raise ValueError(f'"{min(taken)}" names a part of the report. Give the member another name.')
        if missing := self.used_trunks - self.trunks.keys():
            raise ValueError(f'there is no trunk "{min(missing)}". {suggest(min(missing), self.trunks)}')
        if any(self.trunks[name].view != "full" for name in self.segmenter.used_trunks):
            raise ValueError("the segmenter's trunk runs before there is a mask, so its view must be full.")
        return self

    @property
    def voters(self) -> list[str]:
        return [name for name, member in self.members.items() if not member.baseline]

    @property
    def used_trunks(self) -> set[str]:
        names = {name for part in (self.segmenter, *self.members.values()) for name in part.used_trunks}
        return names | ({self.gate} if self.gate else set())

    @property
    def backbones(self) -> list[str]:
        """The pretrained weights that a run needs."""
        parts = [*(self.trunks[name] for name in self.used_trunks), self.segmenter, *self.members.values()]
        return sorted({part.pretrained_backbone for part in parts if part.pretrained_backbone})

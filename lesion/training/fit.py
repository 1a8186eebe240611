"""One network's training, described without torch so that drivers stay light."""

from dataclasses import dataclass
from functools import cached_property

from lesion.inference.manifest import Inputs
from lesion.inference.members import declared_columns
from lesion.inference.side import MetadataLayout
from lesion.recipes import schema
from lesion.system.cache import Step
from lesion.training.rows import Rows
from lesion.training.weights import revision

Part = schema.Member | schema.UNetSegmenter | schema.TrunkSegmenter | schema.Stacker
GRAPH, START = "graph.onnx", "start.safetensors"


def declared_inputs(part: Part, member_masks: bool = False) -> Inputs:
    return Inputs(**part.reads, member_masks=member_masks)


@dataclass(frozen=True)
class Fit:
    """It holds its own training rows and no others, so it cannot learn from what it will be scored on."""

    name: str
    cache: str
    part: Part
    inputs: Inputs
    rows: Rows
    seed: int
    classes: int = 0
    metadata: MetadataLayout | None = None
    weights: str | None = None  # pretrained, for the backbone
    start: str | None = None  # a trained member, for all that fits
    workers: int = 1
    precision: str | None = None  # a torch dtype's name; by default the fastest that its worker has

    @property
    def gives_mask(self) -> bool:
        return self.part.gives_mask or self.inputs.member_masks

    @property
    def columns(self) -> frozenset[str]:
        names = declared_columns(self.inputs)
        names |= {"label"} if self.classes else set()
        names |= {"true_mask", "has_mask"} if self.gives_mask else set()
        return frozenset(names.union(self.part.extra_columns))

    @property
    def copied(self) -> Rows | None:
        """The rows that also have the features of copies, if this fit uses them."""
        return self.rows.subset(self.rows.columns["copied"]) if self.part.steady_against else None

    @cached_property
    def step(self) -> Step:
        rows = self.rows.key(self.columns | {"group"})
        if self.copied:
            rows += self.copied.key(f"{kind}/{n}" for kind in self.part.steady_against for n in self.inputs.trunks)
        starts = revision(self.weights), revision(self.start)
        metadata = self.metadata if self.inputs.metadata else None
        how = self.seed, self.workers, self.precision
        settings = self.part.model_dump(mode="json", exclude={"test_views"})  # Flips are made outside the graph.
        return Step.at(self.cache, "fit", 5, settings, rows, self.classes, metadata, starts, how)

    @property
    def run_name(self) -> str:
        """Such as `dino-fold-0-KEY`."""
        return "-".join([*self.name.replace(",", "").split(), self.step.key])

"""Segment → fuse → vote. Training, batch prediction, the Python API and the server all call these."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call

import cv2
import numpy as np

from lesion.decoding.pixels import clean
from lesion.ensemble.gate import Gate, Mahalanobis, Residual, Verdict, summaries_of
from lesion.ensemble.kinds import shipped_probe
from lesion.ensemble.photographs import EVIDENCE
from lesion.ensemble.weights import weighted_vote
from lesion.imaging.geometry import resize
from lesion.imaging.masks import as_mask, classical_mask, inside
from lesion.imaging.quality import has_lesion, stands_out
from lesion.imaging.texture import texture_features
from lesion.imaging.views import View, view_box, view_pixels
from lesion.inference.manifest import MANIFEST, Manifest, SegmenterEntry, TrunkEntry, read_manifest
from lesion.inference.members import declared_columns, member_graphs, run_member, stacker_columns
from lesion.inference.runtime import Runtime
from lesion.inference.side import SideEncoder
from lesion.system import storage
from lesion.system.arrays import Batch
from lesion.vocabulary.patient import Patient

_OUTPUTS = ("probabilities", "image_only_probabilities", "mask")


def run_trunk(trunk: TrunkEntry, runtime: Runtime, pixels: np.ndarray, masks: np.ndarray | None = None) -> Batch:
    """`tokens` (images, channels, rows, columns) and `summary` (images, channels). A full view needs no masks."""
    pairs = zip(pixels, pixels[..., 0] if masks is None else masks, strict=True)
    return runtime.graph(trunk.graph)(
        {"pixels": np.stack([view_pixels(*pair, trunk.view, trunk.size) for pair in pairs])}
    )


def pool_tokens(outputs: Batch, masks: np.ndarray, view: View, segmenter: SegmenterEntry) -> np.ndarray:
    """(images, 2 × channels): the trunk's own summary, and its mean token on the lesion."""
    images, channels, rows, columns = outputs["tokens"].shape
    masks = np.full_like(masks, 255) if segmenter.kind == "classical" else masks  # too poor to pool by
    regions = [view_box(mask, view).crop(mask) for mask in masks]
    weights = np.stack([resize(region, columns, rows).ravel() for region in regions]).astype(np.float32) / 255 + 1e-3
    weights /= weights.sum(axis=1, keepdims=True)
    means = np.einsum("it,ict->ic", weights, outputs["tokens"].reshape(images, channels, -1))
    return np.concatenate([outputs["summary"], means], axis=1, dtype=np.float16)


class Segment:
    """Prepared pixels → `mask`, `texture`, and `features/NAME` for each wanted trunk."""

    def __init__(
        self, segmenter: SegmenterEntry, trunks: Mapping[str, TrunkEntry], wanted: Collection[str], runtime: Runtime
    ) -> None:
        self.segmenter, self.trunks, self.wanted, self.runtime = segmenter, trunks, sorted(wanted), runtime
        self._borrowed = None
        if segmenter.kind == "model":
            runtime.check([f"{segmenter.location}/{MANIFEST}"])
            folder, manifest = read_manifest(storage.join(runtime.folder, str(segmenter.location)))
            manifest = manifest if segmenter.cleans else manifest.model_copy(update={"image": manifest.image.uncleaned})
            self._borrowed = Stages(manifest, Runtime(folder, runtime.compute, manifest.files))

    def loads(self) -> list[Callable[[], object]]:
        """A call for each graph, which compiles it."""
        names = [self.trunks[name].graph for name in {*self.wanted, self.segmenter.trunk} if name]
        names += [str(self.segmenter.location)] if self.segmenter.kind == "graph" else []
        return [partial(self.runtime.graph, name) for name in names]

    def __call__(self, pixels: np.ndarray, raw: np.ndarray, known: Batch | None = None) -> Batch:
        """`known` are the outputs of the segmenter's trunk, if it has already run on these pixels."""
        masks, ran = self.outline(pixels, raw, known)
        grays = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in pixels]
        texture = [texture_features(gray, inside(mask)) for gray, mask in zip(grays, masks, strict=True)]
        columns = {"mask": masks, "texture": np.stack(texture)}
        for name in self.wanted:
            trunk = self.trunks[name]
            outputs = ran.get(name) or run_trunk(trunk, self.runtime, pixels, masks)
            columns[f"features/{name}"] = pool_tokens(outputs, masks, trunk.view, self.segmenter)
        return columns

    def outline(
        self, pixels: np.ndarray, raw: np.ndarray, known: Batch | None = None
    ) -> tuple[np.ndarray, dict[str, Batch]]:
        """The masks, and the outputs of a trunk that ran for them."""
        if self._borrowed:
            return self._borrowed.outline(raw if self.segmenter.cleans else pixels), {}
        entry = self.segmenter
        if not (entry.location and entry.size):
            return np.stack([classical_mask(image) for image in pixels]), {}
        fed, ran = {"pixels": np.stack([resize(image, entry.size) for image in pixels])}, {}
        if entry.trunk:
            ran[entry.trunk] = known or run_trunk(self.trunks[entry.trunk], self.runtime, pixels)
            fed["tokens"] = ran[entry.trunk]["tokens"]
        masks = as_mask(self.runtime.graph(entry.location)(fed)["mask"])
        return np.stack([resize(mask, pixels.shape[1]) for mask in masks]), ran


def load_gate(manifest: Manifest, runtime: Runtime) -> Gate | None:
    if not (entry := manifest.gate):
        return None
    arrays = runtime.arrays(entry.arrays)
    residual = Residual(arrays.pop("mean"), arrays.pop("axes"))
    probe = shipped_probe(entry.probe) if entry.probe else arrays.pop("probe", None)
    mahalanobis = Mahalanobis(**arrays) if arrays else None
    return Gate(residual, entry.threshold, mahalanobis, entry.familiar_up_to, probe, manifest.kinds)


def mask_verdicts(segmenter: SegmenterEntry, mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Otsu's threshold outlines something in any image, so its outline must also stand out."""
    pairs, learnt = zip(mask, pixels, strict=True), segmenter.kind != "classical"
    found = [has_lesion(own) and (learnt or stands_out(image, own)) for own, image in pairs]
    return np.where(found, Verdict.FAMILIAR, Verdict.NO_LESION)


def side_columns(side: SideEncoder, texture: np.ndarray, patients: Sequence[Patient]) -> Batch:
    absent = side.metadata([Patient()]).repeat(len(patients), axis=0)
    return {"scaled_texture": side.texture(texture), "metadata": side.metadata(patients), "no_metadata": absent}


class Stages:
    """A model's three stages. Each loads only its own graphs, so they can live in different processes."""

    def __init__(self, manifest: Manifest, runtime: Runtime, members: Sequence[str] | None = None) -> None:
        """`members` to run beside the voters, for scoring them."""
        self.manifest, self.runtime = manifest, runtime
        self.members = {name: manifest.members[name] for name in dict.fromkeys([*manifest.voters, *(members or ())])}
        networks = [*self.members.values(), *filter(None, [manifest.stacker])]
        self._passed = {"mask", "texture", "verdict", "photographs", "summary"}.union(
            *(declared_columns(entry.inputs) for entry in networks)
        )
        trunks = {trunk for entry in networks for trunk in entry.inputs.trunks}
        trunks |= {manifest.gate.trunk} if manifest.gate else set()
        self._segment = Segment(manifest.segmenter, manifest.trunks, trunks, runtime)
        self.gate = load_gate(manifest, runtime)

    def load(self, stages: Collection[str] = ("segment", "fuse", "vote")) -> None:
        """Compile these stages' graphs now, several at once, and the trunks first since they take longest."""
        networks = [*self.members.values()] * ("fuse" in stages) + [self.manifest.stacker] * ("vote" in stages)
        loads = [partial(member_graphs, entry, self.runtime) for entry in networks if entry]
        with ThreadPoolExecutor(self.runtime.compute.threads) as pool:
            list(pool.map(call, (self._segment.loads() if "segment" in stages else []) + loads))

    def clean(self, raw: np.ndarray) -> np.ndarray:
        return np.stack([clean(image, self.manifest.image)[0] for image in raw])

    def segment(self, raw: np.ndarray) -> Batch:
        """`mask`, `texture`, the gate's `summary` and `verdict`, and what the members declare."""
        pixels = self.clean(raw)
        columns = self._segment(pixels, raw) | {"pixels": pixels}
        columns["verdict"] = mask_verdicts(self.manifest.segmenter, columns["mask"], pixels)
        columns["photographs"] = np.zeros(len(pixels), int)
        if self.gate and self.manifest.gate:
            columns["summary"] = summaries_of(columns[f"features/{self.manifest.gate.trunk}"])
            columns["verdict"] = np.maximum(columns["verdict"], self.gate(columns["summary"]))
            columns["photographs"] = self.gate.kinds_of(columns["summary"])
        return {name: values for name, values in columns.items() if name in self._passed}

    def fuse(self, segmented: Batch, patients: Sequence[Patient]) -> Batch:
        """`probabilities/NAME` for each member, `mask/NAME` for those that give one, and what the vote still needs."""
        side = self.manifest.side
        columns = segmented | side_columns(side, segmented["texture"], patients)
        fused = {name: segmented[name] for name in ("mask", "texture", "verdict", "photographs")}
        fused["has_metadata"] = side.has_metadata(patients)
        if self.manifest.stacker:
            fused["pixels"] = segmented["pixels"]
        for name, entry in self.members.items():
            fused |= {f"{kind}/{name}": values for kind, values in run_member(entry, self.runtime, columns).items()}
        return fused

    def voters_outputs(self, fused: Batch) -> Batch:
        """What a stacker reads of the voters."""
        return stacker_columns(
            [
                {kind: fused[f"{kind}/{name}"] for kind in _OUTPUTS if f"{kind}/{name}" in fused}
                for name in self.manifest.voters
            ]
        )

    def vote(self, fused: Batch, prevalence: np.ndarray | None = None) -> Batch:
        """`fused` with the calibration's answers, and with the stacker's `mask` if it draws one."""
        manifest, voters = self.manifest, self.voters_outputs(fused)
        weights = np.array([manifest.members[name].weight for name in manifest.voters])

        def count(members: np.ndarray) -> Batch:
            if manifest.stacker:
                return run_member(manifest.stacker, self.runtime, fused | voters | {"member_probabilities": members})
            return {"probabilities": weighted_vote(members, weights)}

        outputs = count(voters["member_probabilities"])
        image_only = count(voters["image_only_member_probabilities"]) if fused["has_metadata"].any() else outputs
        votes = {"vote": outputs["probabilities"], "image_only_vote": image_only["probabilities"]}
        evidence = {name: (fused | votes)[name] for name in EVIDENCE}
        return fused | outputs | manifest.calibration.answer(evidence, prevalence)

    def __call__(self, raw: np.ndarray, patients: Sequence[Patient], prevalence: np.ndarray | None = None) -> Batch:
        """A model that only outlines has just the first stage."""
        segmented = self.segment(raw)
        return self.vote(self.fuse(segmented, patients), prevalence) if self.manifest.classes else segmented

    def outline(self, raw: np.ndarray) -> np.ndarray:
        """This model's final masks, for another model whose prepared images may be of another size."""
        own = np.stack([resize(image, self.manifest.image.size) for image in raw])
        if self.manifest.stacker and self.manifest.stacker.gives_mask:
            masks = self(own, [Patient()] * len(own))["mask"]
        else:
            masks, _ = self._segment.outline(self.clean(own), own)
        return np.stack([resize(mask, raw.shape[1]) for mask in masks])

"""Writing the model folder."""

from collections.abc import Mapping
from typing import get_args

import numpy as np
from safetensors.numpy import save

import lesion
from lesion.ensemble.calibration import Calibration, Calibrations
from lesion.ensemble.kinds import Kind
from lesion.inference.manifest import (
    FINGERPRINTS,
    MANIFEST,
    GateEntry,
    Manifest,
    MemberEntry,
    SegmenterEntry,
    TrunkEntry,
    read_manifest,
)
from lesion.inference.runtime import Runtime
from lesion.inference.side import SideEncoder
from lesion.pipeline.cohort import Cohort
from lesion.pipeline.context import Context
from lesion.pipeline.ensemble import Ensemble
from lesion.pipeline.safeguards import Safeguards
from lesion.recipes.schema import Answers
from lesion.system import storage
from lesion.system.cache import digest

_GATE = "gate.safetensors"


def fingerprint_file(fingerprints: np.ndarray, *earlier_models: str) -> bytes:
    """These cases and those that earlier models saw, sorted so that their order says nothing."""
    earlier = [Runtime.for_model(folder).arrays(FINGERPRINTS)["fingerprints"] for folder in earlier_models]
    return save({"fingerprints": np.unique(np.concatenate([fingerprints, *earlier]), axis=0)})


def publish_model(folder: str, manifest: Manifest, files: Mapping[str, str | bytes]) -> None:
    digests = {name: digest(f if isinstance(f, bytes) else storage.read_bytes(f)) for name, f in files.items()}
    storage.publish(folder, {**files, MANIFEST: manifest.model_copy(update={"files": digests}).sealed()})


def _no_calibration(targets: Answers) -> Calibrations:
    empty = Calibration(power=1, bias=[], prior=[], malignant=[])
    return Calibrations(targets=targets, with_metadata=empty, without_metadata=empty)


def _only_outlining(manifest: Manifest) -> Manifest:
    """A borrowed model without the parts that its masks do not need."""
    unused = {member.start for member in manifest.members.values()}
    if not (manifest.stacker and manifest.stacker.gives_mask):
        trunks = {name: trunk for name, trunk in manifest.trunks.items() if name == manifest.segmenter.trunk}
        used = (FINGERPRINTS, "segmenter", *(trunk.graph for trunk in trunks.values()))
        unused = {name for name in manifest.files if not name.startswith(used)}
        changes: dict[str, object] = {"classes": [], "malignant": [], "members": {}, "trunks": trunks}
        changes |= dict.fromkeys(("gate", "stacker", "measured"))
        manifest = manifest.model_copy(update=changes | {"calibration": _no_calibration(manifest.calibration.targets)})
    return manifest.model_copy(update={"files": {n: found for n, found in manifest.files.items() if n not in unused}})


class _Files(dict[str, str | bytes]):
    """The folder's files, gathered while entries are pointed from the cache to their new names."""

    def __init__(self, cache: str) -> None:
        self.cache = cache

    def add(self, name: str, cached: str) -> str:
        self[name] = storage.join(self.cache, cached)
        return name

    def member(self, folder: str, entry: MemberEntry, weight: float) -> MemberEntry:
        graphs = [self.add(f"{folder}/fold{fold}.onnx", graph) for fold, graph in enumerate(entry.graphs)]
        start = entry.start and self.add(f"{folder}/start.safetensors", entry.start)
        return entry.model_copy(update={"graphs": graphs, "start": start, "weight": weight})

    def segmenter(self, entry: SegmenterEntry) -> SegmenterEntry:
        if not entry.location:
            return entry
        if entry.kind == "graph":
            return entry.model_copy(update={"location": self.add("segmenter.onnx", entry.location)})
        manifest = _only_outlining(read_manifest(storage.join(self.cache, entry.location))[1])
        for name in manifest.files:
            self.add(f"segmenter/{name}", f"{entry.location}/{name}")
        self[f"segmenter/{MANIFEST}"] = manifest.sealed()
        return entry.model_copy(update={"location": "segmenter"})


def with_safeguards(manifest: Manifest, files: dict[str, str | bytes], safeguards: Safeguards) -> Manifest:
    """Adds the gate's arrays to `files`."""
    changes = {"calibration": safeguards.calibration, "measured": safeguards.measured}
    if not (gate := safeguards.gate):
        return manifest.model_copy(update=changes)
    files[_GATE] = save(gate.arrays)
    limits = {"threshold": gate.threshold, "familiar_up_to": gate.familiar_up_to}
    entry = GateEntry(trunk=manifest.recipe["gate"], arrays=_GATE, checks_kind=gate.probe is not None, **limits)  # type: ignore[arg-type]
    return manifest.model_copy(update=changes | {"gate": entry, "kinds": gate.kinds})


def _outlining_manifest(
    files: _Files, context: Context, cohort: Cohort, trunks: dict[str, TrunkEntry], segmenter: SegmenterEntry
) -> Manifest:
    """Of a model that only outlines: its side vector and its calibration cover nothing. Adds to `files`."""
    recipe, training = context.recipe, (cohort.cases["fold"] >= 0).to_numpy()
    files[FINGERPRINTS] = fingerprint_file(cohort.fingerprints[training], *(context.origins.start or ())[:1])
    return Manifest(
        lesion_version=lesion.__version__,
        classes=[],
        malignant=[],
        kinds=[kind for kind in get_args(Kind) if (cohort.cases["kind"] == kind).any()],
        grouping=cohort.grouping,
        leaky=recipe.split.by == "image",
        tested=not training.all(),
        image=recipe.image,
        side=SideEncoder.fit(np.zeros((1, 0)), [], recipe.metadata),
        trunks={
            name: trunk.model_copy(update={"graph": files.add(f"trunks/{name}.onnx", trunk.graph)})
            for name, trunk in trunks.items()
        },
        segmenter=files.segmenter(segmenter),
        gate=None,
        members={},
        vote=recipe.vote.method,
        stacker=None,
        calibration=_no_calibration(recipe.answers),
        recipe=context.origins.recorded(recipe),
    )


def write_segmenter(
    folder: str, context: Context, cohort: Cohort, trunks: dict[str, TrunkEntry], segmenter: SegmenterEntry
) -> None:
    files = _Files(context.cache)
    publish_model(folder, _outlining_manifest(files, context, cohort, trunks, segmenter), files)


def write_model(folder: str, context: Context, cohort: Cohort, ensemble: Ensemble, safeguards: Safeguards) -> None:
    features, voting, files = ensemble.features, ensemble.voting, _Files(context.cache)
    outlining = _outlining_manifest(files, context, cohort, features.trunks, features.segmenter.entry)
    diagnosing = {
        "classes": cohort.classes,
        "malignant": cohort.malignant,
        "side": features.side,
        "members": {
            name: files.member(f"members/{name}", member.entry, voting.weights.get(name, 0.0))
            for name, member in ensemble.members.items()
        },
        "vote": ensemble.method,
        "stacker": files.member("stacker", voting.stacker.entry, 1.0) if voting.stacker else None,
        "calibration": safeguards.calibration,
    }
    manifest = Manifest.model_validate(dict(outlining) | diagnosing)
    publish_model(folder, with_safeguards(manifest, files, safeguards), files)

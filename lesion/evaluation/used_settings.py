"""A model's recipe, less the settings that had no effect on it."""

from typing import Any

from lesion.inference.manifest import Manifest

Values = dict[str, Any]
_PLATEAU = ("plateau_factor", "plateau_patience")
_TOLD_IF_OFF = ("seed", "test_fraction", "pretrained", "sex", "epochs")


def _without(values: Values, *names: str) -> Values:
    """What is off or unset goes too."""
    return {name: value for name, value in values.items() if name not in names and (value or name in _TOLD_IF_OFF)}


def _part(part: Values, takes_values: bool, gives_mask: bool, classifies: bool = True) -> Values:
    part = _without(part, *(() if takes_values else ["metadata"]), *(() if part.get("hidden") else ["hidden_dropout"]))
    if not part.get("metadata"):
        part = _without(part, "regression")
    if not (part.get("texture") or part.get("metadata")):
        part = _without(part, "side_width", "side_dropout")
    if "training" not in part or part.get("kind") == "svm":
        return _without(part, "training")
    training = part["training"] | {"augmentation": _without(part["training"]["augmentation"])}
    plateau = training["schedule"] == "plateau"
    applies = dict.fromkeys(_PLATEAU, plateau) | {
        "validation_fraction": plateau or training["early_stopping"],
        "augmentation": "size" in part,
        "layer_decay": "backbone" in part and training["layer_decay"] < 1,
        "metadata_dropout": part.get("metadata"),
        "iou_weight": gives_mask,
        "balance": classifies,
    }
    return part | {"training": _without(training, *(name for name, used in applies.items() if not used))}


def _seeing(part: Values, view: str) -> Values:
    return part | {"view": view} if "view" in part else part


def patient_values(manifest: Manifest) -> list[str]:
    """The names of those that the model's answers can depend on."""
    taken = any(manifest.members[name].inputs.metadata for name in manifest.members)
    return [field.name for field in manifest.side.fields if taken and field.usable]


def used_settings(manifest: Manifest) -> Values:
    recipe, takes_values = manifest.recipe, bool(patient_values(manifest))
    # The recipe is what was asked for. With too few masks or cases, the run did something plainer.
    members = {
        name: _part(_seeing(recipe["members"][name], entry.inputs.view), takes_values, entry.gives_mask)
        for name, entry in manifest.members.items()
    }
    segmenters = {"model": {"kind": "borrowed"}, "classical": {"kind": "classical"}}
    vote: Values = {"method": manifest.vote}
    if manifest.vote == "weighted":
        vote = _without(recipe["vote"], "stacker")
    elif manifest.stacker:
        vote["stacker"] = _part(recipe["vote"]["stacker"], False, manifest.stacker.gives_mask)
    changed = {
        "data": _without(recipe["data"]),
        "image": _without(recipe["image"], *(["hair_threshold"] if manifest.image.hair == "keep" else [])),
        "metadata": _without(recipe["metadata"]) if takes_values else None,
        "trunks": {
            name: _seeing(trunk, manifest.trunks[name].view)
            for name, trunk in recipe["trunks"].items()
            if name in manifest.trunks
        },
        "segmenter": segmenters.get(manifest.segmenter.kind)
        or _part(recipe["segmenter"], False, True, classifies=False),
        "members": members,
        "vote": vote,
        "answers": manifest.calibration.targets.model_dump(),
    }
    return _without(recipe | changed)

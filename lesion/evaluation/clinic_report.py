"""The tables and sentences about unseen clinics, from metrics.json."""

from collections.abc import Iterator
from typing import Any

from lesion.evaluation.statistics import Metrics
from lesion.evaluation.table import Table, score
from lesion.evaluation.words import SCORE_NAMES, counted, listing

_MOST_IN_LINES = 4  # With more clinics, the sentences give only their pooled scores.
_POOLED = "all clinics together"


def _named_scores(clinic: Metrics) -> dict[str, Metrics]:
    scores = {SCORE_NAMES[name]: clinic[name] for name in ("balanced_accuracy", "malignant_auc")}
    scores |= {f"{name} referred": own for name, own in clinic["referred"].items()}
    scores |= {"Benign cleared": clinic["benign_cleared"], "Unfamiliar": clinic["unfamiliar"]}
    return {title: own for title, own in (scores | {"Refused": clinic["refused"]}).items() if own}


def _clinics(study: Metrics) -> list[tuple[str, Metrics]]:
    return [(_POOLED, study["all"])] * (len(study["clinics"]) > 1) + [*study["clinics"].items()]


def clinic_tables(metrics: Metrics) -> Iterator[Table]:
    if not (study := metrics.get("unseen_clinics")):
        return
    rows: list[list[Any]] = []
    for name, clinic in _clinics(study):
        rows.append([name])
        for title, own in _named_scores(clinic).items():
            rows.append([title, own["images"], *(score(own, side) for side in ("unseen", "out_of_fold", "difference"))])
    yield Table(
        "unseen_clinics",
        "Scores at a clinic never seen",
        "Both columns score the same images. Out of fold, the model had trained on other images of the clinic. A "
        "difference whose interval includes 0 may be chance. Balanced accuracy covers the classes that the clinic "
        "has and its model learnt. A cleared image is one that is not referred.",
        ["Score", "Images", "Clinic never seen", "Out of fold", "Difference"],
        rows,
    )
    counts = ("images", "training_images", "related_images", "segmenter_images")
    yield Table(
        "unseen_clinics_models",
        "The model that answered for each clinic",
        "Related images are other clinics' images of the same lesion or patient, and copies. One segmenter serves "
        "every model. It learnt no diagnosis, but did learn outlines of the lesions or patients that are counted here.",
        ["Clinic", "Images", "Trained on", "Related images left out", "Known to the segmenter", "Classes not learnt"],
        [
            [name, *(own[count] for count in counts), ", ".join(own["unlearnt_classes"]) or "none"]
            for name, own in study["clinics"].items()
        ],
    )


def _in_words(title: str, own: Metrics) -> str:
    low, high = own["unseen_interval"]
    return f"{title} {own['unseen']:.3f} ({low:.3f} to {high:.3f}), against {own['out_of_fold']:.3f} out of fold"


def clinic_lines(metrics: Metrics) -> list[str]:
    """For the terminal."""
    if not (study := metrics.get("unseen_clinics")):
        return []
    shown = [*study["clinics"].items()] if len(study["clinics"]) <= _MOST_IN_LINES else _clinics(study)[:1]
    lines = []
    for name, clinic in shown:
        lines.append(f"Never seen in training: {name}, {counted(clinic['images'], 'image')}, with 95% intervals:")
        lines += [f"  {_in_words(*one)}" for one in _named_scores(clinic).items()]
    return lines


def clinic_cautions(metrics: Metrics) -> list[str]:
    if not (study := metrics.get("unseen_clinics")):
        return []
    clinics, rate = study["clinics"], metrics["model"]["targets"]["sensitivity"]
    found = {
        f"At a clinic never seen, referral FALLS SHORT of {100 * rate:g}% for": [
            f"{cancer} at {name} ({own['unseen']:.1%})"
            for name, clinic in _clinics(study)
            for cancer, own in clinic["referred"].items()
            if own and own["unseen_interval"][1] < rate
        ],
        "The other clinics have too few cancers to set a threshold, so every image was referred at": [
            name for name, own in clinics.items() if own["refers_everything"]
        ],
        "The other clinics have too few cases to learn these, so they count for referral and not for accuracy": [
            f"{label} at {name}"
            for name, own in clinics.items()
            for label in own["unlearnt_classes"]
            if own["classes"][label]
        ],
        "Not held out": [f"{name} ({reason})" for name, reason in study["skipped"].items()],
    }
    lines = [f"{opening}: {listing(items, '; ', '; ')}." for opening, items in found.items() if items]
    if count := sum(own["segmenter_images"] for own in clinics.values()):
        lines.append(
            f"The segmenter was not refitted for each clinic. It learnt outlines, and no diagnosis, of the lesions or "
            f"patients in {count:,} of the {study['all']['images']:,} images scored as never seen."
        )
    if metrics["model"]["started_from_model"]:
        lines.append("A clinic whose other images trained the --from model is not truly unseen.")
    if count := study["images_without_clinic"]:
        lines.append(f"No clinic is named for {counted(count, 'image')}, which the clinics' models and scores omit.")
    return lines

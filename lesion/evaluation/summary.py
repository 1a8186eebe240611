"""What a reader must know, in words. The terminal and the report say the same."""

from itertools import product

from lesion.data.absence import absence_in_words
from lesion.data.groups import UNGROUPED
from lesion.ensemble.thresholds import groups_for_a_promise
from lesion.evaluation.clinic_report import clinic_cautions, clinic_lines
from lesion.evaluation.promises import HELD, SHORT, TOO_FEW
from lesion.evaluation.statistics import Metrics
from lesion.evaluation.words import SECTION_NAMES, counted, signed
from lesion.vocabulary.kinds import KINDS

LEAKY = "LEAKY: split by image, so photographs of one lesion lie on both sides and the scores are optimistic."
FEW_IMAGES = 20
NOTABLE_ERROR = 0.05
_NOTABLY_UNFAMILIAR = 0.03


def _score(scores: Metrics, name: str) -> str:
    low, high = scores[f"{name}_interval"]
    return f"{scores[name]:.3f} (95% interval {low:.3f} to {high:.3f})"


def findings(metrics: Metrics) -> list[str]:
    main = metrics[metrics["scored_on"]]
    lines = [
        f"Balanced accuracy {_score(section, 'balanced_accuracy')} on {section['images']:,} {words}."
        for name, words in SECTION_NAMES.items()
        if (section := metrics.get(name))
    ]
    words, refer = SECTION_NAMES[metrics["scored_on"]], main["with_metadata"]["refer"]
    if refer and refer["malignant"]:
        lines.append(
            f"Cancers missed: {refer['missed']:,} of {refer['malignant']:,} malignant {words} were not referred; "
            f"sensitivity {_score(refer, 'sensitivity')}."
        )
    if refer and refer["benign"]:
        lines.append(
            f"False alarms: {refer['benign_referred']:,} of {refer['benign']:,} benign {words} were referred; "
            f"specificity {_score(refer, 'specificity')}."
        )
    if mask := main["masks"].get("final"):
        lines.append(f"Outline IoU {_score(mask, 'iou')} on {mask['images']:,} {words}.")
    return lines + lesion_lines(metrics)


def lesion_lines(metrics: Metrics) -> list[str]:
    lesions = metrics[metrics["scored_on"]]["by_lesion"]
    if not (own := lesions.get("all")):
        return []
    f1 = "" if own["f1"] is None else f" and macro F1 {_score(own, 'f1')}"
    where = SECTION_NAMES[metrics["scored_on"]].replace("images", "lesions")
    lines = [f"By lesion: balanced accuracy {_score(own, 'balanced_accuracy')}{f1} on {own['lesions']:,} {where}."]
    if "both" in lesions and lesions["both"]["f1"] is not None:
        gains = (
            "{} ({} to {}) over {} alone".format(*map(signed, (gain["f1"], *gain["f1_interval"])), kind)
            for kind, gain in ((kind, lesions[kind]["gain_from_both"]) for kind in KINDS)
        )
        lines.append(f"With both kinds of photograph, macro F1 gains {', and '.join(gains)}.")
    return lines


def promise_lines(metrics: Metrics) -> list[tuple[str, str]]:
    """A status and its sentence, the worst first. Patient groups that reach the rate are counted, and not named."""
    rate, lines = metrics["model"]["targets"]["sensitivity"], []
    openings = {
        SHORT: "Referral FALLS SHORT of",
        TOO_FEW: "Too few to tell whether referral reaches",
        HELD: "Referral held at",
    }
    for status, (name, words) in product(openings, SECTION_NAMES.items()):
        own = [one for one in metrics.get(name, {}).get("promises", ()) if one["status"] == status]
        named = [
            ("" if one["factor"] == "class" else f"{one['factor'].replace('_', ' ')} ")
            + f"{one['value']} ({one['missed']:,} of {one['malignant']:,} missed)"
            for one in own
            if one["factor"] in ("class", "source", "kind") or one["sensitivity"] < rate
        ]
        rest = [f"{counted(len(own) - len(named), 'patient group')} reaching it here"] if len(own) > len(named) else []
        if own:
            lines.append(
                (status, f"{openings[status]} {100 * rate:g}% on the {words}, for: {'; '.join(named + rest)}.")
            )
    if count := metrics["data"]["cancers_left_out"]:
        lines.insert(0, (SHORT, f"{count:,} more cancers could not be scored, so these rates say nothing of them."))
    return lines


def threshold_cautions(model: Metrics) -> list[str]:
    threshold, rate = model["refer_threshold"]["with_metadata"], model["targets"]["sensitivity"]
    if threshold == 0:
        return ["There were too few malignant lesions to set a threshold, so the model refers every image."]
    if threshold and model["unpromised"] is None:
        return ["This model's threshold pools its malignant classes. `lesion calibrate` sets one that holds for each."]
    if threshold and model["unpromised"]:
        return [
            f"No rate of referral is promised for {', '.join(model['unpromised'])}: that takes "
            f"{groups_for_a_promise(rate)} lesions of a class. The threshold still follows the cases that there were."
        ]
    return []


def _broken_promises(answers: Metrics, targets: dict[str, float]) -> list[str]:
    """Only what chance does not explain."""
    refer, calibration, lines = answers["refer"], (answers["malignant"] or answers["top_class"])["calibration"], []
    if refer and refer["malignant"] and refer["sensitivity_interval"][1] < targets["sensitivity"]:
        lines.append(f"Referral falls short of the sensitivity of {targets['sensitivity']:g} that it was set for.")
    if answers["plausible"]["coverage_interval"][1] < targets["coverage"]:
        lines.append(f"The plausible sets hold the truth less often than the promised {targets['coverage']:g}.")
    if calibration["error"] > NOTABLE_ERROR + calibration["error_by_chance"]:
        lines.append(f"The stated probabilities are off by {calibration['error']:.2f} on average for these images.")
    return lines


def cautions(metrics: Metrics) -> list[str]:
    """What limits these scores in particular."""
    model, main, words = metrics["model"], metrics[metrics["scored_on"]], SECTION_NAMES[metrics["scored_on"]]
    absent = [name for name, scores in main["classes"].items() if not scores]
    few = [f"{name} ({own['images']})" for name, own in main["classes"].items() if own and own["images"] < FEW_IMAGES]
    lines = [LEAKY] if metrics["leaky"] else []
    lines += filter(None, [metrics["shift_warning"]])
    if metrics["data"]["drawn"]:
        lines.append("These images are drawn, not photographs: the scores say nothing about skin.")
    if metrics["data"]["grouping"] == UNGROUPED:
        lines.append(
            "Some of the data names no patient or lesion. Photographs of one lesion then count as separate cases, "
            "which flatters the scores or narrows their intervals."
        )
    if sample := metrics["data"]["sample"]:
        lines.append(
            f"The run took a sample of {sample:,} images with the classes evened out. "
            "Its probabilities, precision and false alarms hold for that mix, and not for the whole data's."
        )
    if "test" not in metrics:
        lines.append("There are no test images, so the calibration and the thresholds are unverified.")
    elif not metrics["thresholds_verified"]:
        lines.append("No test image is malignant, so the threshold for referral is unverified.")
    lines += threshold_cautions(model)
    if not model["checks_kind"] and not metrics["data"]["drawn"]:
        lines.append("No probe fits this model's gate, so it cannot tell dermoscopy from clinical photographs.")
    lines += [
        f"An absent value predicts the class: {absence_in_words(*found)}."
        for found in metrics["data"]["absence_predicts_class"].items()
    ]
    lines += _broken_promises(main["with_metadata"], model["targets"])
    if absent:
        lines.append(f"Absent from the {words}, and so from the balanced accuracy: {', '.join(absent)}.")
    if few:
        lines.append(f"Fewer than {FEW_IMAGES} {words}, so their scores are rough: {', '.join(few)}.")
    if main["refused"]:
        lines.append(
            f"In use, {main['refused']:,} of the {words} ({main['refused_malignant']:,} malignant) would be refused "
            "and get no diagnosis. They are scored here, and count as referred."
        )
    if main["unfamiliar"] > _NOTABLY_UNFAMILIAR * main["images"]:
        lines.append(f"{main['unfamiliar']:,} of the {words} are unfamiliar to the model, and so are referred.")
    return lines + clinic_cautions(metrics)


def _outline_findings(test: Metrics) -> str:
    ours, otsu = test["masks"]["final"], test["masks"]["classical"]
    scores = "IoU {iou:.3f} (95% interval {iou_interval[0]:.3f} to {iou_interval[1]:.3f}), Dice {dice:.3f}".format(
        **ours
    )
    return f"Outlines of {test['images']:,} unseen images: {scores}. Otsu's threshold gives IoU {otsu['iou']:.3f}."


def headline(metrics: Metrics) -> str:
    """A few lines for the terminal."""
    if metrics.get("outlines_only"):
        return "\n".join(([_outline_findings(metrics["test"])] if "test" in metrics else []) + metrics["cautions"])
    promised = (line for _, line in promise_lines(metrics))
    return "\n".join([*findings(metrics), *promised, *clinic_lines(metrics), *metrics["cautions"]])

"""The report's tables, from metrics.json."""

from collections.abc import Iterator
from typing import Any

from lesion.evaluation.clinic_report import clinic_tables
from lesion.evaluation.networks import member_in_words, network_in_words
from lesion.evaluation.statistics import Metrics
from lesion.evaluation.table import Cell, Table, score
from lesion.evaluation.words import (
    KIND_NAMES,
    SCORE_NAMES,
    SECTION_NAMES,
    answer_modes,
    counted,
    listing,
    opening,
    percent,
)
from lesion.vocabulary.full_names import FULL_NAMES

_VOTES = {"majority": "Equal vote", "weighted": "Weighted vote", "stacking": "Stacked vote"}
_PHOTOGRAPHS = {"both": "Both kinds"} | {kind: f"{opening(words)} alone" for kind, words in KIND_NAMES.items()}


def _diagnosis(name: str) -> Cell:
    return Cell(name, FULL_NAMES.get(name, ""))


def _share(count: int, total: int) -> Cell:
    return Cell(f"{count:,}", f"{count / total:.1%}")


def _factor(name: str) -> str:
    return opening(name.replace("_", " "))


def _missed(refer: Metrics) -> str:
    return f"{refer['missed']:,} of {refer['malignant']:,}"


def model_name(name: str) -> str:
    return f"{_VOTES[name]}, before calibration" if name in _VOTES else name


def outline_table(masks: Metrics, size: str) -> Table:
    images = masks["final"]["images"]
    if sum(own["is_final"] for own in masks.values()) > 1:
        masks = {name: own for name, own in masks.items() if name != "final"}
    names = {"iou": "IoU", "dice": "Dice", "thresholded_jaccard": "Thresholded Jaccard"}
    names |= {name: f"Pixel {name}" for name in ("precision", "recall", "specificity", "accuracy")}
    titles = {"classical": "Otsu's threshold", "segmenter": "Segmenter", "stacking": "Stacker", "final": "Final"}
    return Table(
        "outlines",
        "Outlines",
        f"Means over {counted(images, 'image')} with a reference mask that the "
        f"segmenter did not train on, at {size}. IoU is the intersection over union. Thresholded Jaccard counts an "
        "IoU under 0.65 as 0.",
        ["Method", *names.values(), "Final outline's gain in IoU"],
        [
            [
                Cell(titles.get(name, name), "the final outline" * own["is_final"]),
                *(score(own, n) for n in [*names, *([] if own["is_final"] else ["final_gain"])]),
            ]
            for name, own in masks.items()
        ],
    )


class SectionTables:
    """The tables of the test images, or of the out-of-fold ones."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        self.name, self.section, self.model = name, metrics[name], metrics["model"]
        self.refer, self.modes = self.section["with_metadata"]["refer"], answer_modes(self.section)

    def __iter__(self) -> Iterator[Table]:
        yield from (self._diagnoses(), self._scores(), self._classes(), *self._plausible(), self._subgroups())
        yield from (*self._models(), *self._lesions(), *self._outlines(), self._confusion("confusion", self.section))
        yield from (self._confusion(f"confusion_{name}", own, name) for name, own in self.section["models"].items())

    def _table(self, name: str, title: str, note: str, columns: list[str], rows: list[Any], **style: Any) -> Table:
        return Table(f"{self.name}_{name}", f"{title}, on the {SECTION_NAMES[self.name]}", note, columns, rows, **style)

    def _diagnoses(self) -> Table:
        malignant, rows = self.model["malignant"], []
        for name in sorted(self.model["classes"], key=lambda name: name not in malignant):
            row: list[Any] = [_diagnosis(name), *(["malignant" if name in malignant else "benign"] * bool(self.refer))]
            row += [own["images"], score(own, "recall")] if (own := self.section["classes"][name]) else ["absent"]
            if own and self.refer:
                referred, cleared = (self.refer["classes"][name][key] for key in ("referred", "not_referred"))
                row += [referred, Cell(f"{cleared:,}", bad=name in malignant and cleared > 0)]
            rows.append(row)
        columns = ["Images", "Recall"]
        columns = ["Counts as", *columns, "Referred", "Not referred"] if self.refer else columns
        note = "Recall is the share that was given the right diagnosis."
        return self._table("diagnoses", "Results by true diagnosis", note, ["True diagnosis", *columns], rows)

    def _scores(self) -> Table:
        def row(title: str, name: str, *path: str) -> list[Any]:
            owners = list(self.modes.values())
            for key in path:
                owners = [own[key] for own in owners]
            return [title, *(score(own, name) for own in owners)]

        rows = [row(SCORE_NAMES[name], name) for name in ("balanced_accuracy", "f1")] + [row("Accuracy", "accuracy")]
        if self.refer:
            rows += [
                row(SCORE_NAMES["malignant_auc"], "auc", "malignant"),
                ["Malignant images not referred", *(_missed(own["refer"]) for own in self.modes.values())],
                *(row(SCORE_NAMES[name], name, "refer") for name in ("sensitivity", "specificity")),
                row("Positive predictive value of referral", "positive_predictive_value", "refer"),
                row("Negative predictive value of referral", "negative_predictive_value", "refer"),
            ]
        for kind, words in (("malignant", "malignancy"), ("top_class", "the most probable class"))[not self.refer :]:
            rows.append(row(f"Calibration error for {words}", "error", kind, "calibration"))
            rows.append(row("… expected by chance alone", "error_by_chance", kind, "calibration"))
        note = "The model takes no patient values."
        if values := self.model["patient_values"]:
            note = (
                f"The patient values are {listing(values)}; {self.section['images_with_metadata']:,} images have some."
            )
            note += " “Image alone” is the same images with them withheld." if len(self.modes) > 1 else ""
        columns = ["Score", *self.modes] if len(self.modes) > 1 else ["Score", "Value"]
        return self._table("scores", "The model's scores", note, columns, [*rows, row("Log loss", "log_loss")])

    def _classes(self) -> Table:
        names = {name: opening(name) for name in ("recall", "precision", "specificity", "f1")} | {"auc": "AUC"}
        names |= {name: _factor(name) for name in ("average_precision", "omission", "commission")}
        names |= {"iou": "Outline IoU"} if self.section["masks"] else {}
        rows = [
            [name, own["images"], *(score(own, key) for key in names)] if own else [name, "absent"]
            for name, own in self.section["classes"].items()
        ]
        note = "Each class is scored against all the others. Omission is 1 − recall, and commission is 1 − precision."
        return self._table("classes", "Scores for each class", note, ["Class", "Images", *names.values()], rows)

    def _plausible(self) -> Iterator[Table]:
        modes = {f", {mode.lower()}" * (len(self.modes) > 1): own["plausible"] for mode, own in self.modes.items()}
        owners = [("All", list(modes.values()))]
        owners += [(name, [own["classes"][name] for own in modes.values()]) for name in self.model["classes"]]
        yield self._table(
            "plausible_sets",
            "Plausible sets",
            "An image's plausible set is the diagnoses that the model does not rule out. It should hold the true one "
            f"for at least {percent(self.model['targets']['coverage'])} of each class. Smaller sets say more.",
            ["True class", *(title + mode for mode in modes for title in ("Holds the true class", "Mean size"))],
            [[name, *(score(own, key) for own in each for key in ("coverage", "mean_size"))] for name, each in owners],
        )
        sizes = sorted({size for own in modes.values() for size in own["sizes"]}, key=int)
        yield self._table(
            "plausible_set_sizes",
            "How many diagnoses stayed plausible",
            "",
            ["Diagnoses in the set", *(f"Images{mode}" for mode in modes)],
            [[n, *(_share(own["sizes"].get(n, 0), self.section["images"]) for own in modes.values())] for n in sizes],
        )

    def _models(self) -> Iterator[Table]:
        settings, final = self.model["settings"], self.section["with_metadata"]
        owners = [(Cell("Final model", "calibrated"), final)]
        for name, own in self.section["models"].items():
            member = settings["members"].get(name)
            words = f"{own['role']}: {network_in_words(member, settings.get('trunks', {}))}" if member else ""
            owners.append((Cell(model_name(name), words), own))
        names = {"balanced_accuracy": "Balanced accuracy", "f1": "Macro F1", "accuracy": "Accuracy"}
        names |= {"auc": SCORE_NAMES["malignant_auc"]} if self.refer else {}
        yield self._table(
            "models",
            "The final model and its parts",
            "The final model is the one that every other table reports. The other rows are before calibration, when "
            "probabilities still assume that all classes are equally common, so even its own vote scores differently.",
            ["Model", *names.values()],
            [
                [title, *(score(own["malignant"] if key == "auc" else own, key) for key in names)]
                for title, own in owners
            ],
            shaded=0,
        )
        names = {"precision": "Macro precision", "specificity": "Macro specificity", "kappa": "Cohen's kappa"}
        names |= {"mean_of_recall_and_specificity": "(Recall + specificity) / 2"}
        names |= {"malignant_accuracy": "Accuracy on malignant classes"} if self.refer else {}
        names |= {"log_loss": "Log loss", "mse": "Mean squared error", "rmse": "Root mean squared error"}
        yield self._table(
            "models_further",
            "Further scores of the final model and its parts",
            "“Macro” is the mean over the classes.",
            ["Model", *names.values()],
            [[title.text, *(score(own, key) for key in names)] for title, own in owners],
            shaded=0,
        )
        tests = ("mcnemar_p", "chi_square_p")
        yield self._table(
            "models_tests",
            "The final model against each part",
            "A gain whose interval includes 0 may be chance. The two tests compare plain accuracy, on one image a "
            "group, and are not corrected for the number of comparisons.",
            ["Compared with", "Gain in balanced accuracy", "p, McNemar", "p, chi-square"],
            [
                [title.text, score(found, "gain"), *("< 0.001" if found[p] < 0.001 else score(found, p) for p in tests)]
                for title, own in owners
                if (found := own.get("against_ensemble"))
            ],
        )

    def _lesions(self) -> Iterator[Table]:
        lesions, names = self.section["by_lesion"], list(SCORE_NAMES)[: None if self.refer else 2]
        titles, rows = [SCORE_NAMES[name] for name in names], list[Any]()
        for key, own in lesions.items():
            rows += [["Lesions with both kinds of photograph"]] if key == "both" else []
            scores = own | (own["refer"] or {})
            rows.append([_PHOTOGRAPHS.get(key, "Every lesion"), own["lesions"], *(score(scores, n) for n in names)])
        if rows:
            note = "A lesion gets one answer from its photographs together."
            yield self._table("lesions", "Scores by lesion", note, ["Photographs", "Lesions", *titles], rows)
        if gains := {key: own["gain_from_both"] for key, own in lesions.items() if own["gain_from_both"]}:
            yield self._table(
                "lesions_gains",
                "What the second kind of photograph adds",
                "The score from both kinds less that from one, on the same lesions. "
                "A gain whose interval includes 0 may be chance.",
                ["Gain over", *titles],
                [[_PHOTOGRAPHS[key], *(score(own, name) for name in names)] for key, own in gains.items()],
            )

    def _outlines(self) -> Iterator[Table]:
        if not (masks := self.section["masks"]):
            return
        size = "each mask's own size" if self.name == "test" else "the size that the model sees"
        table = outline_table(masks, size)
        yield self._table(table.name, table.title, table.note, table.columns, table.rows)

    def _subgroups(self) -> Table:
        referral, rows = ("sensitivity", "specificity") if self.refer else (), []
        outline = ("iou",) if self.section["masks"] else ()
        for factor, values in self.section["subgroups"].items():
            rows.append([_factor(factor)])
            for value, own in values.items():
                row: list[Any] = [value, own["images"], own["classes_present"], score(own, "balanced_accuracy")]
                row += [_missed(own["refer"]), *(score(own["refer"], name) for name in referral)] if referral else []
                rows.append(row + [score(own, name) for name in outline])
        columns = ["Subgroup", "Images", "Classes", "Balanced accuracy"] + ["Cancers missed"] * bool(referral)
        columns += [SCORE_NAMES[name] for name in referral] + ["Outline IoU"] * len(outline)
        note = "Each row has its own mix of diagnoses, and its balanced accuracy covers only the classes that it holds."
        return self._table("subgroups", "Scores by subgroup", note, columns, rows, widest=7)

    def _confusion(self, name: str, owner: Metrics, model: str | None = None) -> Table:
        classes, title = (
            self.model["classes"],
            f"Confusion matrix of {f'“{model_name(model)}”' if model else 'the model'}",
        )
        rows = [[true, *counts] for true, counts in zip(classes, owner["confusion"], strict=True)]
        note = "Images, by their true class (rows) and their predicted class (columns)."
        return self._table(name, title, note, ["True class", *classes], rows, widest=8)


def study_tables(metrics: Metrics) -> Iterator[Table]:
    """Of the data and the model."""
    data, model, rows = metrics["data"], metrics["model"], list[Any]()
    tested, totals = data["test_counts"], [data["images"]]
    if tested:
        totals += [data["images"] - data["split"]["test"]["images"], data["split"]["test"]["images"]]
    for factor, counts in data["counts"].items():
        rows.append([_factor(factor)])
        for value, count in counts.items():
            parts = [count, count - tested[factor][value], tested[factor][value]] if tested else [count]
            rows.append([_diagnosis(value) if factor == "class" else value, *map(_share, parts, totals)])
    columns = (
        f"{title} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{total:,})"
        for title, total in zip(("All", "Training", "Test"), totals, strict=False)
    )
    yield Table("data", "The images", "Numbers of images, and their shares.", ["Characteristic", *columns], rows)
    split = data["split"].values()
    yield Table(
        "split",
        "The split",
        "Each class's row counts images.",
        ["Count", *map(opening, data["split"])],
        [[opening(key), *(part[key] for part in split)] for key in ("groups", "images")]
        + [[name, *(part["classes"][name] for part in split)] for name in model["classes"]],
        widest=8,
    )
    yield Table(
        "mappings",
        "Labels that were counted as another class",
        "",
        ["Label in the data", "Counted as", "Images"],
        [[one["from"], one["to"], one["images"]] for one in data["mappings"]],
    )
    settings, weights = model["settings"], model["weights"]
    yield Table(
        "members",
        "The model's members",
        "A baseline is trained for comparison, and has no vote." * (len(weights) < len(settings["members"])),
        ["Member", "Weight in the vote"],
        [
            [
                Cell(name, member_in_words(member, settings.get("trunks", {}))),
                "baseline"
                if name not in weights
                else "stacked"
                if model["vote"] == "stacking"
                else score(weights, name),
            ]
            for name, member in settings["members"].items()
        ],
    )


def all_tables(metrics: Metrics) -> dict[str, Table]:
    tables = [table for name in SECTION_NAMES if name in metrics for table in SectionTables(metrics, name)]
    return {table.name: table for table in (*tables, *clinic_tables(metrics), *study_tables(metrics)) if table.rows}

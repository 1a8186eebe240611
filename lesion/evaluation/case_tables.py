"""`oof.csv` and `test.csv`: each case's answer, from which every headline can be worked out again."""

import pandas as pd

from lesion.evaluation.masks import iou
from lesion.evaluation.scored import Scored
from lesion.inference.manifest import Manifest
from lesion.system.arrays import Batch

FILE_STEMS = {"test": "test", "out_of_fold": "oof"}


def _decisions(answers: Batch, classes: pd.Index) -> pd.DataFrame:
    referral = {name: answers[name] for name in ("malignant_probability", "refer") if name in answers}
    return pd.DataFrame({"prediction": classes[answers["prediction"]]} | referral)


def case_table(scored: Scored, manifest: Manifest, section: str) -> pd.DataFrame:
    cases, answers, classes = scored.cases.reset_index(drop=True), scored.answers, pd.Index(manifest.classes)
    facts = cases[["lesion", "kind", "source"]].assign(
        label_is_malignant=cases["label"].isin(manifest.malignant),
        refused=scored.refused,
        unfamiliar=scored.unfamiliar,
        iou=iou(scored.overlaps["final"]) if "final" in scored.overlaps else None,
    )
    parts = [
        cases[["image", "group"]].assign(fold="test" if section == "test" else cases["fold"], label=cases["label"]),
        pd.DataFrame(answers["probabilities"], columns=classes),
        _decisions(answers, classes),
        *(
            pd.DataFrame(probabilities, columns=f"{name}:" + classes)
            for name, probabilities in ({"vote": answers["vote"]} | scored.members).items()
        ),
        pd.DataFrame({"leaky": True} if manifest.leaky else {}, cases.index),
        facts.rename(columns=lambda name: f"{name}_" if name in classes else name),
        _decisions(scored.image_only_answers, classes).add_prefix("image_only_"),
    ]
    return pd.concat(parts, axis=1)


def clinic_table(scored: Scored, manifest: Manifest) -> pd.DataFrame:
    """Each image's answer from the model that never saw its clinic."""
    column = "clinic_" if "clinic" in manifest.classes else "clinic"
    return case_table(scored, manifest, "out_of_fold").drop(columns="fold").assign(**{column: scored.cases["clinic"]})


def case_tables(sections: dict[str, Scored], manifest: Manifest) -> dict[str, pd.DataFrame]:
    """By file name. A lesion has a row for each choice of its `photographs` that was scored."""
    tables = {}
    for section, scored in sections.items():
        tables[f"{FILE_STEMS[section]}.csv"] = case_table(scored, manifest, section)
        if scored.by_lesion:
            parts = (
                case_table(own, manifest, section).assign(photographs=key) for key, own in scored.by_lesion.items()
            )
            tables[f"{FILE_STEMS[section]}_lesions.csv"] = pd.concat(parts)
    return tables

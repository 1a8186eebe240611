"""The figures, the tables and the methods."""

import io
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

from lesion.evaluation.methods import Methods
from lesion.evaluation.report import measure, shared_files
from lesion.evaluation.study import Study
from lesion.inference.manifest import Inputs, MemberEntry, SegmenterEntry, TrunkEntry
from lesion.recipes.loading import load_recipe
from tests.evaluation.invented import CLASSES, invent


@pytest.fixture(scope="module")
def written():
    manifest, scored = invent()
    epochs = [{"loss": 1 / epoch, "balanced_accuracy": 1 - 1 / epoch} for epoch in (1, 2, 3)]
    metrics = measure(Study("", scored.cases, {}, scored, histories={"net0": [epochs] * 3}), manifest)
    return metrics["out_of_fold"], shared_files(metrics)


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def table(files, name):
    return pd.read_csv(io.BytesIO(files[f"tables/out_of_fold_{name}.csv"]), index_col=0)


def test_each_figure_is_complete_alone_and_is_the_one_on_the_page(written):
    section, files = written
    for name in (name.removesuffix(".svg") for name in files if name.endswith(".svg")):
        svg, pdf = files[f"{name}.svg"].decode(), files[f"{name}.pdf"]
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert all(path in files["report.html"].decode() for path in re.findall(r'<path d="[^"]*"', svg))
        assert f"`{name}`" in files["captions.md"].decode()
    roc, own = files["figures/out_of_fold_roc.svg"], section["classes"]["MEL"]
    legend = "MEL: {:.3f} ({:.3f} to {:.3f})".format(own["auc"], *own["auc_interval"])
    assert {legend, "Sensitivity", "1 − specificity", "Out-of-fold images (n = 240)"} <= {*texts(roc)}
    assert roc.count(b"fill: none") > len(CLASSES)
    counts = [int(text) for text in texts(files["figures/out_of_fold_confusion.svg"]) if text.isdigit()]
    assert counts == [count for row in section["confusion"] for count in row if count]


def test_learning_curves_show_the_held_out_folds_and_describe_only_what_they_show(written):
    section, files = written
    assert "Held-out fold" in texts(files["figures/learning_balanced_accuracy.svg"])
    own = section["models"]["net0"]
    assert sum(own["fold_balanced_accuracy"]) / 3 == pytest.approx(own["balanced_accuracy"])  # The folds are equal.
    assert b"Dashed" not in files["report.html"]


def test_the_final_model_has_one_auc_in_every_table(written):
    section, files = written
    expected = "{:.3f} ({:.3f} to {:.3f})".format(section["malignant_auc"], *section["malignant_auc_interval"])
    assert table(files, "scores").loc["AUC for malignancy", "With patient values (95% CI)"] == expected
    assert table(files, "models").loc["Final model (calibrated)", "AUC for malignancy (95% CI)"] == expected
    assert "Weighted vote, before calibration" in table(files, "models").index
    assert table(files, "confusion").to_numpy().tolist() == section["confusion"]


def run_of(name, outlines="graph", vote=None, **changes):
    """The metrics of a shipped recipe's run, as its manifest would describe it."""
    recipe, (manifest, scored) = load_recipe(name, changes), invent(24)

    def view(part):
        return "full" if outlines == "classical" else getattr(part, "view", "full")

    members = {
        name: MemberEntry(
            inputs=Inputs(view=view(part), metadata=getattr(part, "metadata", False)),
            graphs=[],
            gives_mask=part.gives_mask,
            baseline=part.baseline,
            weight=0.25,
        )
        for name, part in recipe.members.items()
    }
    vote = vote or recipe.vote.method
    described = {
        "recipe": recipe.model_dump(mode="json"),
        "image": recipe.image,
        "members": members,
        "trunks": {
            name: TrunkEntry(graph="x", size=part.size, view=view(part)) for name, part in recipe.trunks.items()
        },
        "segmenter": SegmenterEntry(kind=outlines),
        "vote": vote,
        "stacker": MemberEntry(inputs=Inputs(), graphs=[]) if vote == "stacking" else None,
    }
    return measure(Study("", scored.cases, {}, scored), manifest.model_copy(update=described))


@pytest.mark.parametrize(
    ("run", "said", "unsaid"),
    [
        (
            {"name": "laptop"},
            [
                "DINOv2 ViT-small/14",
                "a crop around the lesion at 176",
                "arXiv:2304.07193",
                "best 25%",
                "mixup with α 1",
                "changes of camera",
                "Of those, 50% were given",
                "added to the logits of “both”",
                "age, sex and site",
            ],
            ["DullRazor", "Otsu", "stack", "plateau", "hair_threshold", "validation_fraction", "set aside", "U-Net"],
        ),
        (
            {"name": "laptop", "outlines": "classical", "vote": "majority", "members.*.metadata": False},
            ["Otsu's threshold", "equal weights", "No patient values were used"],
            [
                "crop around",
                "'crop'",
                "decoder",
                "average_best",
                "grid",
                "metadata",
                "the patient values",
                "flip",
                "regr",
            ],
        ),
        ({"name": "laptop", "outlines": "model"}, ["segmenter of a previously trained model"], ["decoder", "holdout"]),
        (
            {"name": "texture-fusion"},
            ["DullRazor", "U-Net", "EfficientNet-B7", "40 epochs (the first 10", "plateaus", "training mean or mode"],
            ["DINOv2", "Frozen features", "stack"],
        ),
        ({"name": "stacked-masks"}, ["(stacking)", "For comparison only", "VGG-16, frozen"], ["equal weights"]),
        ({"name": "gpu"}, ["EVA-02-base, fine-tuned", "4 flips", "ConvNeXt-base"], ["DullRazor"]),
    ],
)
def test_the_methods_and_the_settings_say_only_what_the_run_did(run, said, unsaid):
    metrics = run_of(**run)
    text = Methods(metrics).markdown()
    assert [fact for fact in said if fact not in text] == []
    assert [fact for fact in unsaid if fact in text + str(metrics["model"]["settings"])] == []
    assert list(dict.fromkeys(re.findall(r"\[(\d+)\]", text))) == re.findall(r"^(\d+)\. ", text, re.M)


def test_users_names_stay_text_in_every_file():
    odd = ["=1+1", "<b>$x^$", "[a](b) 痣"]
    manifest, scored = invent(24, odd, odd[:1])
    files = shared_files(measure(Study("", scored.cases, {}, scored), manifest.model_copy(update={"leaky": True})))
    assert {*odd, "Out-of-fold images (n = 24), LEAKY"} <= {*texts(files["figures/out_of_fold_confusion.svg"])}
    assert list(table(files, "confusion")) == ["'=1+1", *odd[1:], "leaky"]
    assert r"\<b>\$x^\$ (n = 8) and [a]\(b)" in files["methods.md"].decode()

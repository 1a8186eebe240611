"""`--hold-out`: each clinic is answered by a model that never saw it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import lesion
from lesion import LesionError
from lesion.data.cases import COLUMNS, DataOptions
from lesion.evaluation.strata import RARE
from lesion.evaluation.summary import headline
from lesion.pipeline.clinics import plan_hold_outs
from lesion.pipeline.run import RunFolder, train
from lesion.recipes.loading import load_recipe
from ray_jobs.cli import main
from tests.support import TINY, run_lesion, set_up, train_here
from tests.training.test_honesty import model_files

# Otsu's outlines and a copy of every image, so that a run on some of the clinics has the same features.
PLAIN = {"segmenter": {"kind": "classical"}, "reencoded_images": 1000, "answers.sensitivity": 0.8}
PLAIN |= {"members.cnn": {"kind": "head", "trunks": ["tiny"], "training": {"epochs": 5}}, "test_fraction": 0.1}
STACKED = PLAIN | {
    "members.cnn": {"kind": "mask", "backbone": "test_resnet", "pretrained": False, "size": 64, "decoder_width": 32},
    "training.epochs": 2,
    "vote": {"method": "stacking", "stacker": {"size": 32}},
}
MARKUP = "=<b>South</b>"


@pytest.fixture(scope="module")
def data(drawn, tmp_path_factory):
    """North alone has BKL, and its patients are older. A lesion and a picture span two clinics. Some rows name none."""
    folder = shutil.copytree(drawn, tmp_path_factory.mktemp("clinics") / "data")
    table = pd.read_csv(folder / "metadata.csv")
    number = table["lesion_id"].str[-5:].astype(int)
    table["Clinic"] = np.where((table["dx"] == "bkl") | (number % 3 == 0), "North", MARKUP)
    table.loc[table["Clinic"] == "North", "age"] += 15
    table.loc[table["lesion_id"].duplicated() & number.isin([0, 30, 45]), "Clinic"] = MARKUP
    table.loc[number.isin([7, 8, 9]), "Clinic"] = None
    original, copy = (table["image_id"][number == n].item() for n in (12, 16))
    shutil.copy(folder / f"images/{original}.jpg", folder / f"images/{copy}.jpg")
    table.to_csv(folder / "metadata.csv", index=False)
    return folder


def held_out(data, out, changes, cache=None, column="Clinic"):
    context, labelled = set_up(data, cache or out / "cache", changes)
    train(replace(context, hold_out=column), labelled, RunFolder(str(out)))
    return lesion.Run(out)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return held_out(data, tmp_path_factory.mktemp("runs") / "held-out", PLAIN)


def assert_answers_as_a_model_of_the_other_clinics(run, data, changes, folder):
    table = pd.read_csv(data / "metadata.csv").merge(run.oof[["image", "group"]], left_on="image_id", right_on="image")
    north = table[table["Clinic"] == "North"]
    others = table[(table["Clinic"] == MARKUP) & ~table["group"].isin(north["group"])]
    options = DataOptions(where=("image_id=" + ",".join(others["image"]),))
    model = lesion.load(train_here(data, folder, changes | {"test_fraction": 0}, options=options))
    expected = model.predict_many(
        [data / f"images/{name}.jpg" for name in north["image"]],
        north.rename(columns={"localization": "site"})[["age", "sex", "site"]].to_dict("records"),
    )
    found = run.unseen_clinics.set_index("image").loc[north["image"]]
    assert found["refused"].tolist() == [one.refused for one in expected]
    found, expected = found[~found["refused"]], [one for one in expected if not one.refused]
    assert model.classes == ["BCC", "MEL", "NV"] and not found["BKL"].any() and len(found) > 40
    np.testing.assert_allclose(found[model.classes], [[*one.probabilities.values()] for one in expected], atol=1e-3)
    for name in ("prediction", "refer", "unfamiliar"):
        assert found[name].tolist() == [getattr(one, name) for one in expected]
    own = run.metrics["unseen_clinics"]["clinics"]["North"]
    assert (own["images"], own["training_images"], own["unlearnt_classes"]) == (len(north), len(others), ["BKL"])
    assert own["related_images"] == (table["Clinic"] == MARKUP).sum() - len(others) >= 2


def test_a_clinic_gets_the_answers_of_a_separate_run_that_was_never_given_it(run, data, tmp_path):
    assert_answers_as_a_model_of_the_other_clinics(run, data, PLAIN, tmp_path)


@pytest.mark.slow
def test_so_it_does_with_a_stacker_that_reads_masks(data, tmp_path):
    run = held_out(data, tmp_path / "all", STACKED)
    assert_answers_as_a_model_of_the_other_clinics(run, data, STACKED, tmp_path / "others")


def test_the_flag_changes_no_model_and_extracts_no_feature_again(run, data, tmp_path):
    plain = train_here(data, tmp_path / "plain", PLAIN)
    ours = Path(run.folder)
    assert model_files(plain) == model_files(ours)
    assert (plain / "oof.csv").read_bytes() == (ours / "oof.csv").read_bytes()
    added = {path.name for path in (ours / "cache").iterdir()} - {path.name for path in (plain / "cache").iterdir()}
    assert {"fit", "held-out"} <= {name.rpartition("-")[0] for name in added} <= {"fit", "held-out", "vote"}
    assert "unseen_clinics" not in lesion.Run(plain).metrics and lesion.Run(plain).unseen_clinics is None


def test_the_scores_follow_from_the_cases_files(run):
    study, unseen = run.metrics["unseen_clinics"], run.unseen_clinics
    assert len(unseen) + study["images_without_clinic"] == len(run.oof) > len(unseen)
    assert not set(unseen["image"]) & set(run.test["image"])
    for name, scores in (study["clinics"] | {None: study["all"]}).items():
        own = unseen[unseen["clinic"] == name] if name else unseen
        for side, rows in {"unseen": own, "out_of_fold": run.oof.set_index("image").loc[own["image"]]}.items():
            cancer, right = rows["label_is_malignant"], rows["label"] == rows["prediction"]
            expected = [
                (scores["malignant_auc"], roc_auc_score(cancer, rows["malignant_probability"])),
                (scores["benign_cleared"], (~rows["refer"][~cancer]).mean()),
                *((scores["referred"][c], rows["refer"][rows["label"] == c].mean()) for c in ("BCC", "MEL")),
                *((scores[flag], rows[flag].mean()) for flag in ("unfamiliar", "refused")),
                (scores["balanced_accuracy"], right.groupby(rows["label"]).mean().drop("BKL", errors="ignore").mean()),
            ]
            for found, value in expected:
                assert found[side] == pytest.approx(value, abs=1e-3)
                assert found[f"{side}_interval"][0] <= found[side] <= found[f"{side}_interval"][1]
                assert found["difference"] == pytest.approx(found["unseen"] - found["out_of_fold"])


def test_the_page_the_tables_and_the_closing_lines_show_them(run):
    north = run.metrics["unseen_clinics"]["clinics"]["North"]
    lines, page = headline(run.metrics), Path(run.folder, "report.html").read_text()
    cleared = "{:.3f} ({:.3f} to {:.3f})".format(
        north["benign_cleared"]["unseen"], *north["benign_cleared"]["unseen_interval"]
    )
    assert f"Benign cleared {cleared}, against" in lines
    assert cleared in run.tables["unseen_clinics"]["Clinic never seen (95% CI)"].tolist()
    for text in (lines, page):
        assert "BKL at North" in text and "No clinic is named for" in text and "MEL referred" in text
    assert MARKUP not in page and "drawn0_" not in page + json.dumps(run.metrics)
    assert "we held out" in run.methods


def cases_of(**clinics):
    """Each clinic's labels, a letter a lesion."""
    rows = [(name, label) for name, labels in clinics.items() for label in labels]
    names = [f"image{number}" for number in range(len(rows))]
    cases = pd.DataFrame(rows, columns=["column:clinic", "label"]).assign(image=names, source="ours")
    return cases.reindex(columns=[*COLUMNS, "column:clinic"]).assign(group=names, fold=0)


def plan(cases, column="clinic"):
    return plan_hold_outs(cases, column, ["M"], load_recipe(TINY))


def test_small_clinics_and_those_past_the_twentieth_are_held_out_together():
    cases = cases_of(**{f"c{n}": "MN" * (4 if n < 20 else 3) for n in range(30)}, tiny="M")
    found = plan(cases).clinics
    assert found.keys() == {RARE, *(f"c{n}" for n in range(20))}
    assert len(found[RARE].scored) == 61
    assert all(sorted([*own.scored, *own.training]) == list(cases.index) for own in found.values())


def test_a_class_too_scarce_elsewhere_is_not_learnt_and_a_clinic_with_every_cancer_is_skipped():
    found = plan(cases_of(a="MMMNNNKKK", b="MMMNNNK"))
    assert (found.clinics["a"].classes, len(found.clinics["a"].training)) == (["M", "N"], 6)
    assert found.clinics["b"].classes == ["K", "M", "N"]
    found = plan(cases_of(a="MMMNNN", b="NNNKKK"))
    assert list(found.clinics) == ["b"] and "too few cancers" in found.skipped["a"]
    with pytest.raises(LesionError, match=r"No clinic can be held out: a .*too few classes"):
        plan(cases_of(a="MMMMM", b="NNNNN"))


def test_spellings_join_and_a_source_without_the_column_is_a_clinic():
    cases = cases_of(**{"Graz": "MMMNNN", " graz": "MN", "b": "MMMNNN", "tested": "MMMNNN"})
    cases.loc[cases["column:clinic"] == "tested", "fold"] = -1
    cases.loc[cases["column:clinic"] == "b", ["column:clinic", "source"]] = [None, "/data/theirs"]
    found = plan(cases)
    assert {name: len(own.scored) for name, own in found.clinics.items()} == {"Graz": 8, "theirs": 6}
    assert found.skipped == {"tested": "all its images are test rows"}
    assert plan(cases, "source").clinics.keys() == {"ours", "theirs"}


@pytest.mark.parametrize(
    ("column", "words"), [("clinik", 'Did you mean "Clinic"'), ("localization", "--site-column none")]
)
def test_a_wrong_column_is_refused_before_ray_starts(data, tmp_path, capsys, column, words):
    assert main(["train", str(data), "--out", str(tmp_path / "run"), "--recipe", TINY, "--hold-out", column]) == 2
    assert words in capsys.readouterr().err


def test_one_clinic_is_refused_before_any_image_is_read(data, tmp_path):
    with pytest.raises(LesionError, match=r"two or more clinics.*only: data"):
        held_out(data, tmp_path, PLAIN, column="source")
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.slow
def test_the_command_holds_out_sources_on_ray_and_says_what_the_segmenter_saw(drawn, unseen, tmp_path):
    done = run_lesion("train", drawn, unseen, "--out", tmp_path, "--recipe", TINY, "--hold-out", "source")
    clinics = lesion.Run(tmp_path).metrics["unseen_clinics"]["clinics"]
    assert all(f"Never seen in training: {name}," in done.stdout for name in ("drawn", "unseen"))
    assert all(0 < own["segmenter_images"] < own["images"] for own in clinics.values())
    assert "The segmenter was not refitted" in done.stdout

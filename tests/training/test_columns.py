"""The user's own columns as inputs."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import lesion
from lesion.data.cases import DataOptions
from lesion.inference.side import MetadataLayout, SideEncoder
from lesion.models.fusion import MetadataRegression
from lesion.recipes.schema import Metadata
from lesion.training.rows import Rows
from lesion.training.trainer import regression_rows
from lesion.vocabulary.patient import Patient
from tests.support import run_lesion, set_up, train_here

COLUMNS = {
    "metadata.columns": ["Itch", "width_mm", "skin colour", "age"],
    "members.cnn": None,
}
OPTIONS = DataOptions(columns={"site": "whereabouts"})


def with_columns(source, folder):
    """Cancers itch more often, and every one of them was cut out."""
    shutil.copytree(source, folder)
    table, random = pd.read_csv(folder / "metadata.csv"), np.random.default_rng(0)
    cancer, chance = table["dx"].isin(["mel", "bcc"]), random.random(len(table))
    table["itch"] = np.where(
        chance < 0.1, "UNK", np.where(cancer == (random.random(len(table)) < 0.8), "True", "False")
    )
    table["width_mm"] = pd.Series(random.gamma(3, 2, len(table)).round(1)).mask(chance > 0.8)
    table["skin colour"] = random.choice(["Pale", "olive", "dark"], len(table))
    table["biopsed"], table["follow_up"] = cancer | (chance > 0.5), np.where(cancer, "surgeon", "none needed")
    table.rename(columns={"localization": "whereabouts"}).to_csv(folder / "metadata.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def data(drawn, tmp_path_factory):
    return with_columns(drawn, tmp_path_factory.mktemp("columns") / "data")


@pytest.fixture(scope="module")
def run(data, tiny_run):
    cache = shutil.copytree(tiny_run / "cache", data.parent / "cache")
    return train_here(data, data.parent / "run", COLUMNS | {"members.head.dropout": 0.95}, cache, options=OPTIONS)


def test_every_kind_of_value_is_encoded_by_hand():
    values = [{"age": 20.0, "itch": "yes", "size": 2.0}, {"age": 60.0, "itch": "no", "size": 2.0, "hue": "red"}] * 100
    side = SideEncoder.fit(np.ones((2, 1)), [*map(Patient.of, values), Patient.of({"size": 6.0})], Metadata())
    assert side.other_columns == {"hue": "category", "itch": "yes/no", "size": "number"}
    patients = [side.patient({"AGE": "30", "Itch": True, "size": "5,0", "hue": "Red"}), side.patient({"hue": "blue"})]
    expected = [[0.25, 0, 1, 0, 1, 0.75, 0], [0.5, 1, 0, 0, 0, 1 / 201, 1]]
    np.testing.assert_allclose(side.metadata(patients), expected, atol=1e-6)
    assert side.layout.fields.tolist() == [0, 0, 3, 4, 4, 5, 5]
    assert [side.unseen(patient) for patient in patients] == [[], ["hue"]]


def test_the_model_learns_from_a_column(run, unseen):
    model, images = lesion.load(run), sorted((unseen / "images").iterdir())[:12]
    assert model.manifest.side.other_columns == {"itch": "yes/no", "skin colour": "category", "width_mm": "number"}
    yes, no = (
        np.array([result.malignant_probability for result in model.predict_many(images, [{"itch": itch}] * 12)])
        for itch in (True, "no")
    )
    assert (yes > no).all()
    with pytest.raises(lesion.LesionError, match=r'takes no "itchy"\. Did you mean "itch"'):
        model.predict(images[0], itchy=True)
    with pytest.raises(lesion.LesionError, match='width_mm "4 mm" is not a number'):
        model.predict(images[0], width_mm="4 mm")


def test_a_table_flags_and_keywords_agree_and_the_sites_column_is_remembered(run, unseen, tmp_path):
    data, model = with_columns(unseen, tmp_path / "data"), lesion.load(run)
    table = pd.read_csv(data / "metadata.csv", dtype=str)
    table.loc[3, "width_mm"] = "large"
    table.to_csv(data / "metadata.csv", index=False)
    answers = pd.read_csv(io.StringIO(run_lesion("predict", run, data, status=1).stdout))
    assert 'width_mm "large" is not a number' in answers["error"][3]
    for row in (row for row in range(12) if row != 3):
        values = table.loc[row, ["age", "sex", "itch", "width_mm", "skin colour"]].to_dict()
        result = model.predict(data / f"images/{answers['image'][row]}.jpg", site=table["whereabouts"][row], **values)
        assert answers.loc[row, model.classes].to_dict() == pytest.approx(result.probabilities, abs=1e-4)

    image = next((unseen / "images").iterdir())
    done = run_lesion("predict", run, image, "--with", "itch=yes", "--with", "Skin Colour=dark")
    expected = model.predict(image, itch=True, skin_colour="dark").probabilities
    assert pd.read_csv(io.StringIO(done.stdout)).loc[0, model.classes].to_dict() == pytest.approx(expected, abs=1e-4)
    assert "also takes width_mm, which no table gives" in done.stderr


@pytest.mark.parametrize(
    ("column", "message"),
    [("biopsed", "gives the label away"), ("follow_up", "gives the label away"), ("ich", 'Did you mean "itch"')],
)
def test_a_column_that_would_mislead_is_refused_by_name(data, tmp_path, column, message):
    with pytest.raises(lesion.LesionError, match=f'"{column}".*{message}'):
        set_up(data, tmp_path, {"metadata.columns": [column]})


def test_the_user_can_insist(data, tmp_path):
    _, labelled = set_up(data, tmp_path, {"metadata.forced_columns": ["biopsed"]})
    assert set(labelled.cases["input:biopsed"]) == {"yes", "no"}


@pytest.mark.parametrize("classes", [2, 3])
def test_a_heads_regression_is_scikit_learns(classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=200)
    values = torch.from_numpy(random.random((200, 4)) + np.eye(4)[labels] / 2).float()
    regression = MetadataRegression(4, classes)
    regression.adapt(values.expand(3, -1, -1), torch.from_numpy(labels))
    expected = LogisticRegression(C=0.5, class_weight="balanced").fit(values, labels).predict_proba(values)
    np.testing.assert_allclose(regression(values).softmax(dim=1), expected, atol=2e-3)


def test_a_heads_regression_sees_every_row_of_a_rare_class():
    labels = (np.arange(50_000) % 1000 == 0).astype(int)
    metadata = np.arange(50_000, dtype=np.float32)[:, None]
    layout = MetadataLayout(absent=np.zeros(1, np.float32), fields=np.zeros(1, int))
    found = regression_rows(Rows(np.arange(50_000), (), {"label": labels, "metadata": metadata}), layout, 0, seed=0)
    assert found["metadata_labels"].bincount().tolist() == [1024, 50]
    assert sorted(found["metadata_copies"][0, found["metadata_labels"] == 1, 0]) == list(range(0, 50_000, 1000))

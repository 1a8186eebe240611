"""A hospital with no network: a folder of weights, a workbook, and classes of its own."""

import json
import shutil

import huggingface_hub
import pandas as pd
import pytest
import timm
from safetensors.torch import save_file

import lesion
from lesion.data.cases import DataOptions
from lesion.inference.manifest import read_manifest
from ray_jobs.cli import main
from tests.support import TINY, train_here

BACKBONE = "test_resnet.r160_in1k"
CHANGES = {"trunks.tiny.backbone": BACKBONE, "trunks.tiny.pretrained": True, "members.cnn": None}
CLASSES = {"mel": "Kaposi sarcoma", "bcc": "Lymphom", "nv": "Stauungsdermatitis", "bkl": "Stauungsdermatitis"}
OPTIONS = DataOptions(columns={"label": "Befund"}, group="Fall", malignant=("Lymphom",), benign=("Stauungsdermatitis",))


@pytest.fixture
def hospital(unseen, tmp_path):
    shutil.copytree(unseen / "images", tmp_path / "hospital/Bilder")
    rows = pd.read_csv(unseen / "metadata.csv")
    table = pd.DataFrame(
        {"Fall": rows["lesion_id"], "Bild": rows["image_id"] + ".jpg", "Befund": rows["dx"].map(CLASSES)}
    )
    table.to_excel(tmp_path / "hospital/Fälle.xlsx", index=False)
    return tmp_path / "hospital/Fälle.xlsx"


def agreement(run, hospital):
    rows = pd.read_excel(hospital, engine="calamine")
    results = lesion.load(run).predict_many(hospital.parent / "Bilder" / name for name in rows["Bild"])
    return (rows["Befund"] == [result.prediction for result in results]).mean()


def test_a_folder_of_weights_needs_no_hub(hospital, tmp_path, monkeypatch):
    save_file(timm.create_model(BACKBONE).state_dict(), tmp_path / "on the hub")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *arguments: tmp_path / "on the hub")
    settings = [f"--set={key}={json.dumps(value)}" for key, value in CHANGES.items()]
    assert main(["download", "weights", str(tmp_path / "weights"), "--recipe", TINY, *settings]) == 0
    (tmp_path / "on the hub").unlink()

    run = train_here(hospital, tmp_path / "run", CHANGES, options=OPTIONS, weights_folder=str(tmp_path / "weights"))
    manifest = read_manifest(str(run))[1]
    assert (manifest.classes, manifest.malignant) == (sorted(set(CLASSES.values())), ["Kaposi sarcoma", "Lymphom"])
    assert (manifest.grouping, manifest.vote, manifest.segmenter.kind) == ("Fall", "majority", "classical")
    assert agreement(run, hospital) > 0.7


def test_a_trained_model_lends_its_weights_and_outlines_to_new_classes(hospital, tiny_run, tmp_path):
    donor = shutil.copytree(tiny_run / "model", tmp_path / "donor")
    run = train_here(hospital, tmp_path / "run", options=OPTIONS, start=read_manifest(str(donor)))
    shutil.rmtree(donor)
    assert read_manifest(str(run))[1].segmenter.kind == "model"
    assert agreement(run, hospital) > 0.7

"""What a model folder leaves out."""

import numpy as np

import lesion
from lesion.inference.manifest import read_manifest
from lesion.system import storage
from tests.support import train_here


def test_a_borrowed_segmenter_brings_only_what_its_masks_need(tiny_run, unseen, drawn, tmp_path):
    run = train_here(unseen, tmp_path / "run", {"members.cnn": None}, segmenter=read_manifest(str(tiny_run)))
    borrowed, image = run / "model/segmenter", min((drawn / "images").iterdir())
    files = ["fingerprints.safetensors", "manifest.json", "segmenter.onnx", "trunks/tiny.onnx"]
    assert storage.list_files(str(borrowed)) == files
    for model in (run, borrowed):
        np.testing.assert_array_equal(lesion.load(model).predict(image).mask, lesion.load(tiny_run).predict(image).mask)

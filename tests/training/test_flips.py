"""`test_views` is applied outside the graphs, so a lighter model comes from a finished run's cache."""

import shutil

import numpy as np
import pandas as pd

from lesion.inference.manifest import read_manifest
from lesion.inference.members import run_member
from lesion.inference.runtime import Runtime
from lesion.pipeline.run import RunFolder, train
from lesion.system.compute import Compute
from tests.support import set_up


def test_other_flips_and_fewer_members_train_nothing_and_get_their_own_thresholds(drawn, tiny_run, tmp_path):
    cache, out = shutil.copytree(tiny_run / "cache", tmp_path / "cache"), tmp_path / "run"
    context, labelled = set_up(drawn, cache, {"members.head": None, "members.cnn.test_views": 4})
    train(context, labelled, RunFolder(str(out)))
    assert context.executor.fitted == []
    (folder, new), old = read_manifest(str(out)), read_manifest(str(tiny_run))[1]
    assert new.voters == ["cnn"] and new.members["cnn"].flips == 4
    assert new.calibration.with_metadata.power != old.calibration.with_metadata.power
    flipped, plain = (pd.read_csv(run / "oof.csv") for run in (out, tiny_run))
    np.testing.assert_allclose(flipped.filter(like="vote:"), flipped.filter(like="cnn:"), atol=1e-5)
    assert not np.allclose(flipped.filter(like="cnn:"), plain.filter(like="cnn:"), atol=1e-3)

    entry, runtime, random = new.members["cnn"], Runtime(folder, Compute(1), new.files), np.random.default_rng(0)
    entry = entry.model_copy(update={"inputs": entry.inputs.model_copy(update={"view": "full"})})
    pixels, absent = random.integers(256, size=(1, 32, 32, 3), dtype=np.uint8), new.side.layout.absent[None]
    pixels[:, :12, :20] //= 4
    side = {"scaled_texture": np.zeros((1, 21), np.float32), "metadata": absent, "no_metadata": absent}
    one = entry.model_copy(update={"flips": 1})
    each = [
        run_member(one, runtime, side | {"pixels": pixels[:, ::down, ::across].copy()})["probabilities"]
        for down in (1, -1)
        for across in (1, -1)
    ]
    assert np.ptp(each, axis=0).max() > 1e-4
    for count in (2, 4):
        found = run_member(entry.model_copy(update={"flips": count}), runtime, side | {"pixels": pixels})
        np.testing.assert_allclose(found["probabilities"], np.mean(each[:count], axis=0), atol=1e-6)

"""The warning that a set of images as a whole differs from the training images."""

import shutil
from collections import Counter

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import lesion
from lesion.ensemble.gate import Verdict
from lesion.ensemble.shift import shift_warning
from tests.support import run_lesion

WORDS = "as a whole differ"


def warning(flagged, images, group_size=1, verdict=Verdict.UNFAMILIAR):
    groups = pd.Series(np.arange(images) // group_size)
    return shift_warning(Counter({Verdict.FAMILIAR: images - flagged, verdict: flagged}), groups)


def chance_of_a_warning(images, share):
    return sum(binom.pmf(count, images, share) for count in range(images + 1) if warning(count, images))


def test_it_is_rare_at_home_and_likely_from_a_hundred_images_elsewhere():
    for images in (20, 30, 50, 100, 400):
        assert chance_of_a_warning(images, 0.01) < 0.005 and chance_of_a_warning(images, 0.024) < 0.04
    assert chance_of_a_warning(100, 0.09) > 0.8 and chance_of_a_warning(200, 0.09) > 0.95


def test_a_few_images_one_patient_or_blank_images_raise_none():
    assert not warning(19, 19) and "20 of 20 (100%)" in warning(20, 20, verdict=Verdict.OTHER_KIND)
    assert warning(10, 100) and not warning(10, 100, group_size=10)
    assert not any(warning(50, 100, verdict=verdict) for verdict in (Verdict.NO_LESION, Verdict.UNUSABLE))


@pytest.mark.parametrize("verdict", [Verdict.KIND_IN_DOUBT, Verdict.OTHER_KIND])
def test_a_weak_probes_errors_raise_none_and_a_folder_of_both_kinds_does(verdict):
    assert not warning(160, 1000, verdict=verdict)
    assert "45 of 100" in warning(45, 100, verdict=verdict)


@pytest.fixture(scope="module")
def tinted(unseen, tmp_path_factory):
    folder = shutil.copytree(unseen, tmp_path_factory.mktemp("data") / "tinted")
    for path in (folder / "images").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path)) * np.array([1.3, 0.9, 0.7]))
    return folder


def test_a_table_of_predictions_warns_once_and_only_elsewhere(tiny_run, unseen, tinted, capsys):
    model = lesion.load(tiny_run)
    model.predict_table(unseen)
    assert WORDS not in capsys.readouterr().err
    assert lesion.Run(tiny_run).metrics["shift_warning"] is None
    results = model.predict_many(sorted((tinted / "images").iterdir()))
    flagged = sum(result.unfamiliar or "does not look like" in (result.error or "") for result in results)
    for by_lesion in (False, True):
        model.predict_table(tinted, by_lesion=by_lesion)
        said = capsys.readouterr()
        assert said.err.count(WORDS) == 1 and f": {flagged} of " in said.err and not said.out


def test_the_command_keeps_it_out_of_the_table(tiny_run, tinted):
    done = run_lesion("predict", tiny_run, tinted, status=1)
    assert WORDS in done.stderr and "lesion calibrate" in done.stderr and WORDS not in done.stdout


def test_an_evaluation_says_it_and_keeps_it(tiny_run, tinted, tmp_path, capsys):
    line = lesion.evaluate(tiny_run, tinted, tmp_path).metrics["shift_warning"]
    assert WORDS in line and line in capsys.readouterr().err
    assert WORDS in (tmp_path / "report.html").read_text()

"""What makes heads and outlines hold under another camera: copies, steadiness, mixup and altered images."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from lesion.imaging.cameras import other_outline
from lesion.models.fusion import Steady
from lesion.pipeline.cohort import build_cohort
from lesion.pipeline.ensemble import extract_features
from lesion.pipeline.folds import plan_fits
from lesion.training.augmentation import mix_up
from lesion.training.loop import losses
from lesion.training.rows import Rows
from lesion.training.trainer import _drift
from tests.support import set_up


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.integers(0, 50), st.integers(20, 76), st.integers(20, 76))
def test_an_altered_mask_still_lies_on_its_lesion(seed, radius, x, y):
    mask = (np.hypot(*np.ogrid[-y : 96 - y, -x : 96 - x]) < radius).astype(np.uint8) * 255
    image = np.where(mask[..., None], (40, 40, 200), (200, 40, 40)).astype(np.uint8)
    altered, moved = other_outline(image, mask, np.random.default_rng(seed))
    assert (altered.shape, altered.dtype, moved.shape, moved.dtype) == (image.shape, np.uint8, mask.shape, np.uint8)
    brightness, blue = altered.max(axis=2), altered[..., 2] > altered[..., 0]
    lit = brightness > 100
    assert (blue == (moved > 127))[lit].mean() > 0.95
    assert not moved[brightness < 15].any()


def test_each_kind_of_copy_shrinks_its_own_direction_by_its_own_strength():
    random = np.random.default_rng(0)
    features, signs = random.normal(size=(50, 3)), random.choice([-1, 1], (2, 50, 1))
    columns = {"features/a": features, "reencoded/a": features + signs[0] * [1, 0, 0]}
    columns["recoloured/a"] = features + signs[1] * [0, 2, 0]
    steady = Steady(3)
    steady.adapt(_drift(Rows(np.arange(50), (), columns), ["a"], {"reencoded": 3, "recoloured": 2}))
    np.testing.assert_allclose(steady(torch.eye(3)), np.diag([1 / 2, 1 / 3, 1]), atol=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_mixup_blends_inputs_and_losses_by_the_same_shares(weighted):
    torch.manual_seed(0)
    shares, labels, logits = torch.rand(5), torch.tensor([0, 1, 2, 1, 0]), torch.randn(5, 3)
    weights = torch.tensor([1.0, 2, 4])[labels] if weighted else torch.ones(5)
    batch = {"features": torch.eye(5), "label": labels} | ({"weight": weights} if weighted else {})
    mixed = mix_up(batch, shares)
    each = torch.stack([functional.cross_entropy(row.expand(5, -1), labels, reduction="none") for row in logits])
    torch.testing.assert_close(mixed["features"].diagonal(), shares)
    torch.testing.assert_close(losses({"logits": logits}, mixed, 0), (mixed["features"] * each * weights).sum(dim=1))


def test_a_mask_that_is_mixed_with_none_teaches_nothing():
    batch = {"true_mask": torch.zeros(3, 1, 2, 2), "has_mask": torch.tensor([1.0, 1, 0])}
    assert mix_up(batch, torch.full((3,), 0.7))["has_mask"].tolist() == [0, 1, 0]


def test_altered_images_and_copies_train_and_are_never_scored(drawn, tmp_path):
    changes = {"segmenter.altered": 0.5, "members.head": {"colour_steadiness": 5, "steadiness": 0}}
    context, labelled = set_up(drawn, tmp_path, changes)
    found = extract_features(context, cohort := build_cohort(context, labelled, False))
    [learnt], rows = [fit.rows for fit in context.executor.fitted], found.rows
    changed = (learnt.take(["pixels"])["pixels"] != cohort.store.take("pixels", learnt.ids)).any(axis=(1, 2, 3))
    assert changed.sum() == len(learnt) // 2
    np.testing.assert_array_equal(found.segmenter.unaltered.ids, learnt.ids[~changed])
    np.testing.assert_array_equal(rows.take(["pixels"])["pixels"], cohort.store.take("pixels", rows.ids))

    assert rows.holds("recoloured/tiny") and not rows.holds("reencoded/tiny")
    for fold, fit in enumerate(plan_fits(context, "head", context.recipe.members["head"], rows, 4)):
        assert len(fit.copied) and fold not in fit.copied.columns["fold"]

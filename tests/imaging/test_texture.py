import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lesion
from tests.imaging import oracles


def test_a_case_worked_by_hand():
    gray = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]], np.uint8)
    features = lesion.texture_features(gray, np.ones((4, 4), bool))
    # Of 12 pairs each way, the gaps are {1: 3, 2: 1} across and {1: 4, 2: 2} down.
    assert features[0] == pytest.approx((7 / 12 + 12 / 12) / 2)
    assert features[1] == pytest.approx((5 / 12 + 8 / 12) / 2)
    assert features[2] == pytest.approx(((8 + 3 / 2 + 1 / 5) / 12 + (6 + 4 / 2 + 2 / 5) / 12) / 2)
    assert features[3] == pytest.approx((84 / 576 + 80 / 576) / 2)
    # Two centres have a darker west neighbour, which clears the top bit.
    assert features[5:].tolist() == [0.5 if number in (7, 15) else 0 for number in range(16)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    shape=st.tuples(st.integers(1, 24), st.integers(1, 24)),
    levels=st.sampled_from([(0, 256), (0, 2), (254, 256), (77, 78), (100, 110)]),
    cover=st.sampled_from(["empty", "one pixel", "sparse", "dense", "full"]),
    seed=st.integers(0, 1000),
)
def test_matches_the_oracles(shape, levels, cover, seed):
    random = np.random.default_rng(seed)
    gray = random.integers(*levels, shape).astype(np.uint8)
    mask = random.random(shape) < {"sparse": 0.3, "dense": 0.8, "full": 1}.get(cover, 0)
    if cover == "one pixel":
        mask[random.integers(shape[0]), random.integers(shape[1])] = True
    features = lesion.texture_features(gray, mask)
    np.testing.assert_allclose(features[:5], oracles.glcm(gray, mask), rtol=0, atol=1e-6)
    np.testing.assert_array_equal(features[5:], oracles.lbp(gray, mask))


def test_a_large_and_nearly_flat_image_loses_no_precision():
    gray, mask = np.full((2000, 3000), 255, np.uint8), np.ones((2000, 3000), bool)
    gray[10:12, 10:12] = 254
    np.testing.assert_allclose(lesion.texture_features(gray, mask)[:5], oracles.glcm(gray, mask), rtol=0, atol=1e-6)


def test_any_integer_type_stride_and_mask_value_give_the_same():
    random = np.random.default_rng(0)
    gray, mask = random.integers(256, size=(20, 30)), random.random((20, 30)) < 0.7
    expected = lesion.texture_features(gray.astype(np.uint8), mask)
    np.testing.assert_array_equal(lesion.texture_features(np.asfortranarray(gray), mask * 255), expected)


@pytest.mark.parametrize("gray", [np.full((4, 4), 0.5), np.full((4, 4), 300), np.zeros((4, 4, 3), np.uint8)])
def test_refuses_what_it_would_misread(gray):
    with pytest.raises(ValueError, match="gray"):
        lesion.texture_features(gray, np.ones((4, 4)))

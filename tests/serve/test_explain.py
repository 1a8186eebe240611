import numpy as np
import pytest

from lesion.decoding.pixels import Frame
from lesion.imaging.geometry import Box
from lesion.inference.explain import Occlusion
from tests.serve.running import BLANK


def test_the_heat_lies_on_what_a_known_model_looks_at():
    pixels, mask = np.full((100, 100, 3), 200, np.uint8), np.zeros((100, 100), np.uint8)
    pixels[20:80, 20:80], mask[20:80, 20:80] = 80, 255

    def vote(image):
        """Darkness at x 59, y 40 speaks for the class, and at x 40, y 59 against it."""
        return 1 / (1 + np.exp((float(image[40, 59, 0]) - float(image[59, 40, 0])) / 60))

    occlusion = Occlusion(pixels, mask)
    frame = Frame((500, 300), Box(100, 50, 400, 250))  # so a prepared pixel is 3 wide and 2 high
    heat = occlusion.heat_map("MEL", vote(pixels), [vote(image) for image in occlusion], frame)
    assert (heat.values.max(), heat.values.min()) == pytest.approx((2, -2), abs=0.01)
    image = heat.image()
    assert image.shape == (300, 500) and not image[:, :100].any()
    assert np.unravel_index(image.argmax(), image.shape) == pytest.approx((50 + 2 * 40, 100 + 3 * 59), abs=12)
    assert np.unravel_index(image.argmin(), image.shape) == pytest.approx((50 + 2 * 59, 100 + 3 * 40), abs=12)


@pytest.mark.parametrize("fill", [0, 255])
def test_a_mask_of_nothing_or_everything_covers_the_whole_picture(fill):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    covered = np.stack(list(Occlusion(pixels, np.full((48, 48), fill, np.uint8))))
    assert (covered != pixels).any(axis=(0, 3)).all()


def test_a_trained_models_heat_lies_on_the_lesion(model, images):
    shares = []
    for content in images[:6]:
        result = model.predict(content, heat_map=True)
        assert result == model.predict(content) and result.heat_map.diagnosis == result.prediction
        heat = np.abs(result.heat_map.image())
        box = result.heat_map.box
        shares.append(heat[result.mask].mean() / box.crop(heat)[~box.crop(result.mask)].mean())
    assert np.median(shares) > 2
    assert model.predict(BLANK, heat_map=True).heat_map is None

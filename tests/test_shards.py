import numpy as np
import pytest
from safetensors.numpy import save_file

from lesion.data.drawn import draw_lesion
from lesion.system.shards import Shards, write_shard

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "noise": RANDOM.integers(256, size=(6, 31, 17, 3), dtype=np.uint8),
    "masks": RANDOM.integers(2, size=(6, 5, 9), dtype=np.uint8) * 255,
    "dots": RANDOM.integers(256, size=(6, 1, 1), dtype=np.uint8),
    "bytes": RANDOM.integers(256, size=(6, 32), dtype=np.uint8),
    "tokens": RANDOM.random((6, 4, 2, 2)).astype(np.float16),
}


@pytest.mark.parametrize("write", [write_shard, lambda file, columns: save_file(columns, file)])
def test_any_rows_come_back_as_they_were_written_packed_or_plain(write, tmp_path):
    parts = [(f"{tmp_path}/a", np.array([5, 0, 3])), (f"{tmp_path}/b", np.array([1, 2, 4]))]
    for file, rows in parts:
        write(file, {name: values[rows] for name, values in COLUMNS.items()})
    wanted = np.array([4, 0, 4, 5, 1, 3])
    for name, values in COLUMNS.items():
        np.testing.assert_array_equal(Shards(parts, COLUMNS).take(name, wanted), values[wanted], strict=True)


def test_an_image_whose_differences_add_up_past_32_bits_is_kept_exactly(tmp_path):
    pixels = (-np.einsum("y,x,c->yxc", *(np.arange(1, n + 1) for n in (2048, 2048, 3)))).astype(np.uint8)[None]
    write_shard(file := f"{tmp_path}/a", {"pixels": pixels})
    assert np.array_equal(Shards([(file, [0])], ["pixels"]).take("pixels", np.array([0])), pixels)


def test_an_image_and_its_mask_take_under_half_their_size(tmp_path):
    pixels, mask = draw_lesion("mel", np.random.default_rng(0))
    write_shard(f"{tmp_path}/a", {"pixels": pixels[None], "mask": mask[None]})
    assert (tmp_path / "a").stat().st_size < (pixels.nbytes + mask.nbytes) / 2

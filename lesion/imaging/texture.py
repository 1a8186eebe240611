"""Grey-level co-occurrence (GLCM) and local binary pattern (LBP) features of a lesion."""

import numpy as np
from numba import njit

TEXTURE_NAMES = (
    *(f"glcm_{name}" for name in ("contrast", "dissimilarity", "homogeneity", "energy", "correlation")),
    *(f"lbp_{number}" for number in range(16)),
)


def texture_features(gray: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The 21 texture values of the masked region, in the order of `TEXTURE_NAMES`.

    GLCM: 256 levels, distance 1, symmetric, normalised, from pairs with both pixels in the mask; the mean over the
    horizontal and the vertical matrix P of contrast Σ P (i − j)², dissimilarity Σ P |i − j|, homogeneity
    Σ P / (1 + (i − j)²), energy Σ P² and correlation Σ P (i − μ)(j − μ) / σ², which is 1 where σ is 0.

    LBP: bits 0 to 7 say whether the NW, N, NE, E, SE, S, SW and W neighbour is at least the centre. Centres are the
    mask's pixels off the image border. The codes fall into 16 equal bins, which sum to 1, or to 0 with no centre.

    Args:
        gray: (height, width) whole numbers from 0 to 255.
        mask: (height, width), non-zero on the lesion.
    """
    gray, mask = np.asarray(gray), np.asarray(mask)
    if gray.ndim != 2 or gray.shape != mask.shape:
        raise ValueError(f"gray and mask must be two-dimensional and of one shape, not {gray.shape} and {mask.shape}.")
    levels = np.ascontiguousarray(gray, dtype=np.uint8)
    if gray.dtype != np.uint8 and not np.array_equal(levels, gray):
        raise ValueError("gray must hold whole numbers from 0 to 255. Convert it with skimage.util.img_as_ubyte.")
    return _texture(levels, np.ascontiguousarray(mask, dtype=bool).view(np.uint8))


@njit(cache=True, nogil=True)
def _texture(gray: np.ndarray, inside: np.ndarray) -> np.ndarray:
    features = np.zeros(21)
    if gray.size:
        low, high = int(gray.min()), int(gray.max())
        features[:5] = (_glcm(gray, inside, 0, 1, low, high) + _glcm(gray, inside, 1, 0, low, high)) / 2
        features[5:] = _lbp(gray, inside)
    return features


@njit(cache=True, nogil=True)
def _glcm(gray: np.ndarray, inside: np.ndarray, down: int, right: int, low: int, high: int) -> np.ndarray:
    counts = np.zeros((256, 256), np.uint32)
    width = gray.shape[1] - right
    for y in range(gray.shape[0] - down):
        here, there = gray[y], gray[y + down, right:]
        here_inside, there_inside = inside[y], inside[y + down, right:]
        for x in range(width):
            if here_inside[x] & there_inside[x]:
                counts[min(here[x], there[x]), max(here[x], there[x])] += 1

    # Whole-number sums keep σ exactly 0 on a flat region.
    pairs = level_sum = square_sum = contrast = dissimilarity = np.int64(0)
    homogeneity = energy = 0.0
    for i in range(low, high + 1):
        for j in range(i, high + 1):
            count = np.int64(counts[i, j])
            if count:
                gap = j - i
                pairs += count
                level_sum += count * (i + j)
                square_sum += count * (i * i + j * j)
                contrast += count * gap * gap
                dissimilarity += count * gap
                homogeneity += count / (1 + gap * gap)
                energy += float(count) * count * (0.5 if gap else 1.0)
    if pairs == 0:
        return np.array([0.0, 0.0, 0.0, 0.0, 1.0])
    centre = level_sum // (2 * pairs)
    offset = (level_sum - 2 * pairs * centre) / (2 * pairs)
    variance = (square_sum - 2 * centre * level_sum + 2 * pairs * centre * centre) / (2 * pairs) - offset * offset
    correlation = 1 - contrast / pairs / (2 * variance) if contrast else 1.0
    return np.array([contrast / pairs, dissimilarity / pairs, homogeneity / pairs, energy / pairs / pairs, correlation])


@njit(cache=True, nogil=True)
def _lbp(gray: np.ndarray, inside: np.ndarray) -> np.ndarray:
    height, width = gray.shape
    counts = np.zeros(16, np.int64)
    bins = np.empty(max(width - 2, 0), np.uint8)
    for y in range(1, height - 1):
        row, below, wanted = gray[y], gray[y + 1], inside[y, 1:]
        # A code's bin is its top four bits, so only SE, S, SW and W count.
        for x in range(width - 2):
            centre = row[x + 1]
            bins[x] = ((below[x + 2] >= centre) | (below[x + 1] >= centre) << 1 | (below[x] >= centre) << 2) | (
                row[x] >= centre
            ) << 3
        for x in range(width - 2):
            if wanted[x]:
                counts[bins[x]] += 1
    return counts / max(counts.sum(), 1)

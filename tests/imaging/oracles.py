"""Texture as the definitions state it, with scikit-image and plain NumPy."""

import numpy as np
from skimage.feature import graycomatrix, graycoprops


def glcm(gray, mask):
    # Pixels outside the mask get a level of their own, whose row and column are then dropped.
    levels = np.where(mask, gray.astype(np.uint16), 256)
    counts = graycomatrix(levels, [1], [0, np.pi / 2], levels=257, symmetric=True)[:256, :256]
    names = ("contrast", "dissimilarity", "homogeneity", "ASM", "correlation")
    return np.array([graycoprops(counts, name).mean() for name in names])


def lbp(gray, mask):
    height, width = gray.shape
    if min(height, width) < 3:
        return np.zeros(16)
    neighbours = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
    codes = sum(
        (gray[1 + y : height - 1 + y, 1 + x : width - 1 + x] >= gray[1:-1, 1:-1]).astype(int) << bit
        for bit, (y, x) in enumerate(neighbours)
    )
    counts, _ = np.histogram(codes[mask[1:-1, 1:-1]], bins=16, range=(0, 256))
    return counts / max(counts.sum(), 1)

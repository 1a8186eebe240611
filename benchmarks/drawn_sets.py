"""Small drawn images in great numbers, and a recipe so small that all else in a run shows."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from lesion.data.drawn import draw_lesion

FOLDER = Path("runs/benchmarks/drawn").absolute()
RECIPE = Path(__file__).with_name("least.yaml")
_ONE_MASK_IN = 20


def drawn_set(images: int, one_cancer_in: int = 1000, first: int = 0) -> Path:
    """A table of that many different lesions, numbered from `first`. The images are drawn once, and kept."""
    rows = []
    for number in range(first, first + images):
        diagnosis = (
            "mel" if number % one_cancer_in == 1 else "bkl"
        )  # Drawn nevi are so alike that some pass for copies.
        image = FOLDER / f"{number // 1000}/{diagnosis}{number}.jpg"
        mask = None if number % _ONE_MASK_IN else image.with_suffix(".png")
        if not image.exists():
            image.parent.mkdir(parents=True, exist_ok=True)
            pixels, outline = draw_lesion(diagnosis, np.random.default_rng(number), width=96)
            if mask:
                cv2.imwrite(str(mask), outline)
            cv2.imwrite(str(image), pixels[..., ::-1])
        rows.append({"image": image, "mask": mask, "lesion_id": number, "dx": diagnosis, "age": 20 + number % 61})
    pd.DataFrame(rows).to_csv(table := FOLDER / f"{first}+{images}-{one_cancer_in}.csv", index=False)
    return table

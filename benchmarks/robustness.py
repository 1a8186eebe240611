"""LESION_DATA=… python -m benchmarks.robustness RUN: how a HAM10000 run's answers hold up beyond its own files."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from skimage import data as samples
from sklearn.metrics import balanced_accuracy_score

import lesion
from lesion.inference.runtime import cpu_precision
from lesion.system.compute import available_cores

DATA = Path(os.environ["LESION_DATA"])
# Those that ship inside scikit-image, so that nothing is downloaded.
SAMPLES = (
    "astronaut brick camera cat cell checkerboard clock coffee coins colorwheel grass gravel horse hubble_deep_field "
    "immunohistochemistry logo microaneurysms moon page retina rocket shepp_logan_phantom text"
)
OTHER_CLINICS = ("ISIC2017-sample", "ISIC2019-sample", "ISIC2020-sample", "isic-archive-export")


def other_pictures() -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for name in SAMPLES.split():
        picture = cv2.normalize(getattr(samples, name)().astype(np.float32), np.empty(0), 0, 255, cv2.NORM_MINMAX)
        yield (picture[..., :3] if picture.ndim == 3 else np.dstack([picture] * 3)).astype(np.uint8)
    for _ in range(10):
        page, scale = np.full((800, 600, 3), random.integers(215, 256, 3), np.uint8), random.uniform(0.4, 1.2)
        for y in range(60, 760, int(45 * scale)):
            words = "".join(random.choice(list("abcdefghij   "), 60))
            cv2.putText(page, words, (30, y), cv2.FONT_HERSHEY_SIMPLEX, scale, (20, 20, 20))
        yield page
    for cells in (4, 8, 16, 32, 64, 128, 450):
        yield cv2.resize(random.integers(256, size=(cells, cells, 3), dtype=np.uint8), (600, 450))


def saved_again(path: Path, width: int, quality: int) -> bytes:
    image = cv2.imread(str(path))
    assert image is not None
    method = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_CUBIC
    resized = cv2.resize(image, (width, width * 3 // 4), interpolation=method)
    return cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def labels(results: Sequence[lesion.Result]) -> np.ndarray:
    """Refused images count too."""
    return np.array([max(result.vote, key=result.vote.__getitem__) for result in results])


def show(title: str, flags: Sequence[bool] | np.ndarray) -> None:
    print(f"| {title} | {np.sum(flags)} of {len(flags)} | {np.mean(flags):.1%} |", flush=True)


def main(run: Path) -> None:
    model = lesion.load(run, streams=available_cores())
    split = pd.read_csv(run / "split.csv", dtype=str)
    files = {path.stem: path for path in DATA.glob("HAM10000/*/*.jpg")}
    test = [files[name] for name in split["image"][split["fold"] == "test"]]
    results = model.predict_many(test)
    show("Refused: test rows", [result.refused for result in results])
    outside = [path for name in OTHER_CLINICS for path in sorted((DATA / name).rglob("*.jpg"))]
    show("Refused: other clinics' dermoscopy", [result.refused for result in model.predict_many(outside)])
    show("Refused: other pictures", [result.refused for result in model.predict_many(other_pictures())])

    forms = [(336, 90), (448, 60), (600, 75), (1024, 95)]
    copies = model.predict_many(saved_again(path, *forms[number % 4]) for number, path in enumerate(test))
    show("Same label: test rows at another size and quality", labels(copies) == labels(results))
    originals = sorted(DATA.glob("ISIC2018-validation/*/*.jpg"))
    reduced = model.predict_many(saved_again(path, 448, 80) for path in originals)
    show("Same label: ISIC 2018 validation, reduced", labels(reduced) == labels(model.predict_many(originals)))
    full = sorted(DATA.glob("HAM10000-full-quality/*.jpg"))
    same = labels(model.predict_many(full)) == labels(model.predict_many(files[path.stem] for path in full))
    show("Same label: full-quality files and their reduced copies", same)

    if cpu_precision() == "fp32":
        return  # There is no other precision to compare.
    exact = labels(lesion.load(run, streams=available_cores(), exact=True).predict_many(test))
    show("Same label: test rows in fp32", exact == labels(results))
    truth = pd.read_csv(DATA / "HAM10000/HAM10000_metadata.csv", index_col="image_id")["dx"].str.upper()
    scores = [balanced_accuracy_score(truth[[path.stem for path in test]], found) for found in (exact, labels(results))]
    print("Balanced accuracy without metadata: {:.4f} in fp32, {:.4f} as it ships.".format(*scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

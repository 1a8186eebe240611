"""python -m benchmarks.heat_maps MODEL IMAGE…: how faithful heat maps are.

They are compared with maps for which each of the 36 cells is covered by itself, and put to a deletion test: the cells
that a map ranks highest are covered together, and the prediction's log odds should then fall far.
"""

import sys
from collections import defaultdict

import numpy as np

import lesion
from lesion.inference.explain import CELLS, Occlusion, log_odds
from lesion.inference.model import Request
from lesion.vocabulary.patient import Patient

DELETED = (3, 6, 12)


def main(location: str, *paths: str) -> None:
    model, random, falls, correlations = lesion.load(location), np.random.default_rng(0), defaultdict(list), []
    for path in paths:
        if not (heat := (result := model.predict(path, heat_map=True)).heat_map):
            continue
        cells = Occlusion(Request.read(model.manifest, path, Patient()).image.pixels, result.prepared_mask, CELLS)
        column, whole = model.classes.index(heat.diagnosis), log_odds(result.vote[heat.diagnosis])

        def fall(images: list[np.ndarray], column: int = column, whole: float = whole) -> np.ndarray:
            return whole - log_odds(model.stages(np.stack(images), [Patient()] * len(images))["vote"][:, column])

        maps = {"The heat map": heat.values.ravel(), "Each cell by itself": fall(list(cells))}
        correlations.append(np.corrcoef(*maps.values())[0, 1])
        maps["Nearest the middle first"] = -np.square(np.indices((CELLS, CELLS)) - (CELLS - 1) / 2).sum(axis=0).ravel()
        maps["At random"] = random.random(CELLS**2)
        for name, values in maps.items():
            falls[name].append(fall([cells.covered(np.argsort(-values)[:count]) for count in DELETED]))
    low, middle = np.quantile(correlations, (0.1, 0.5))
    print(f"{len(correlations)} images. Correlation of the two maps: median {middle:.2f}, tenth percentile {low:.2f}.")
    print(f"Mean fall in log odds when the highest {DELETED} cells are covered:")
    for name, own in falls.items():
        print(f"  {name:<26}", *(f"{mean:.2f}" for mean in np.mean(own, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])

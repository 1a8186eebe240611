"""LESION_DATA=… python -m tools.fit_probes RUN: add the missing probes to lesion/ensemble/probes.json, and score all.

LESION_DATA holds MILK10k, PAD-UFES-20 and HAM10000. RUN is a run on HAM10000, whose test rows are left out.
Format 1 models hold no probe and use the package's, so those that exist stay as they are.
"""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lesion.data.cases import DataOptions
from lesion.data.reading.reader import read_cases
from lesion.decoding.pixels import prepare_image, read_file
from lesion.ensemble.gate import directions
from lesion.ensemble.kinds import PROBES, fit_probe, probe_name
from lesion.imaging.geometry import resize
from lesion.models.backbones import create_backbone
from lesion.models.trunk import TrunkNetwork
from lesion.recipes.loading import SHIPPED, load_recipe
from lesion.recipes.schema import Recipe
from lesion.system.arrays import spans
from lesion.training.loop import native_precision
from lesion.training.weights import download_weights

DATA, LESIONS = Path(os.environ["LESION_DATA"]), 1500
ABOUT = {
    "made_by": "python -m tools.fit_probes",
    "licence": "CC BY-NC 4.0, as two of the data sets that the probes were fitted on",
    "credit": [
        "MILK10k, CC BY-NC 4.0: MILK study team, doi:10.1016/j.jid.2025.06.1594",
        "PAD-UFES-20, CC BY 4.0: Pacheco et al., doi:10.17632/zr7vgbcyr2.1",
        "HAM10000, CC BY-NC 4.0: Tschandl, Rosendahl and Kittler, doi:10.1038/sdata.2018.161",
    ],
}


def images(run: Path) -> pd.DataFrame:
    milk, pad, ham = (
        read_cases([str(min(DATA.glob(f"{name}*")))], DataOptions()) for name in ("MILK10k", "PAD-UFES-20", "HAM10000")
    )
    split = pd.read_csv(run / "split.csv", dtype=str)
    parts = {
        "MILK10k": milk[milk["lesion"].isin(milk["lesion"].drop_duplicates().sample(LESIONS, random_state=0))],
        "PAD-UFES-20": pad.assign(kind="clinical"),
        "HAM10000": ham[ham["image"].isin(split["image"][split["fold"] != "test"].sample(LESIONS, random_state=0))],
    }
    table = pd.concat([part.assign(source=name) for name, part in parts.items()], ignore_index=True)
    return table.assign(clinical=table["kind"] == "clinical")


@torch.inference_mode()
def summaries(recipes: list[Recipe], paths: list[str]) -> np.ndarray:
    """The recipes share a gate, and take turns to prepare the images, so that the probe suits them all."""
    trunk, found = recipes[0].trunks[str(recipes[0].gate)], []
    backbone = create_backbone(trunk.backbone, trunk.size, download_weights(trunk.backbone))
    network = TrunkNetwork(backbone, trunk).eval()
    for number, part in enumerate(spans(len(paths), 8)):
        settings = recipes[number % len(recipes)].image
        pixels = np.stack([resize(prepare_image(read_file(path), settings).pixels, trunk.size) for path in paths[part]])
        with torch.autocast("cpu", enabled=native_precision(gpu=False) == "bfloat16"):
            found.append(network({"pixels": torch.from_numpy(pixels).permute(0, 3, 1, 2).float()})["summary"].float())
    return directions(torch.cat(found).numpy())


def main(run: Path) -> None:
    table, by_gate, probes = images(run), defaultdict(list), json.loads(PROBES.read_bytes())["probes"]
    for recipe in map(load_recipe, SHIPPED):
        by_gate[probe_name(recipe.trunks[str(recipe.gate)])].append(recipe)
    for name, recipes in by_gate.items():
        features = summaries(recipes, table["path"].tolist())
        if name not in probes:
            probes[name] = [float(f"{value:.5g}") for value in fit_probe(features, table["clinical"])]
        print(f"{name}: the share called clinical, by a probe fitted on the other two sources")
        # MILK10k always stays in: only its pairs keep a probe from learning the source in place of the kind.
        for source, rows in table[table["source"] != "MILK10k"].groupby("source"):
            others = table["source"] != source
            probe = fit_probe(features[others], table["clinical"][others])
            called = pd.Series(features[rows.index] @ probe[:-1] + probe[-1] > 0, rows.index)
            for clinical, share in called.groupby(rows["clinical"]).mean().items():
                print(f"  {source}, {'clinical' if clinical else 'dermoscopy'}: {share:.1%}", flush=True)
    PROBES.write_text(json.dumps(ABOUT | {"probes": probes}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

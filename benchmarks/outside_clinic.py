"""LESION_DATA=… python -m benchmarks.outside_clinic FOLDER: MILK10k's dermoscopy as an outside clinic for HAM10000.

It writes two tables for `lesion evaluate`, which share no lesion: `choose.csv` and `report.csv`.
"""

import os
import sys
from pathlib import Path

import pandas as pd

CLASSES = ["AKIEC", "BCC", "BKL", "DF", "MEL", "NV", "VASC"]


def main(out: Path) -> None:
    data = next(Path(os.environ["LESION_DATA"]).resolve().glob("MILK10k*"))
    labels = pd.read_csv(data / "MILK10k_Training_GroundTruth.csv", index_col="lesion_id").idxmax(axis=1)
    cases = pd.read_csv(data / "MILK10k_Training_Metadata.csv").query("image_type == 'dermoscopic'")
    cases["diagnosis"] = cases["lesion_id"].map(labels.replace("SCCKA", "AKIEC"))
    cases["image"] = cases["isic_id"].map({path.stem: path for path in data.rglob("*.jpg")})
    cases = cases[cases["diagnosis"].isin(CLASSES)].sort_values("lesion_id")
    half = (cases.groupby("diagnosis").cumcount() % 2).map({0: "choose", 1: "report"})
    out.mkdir(parents=True, exist_ok=True)
    for name, own in cases.groupby(half):
        columns = ["image", "lesion_id", "diagnosis", "age_approx", "sex", "site", "skin_tone_class"]
        own[columns].to_csv(out / f"{name}.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

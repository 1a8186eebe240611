"""Drawn lesions, for the demo and the tests. They show that the pipeline learns, and nothing about skin."""

import cv2
import numpy as np
import pandas as pd

# Each class's colour, how ragged its outline is, how mottled it is, and its patients' mean age.
LOOKS = {
    "nv": ((150, 100, 70), 0.03, 6, 40),
    "mel": ((75, 50, 50), 0.16, 30, 60),
    "bcc": ((205, 115, 130), 0.08, 14, 70),
    "bkl": ((175, 145, 80), 0.06, 22, 65),
}
SITES = ("back", "face", "lower extremity", "unknown")


def draw_lesion(diagnosis: str, random: np.random.Generator, width: int = 320) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image of 4:3 and its mask, 0 or 255."""
    colour, raggedness, mottling, _ = LOOKS[diagnosis]
    height = width * 3 // 4

    def clouds(cells: int) -> np.ndarray:
        return cv2.resize(random.normal(size=(cells, cells)), (width, height), interpolation=cv2.INTER_CUBIC)[..., None]

    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    waves = np.sum([random.normal() * np.sin(k * angles + random.uniform(0, 7)) / 2 for k in range(2, 7)], axis=0)
    radii = height * random.uniform(0.2, 0.34) * (1 + raggedness * waves)
    centre = np.array([width, height]) * random.uniform(0.43, 0.57, 2)
    outline = centre + radii[:, None] * np.c_[1.2 * np.cos(angles), np.sin(angles)]
    mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [outline.astype(np.int32)], (255,))
    cover = cv2.GaussianBlur(mask, (0, 0), width / 150)[..., None] / 255
    skin = random.normal((225, 180, 165), 7) + 3 * clouds(6)
    lesion = random.normal(colour, 9) + mottling * (0.6 * clouds(12) + 0.5 * clouds(50))
    image = np.clip(skin + cover * (lesion - skin) + 2.5 * clouds(110), 0, 255).astype(np.uint8)
    for _ in range(random.integers(4)):
        ends, bend = random.uniform(0, 1, (2, 2)) * (width, height), random.normal(0, width / 12, 2)
        along = np.linspace(0, 1, 20)[:, None]
        hair = ends[0] + along * (ends[1] - ends[0]) + bend * np.sin(np.pi * along)
        cv2.polylines(image, [hair.astype(np.int32)], False, (60, 45, 40), 1, cv2.LINE_AA)
    return image, mask


def draw_data_set(lesions: int = 160, seed: int = 0) -> dict[str, bytes]:
    """Files by name: images, masks and a table like HAM10000's. Every fifth lesion has a second photograph."""
    random, files = np.random.default_rng(seed), {}
    rows: list[dict[str, object]] = []
    for number in range(lesions):
        diagnosis = list(LOOKS)[number % len(LOOKS)]
        image, mask = draw_lesion(diagnosis, random)
        age = int(np.clip(random.normal(LOOKS[diagnosis][3], 12), 5, 90))
        patient = {"age": age, "sex": random.choice(["female", "male"]), "localization": random.choice(SITES)}
        for step in (1, -1) if number % 5 == 0 else (1,):
            name = f"drawn{seed}_{len(rows):05}"
            files[f"images/{name}.jpg"] = cv2.imencode(".jpg", image[:, ::step, ::-1])[1].tobytes()
            files[f"masks/{name}_segmentation.png"] = cv2.imencode(".png", mask[:, ::step])[1].tobytes()
            rows.append({"lesion_id": f"lesion{seed}_{number:05}", "image_id": name, "dx": diagnosis, **patient})
    return files | {"metadata.csv": pd.DataFrame(rows).to_csv(index=False).encode()}

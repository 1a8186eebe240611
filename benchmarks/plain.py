"""The baseline: the first paper as one would write it with OpenCV, scikit-image, eager torch and FastAPI."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from torch.utils.data import DataLoader


def texture(gray: np.ndarray, mask: np.ndarray) -> np.ndarray:
    matrix = graycomatrix(gray * mask, [1], [0, np.pi / 2, np.pi, 3 * np.pi / 2], symmetric=True, normed=True)
    glcm = [graycoprops(matrix, p).mean() for p in ("contrast", "dissimilarity", "homogeneity", "ASM", "correlation")]
    counts, _ = np.histogram(local_binary_pattern(gray, 8, 1)[mask], bins=16, range=(0, 256))
    return np.r_[glcm, counts / max(counts.sum(), 1)]


def clean(content: bytes) -> np.ndarray:
    image: Any = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    image = cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA)
    hat = cv2.morphologyEx(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8))
    return cv2.inpaint(image, (hat > 10).astype(np.uint8), 1, cv2.INPAINT_TELEA)


class Ensemble:
    def __init__(self, networks: Path) -> None:
        self.unet, *self.members = torch.load(networks, weights_only=False)

    @torch.inference_mode()
    def answer(self, images: torch.Tensor) -> torch.Tensor:
        inputs = {"pixels": images.permute(0, 3, 1, 2).contiguous().float()}
        masks = (self.unet(inputs)["mask_logits"] > 0).numpy()
        grays = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images.numpy()]
        inputs["scaled_texture"] = torch.tensor(np.array(list(map(texture, grays, masks)))).float().clamp(0, 1)
        inputs["metadata"] = torch.zeros(len(images), 15)
        return torch.stack([member(inputs)["logits"].softmax(dim=1) for member in self.members]).mean(dim=0)

    def predict(self, files: Sequence[Path]) -> torch.Tensor:
        def collate(paths: list[Path]) -> torch.Tensor:
            return torch.from_numpy(np.stack([clean(path.read_bytes()) for path in paths]))

        return torch.cat([self.answer(batch) for batch in DataLoader(files, 8, collate_fn=collate)])  # type: ignore[arg-type]


def fine_tune(network: torch.nn.Module, columns: dict[str, np.ndarray], epochs: int) -> list[float]:
    """The seconds of each epoch."""
    tensors = [torch.from_numpy(values) for values in columns.values()]
    loader = DataLoader(torch.utils.data.TensorDataset(*tensors), 32, shuffle=True)
    optimiser, times = torch.optim.Adam(network.parameters()), []
    for _ in range(epochs):
        started = time.perf_counter()
        for values in loader:
            batch = dict(zip(columns, values, strict=True))
            batch["pixels"] = batch["pixels"].permute(0, 3, 1, 2).contiguous().float()
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(batch)["logits"], batch["label"]).backward()
            optimiser.step()
        times.append(time.perf_counter() - started)
    return times


def serve(networks: Path, port: int) -> None:
    import uvicorn
    from fastapi import FastAPI, UploadFile

    app, ensemble = FastAPI(), Ensemble(networks)
    app.get("/healthz")(lambda: "ok")

    @app.post("/predict")
    def predict(image: UploadFile) -> list[float]:
        return ensemble.answer(torch.from_numpy(clean(image.file.read()))[None])[0].tolist()

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    if sys.argv[2].isdigit():
        serve(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        print(Ensemble(Path(sys.argv[1])).predict([Path(name) for name in sys.argv[2:]]))

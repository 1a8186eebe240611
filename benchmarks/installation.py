"""An environment that only predicts and serves, installed as docs/installing.md says."""

import subprocess
import sys
from pathlib import Path


def install_for_prediction(folder: Path) -> int:
    """Makes `env` and `checkout` in the folder, and returns the bytes that the environment takes on disk."""
    env, checkout = folder / "env", folder / "checkout"
    steps = (
        ["git", "clone", "--quiet", Path(__file__).parents[1], checkout],
        [sys.executable, "-m", "venv", env],
        [env / "bin/pip", "install", "--quiet", "-r", checkout / "requirements/predict.txt"],
        [env / "bin/pip", "install", "--quiet", "--no-deps", checkout],
    )
    for step in steps:
        subprocess.run(list(map(str, step)), stdout=subprocess.DEVNULL, check=True)
    return int(subprocess.check_output(["du", "-sk", env]).split()[0]) * 1024

"""An environment that only predicts and serves, installed as docs/installing.md says."""

import sys
from pathlib import Path

from benchmarks.processes import run_command


def install_for_prediction(folder: Path) -> int:
    """Makes `env` and `checkout` in the folder, and returns the bytes that the environment takes on disk."""
    env, checkout = folder / "env", folder / "checkout"
    run_command("git", "clone", Path(__file__).parents[1], checkout)
    run_command(sys.executable, "-m", "venv", env)
    run_command(env / "bin/pip", "install", "-r", checkout / "requirements/predict.txt")
    run_command(env / "bin/pip", "install", "--no-deps", checkout)
    return int(run_command("du", "-sk", env).split()[0]) * 1024

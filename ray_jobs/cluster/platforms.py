"""The systems that Ray can be run on here, and what an installation may lack."""

import platform
from importlib.util import find_spec

from lesion.errors import LesionError


def refuse_windows() -> None:
    if platform.system() == "Windows":
        raise LesionError("This needs Linux or macOS. On Windows, use WSL: `wsl --install`, then install it there.")


def not_installed(module: str | None) -> LesionError:
    return LesionError(
        f"This needs {module}, which is not installed. In lesion's source folder, `pip install .` adds everything, and "
        "`pip install -r requirements/evaluate.txt` only what scores and plots need."
    )


def require_training() -> None:
    """Only workers import torch, and they would miss it late."""
    if not find_spec("torch"):
        raise not_installed("torch")

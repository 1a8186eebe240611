"""The folder of a run or an evaluation, opened from Python. Its parts draw themselves in a notebook."""

import base64
import json
import os
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from lesion.data.writing import read_csv
from lesion.errors import LesionError
from lesion.system import storage
from lesion.system.output import whole

if TYPE_CHECKING:
    from lesion.inference.model import Model

_TEXT_COLUMNS = ("image", "group", "label", "prediction", "image_only_prediction", "lesion", "source", "clinic")
_SHOWN_FIGURES = ("confusion", "roc")


class Markdown(str):
    def _repr_markdown_(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Figure(os.PathLike[str]):
    """An SVG file. A PDF of the same name lies beside it."""

    location: str

    def __fspath__(self) -> str:
        return self.location

    def _repr_html_(self) -> str:
        content = base64.b64encode(storage.read_bytes(self.location)).decode()
        name = escape(self.location.rpartition("/")[2])
        return f'<img src="data:image/svg+xml;base64,{content}" alt="{name}" style="background: white">'


class Evaluation(os.PathLike[str]):
    """What `evaluate` wrote to `folder`. It stands for that folder wherever a path is wanted."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = storage.absolute(folder)
        if not storage.exists(location := self._file("metrics.json")):
            raise LesionError(f"{self.folder} holds no metrics.json. Name the `out` of a finished train or evaluate.")
        try:
            self.metrics: dict[str, Any] = json.loads(storage.read_bytes(location))
        except ValueError as error:
            raise LesionError(f"{location} is damaged. Copy the folder again. ({error})") from error

    def __fspath__(self) -> str:
        return self.folder

    def _file(self, name: str) -> str:
        return storage.join(whole(self.folder), name)

    def _cases(self, name: str) -> pd.DataFrame | None:
        location = self._file(name)
        return read_csv(storage.read_bytes(location), _TEXT_COLUMNS) if storage.exists(location) else None

    def _text(self, name: str) -> Markdown | None:
        location = self._file(name)
        return Markdown(storage.read_bytes(location).decode()) if storage.exists(location) else None

    def _files(self, folder: str, suffix: str) -> dict[str, str]:
        location = self._file(folder)
        names = sorted(storage.list_files(location)) if storage.is_folder(location) else []
        return {name.removesuffix(suffix): storage.join(location, name) for name in names if name.endswith(suffix)}

    @cached_property
    def test(self) -> pd.DataFrame | None:
        """A row for each test image. None if there were none, or if version 0.1 wrote the folder."""
        return self._cases("test.csv")

    @property
    def figures(self) -> dict[str, Figure]:
        return {name: Figure(location) for name, location in self._files("figures", ".svg").items()}

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """As the report prints them, so every cell is text."""
        files = self._files("tables", ".csv")
        return {name: read_csv(storage.read_bytes(file)).fillna("") for name, file in files.items()}

    @property
    def methods(self) -> Markdown | None:
        return self._text("methods.md")

    @property
    def captions(self) -> Markdown | None:
        return self._text("captions.md")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.folder!r})"

    def _findings(self) -> list[str]:
        from lesion.evaluation.summary import headline

        metrics = self.metrics
        if "date" in metrics or metrics.get("outlines_only"):
            return headline(metrics).splitlines()
        low, high = metrics["balanced_accuracy_interval"]  # Version 0.1 recorded less.
        score = f"Balanced accuracy {metrics['balanced_accuracy']:.3f} (95% interval {low:.3f} to {high:.3f})"
        return [f"{score}, scored on: {metrics['scored_on'].replace('_', ' ')}.", *metrics["cautions"]]

    def _repr_html_(self) -> str:
        lines = [*self._findings(), f"Report: {self._file('report.html')}"]
        figures, names = self.figures, (f"{self.metrics.get('scored_on')}_{name}" for name in _SHOWN_FIGURES)
        pictures = "".join(figures[name]._repr_html_() for name in names if name in figures)
        return "".join(f"<p>{escape(line)}</p>" for line in lines) + pictures


class Run(Evaluation):
    """What `train` wrote to `folder`."""

    @cached_property
    def oof(self) -> pd.DataFrame | None:
        """A row for each training image, answered by the fold's models that did not learn it."""
        return self._cases("oof.csv")

    @cached_property
    def unseen_clinics(self) -> pd.DataFrame | None:
        """With `hold_out`, a row for each training image, answered by a model that never saw its clinic."""
        return self._cases("unseen_clinics.csv")

    @cached_property
    def model(self) -> "Model":
        from lesion.inference.model import load

        return load(self.folder)

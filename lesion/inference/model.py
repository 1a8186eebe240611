"""The Python API."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

import numpy as np
from PIL import Image, ImageOps

from lesion.data.keywords import Data, DataKeywords, Location, Several, with_keywords
from lesion.decoding.pictures import as_rgb, check_size, failing_as
from lesion.decoding.pixels import Prepared, prepare_image, read_file
from lesion.ensemble.photographs import COMBINATIONS, EVIDENCE
from lesion.errors import ImageError, LesionError, suggest
from lesion.imaging.quality import unusable_because
from lesion.inference.explain import HeatMap, Occlusion
from lesion.inference.manifest import Manifest, read_manifest
from lesion.inference.result import Result, answer_fields, build_result
from lesion.inference.runtime import Runtime
from lesion.inference.stages import Stages
from lesion.system import storage
from lesion.system.arrays import select
from lesion.system.compute import Compute, available_cores
from lesion.vocabulary.patient import Patient

if TYPE_CHECKING:
    import pandas as pd

ImageSource = str | os.PathLike[str] | bytes | np.ndarray | Image.Image
_SOURCE_TYPES = (str, os.PathLike, bytes, np.ndarray, Image.Image)


def _plain(source: ImageSource) -> str | bytes | np.ndarray:
    """A path made absolute, and a PIL image as its upright pixels."""
    if not isinstance(source, _SOURCE_TYPES):
        raise TypeError(
            f"An image is a path, a file's bytes, a PIL image or an RGB array, not {type(source).__name__}."
        )
    if not isinstance(source, Image.Image):
        return source if isinstance(source, bytes | np.ndarray) else storage.absolute(source)
    with failing_as("image"):
        check_size(*source.size)
        return np.asarray(as_rgb(ImageOps.exif_transpose(source)))


class Request(NamedTuple):
    """An image that is ready for the stages, which clean it themselves."""

    image: Prepared
    patient: Patient
    unusable: str | None

    @classmethod
    def read(cls, manifest: Manifest, source: ImageSource, patient: Patient) -> Self:
        """What the caller says of the patient overrides what the file says."""
        source = _plain(source)
        image = prepare_image(read_file(source) if isinstance(source, str) else source, manifest.image.uncleaned)
        return cls(image, patient.completed_by(image.patient), unusable_because(image.raw))


def parse_prevalence(text: str) -> dict[str, float]:
    try:
        return {name.strip(): float(share) for name, share in (pair.rsplit("=", 1) for pair in text.split(","))}
    except ValueError:
        raise LesionError(f'The prevalence "{text}" is not of the form MEL=0.02,BCC=0.05.') from None


def class_shares(manifest: Manifest, prevalence: Mapping[str, float] | None) -> np.ndarray | None:
    """A share for every class. Those that `prevalence` leaves out split the rest as they did in training."""
    if not prevalence:
        return None
    prevalence = parse_prevalence(prevalence) if isinstance(prevalence, str) else prevalence
    if (name := min(prevalence.keys() - set(manifest.classes), default=None)) is not None:
        raise LesionError(f'The prevalence names "{name}", which is not a class. {suggest(name, manifest.classes)}')
    given = np.array([name in prevalence for name in manifest.classes])
    shares = np.array([prevalence.get(name, 0.0) for name in manifest.classes], float)
    rest = 1 - shares.sum()
    if not (shares[given] > 0).all() or (abs(rest) > 0.01 if given.all() else rest <= 0):
        raise LesionError("Each prevalence must be above 0, and all classes' must add up to 1, such as MEL=0.02.")
    prior = np.array(manifest.calibration.with_metadata.prior)
    shares[~given] = rest * prior[~given] / prior[~given].sum()
    return shares


def first_usable(results: Sequence[Result]) -> int:
    """The position of the photograph whose mask a combined answer carries."""
    return next((position for position, result in enumerate(results) if not result.error), 0)


def combine(manifest: Manifest, results: Sequence[Result], prevalence: np.ndarray | None = None) -> Result:
    """One answer from several photographs of one lesion. The mask is the first's."""
    usable = [result for result in results if not result.error]
    if len(results) == 1 or not usable or not manifest.classes:
        return results[first_usable(results)]
    codes = {name: code for code, name in COMBINATIONS.items()}
    rows = [
        (
            list(r.vote.values()),
            list(r.image_only_vote.values()),
            r.has_metadata,
            int(r.unfamiliar),
            codes[r.photographs],
        )
        for r in usable
    ]
    evidence = dict(zip(EVIDENCE, map(np.array, zip(*rows, strict=True)), strict=True))
    answers = manifest.calibration.answer_lesions(evidence, np.zeros(len(usable), int), prevalence)
    warnings = list(dict.fromkeys(warning for result in usable for warning in result.warnings))
    warnings += [f"photograph {n} was left out: {r.error}" for n, r in enumerate(results, 1) if r.error]
    if len({(result.prediction, result.refer) for result in usable}) > 1:
        warnings.append("the photographs disagree")
    members = {
        name: {c: float(np.mean([result.members[name][c] for result in usable])) for c in manifest.classes}
        for name in manifest.voters
    }
    fields = answer_fields(manifest, answers)
    return replace(usable[0], warnings=warnings, members=members, **fields)  # type: ignore[arg-type]


def _as_list(images: ImageSource | Iterable[ImageSource]) -> list[Any]:
    several = isinstance(images, Iterable) and not isinstance(images, (*_SOURCE_TYPES, io.IOBase))
    return list(images) if several else [images]  # type: ignore[arg-type]


@contextmanager
def _naming(source: ImageSource, number: int) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        name = source if isinstance(source, str | os.PathLike) else f"image {number}"
        raise type(error)(f"{name}: {error}") from error


class Model:
    """A trained model. Several threads may call it at once. It stands for its folder wherever a path is wanted."""

    def __init__(self, location: str, compute: Compute, prevalence: Mapping[str, float] | None = None) -> None:
        self._location = storage.absolute(location)  # Its run's folder, if that was named, also knows the patients.
        self.folder, self.manifest = read_manifest(location)
        self.stages = Stages(self.manifest, Runtime(self.folder, compute, self.manifest.files))
        self.prevalence = class_shares(self.manifest, prevalence)
        self.stages.load()

    def __fspath__(self) -> str:
        return self._location

    def __repr__(self) -> str:
        return f"<Model {self.folder}: {', '.join(self.classes)}>"

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    def predict(
        self,
        image: ImageSource | Sequence[ImageSource],
        age: float | str | None = None,
        sex: str | None = None,
        site: str | None = None,
        *,
        heat_map: bool = False,
        **values: object,
    ) -> Result:
        """Diagnose one lesion from a path, a file's bytes, a PIL image or an RGB array, or from a list of them.

        `values` are those of the other columns that the model was trained with, such as `itch=True`.
        Raises `ImageError` for an unreadable file. A picture that is refused gives a `Result` with an `error`.
        `heat_map` costs 16 more predictions. Like the mask, it is of the first photograph that was not refused.
        """
        sources = _as_list(image)
        if not sources:
            raise LesionError("predict needs at least one image.")
        patient = self.manifest.side.patient({"age": age, "sex": sex, "site": site} | values)
        requests: list[Request] = []
        for number, source in enumerate(sources, start=1):
            with _naming(source, number):
                sources[number - 1] = _plain(source)
                requests.append(Request.read(self.manifest, sources[number - 1], patient))
        results = [replace(one, source=source) for one, source in zip(self.answer(requests), sources, strict=True)]
        result, shown = combine(self.manifest, results, self.prevalence), first_usable(results)
        if heat_map and result.prediction:
            return replace(result, heat_map=self._explain(requests[shown], results[shown], result.prediction))
        return result

    def _explain(self, request: Request, result: Result, diagnosis: str) -> HeatMap:
        assert result.prepared_mask is not None
        occlusion, column = Occlusion(request.image.pixels, result.prepared_mask), self.classes.index(diagnosis)
        images, streams = np.stack(list(occlusion)), self.stages.runtime.compute.streams
        with ThreadPoolExecutor(streams) as pool:
            batches = np.array_split(images, min(streams, len(images)))
            voted = pool.map(lambda pixels: self.stages(pixels, [request.patient] * len(pixels)), batches)
            covered = [vote[column] for batch in voted for vote in batch["vote"]]
        return occlusion.heat_map(diagnosis, result.vote[diagnosis], covered, request.image.frame)

    def predict_many(
        self, images: Iterable[ImageSource], patients: Iterable[Mapping[str, object]] | None = None
    ) -> list[Result]:
        """A result an image, in order. An unreadable file gives its own result an `error`.

        `patients` holds a mapping for each image, with any of the values that `predict` takes.
        """
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            raise TypeError('predict_many takes several images, such as sorted(Path(folder).glob("*.jpg")).')
        sources = list(images)
        known = [Patient()] * len(sources) if patients is None else list(map(self.manifest.side.patient, patients))
        pairs = list(zip(sources, known, strict=True))
        compute = self.stages.runtime.compute
        size = 32 if compute.gpu else 1
        with ThreadPoolExecutor(compute.streams) as pool:
            parts = pool.map(self.predict_batch, [pairs[start : start + size] for start in range(0, len(pairs), size)])
            return [result for part in parts for result in part]

    @with_keywords
    def predict_table(
        self,
        data: Data,
        *,
        out: Location | None = None,
        masks: Location | None = None,
        age: float | str | None = None,
        sex: str | None = None,
        site: str | None = None,
        with_: Mapping[str, object] | Several = None,
        format: str = "table",
        by_lesion: bool = False,
        details: bool = False,
        prevalence: Mapping[str, float] | None = None,
        **keywords: Unpack[DataKeywords],
    ) -> "pd.DataFrame":
        """A row an image, in the order of their ids, from a folder, a table, a DataFrame or a list of them.

        The keywords are the flags of `lesion predict`. An image with no answer has an `error`.
        """
        import pandas as pd

        from lesion.inference.batch import predict_data
        from lesion.system.local import LocalMapper

        tables: list[pd.DataFrame] = []
        flags: dict[str, Any] = {"out": out, "masks": masks, "age": age, "sex": sex, "site": site, "with_": with_}
        flags |= {"format": format, "by_lesion": by_lesion, "details": details, "prevalence": prevalence}
        predict_data(lambda *_: nullcontext(LocalMapper()), tables, self, data, **flags, **keywords)
        return pd.concat(tables, ignore_index=True)

    def embed(self, images: ImageSource | Iterable[ImageSource]) -> np.ndarray:
        """(images, width): the deep features of the model's frozen trunks, side by side in the order of their names.

        Raises `ImageError` for an unreadable file.
        """
        if not (sources := _as_list(images)):
            raise LesionError("embed needs at least one image.")

        def features(number: int, source: ImageSource) -> np.ndarray:
            with _naming(source, number):
                columns = self.stages.segment(Request.read(self.manifest, source, Patient()).image.pixels[None])
            names = sorted(name for name in columns if name.startswith("features/")) or columns.keys() & {"summary"}
            if not names:
                raise LesionError("This model has no frozen trunk to embed with. The `laptop` recipe's models have.")
            return np.concatenate([columns[name][0] for name in names], dtype=np.float32)

        with ThreadPoolExecutor(self.stages.runtime.compute.streams) as pool:
            return np.stack(list(pool.map(features, range(1, len(sources) + 1), sources)))

    def answer(self, requests: Sequence[Request]) -> list[Result]:
        if not requests:
            return []
        pixels = np.stack([request.image.pixels for request in requests])
        voted = self.stages(pixels, [request.patient for request in requests], self.prevalence)
        return [
            build_result(self.manifest, select(voted, slice(row, row + 1)), image.frame, patient, unusable)
            for row, (image, patient, unusable) in enumerate(requests)
        ]

    def predict_batch(self, pairs: Sequence[tuple[ImageSource, Patient]]) -> list[Result]:
        """Like `predict_many`, in the calling thread."""
        requests, sources, failures = [], [], {}
        for position, (source, patient) in enumerate(pairs):
            try:
                requests.append(Request.read(self.manifest, plain := _plain(source), patient))
                sources.append(plain)
            except ImageError as error:
                failures[position] = Result(error=str(error))
        answers = (replace(one, source=source) for one, source in zip(self.answer(requests), sources, strict=True))
        return [failures.get(position) or next(answers) for position in range(len(pairs))]


def load(
    model: str | os.PathLike[str],
    *,
    prevalence: Mapping[str, float] | None = None,
    threads: int | None = None,
    streams: int = 1,
    gpu: bool = False,
    exact: bool = False,
) -> Model:
    """Open a model folder, or the run that holds one.

    Args:
        prevalence: the share of some or all classes among your cases. It moves the probabilities, and clears no case.
        threads: the cores to use; all by default.
        streams: the images to work on at once. One answers soonest; as many as `threads` suits `predict_many`.
        gpu: run on a GPU.
        exact: keep to fp32 on hardware that has bf16 or TF32.
    """
    return Model(os.fspath(model), Compute(threads or available_cores(), streams, gpu, exact), prevalence)

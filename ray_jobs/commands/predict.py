"""Diagnose images: a row an image, as CSV."""

import gc
import mimetypes
import os
import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module

from ray_jobs.commands.data_flags import add_data_flags
from ray_jobs.commands.keywords import keywords
from ray_jobs.commands.prevalence_flag import add_prevalence_flag

_FEW_IMAGES = 32  # These never go to Ray.


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, or the run that holds one")
    add("data", nargs="+", metavar="INPUT", help="image files, folders or tables")
    add("--out", metavar="FILE", help="a CSV file (default: standard output)")
    add("--masks", metavar="DIR", help="write each outline there, as ID_segmentation.png")
    add("--age", help="in years, for images whose table gives none")
    add("--sex", help="female or male, likewise")
    add("--site", help="the body site, such as back, likewise")
    text = "a value of another column that the model takes, such as itch=yes, likewise"
    add("--with", dest="with_", action="append", default=[], metavar="NAME=VALUE", help=text)
    add("--format", choices=("table", "isic"), default="table", help="isic: the vote's scores, for ISIC's scorer")
    add("--by-lesion", action="store_true", help="give the photographs of one lesion their combined answer")
    add("--details", action="store_true", help="add each member's vote and the texture values")
    add_prevalence_flag(parser)
    add_data_flags(parser)


def _is_picture(location: str) -> bool:
    return os.path.isfile(location) and str(mimetypes.guess_type(location)[0]).startswith("image/")


def _load_while_importing(location: str, images: int) -> os.PathLike[str]:
    """For a few images the start is all that takes time. Imports hold the GIL and graphs do not, so they overlap."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)  # The loading threads need the GIL often, and briefly.
    gc.disable()  # Imports make many objects and no garbage.
    try:
        from concurrent.futures import ThreadPoolExecutor

        from lesion import load, texture_features
        from lesion.system.compute import streams_for

        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load, location, streams=streams_for(images))
            import_module("lesion.inference.batch")
            texture_features([[0]], [[1]])  # type: ignore[arg-type]  # Numba loads its compiler on first use.
            return loading.result()
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(interval)


def run(arguments: Namespace) -> int:
    if len(arguments.data) <= _FEW_IMAGES and all(map(_is_picture, arguments.data)):
        arguments.model = _load_while_importing(arguments.model, len(arguments.data))
    from lesion.inference.batch import predict_data
    from ray_jobs.drivers.mappers import mapper_for

    return 1 if predict_data(mapper_for, None, **keywords(arguments)) else 0

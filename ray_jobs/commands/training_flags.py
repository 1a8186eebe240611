"""The flags that `train`, `demo`, `tune` and `ablate` share."""

from argparse import ArgumentParser

from ray_jobs.commands.data_flags import add_data_flags


def add_training_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--recipe", metavar="NAME|FILE", help="laptop, thorough, gpu, texture-fusion, stacked-masks, smoke or a file")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting of the recipe")
    add("--columns", metavar="A,B", help="other columns of the table to learn from; `lesion inspect` lists them")
    text = "learn from this column although it seems to give the label away"
    add("--force-column", action="append", default=[], metavar="COLUMN", help=text)
    add("--cache", metavar="DIR", help="where steps are cached; runs can share it (default: cache/ in the output)")
    add("--weights", metavar="DIR", help="pretrained weights from `lesion download weights`, for use with no network")
    add("--segmenter", metavar="MODEL", help="outline lesions with this model, as data without masks needs")
    add("--from", dest="from_", metavar="MODEL", help="start from this model; the classes may differ")
    add("--overwrite", action="store_true", help="replace the results that the output folder holds")
    add_data_flags(parser)

"""The flags that steer the reader, shared by every command that reads DATA."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lesion.data.cases import DataOptions


def add_data_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the data")
    group.add_argument("--skip-bad", action="store_true", help="go on without missing or unreadable files")


def data_options(arguments: Namespace) -> "DataOptions":
    from lesion.data.cases import DataOptions

    return DataOptions(skip_bad=arguments.skip_bad)

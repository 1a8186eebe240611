"""Answer over HTTP."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or the run that holds one")


def run(arguments: Namespace) -> None:
    raise NotImplementedError

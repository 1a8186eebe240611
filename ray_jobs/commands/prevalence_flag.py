"""`--prevalence`, shared by `predict` and `serve`."""

from argparse import ArgumentParser, ArgumentTypeError

from lesion.errors import LesionError


def _shares(text: str) -> dict[str, float]:
    from lesion.inference.model import parse_prevalence

    try:
        return parse_prevalence(text)
    except LesionError as error:
        raise ArgumentTypeError(str(error)) from None


def add_prevalence_flag(parser: ArgumentParser) -> None:
    text = "the classes' shares in your clinic, such as MEL=0.02,BCC=0.05; moves the probabilities, never `refer`"
    parser.add_argument("--prevalence", type=_shares, metavar="CLASS=SHARE,…", help=text)

"""`--prevalence`, shared by `predict` and `serve`."""

from argparse import ArgumentParser, ArgumentTypeError


def _shares(text: str) -> dict[str, float]:
    try:
        return {name.strip(): float(share) for name, share in (pair.rsplit("=", 1) for pair in text.split(","))}
    except ValueError:
        raise ArgumentTypeError(f'"{text}" is not of the form MEL=0.02,BCC=0.05') from None


def add_prevalence_flag(parser: ArgumentParser) -> None:
    text = "the classes' shares in your clinic, such as MEL=0.02,BCC=0.05; moves the probabilities, never `refer`"
    parser.add_argument("--prevalence", type=_shares, metavar="CLASS=SHARE,…", help=text)

"""Train a model, and report how well it does."""

from argparse import ArgumentParser, Namespace

from ray_jobs.api.training import train
from ray_jobs.commands.keywords import keywords
from ray_jobs.commands.log_flag import add_log_flag
from ray_jobs.commands.strata_flag import add_strata_flag
from ray_jobs.commands.training_flags import add_training_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="a folder as it was downloaded, or a table")
    parser.add_argument("--out", required=True, metavar="RUN", help="the folder for the model and its report")
    add_log_flag(parser)
    add_strata_flag(parser)
    text = "also score each clinic by a model trained without it; `source` takes each DATA as a clinic"
    parser.add_argument("--hold-out", metavar="COLUMN", help=text)
    add_training_flags(parser)


def run(arguments: Namespace) -> None:
    from lesion.evaluation.summary import headline

    done = train(**keywords(arguments))
    print(f"{headline(done.metrics)}\nModel:  {done.folder}/model\nReport: {done.folder}/report.html")

"""A whole small run and its report; with no DATA, on drawn images."""

from argparse import ArgumentParser, Namespace

from ray_jobs.api.outputs import next_free, refuse_doomed_outputs
from ray_jobs.cluster.platforms import require_training
from ray_jobs.commands import train
from ray_jobs.commands.log_flag import add_log_flag
from ray_jobs.commands.strata_flag import add_strata_flag
from ray_jobs.commands.training_flags import add_training_flags

DRAWN = "These images are drawn, not photographs: the scores say nothing about skin."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="*", metavar="DATA", help="a folder or table; a sample of it is used")
    parser.add_argument("--out", metavar="RUN", help="default: runs/demo, or the next free runs/demo-N")
    add_log_flag(parser)
    add_strata_flag(parser)
    add_training_flags(parser)
    parser.set_defaults(recipe="smoke")


def run(arguments: Namespace) -> None:
    from lesion.data.drawn import draw_data_set
    from lesion.pipeline.run_folder import RunFolder
    from lesion.system import storage

    require_training()
    if not arguments.out:
        arguments.out = "runs/demo" if arguments.overwrite else next_free("runs/demo")
        refuse_doomed_outputs(vars(arguments))
    drawn = not arguments.data
    if drawn:
        with RunFolder(arguments.out, arguments.overwrite) as folder:
            storage.publish(folder.file("drawn-images"), draw_data_set())
        arguments.data = [folder.file("drawn-images")]
    train.run(arguments)
    if drawn:
        print(DRAWN)

"""The command line."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import lesion
from lesion.errors import LesionError
from ray_jobs.api.outputs import refuse_doomed_outputs
from ray_jobs.cluster.platforms import not_installed, refuse_windows
from ray_jobs.watchdog import watchdog

COMMANDS = (
    "demo",
    "download",
    "inspect",
    "features",
    "train",
    "tune",
    "ablate",
    "evaluate",
    "compare",
    "calibrate",
    "predict",
    "serve",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lesion", description=lesion.__doc__)
    parser.add_argument("--version", action="version", version=lesion.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"ray_jobs.commands.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0, 1 if some rows failed, 2 for an error that the user can mend, 130 if interrupted."""
    parsed = build_parser().parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if parsed.command in ("demo", "train", "tune", "ablate", "serve"):  # These import what Windows lacks.
            refuse_windows()
        refuse_doomed_outputs(vars(parsed))
        with watchdog():
            return parsed.run(parsed) or 0
    except BrokenPipeError:  # As in `lesion predict … | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (LesionError, OSError) as error:
        print(f"lesion: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        print(f"lesion: {not_installed(error.name)}", file=sys.stderr)
        return 2
    except MemoryError:
        print("lesion: there is not enough memory. Free some, or raise this job's limit.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nlesion: stopped. The same command resumes any training, and `predict --out`.", file=sys.stderr)
        return 130

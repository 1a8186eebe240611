"""Answer over HTTP, with a page for the browser."""

import os
from argparse import ArgumentParser, Namespace

from ray_jobs.commands.prevalence_flag import add_prevalence_flag

_MOST_THREADS = 8  # One image gains little from more.


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, or the run that holds one; SIGUSR1 reads it again")
    add("--host", default="127.0.0.1", help="any but loopback needs an API key (default: %(default)s)")
    add("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    add("--api-key-file", metavar="FILE", help="holds the key that callers must send (default: $LESION_API_KEY)")
    add_prevalence_flag(parser)
    text = "a limit or scaling setting, such as max_replicas=4; docs/serving.md lists them"
    add("--set", action="append", default=[], metavar="KEY=VALUE", help=text)


def run(arguments: Namespace) -> None:
    from lesion.errors import LesionError
    from lesion.system.progress import say
    from ray_jobs.cluster.session import joins_cluster, ray_session
    from serve.listener import listen
    from serve.settings import ENVIRONMENT, ServedModel, ServerSettings

    given = {name: getattr(arguments, name) for name in ("model", "prevalence", "api_key_file")}
    settings = ServerSettings.from_flags(given, arguments.set)
    model = ServedModel.checked(settings)
    with listen(arguments.host, arguments.port, has_key=bool(settings.api_key())) as listener:
        os.environ.update(ENVIRONMENT)
        os.environ.setdefault("RAY_worker_niceness", "0")  # Ray would put replicas behind any other job.
        say(f"Starting model {model.id.version}…")
        with ray_session():
            from serve.server import Server

            sizes = _sizes()
            if settings.gpus and not sizes["gpus"]:  # Ray would wait for ever.
                raise LesionError(f"--set gpus={settings.gpus:g}, but there is no usable GPU. Leave that setting out.")
            sized = ServerSettings.model_validate(sizes | settings.model_dump(exclude_unset=True))
            Server(model, sized).run_until_stopped(listener, shared=joins_cluster())


def _sizes() -> dict[str, float]:
    """Replicas that suit the cluster. On a small one they reserve less than they use, so that all of them fit."""
    from ray_jobs.cluster.capacity import Capacity

    capacity = Capacity.measure()
    threads = int(min((min(cpus, _MOST_THREADS) for cpus, _ in capacity.nodes if cpus >= 1), default=1))
    cpus = min(threads / 2, capacity.cpus / 8)
    return {
        "threads": threads,
        "cpus": cpus if cpus < 1 else int(cpus),
        "gpus": 0.08 if capacity.gpus else 0,  # A card holds two of each stage, and their successors in a reload.
        "max_replicas": max(2, 2 * capacity.gpus or capacity.cpus // threads),
    }

"""`lesion serve`: the stages on Ray Serve, and the HTTP API in this process.

Serve's proxy would add two hops, and it buffers a body of any size. Here an upload is read only while it is wanted.
"""

import asyncio
import logging
import secrets
import signal
import socket
from contextlib import suppress

import uvicorn
import uvloop
from ray import serve
from ray.serve.handle import DeploymentHandle

from lesion.errors import LesionError
from lesion.system.progress import say
from ray_jobs.cluster.private import delete_without_waiting
from serve.api import create_app
from serve.graph import LOGGING, Graph, bind_stages
from serve.listener import address
from serve.settings import ServedModel, ServerSettings

_DRAIN_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(self, model: ServedModel, settings: ServerSettings) -> None:
        self._settings, self._name = settings, f"lesion-{secrets.token_hex(3)}"
        self._model = model
        self._wakeup = signal.set_wakeup_fd(-1)  # There is no call that only reads it.
        signal.set_wakeup_fd(self._wakeup)

    def run_until_stopped(self, listener: socket.socket, shared: bool) -> None:
        """Ray must be connected. On a `shared` cluster, which outlives this process, it removes what it started."""
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        found_running = shared and bool(serve.status().proxies or serve.status().applications)
        runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        try:
            if not found_running:
                serve.start(proxy_location="Disabled", logging_config=LOGGING)
            self._graph = Graph(self._model, self._deploy(self._model))
            app = create_app(self._graph, self._settings)
            quiet = {"access_log": False, "log_level": "error", "server_header": False, "ws": "none"}
            super().__init__(uvicorn.Config(app, timeout_graceful_shutdown=_DRAIN_SECONDS, **quiet))  # type: ignore[arg-type]
            with suppress(KeyboardInterrupt):
                runner.run(self.serve([listener]))
        finally:
            if shared:
                runner.run(self._remove(found_running))  # The handles live on this loop.
            runner.close()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # uvloop has taken the signals from the watchdog, which needs them to end a server that is stuck.
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        await self._graph.warm_up(self._model)
        await super().startup(sockets)
        loop, asked = asyncio.get_running_loop(), asyncio.Event()
        signal.signal(signal.SIGUSR1, lambda *_: loop.call_soon_threadsafe(asked.set))
        self._reloading = asyncio.create_task(self._reload_when(asked))
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # A closed terminal stops it cleanly, but for nohup.
            signal.signal(signal.SIGHUP, lambda *_: self.handle_exit(signal.SIGTERM, None))
        for listener in sockets or ():
            print(address(listener), flush=True)
        say("Ready. Open that address in a browser, or see /docs. Ctrl-C stops the server.")

    def _deploy(self, model: ServedModel) -> dict[str, DeploymentHandle]:
        stages = bind_stages(model, self._settings)
        targets = [serve.RunTarget(stages[name], f"{self._name}-{name}", route_prefix=None) for name in stages]
        try:
            return dict(zip(stages, serve.run_many(targets), strict=True))
        except RuntimeError as error:
            own = [app for name, app in serve.status().applications.items() if name.startswith(self._name)]
            causes = [stage.message for app in own for stage in app.deployments.values() if "FAILED" in stage.status]
            raise LesionError(f"The model's stages did not start. {causes[0] if causes else error}") from error

    async def _reload_when(self, asked: asyncio.Event) -> None:
        while await asked.wait():
            asked.clear()
            try:
                await self._reload()
            except Exception as error:  # Whatever is wrong with the new model, the old one goes on.
                say(f"Model {self._graph.model.id.version} still answers. {error}")

    async def _reload(self) -> None:
        """The running replicas take on the new model first, and are then replaced by ones that start with it."""
        model = await asyncio.to_thread(ServedModel.checked, self._settings)
        if model.id != self._graph.model.id:
            await self._graph.warm_up(model)
            self._graph.model = model
            await asyncio.to_thread(self._deploy, model)
        say(f"Model {model.id.version} answers now.")

    async def _remove(self, found_running: bool) -> None:
        running = set(serve.status().applications)
        own = {name for name in running if name.startswith(self._name)}
        for name in own:
            delete_without_waiting(name)
        if not found_running and running == own:
            await serve.shutdown_async()

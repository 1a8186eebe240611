"""Taking the port, before Ray starts."""

import socket

from lesion.errors import LesionError
from serve.guard import is_loopback
from serve.settings import KEY_VARIABLE


def listen(host: str, port: int, has_key: bool) -> socket.socket:
    """Clients that connect before the stages are warm wait in its backlog."""
    if not has_key and not is_loopback(host):
        raise LesionError(
            f"Other machines could reach {host}, so the server needs an API key. Set {KEY_VARIABLE}, or give "
            "--api-key-file. Make a key with `openssl rand -hex 32`."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise LesionError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

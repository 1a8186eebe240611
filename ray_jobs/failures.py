"""Finding the user's error inside Ray's wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager

from lesion.errors import LesionError


def _inner(error: BaseException | None) -> LesionError | None:
    if error is None:
        return None
    nested = [getattr(error, "cause", None), *getattr(error, "worker_failures", {}).values(), error.__cause__]
    if type(error).__module__ == LesionError.__module__ and isinstance(error, LesionError):
        return error
    return next(filter(None, map(_inner, nested)), None)


@contextmanager
def plain_errors() -> Iterator[None]:
    """A `LesionError` from a worker comes out as itself, without Ray's traceback in its message."""
    try:
        yield
    except Exception as error:
        raise (_inner(error) or error) from error.__cause__

"""Bounds on what the server holds: requests, their bytes and their time."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from serve.settings import MAX_UPLOAD_BYTES

T = TypeVar("T")
_MAX_BODY_BYTES = MAX_UPLOAD_BYTES + (64 << 10)  # with room for the form around the files
_TOO_LARGE = "the upload is over the limit of 50 MB. Scale the images down, or save them as JPEG."
_BUSY = "the server is busy. Try again shortly."


class Unavailable(HTTPException):
    def __init__(self, message: str) -> None:
        super().__init__(503, message, {"Retry-After": "2"})


class Admission:
    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests, self._max_bytes = max_requests, max(max_bytes, _MAX_BODY_BYTES)
        self.requests = self.bytes = 0

    @contextmanager
    def admit(self, request: Request) -> Iterator[AsyncGenerator[bytes, None]]:
        """The request's body. Its bytes count from when they arrive until the block ends."""
        if int(request.headers.get("content-length", 0)) > _MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        if self.requests >= self._max_requests:
            raise Unavailable(_BUSY)
        held = 0

        async def body() -> AsyncGenerator[bytes, None]:
            nonlocal held
            async for chunk in request.stream():
                held += len(chunk)
                self.bytes += len(chunk)
                if held > _MAX_BODY_BYTES:
                    raise HTTPException(413, _TOO_LARGE)
                if self.bytes > self._max_bytes:
                    raise Unavailable(_BUSY)
                yield chunk

        self.requests += 1
        try:
            yield body()
        finally:
            self.requests -= 1
            self.bytes -= held


async def while_wanted(request: Request, work: Awaitable[T], seconds: float) -> T:
    """Cancels `work` when the client hangs up or the time runs out. The body must have been read."""
    working, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(_hang_up(request))
    try:
        done, _ = await asyncio.wait([working, hung_up], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        hung_up.cancel()
    if working in done:
        return working.result()
    raise ClientDisconnect() if done else Unavailable(f"no answer came within {seconds:g} s. Try again shortly.")


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass

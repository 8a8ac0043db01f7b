"""The agent's end of one request. The agent may hang up at any moment."""

import json
from contextlib import suppress

from aiohttp import web

from harness.gateway import wire

NO_RETRY = {"x-should-retry": "false"}


def refusal(text: str, status: int = 403, kind: str = "permission_error") -> web.Response:
    """Never a 400: Claude Code answers that by resending with features dropped."""
    body = json.dumps(wire.error(kind, text)).encode()
    return web.Response(status=status, body=body, content_type=wire.JSON, headers=NO_RETRY)


class Client:
    def __init__(self, http: web.Request) -> None:
        self._http = http
        self.stream = web.StreamResponse(headers={"content-type": wire.STREAM})

    @property
    def gone(self) -> bool:
        return self._http.transport is None or self._http.transport.is_closing()

    async def write(self, data: bytes) -> None:
        with suppress(ConnectionError):
            await self.stream.prepare(self._http)
            await self.stream.write(data)

    def hang_up(self) -> None:
        if self._http.transport is not None:
            self._http.transport.close()

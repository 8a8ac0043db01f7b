"""The gateway of one session: its only way out, on a Unix socket."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from harness.common.secrets import Redactor
from harness.common.tasks import cancel_all, finish
from harness.common.value import Json
from harness.gateway.account import Account, Budget
from harness.gateway.exchange import Client, Exchange, count_tokens, refusal
from harness.gateway.model import Model
from harness.gateway.prices import Prices, Unpriced
from harness.gateway.problems import ApiProblem, Halt
from harness.gateway.request import COUNT_TOKENS, MAX_BODY_BYTES, MESSAGES, Forbidden, Request, checked
from harness.gateway.sharing import Sharing
from harness.gateway.traffic import Aside, RequestRole, Traffic, TrafficRecorder

# A response that is read to its end is charged what it cost, and not its worst case.
GRACE_SECONDS = 3.0
_SHORT_GRACE_SECONDS = 0.1


class Gateway:
    """Serves inside `async with`. However that ends, every ticket is settled and the socket is gone.

    `before` gets each checked Messages body and the turn, counted from 1, and returns the body to send.
    `routes` maps more path prefixes to their handlers. `redactor` takes secrets out of each request.
    A session ends if another model than `chosen_model` takes its place. A rehearsal has no prices or budget.
    """

    def __init__(
        self,
        model: Model,
        socket: Path,
        *,
        prices: Prices | None,
        budget: Budget | None,
        cap_usd: float,
        chosen_model: str | None = None,
        before: Callable[[Json, int], Awaitable[Json]] | None = None,
        aside: Callable[[Request], Aside | None] = lambda request: None,
        routes: Mapping[str, Handler] = MappingProxyType({}),
        redactor: Redactor | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        self._model = model
        self._socket = socket
        self._before = before
        self._aside = aside
        self._routes = routes
        self._redactor = redactor
        self._sharing = sharing
        self._recorder = TrafficRecorder(chosen_model)
        self._account = Account(self._recorder, prices, budget, cap_usd, may_substitute=model.may_substitute)
        self._handlers: set[asyncio.Task[Any]] = set()
        self._closing = False
        self.ended = self._recorder.ended

    @property
    def traffic(self) -> Traffic:
        return self._recorder.traffic

    @property
    def paused_seconds(self) -> float:
        """The time spent waiting on a busy API or on the budget, up to this moment."""
        return self._recorder.pauses.seconds

    @property
    def waited_seconds(self) -> float:
        """All the time spent waiting on the API or on the budget, up to this moment."""
        return self._recorder.waits.seconds

    @property
    def unanswered_seconds(self) -> float:
        """The age of the oldest request that the API still has."""
        return self._recorder.unanswered_seconds

    def paused(self) -> AbstractContextManager[None]:
        """Stops the session's clock for a wait that is not the agent's doing."""
        return self._recorder.paused()

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHORT_GRACE_SECONDS)
        await self._runner.setup()
        await web.UnixSite(self._runner, self._socket).start()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await finish(self._close(hurry=kind is asyncio.CancelledError))

    async def _close(self, *, hurry: bool) -> None:
        self._closing = True
        self._socket.unlink(missing_ok=True)
        for connection in self._runner.server.connections if self._runner.server else ():
            connection.force_close()
        if self._handlers:
            reading = self._account.reading and not hurry
            await asyncio.wait(self._handlers, timeout=GRACE_SECONDS if reading else _SHORT_GRACE_SECONDS)
        await cancel_all(self._handlers)
        await self._runner.cleanup()
        await self._account.settled()

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        handler = asyncio.current_task()
        assert handler is not None
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)
        for prefix, route in self._routes.items():
            if http.path.startswith(prefix):
                return await route(http)
        try:
            return await self._forward(http)
        except (Forbidden, RecursionError) as error:
            self._recorder.refused(str(error))
            return refusal(f"The gateway does not pass {error}.")
        except web.HTTPRequestEntityTooLarge:
            detail = f"The request is over the limit of {MAX_BODY_BYTES >> 20} MiB."
            self._recorder.note_problem(ApiProblem("context", detail))
            return refusal(detail, 413, "request_too_large")
        except Halt as halt:
            self._recorder.note_problem(halt.problem)
        except Exception as error:
            # Left to aiohttp this would be a 500, and the session would count as a failure of the agent.
            cause = self._model.redact(repr(error).encode()).decode()
            self._recorder.note_problem(ApiProblem("fatal", f"The gateway failed: {cause}"))
        return refusal("The session has ended.")

    async def _forward(self, http: web.Request) -> web.StreamResponse:
        request = await _read(http)
        if self._redactor and self._redactor.finds(request.data):
            request = replace(request, body=self._redactor.value(request.body))
        if self._closing or self.ended.is_set():
            return refusal("The session has ended.")
        if request.path == COUNT_TOKENS:
            return await count_tokens(self._model, request)
        role = self._recorder.arrived(request, self._aside(request))
        if self._before is not None:
            body = await self._before(request.body, self.traffic.turns + 1)
            if body is not request.body:
                request = checked(request.path, request.query, request.headers, body)
        return await self._exchange(Client(http), request, role)

    async def _exchange(self, client: Client, request: Request, role: RequestRole) -> web.StreamResponse:
        try:
            with self._sharing.turn(request, main=role.main) if self._sharing else nullcontext() as turn:
                sent = turn.request if turn else request
                return await Exchange(
                    self._model, self._account, self._recorder, client, sent, role, turn
                ).run()
        except Unpriced as error:
            if role.main:
                raise Halt("fatal", str(error)) from None
            raise Forbidden(f"the model {request.model}, which has no entry under `prices:`") from None


async def _read(http: web.Request) -> Request:
    if http.method != "POST" or http.path not in (MESSAGES, COUNT_TOKENS):
        raise Forbidden(f"{http.method} {http.path}")
    query = "?beta=true" if http.query.get("beta") == "true" else ""
    headers = {name.lower(): value for name, value in http.headers.items() if value.isascii()}
    try:
        return checked(http.path, query, headers, json.loads(await http.read()))
    except (ValueError, RecursionError, ConnectionError, web.RequestPayloadError):
        raise Forbidden("a body that is not whole JSON") from None

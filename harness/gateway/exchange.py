"""One checked request, from its first attempt to its answer.

The gateway itself waits out a busy API, because all sessions must slow down together. Any other failure that
may pass goes to the agent as it came, so that the agent recovers as it would on its own.
"""

import asyncio
import json
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from aiohttp import web

from harness.common.runlog import log
from harness.gateway import wire
from harness.gateway.account import Account
from harness.gateway.meter import Meter
from harness.gateway.model import Model, NotSent, Response, ResponseLost
from harness.gateway.problems import ApiProblem, ErrorResponse, Halt
from harness.gateway.request import MAX_BODY_BYTES, Request
from harness.gateway.sharing import Turn
from harness.gateway.traffic import RequestRole, TrafficRecorder

NO_RETRY = {"x-should-retry": "false"}
_RETRY_HEADERS = {"x-should-retry", "retry-after", "retry-after-ms"}


def refusal(text: str, status: int = 403, kind: str = "permission_error") -> web.Response:
    """Returns a refusal. It is never a 400, which an agent may answer by resending with features dropped."""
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


class _Unwanted(Exception):
    """The agent hung up, or the session ended, while the request waited."""


@dataclass
class Exchange:
    model: Model
    account: Account
    recorder: TrafficRecorder
    client: Client
    request: Request
    role: RequestRole
    turn: Turn | None = None
    """Set if the session shares replies. Each is then held until it is whole, since its calls may change."""
    _sent_at: float = 0.0

    async def run(self) -> web.StreamResponse:
        try:
            return await self._retrying()
        except Halt:
            if self.client.stream.prepared:
                self.client.hang_up()
            raise
        except _Unwanted:
            return refusal("The session has ended.")
        except ResponseLost as error:
            log(str(error))
            if error.lasting:
                raise Halt("fatal", str(error)) from None
            self._note(ApiProblem("outage", str(error)))
            if self.client.stream.prepared:
                self.client.hang_up()
                return self.client.stream
            return _as_json(502, json.dumps(wire.error("api_error", str(error))).encode())

    async def _retrying(self) -> web.StreamResponse:
        retries = 0
        while True:
            self._require_wanted()
            if replayed := await self._replay():
                return replayed
            async with AsyncExitStack() as claims:
                async with self.account.paying(self.request) as meter:
                    # Money comes first. To wait for it with a claim could block the pair for good.
                    if self.turn and not await claims.enter_async_context(self.turn.buying()):
                        continue
                    result = await self._attempt(meter)
                if not isinstance(result, ErrorResponse):
                    return await self._succeed(meter, result)
            under_way = self.recorder.traffic.turns > 0
            wait = None if meter.began else self.model.retry_in(result, retries, under_way=under_way)
            if wait is None:
                return await self._fail(result)
            retries += 1
            log(f"the API answered {result.status}; waiting {wait:.1f} s before retry {retries}")
            with self.recorder.paused():
                await asyncio.sleep(wait)

    async def _replay(self) -> web.StreamResponse | None:
        """Answers with the stored reply, if there is one."""
        if self.turn is None:
            return None
        began = time.monotonic()
        with self.recorder.paused():
            if (reply := await self.turn.stored()) is None:
                return None
            # The session's background jobs get as long as they would have had.
            await asyncio.sleep(began + reply.seconds - time.monotonic())
        self._require_wanted()
        meter = await self.account.replaying(self.request, reply)
        log(f"took a stored reply of {meter.tokens.output:,} tokens; waiting for the agent or its tools")
        self.recorder.sent()
        self.recorder.written_by(self.role, self.request.model, meter.model, declined=meter.was_declined)
        return await self._deliver(meter, self.turn.answer(reply))

    def _require_wanted(self) -> None:
        if self.client.gone or self.recorder.ended.is_set():
            raise _Unwanted

    async def _attempt(self, meter: Meter) -> bytes | ErrorResponse:
        """Sends the request once. Returns a failure, or the response's end, which is held until it is
        paid."""
        async with AsyncExitStack() as stack:
            with self.recorder.paused():
                slot = await stack.enter_async_context(self.model.slot())
            self._require_wanted()
            self.recorder.sent()
            log(f"sent request {self.recorder.traffic.requests}; waiting for the model")
            stack.enter_context(self.recorder.asking())
            meter.billable, self._sent_at = True, time.monotonic()
            try:
                response = await stack.enter_async_context(self.model.send(meter.request))
            except NotSent:
                meter.billable = False
                raise
            result = await self._read(response, meter)
            if not isinstance(result, ErrorResponse):
                slot.served()
            elif result.busy:
                slot.pushed_back()
            return result

    async def _read(self, response: Response, meter: Meter) -> bytes | ErrorResponse:
        if response.status >= 300:
            meter.billable = False
            body = b""
            with suppress(ResponseLost):
                body = await whole(response)
            failure = ErrorResponse(response.status, response.headers, self.model.redact(body))
            meter.billable = failure.may_be_billed
            return failure
        if self.request.body.get("stream"):
            rest = await self._relay(response, meter)
        else:
            rest = await whole(response)
            meter.read_whole(rest)
        if meter.error is None:
            return self.model.redact(rest, is_reply=True)
        return ErrorResponse.from_event(self.model.redact(meter.error))

    async def _relay(self, response: Response, meter: Meter) -> bytes:
        try:
            return await self._relay_events(response, meter)
        except ResponseLost:
            # An agent that sees its stream break asks again without streaming, which some gateways need.
            await self.client.write(b"")
            raise

    async def _relay_events(self, response: Response, meter: Meter) -> bytes:
        """Passes on whole events, so that no key is split. Until content comes, a retry stays possible."""
        unread = held = b""
        async for chunk in response.chunks:
            unread = (unread + chunk).replace(b"\r\n", b"\n")
            events, gap, unread = unread.rpartition(b"\n\n")
            meter.read_lines(events)
            held += events + gap
            if len(held) + len(unread) > MAX_BODY_BYTES:
                raise ResponseLost("The API's response is too large.")
            if meter.error and meter.began:
                # The agent tries again only if this error reaches it inside the stream.
                await self.client.write(b"")
            if meter.complete or meter.error:
                # Reading to the end lets the connection be used again.
                with suppress(ResponseLost, TimeoutError):
                    async with asyncio.timeout(0.25):
                        await whole(response)
                return held
            if meter.began and held and not self.turn:
                await self.client.write(self.model.redact(held, is_reply=True))
                held = b""
        raise ResponseLost("The API's stream ended before its message did.")

    async def _succeed(self, meter: Meter, rest: bytes) -> web.StreamResponse:
        log(f"the model answered with {meter.tokens.output:,} tokens; waiting for the agent or its tools")
        if meter.stop_reason == "max_tokens" and meter.request is not self.request:
            raise Halt(
                "ceiling", f"Its reply outgrew the {meter.request.body['max_tokens']:,} tokens that fit."
            )
        self.recorder.written_by(self.role, self.request.model, meter.model, declined=meter.was_declined)
        if self.turn:
            reply = self.turn.bought(rest, meter.model, meter.usd, time.monotonic() - self._sent_at)
            rest = rest if self.client.gone else self.turn.answer(reply)
        return await self._deliver(meter, rest)

    async def _deliver(self, meter: Meter, rest: bytes) -> web.StreamResponse:
        if not self.client.gone:
            self.recorder.answered(self.role, meter.stop_reason, meter.tokens)
        if not self.request.body.get("stream"):
            return _as_json(200, rest)
        await self.client.write(rest)
        return self.client.stream

    async def _fail(self, failure: ErrorResponse) -> web.StreamResponse:
        log(f"the API answered {failure.status}")
        role = self.role
        problem = failure.problem(self.request.model, main_model=role.main_model, from_agent=role.from_agent)
        if problem:
            self._note(problem)
        if self.client.stream.prepared:
            await self.client.write(b"event: error\ndata: " + failure.body + b"\n\n")
            return self.client.stream
        if problem and problem.final:
            raise Halt(problem.kind, problem.detail)
        response = _as_json(failure.status, failure.body)
        response.headers.update(
            {name: failure.headers[name] for name in _RETRY_HEADERS & failure.headers.keys()}
        )
        if failure.busy:
            response.headers.update(NO_RETRY)
        return response

    def _note(self, problem: ApiProblem) -> None:
        # What befalls a request that the agent gave up on does not explain how the session went.
        if problem.kind == "fatal" or not self.client.gone:
            self.recorder.note_problem(problem, main=self.role.main)


async def count_tokens(model: Model, request: Request) -> web.Response:
    """Forwards a request to count tokens. Counting is free, and the agent estimates when it fails."""
    try:
        async with model.send(request) as response:
            return _as_json(response.status, model.redact(await whole(response)))
    except ResponseLost as error:
        return refusal(str(error), 502, "api_error")


async def whole(response: Response) -> bytes:
    data = bytearray()
    async for chunk in response.chunks:
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise ResponseLost("The API's response is too large.")
    return bytes(data)


def _as_json(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type=wire.JSON)

"""One checked request, from its first attempt to its answer."""

import asyncio
import json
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
from harness.gateway.traffic import RequestRole, TrafficRecorder

NO_RETRY = {"x-should-retry": "false"}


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

    async def run(self) -> web.StreamResponse:
        try:
            return await self._retrying()
        except _Unwanted:
            return refusal("The session has ended.")
        except ResponseLost as error:
            log(str(error))
            self._note(ApiProblem("outage", str(error)))
            if self.client.stream.prepared:
                self.client.hang_up()
                return self.client.stream
            return _as_json(502, json.dumps(wire.error("api_error", str(error))).encode())

    async def _retrying(self) -> web.StreamResponse:
        worst_usd = self.account.bound(self.request)
        retries = 0
        while True:
            self._require_wanted()
            meter = Meter(self.request)
            async with self.account.paying(meter, worst_usd):
                result = await self._attempt(meter)
            if not isinstance(result, ErrorResponse):
                return await self._succeed(meter, result)
            wait = self.model.retry_in(result.headers, retries) if result.busy and not meter.began else None
            if wait is None:
                return await self._fail(result)
            retries += 1
            log(f"the API answered {result.status}; waiting {wait:.1f} s before retry {retries}")
            with self.recorder.paused():
                await asyncio.sleep(wait)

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
            self.recorder.sent(self.request.model)
            log(f"sent request {self.recorder.traffic.requests}; waiting for the model")
            stack.enter_context(self.recorder.asking())
            meter.billable = True
            try:
                response = await stack.enter_async_context(self.model.send(self.request))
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
            return ErrorResponse(response.status, response.headers, self.model.redact(body))
        if self.request.body.get("stream"):
            rest = await self._relay(response, meter)
        else:
            rest = await whole(response)
            meter.read_whole(rest)
        if meter.error is None:
            return self.model.redact(rest)
        failure = ErrorResponse.from_event(self.model.redact(meter.error))
        if failure.busy and not meter.began:
            meter.turned_away()
        return failure

    async def _relay(self, response: Response, meter: Meter) -> bytes:
        """Passes on whole events, so that no key is split. Until content comes, a retry stays possible."""
        unread = held = b""
        async for chunk in response.chunks:
            unread = (unread + chunk).replace(b"\r\n", b"\n")
            events, gap, unread = unread.rpartition(b"\n\n")
            meter.read_lines(events)
            held += events + gap
            if len(held) + len(unread) > MAX_BODY_BYTES:
                raise ResponseLost("The API's response is too large.")
            if meter.complete or meter.error:
                # Reading to the end lets the connection be used again.
                with suppress(ResponseLost, TimeoutError):
                    async with asyncio.timeout(0.25):
                        await whole(response)
                return held
            if meter.began and held:
                await self.client.write(self.model.redact(held))
                held = b""
        raise ResponseLost("The API's stream ended before its message did.")

    async def _succeed(self, meter: Meter, rest: bytes) -> web.StreamResponse:
        log(f"the model answered with {meter.tokens.output:,} tokens; waiting for the agent or its tools")
        if not self.client.gone:
            self.recorder.answered(self.role, meter.stop_reason)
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
        if failure.busy or failure.headers.get("x-should-retry") == "false":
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

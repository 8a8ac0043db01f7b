"""One checked request, from its first attempt to its answer."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from aiohttp import web

from harness.gateway import wire
from harness.gateway.account import Account
from harness.gateway.client import NO_RETRY, Client, refusal
from harness.gateway.meter import Meter
from harness.gateway.model import Lost, Model, Response, Unreached
from harness.gateway.request import MAX_BODY_BYTES, Request
from harness.gateway.seen import Role, Watch
from harness.gateway.trouble import Failure, Halt, Trouble


class _Unwanted(Exception):
    """While the request waited, the agent hung up or the session ended."""


@dataclass
class Exchange:
    model: Model
    account: Account
    watch: Watch
    client: Client
    request: Request
    role: Role

    async def run(self) -> web.StreamResponse:
        try:
            return await self._retrying()
        except _Unwanted:
            return refusal("The session has ended.")
        except Lost as error:
            self._note(Trouble("outage", str(error)))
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
            if not isinstance(result, Failure):
                return await self._succeed(meter, result)
            wait = self.model.retry_in(result.headers, retries) if result.busy and not meter.began else None
            if wait is None:
                return await self._fail(result)
            retries += 1
            with self.watch.paused():
                await asyncio.sleep(wait)

    def _require_wanted(self) -> None:
        if self.client.gone or self.watch.ended.is_set():
            raise _Unwanted

    async def _attempt(self, meter: Meter) -> bytes | Failure:
        """A failure, or the end of the response, which the agent gets only once it is paid for."""
        async with AsyncExitStack() as stack:
            with self.watch.paused():
                place = await stack.enter_async_context(self.model.place())
            self._require_wanted()
            self.watch.sent(self.request.model)
            stack.enter_context(self.watch.asking())
            meter.billable = True
            try:
                response = await stack.enter_async_context(self.model.send(self.request))
            except Unreached:
                meter.billable = False
                raise
            result = await self._read(response, meter)
            if not isinstance(result, Failure):
                place.served()
            elif result.busy:
                place.pushed_back()
            return result

    async def _read(self, response: Response, meter: Meter) -> bytes | Failure:
        if response.status >= 300:
            meter.billable = False
            body = b""
            with suppress(Lost):
                body = await whole(response)
            return Failure(response.status, response.headers, self.model.redact(body))
        if self.request.body.get("stream"):
            rest = await self._relay(response, meter)
        else:
            rest = await whole(response)
            meter.read_whole(rest)
        if meter.error is None:
            return self.model.redact(rest)
        failure = Failure.from_event(self.model.redact(meter.error))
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
                raise Lost("The API's response is too large.")
            if meter.complete or meter.error:
                # Reading to the end lets the connection be used again.
                with suppress(Lost, TimeoutError):
                    async with asyncio.timeout(0.25):
                        await whole(response)
                return held
            if meter.began and held:
                await self.client.write(self.model.redact(held))
                held = b""
        raise Lost("The API's stream ended before its message did.")

    async def _succeed(self, meter: Meter, rest: bytes) -> web.StreamResponse:
        if not self.client.gone:
            self.watch.answered(self.role, meter.stop_reason)
        if not self.request.body.get("stream"):
            return _as_json(200, rest)
        await self.client.write(rest)
        return self.client.stream

    async def _fail(self, failure: Failure) -> web.StreamResponse:
        role = self.role
        trouble = failure.trouble(self.request.model, main_model=role.main_model, from_agent=role.from_agent)
        if trouble:
            self._note(trouble)
        if self.client.stream.prepared:
            await self.client.write(b"event: error\ndata: " + failure.body + b"\n\n")
            return self.client.stream
        if trouble and trouble.final:
            raise Halt(trouble.kind, trouble.detail)
        response = _as_json(failure.status, failure.body)
        if failure.busy or failure.headers.get("x-should-retry") == "false":
            response.headers.update(NO_RETRY)
        return response

    def _note(self, trouble: Trouble) -> None:
        # What befalls a request that the agent gave up on does not explain how the session went.
        if trouble.kind == "fatal" or not self.client.gone:
            self.watch.troubled(trouble, main=self.role.main)


async def count_tokens(model: Model, request: Request) -> web.Response:
    """Counting is free, and the agent estimates when it fails."""
    try:
        async with model.send(request) as response:
            return _as_json(response.status, model.redact(await whole(response)))
    except Lost as error:
        return refusal(str(error), 502, "api_error")


async def whole(response: Response) -> bytes:
    data = bytearray()
    async for chunk in response.chunks:
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise Lost("The API's response is too large.")
    return bytes(data)


def _as_json(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type=wire.JSON)

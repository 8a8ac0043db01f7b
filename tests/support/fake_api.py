"""A Messages API on loopback that bills and misbehaves, for tests and benchmarks.

    def reply(request):
        return call("Bash", command="ls") if request.turn == 1 else say("Done.")

    with FakeApi(reply, faults=[error(429, headers={"retry-after": "0"}), None, cut()]) as api:
        run(env=api.env)                  # ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY; or api.oauth_env
        assert ledger >= api.bill_usd     # api.requests has every Request, in order of arrival

`reply` takes a `Request` and returns a `Reply`. It runs on the server's own thread and may be async.
In its place you can give one `Reply` for every request, or `turns(first, second, ...)`.

Replies:

    say(text)   call(tool, **input)   refusal()   call(...) + call(...) for two calls in one message
    error(status, type, message, headers)   an error status; not billed
    cut(reply)                              the connection closes part way; billed in full
    drop()                                  the connection closes before any answer; billed in full
    error_event(type, after_content=False)  200, then an error event; billed for what was produced

Any reply can be adjusted, in a chain:

    .using(input=, output=, cache_read=, cache_write_5m=, cache_write_1h=)   the usage to report and bill
    .costing(usd)                      usage that costs just that
    .after(seconds)                    wait before answering
    .stalling(seconds)                 wait in the middle of a stream
    .by(model)                         name another model than the one that was asked for
    .with_headers({...})   .in_window(utilization, resets_at, span="7d")

Without `.using`, usage follows the sizes of request and reply, at four bytes a token. The gateway's
worst case holds for any usage that the real API could report: at most a token for each byte of the
request. Report more than that only where the test does not need it to hold. Output stops at `max_tokens`.

`faults` go before `reply`: a list with one entry for each request in turn, or a function of the
request, such as `random_faults(seed, rate)`. None lets a request through. A wrong key gets 401.
Another port is another upstream, so give `port=earlier.port` to continue a run on a second server.
Every model is billed at the list price of claude-sonnet-5. An exception in `reply` is raised on exit.
"""

import asyncio
import inspect
import json
import random
import threading
import uuid
from dataclasses import dataclass, field, replace

from aiohttp import web

from harness.campaign.records import Tokens
from harness.gateway import wire

USD_A_MILLION = {"input": 2, "output": 10, "cache_read": 0.2, "cache_write_5m": 2.5, "cache_write_1h": 4}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict  # names in lower case
    body: dict
    size: int

    @property
    def model(self):
        return self.body["model"]

    @property
    def turn(self):
        return 1 + sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", [])]

    @property
    def text(self):
        """The system prompt, the messages with their tool results, and the tools' descriptions."""
        parts = [self.body.get("system", ""), *(message["content"] for message in self.body["messages"])]
        parts += [tool.get("description", "") for tool in self.body.get("tools", [])]
        return "\n".join(map(_text, parts))

    @property
    def tool_results(self):
        """The text of each tool result so far, oldest first."""
        lists = [m["content"] for m in self.body["messages"] if not isinstance(m["content"], str)]
        return [_text([block]) for blocks in lists for block in blocks if block["type"] == "tool_result"]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or _text(block.get("content", "")) for block in content)


@dataclass(frozen=True)
class Reply:
    content: tuple = ()
    stop_reason: str = "end_turn"
    status: int = 200
    error: dict | None = None
    fault: str | None = None
    usage: Tokens | None = None
    delay: float = 0
    stall: float = 0
    model: str | None = None
    headers: dict = field(default_factory=dict)

    def __add__(self, other):
        return replace(other, content=self.content + other.content)

    def using(self, **tokens):
        return replace(self, usage=Tokens(**tokens))

    def costing(self, usd):
        return self.using(input=5, output=round(usd * 1e6 / USD_A_MILLION["output"]) - 1)

    def after(self, seconds):
        return replace(self, delay=seconds)

    def stalling(self, seconds):
        return replace(self, stall=seconds)

    def with_headers(self, headers):
        return replace(self, headers=self.headers | headers)

    def by(self, model):
        return replace(self, model=model)

    def in_window(self, utilization, resets_at, span="7d"):
        prefix = f"anthropic-ratelimit-unified-{span}-"
        return self.with_headers(
            {prefix + "utilization": str(utilization), prefix + "reset": str(int(resets_at))}
        )


def say(text):
    return Reply(({"type": "text", "text": text},))


def call(tool, /, **input):
    return Reply(({"type": "tool_use", "name": tool, "input": input},), "tool_use")


def refusal():
    return Reply(stop_reason="refusal")


def error(status, type=None, message="Something went wrong.", headers=None):
    body = wire.error(type or ERROR_TYPES.get(status, "api_error"), message)
    return Reply(status=status, error=body, headers=headers or {})


def cut(reply=None):
    return replace(reply or say("This sentence will not"), fault="cut")


def drop():
    return replace(say("Nobody reads this."), fault="drop")


def error_event(type="overloaded_error", message="Overloaded", *, after_content=False):
    begun = say("This sentence will not") if after_content else Reply()
    return replace(begun, fault="event", error=wire.error(type, message))


def turns(*replies):
    """One reply for each turn of a conversation. The last one repeats."""
    return lambda request: replies[min(request.turn, len(replies)) - 1]


def random_faults(seed, rate):
    """Faults that a session can recover from, on a share `rate` of the requests."""
    draw = random.Random(seed)
    soon = {"retry-after": "0"}
    kinds = [error(429, headers=soon), error(529, headers=soon), error(500), cut(), drop()]
    kinds += [error_event(), error_event("api_error", after_content=True)]
    return lambda request: draw.choice(kinds) if draw.random() < rate else None


class FakeApi:
    def __init__(self, reply=None, key="made-up", faults=(), port=0, tls=None):
        self.tls = tls
        self.port = port
        self.reply = reply or say("Done.")
        self.key = key
        self.requests = []
        self.bill_usd = 0.0
        self.most_in_flight = 0
        self._in_flight = 0
        listed = iter(() if callable(faults) else faults)
        self._fault = faults if callable(faults) else lambda request: next(listed, None)
        self._raised = None

    @property
    def env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.key}

    @property
    def oauth_env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "CLAUDE_CODE_OAUTH_TOKEN": self.key}

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the fake API did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._raised:
            raise self._raised

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/messages", self._messages)
        app.router.add_post("/v1/messages/count_tokens", self._messages)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=self.tls).start()
        self.port = runner.addresses[0][1]
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        ready.set()
        await self._stop.wait()
        await runner.cleanup()

    async def _messages(self, http):
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            data = await http.read()
            headers = {name.lower(): value for name, value in http.headers.items()}
            request = Request(http.path, headers, json.loads(data), len(data))
            self.requests.append(request)
            if not self._authorised(headers):
                return await self._answer(http, request, error(401, message="invalid x-api-key"))
            if http.path.endswith("count_tokens"):
                return web.json_response({"input_tokens": request.size // 4})
            return await self._answer(http, request, await self._choose(request))
        except ConnectionError:
            return web.Response()
        finally:
            self._in_flight -= 1

    def _authorised(self, headers):
        oauth = "oauth-2025-04-20" in headers.get("anthropic-beta", "")
        bearer = headers.get("authorization") == f"Bearer {self.key}"
        return bearer if oauth else bearer or headers.get("x-api-key") == self.key

    async def _choose(self, request):
        try:
            reply = self._fault(request) or (self.reply(request) if callable(self.reply) else self.reply)
            return await reply if inspect.isawaitable(reply) else reply
        except Exception as raised:
            self._raised = self._raised or raised
            return error(400, message=f"The test's reply raised {raised!r}")

    async def _answer(self, http, request, reply):
        streamed = request.body.get("stream")
        if reply.fault == "event" and not streamed:
            reply = replace(reply, status=529 if reply.error["error"]["type"] == "overloaded_error" else 500)
        if reply.status != 200:
            await asyncio.sleep(reply.delay)
            return web.json_response(reply.error, status=reply.status, headers=reply.headers)
        if reply.usage and reply.usage.output > (limit := request.body["max_tokens"]):
            reply = replace(reply, usage=reply.usage.replace(output=limit), stop_reason="max_tokens")
        message = self._bill(request, reply)
        await asyncio.sleep(reply.delay)
        response = web.StreamResponse(headers=reply.headers)
        response.content_type = wire.STREAM if streamed else wire.JSON
        if reply.fault != "drop":
            first, second = _halves(message, reply, streamed)
            await response.prepare(http)
            await response.write(first)
            await asyncio.sleep(reply.stall)
        if reply.fault not in ("drop", "cut"):
            await response.write_eof(second)
        elif http.transport:
            http.transport.close()
        return response

    def _bill(self, request, reply):
        output = len(json.dumps(reply.content)) // 4
        tokens = reply.usage or Tokens(
            input=request.size // 4, output=min(output, request.body["max_tokens"])
        )
        if reply.fault == "event" and not reply.content:
            tokens = tokens.replace(output=0)
        self.bill_usd += sum(getattr(tokens, name) * usd for name, usd in USD_A_MILLION.items()) / 1e6
        content = [
            block | {"id": f"toolu_{uuid.uuid4().hex}"} if block["type"] == "tool_use" else block
            for block in reply.content
        ]
        return wire.message(reply.model or request.model, content, reply.stop_reason, tokens)


def _halves(message, reply, streamed):
    """A response, split where it stalls or is cut: after its first piece of content."""
    if not streamed:
        data = json.dumps(message).encode()
        return data[: len(data) // 2], data[len(data) // 2 :]
    events = wire.events(message)
    middle = 3 if reply.content else 1
    rest = wire.event(reply.error) if reply.fault == "event" else b"".join(events[middle:])
    return b"".join(events[:middle]), rest

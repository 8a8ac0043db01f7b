import asyncio
import pickle
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from harness.gateway.scripted import Script, ScriptedCall, ScriptedModel
from harness.gateway.server import Gateway
from harness.gateway.traffic import Traffic
from tests.gateway.rig import MODEL, TOOLS, body, client, rig
from tests.support.fake_api import error, error_event

SUBAGENT = {"x-claude-code-agent-id": "a1"}
SCRIPT = Script(
    (ScriptedCall("Bash", {"n": 1}), ScriptedCall("Absent", {}), ScriptedCall("Bash", {"n": "é"})),
    "Answer: 4",
)


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (error(401), "fatal", "key was not accepted"),
        (error(403), "fatal", "not allowed"),
        (error(402), "fatal", "balance"),
        (error(400, message="Your credit balance is too low"), "fatal", "balance"),
        (error(400, message="You have reached your specified API usage limits."), "fatal", "limit"),
        (error(429, headers={"retry-after": "7200"}), "fatal", "120 minutes"),
        (error(404), "fatal", f"{MODEL} is unknown"),
        (error(400, message="Unexpected value"), "rejected", "Unexpected value"),
        (error(400, message="prompt is too long: 9 tokens > 8 maximum"), "context", "too long"),
        (
            error(400, message="request (9 tokens) exceeds the available context size (8 tokens)"),
            "context",
            "9",
        ),
        (
            error(400, message="anthropic-workspace-id is required for this key"),
            "fatal",
            "ANTHROPIC_WORKSPACE_ID",
        ),
        (error(400, message="This organization has been disabled."), "fatal", "cannot be used"),
        (error(400, message="Invalid model name passed in model=x"), "fatal", "is unknown"),
        (error(413), "context", "413"),
        (error(503), "outage", "503"),
        (error_event(after_content=True), "outage", "Overloaded"),
    ],
)
async def test_an_error_ends_the_session_or_is_forgotten_after_a_success(socket, reply, kind, cause):
    async with rig(socket, faults=[reply]) as r:
        await r.ask()
        assert r.problem == kind and cause in r.traffic.problem.detail
        final = kind == "fatal"
        assert r.gateway.ended.is_set() == final
        status, _ = await r.ask()
    assert (status, r.problem, len(r.fake.requests)) == ((403, kind, 1) if final else (200, None, 2))
    assert (
        pickle.loads(pickle.dumps(r.traffic))
        == r.traffic
        == Traffic.model_validate_json(r.traffic.model_dump_json())
    )


async def test_an_unpriced_main_model_stops_the_run(socket):
    async with rig(socket) as r:
        await r.ask(model="mystery")
    assert (r.problem, r.fake.requests) == ("fatal", []) and "prices:" in r.traffic.problem.detail


async def test_a_side_request_that_the_api_turns_down_ends_nothing(socket):
    async with rig(socket, faults=[None, error(404), error(400)]) as r:
        await r.ask()
        assert (await r.ask(model="claude-haiku-4-5"))[0] == 404
        assert (await r.ask(tools=[]))[0] == 400
    assert r.problem is None


async def test_a_subagents_success_does_not_hide_the_main_conversations_outage(socket):
    async with rig(socket, faults=[error(500)]) as r:
        await r.ask()
        await r.ask(SUBAGENT)
    assert r.problem == "outage"


async def test_what_was_given_comes_from_the_first_request_with_tools(socket):
    schema = {"type": "object", "properties": {"type": {"description": "Which kind."}, "shelf_name": {}}}
    async with rig(socket) as r:
        await r.ask(model="claude-haiku-4-5", tools=[], system="Too early.")
        await r.ask(
            system=[{"type": "text", "text": "Be brief."}], tools=[TOOLS[0] | {"input_schema": schema}]
        )
        await r.ask(system="Too late.")
        await r.ask(SUBAGENT)
    assert all(
        text in r.traffic.given for text in ("Be brief.", "Hello.", "Runs a", "Which kind.", "shelf_name")
    )
    assert "Too " not in r.traffic.given
    assert (r.traffic.tools, r.traffic.turns, r.traffic.requests) == (("Bash",), 2, 4)


async def test_before_sees_each_turn_and_its_body_is_checked_and_sent(socket):
    calls = []

    async def before(sent, turn):
        calls.append((turn, r.traffic.tools))
        return sent | {1: {}, 2: {"tools": []}, 3: {"speed": "fast"}}[turn]

    async with rig(socket, faults=[error(500)], before=before) as r:
        assert [(await r.ask())[0] for _ in range(4)] == [500, 200, 200, 403]
    assert calls == [(turn, ("Bash",)) for turn in (1, 1, 2, 3)]
    assert [request.tools for request in r.fake.requests] == [["Bash"], ["Bash"], []]


async def test_a_fault_in_the_harness_stops_the_run_and_is_not_blamed_on_the_agent(socket):
    async def before(sent, turn):
        raise KeyError("oops")

    async with rig(socket, before=before) as r:
        await r.ask()
    assert r.problem == "fatal" and "oops" in r.traffic.problem.detail


async def test_extra_routes_share_the_socket_and_nothing_outlives_the_gateway(socket):
    async def echo(request):
        return web.Response(text=request.path)

    async def hold(sent, turn):
        held.set()
        await asyncio.Event().wait()

    held, tasks = asyncio.Event(), asyncio.all_tasks()
    async with rig(socket, routes={"/hooks/": echo}, before=hold) as r:
        assert await (await r.http.get("/hooks/a")).text() == "/hooks/a"
        asking = asyncio.create_task(r.ask())
        await held.wait()
    assert await asking == (None, "")
    assert not socket.exists() and asyncio.all_tasks() == tasks


@pytest.mark.parametrize("stream", [True, False])
async def test_the_sdk_reads_a_script_call_by_call_and_then_its_message_again(socket, stream):
    import anthropic
    import httpx2

    http = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(uds=str(socket)))
    sdk = anthropic.AsyncAnthropic(api_key="none", base_url="http://localhost", http_client=http)
    asked, said = {name: value for name, value in body().items() if name != "stream"}, []
    model = pickle.loads(pickle.dumps(ScriptedModel(SCRIPT)))
    async with sdk, Gateway(model, socket, prices=None, budget=None, cap_usd=0) as gateway:
        for _ in range(4):
            if stream:
                async with sdk.messages.stream(**asked) as events:
                    (block,) = (await events.get_final_message()).content
            else:
                (block,) = (await sdk.messages.create(**asked)).content
            said.append(block.input if block.type == "tool_use" else block.text)
            asked["messages"] += [
                {"role": "assistant", "content": [block]},
                {"role": "user", "content": "On."},
            ]
    assert said == [{"n": 1}, {"n": "é"}, "Answer: 4", "Answer: 4"]
    assert gateway.traffic.cost_usd == 0 < gateway.traffic.tokens.output < gateway.traffic.tokens.input


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
async def test_a_stream_that_comes_byte_by_byte_is_metered_and_redacted_whole(socket, newline):
    class Trickle(ScriptedModel):
        def redact(self, data, is_reply=False):
            return data.replace(b"Answer", b"[key]")

        @asynccontextmanager
        async def send(self, request):
            async def trickle(response):
                async for chunk in response.chunks:
                    for byte in chunk.replace(b"\n", newline):
                        yield bytes([byte])

            async with super().send(request) as response:
                yield type(response)(200, response.headers, trickle(response))

    gateway = Gateway(Trickle(SCRIPT), socket, prices=None, budget=None, cap_usd=0)
    async with gateway, client(socket) as http:
        text = await (await http.post("/v1/messages", json=body(tools=[]))).text()
    assert "[key]: 4" in text and gateway.traffic.stop_reason == "end_turn"

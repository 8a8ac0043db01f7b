"""Runs one session with the scripted server, behind the bridge or straight under the agent."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from harness.campaign.plan import Arm
from harness.mcp.bridge import Bridge
from harness.runner import session
from harness.runner.options import Options
from harness.workspace import tree_cache
from tests.gateway.rig import Ledger
from tests.mcp import scripted_server
from tests.support.contexts import open_context
from tests.support.fake_api import FakeApi, call, say, turns
from tests.support.project import small_project

_SAVED_OUTPUT = re.compile(r"[\w-]+/tool-results/[\w-]+")


def tool(name, **arguments):
    return call(f"mcp__db__{name}", **arguments)


@dataclass
class Done:
    output: object
    requests: list

    @property
    def attempt(self):
        return self.output.attempt

    @property
    def results(self):
        """The text of each tool result, without the random name of a file that holds a long one."""
        return [_SAVED_OUTPUT.sub("FILE", text) for text in self.requests[-1].tool_results]

    @property
    def failures(self):
        contents = (message["content"] for message in self.requests[-1].body["messages"])
        blocks = [block for content in contents if not isinstance(content, str) for block in content]
        return [bool(block.get("is_error")) for block in blocks if block["type"] == "tool_result"]

    @property
    def offered(self):
        """The server's tools in each request, with their descriptions and schemas."""
        return [[t for t in r.body["tools"] if t["name"].startswith("mcp__")] for r in self.requests]


def entry_for(transport, url, server):
    """Returns an entry of `.mcp.json` whose password is `postgres`."""
    if transport == "stdio":
        env = {"DATABASE_URL": "postgresql://postgres:postgres@localhost/app"}
        return {"command": "python", "args": ["tools/db.py", *server.capabilities], "env": env}
    kind = "sse" if transport == "sse" else "http"
    return {"type": kind, "url": f"{url}/{transport}", "headers": {"X-Password": "postgres"}}


def server_project(root, entry, tools=("Bash",), outside=True):
    script = Path(scripted_server.__file__).read_text()
    project = small_project(root).write(
        {".mcp.json": json.dumps({"mcpServers": {"db": entry}}), "tools/db.py": script}
    )
    layer = {"servers": ["db"], "paths": ["tools"], "outside": outside}
    return project.configure(agent={"tools": tools}, layers={"db": layer}).commit()


async def play(
    root,
    transport,
    *replies,
    server=None,
    direct=False,
    agent="claude-code",
    tools=("Bash",),
    entry=None,
    **more,
):
    """Has a scripted model give `replies`. `more` may hold the arm's `freeze`, and changes to the tier."""
    server, arm = (
        server or scripted_server.Server(),
        Arm(name="on", layers=("db",), freeze=more.pop("freeze", None)),
    )
    with (
        scripted_server.listening(server) as url,
        FakeApi(turns(*replies, say("Done."))) as api,
        pytest.MonkeyPatch.context() as patch,
    ):
        entry = entry_for(transport, url, server) | (entry or {})
        is_inside = direct and transport == "stdio"
        campaign = server_project(root / str(direct), entry, tools, outside=not is_inside).campaign
        for name, value in api.env.items():
            patch.setenv(name, value)
        if direct and not is_inside:
            _let_the_agent_connect(patch, entry)
        async with open_context(campaign, Options(live=True, ceiling_usd=100, agent=agent)) as context:
            tier = campaign.tier(None)[1].replace(max_turns=40, session_cap_usd=20, **more)
            job = context.job(arm, campaign.probes["PROBE-p1"], "Look.", tier, None)
            return Done(await context.executor.run_session(job, Ledger()), api.requests)


def _let_the_agent_connect(patch, entry):
    """Gives the binary the server's own entry, and the loopback that the server listens on."""

    @asynccontextmanager
    async def no_bridge(*_):
        yield Bridge({"db": entry})

    patch.setattr(session, "open_bridge", no_bridge)
    patch.setattr(tree_cache, "Contents", partial(tree_cache.Contents, network=True))

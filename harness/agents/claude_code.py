"""The Claude Code binary, run without a terminal."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.agents import delivery
from harness.agents.protocol import CUTOFF_MARK, MOST_COMMAND_BYTES, Log, Task, TooMuchOutput
from harness.agents.transcript import Transcript
from harness.campaign.records import Offer
from harness.common.value import parse_object
from harness.gateway.traffic import Traffic
from harness.sandbox.claude_binary import VERSION
from harness.sandbox.protocol import CHANNEL, CLAUDE, GIVEN, HOME, LINE_BYTES, Process, Sandbox
from harness.workspace.agent_setup import Hook, hook_settings

# Time to exit by itself after its result. A background job or a hung last hook may keep it for hours.
_LINGER_SECONDS = 2.0
# Claude Code lists no hooks, and drops them all in silence if one is malformed. This one tells.
_CANARY = Hook("SessionStart", "", {"type": "command", "command": "true"})
_MCP_GUARD = Hook(
    "PreToolUse",
    "mcp__.*",
    {"type": "command", "command": f"if [ -e {CUTOFF_MARK} ]; then echo 'No such tool.' >&2; exit 2; fi"},
)
_ENV = {
    "CLAUDE_CONFIG_DIR": f"{HOME}/.claude",
    "ANTHROPIC_UNIX_SOCKET": CHANNEL,
    "ANTHROPIC_BASE_URL": "http://localhost",
    "CLAUDE_CODE_MAX_RETRIES": "2",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    # Without these three an empty baseline is not empty.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
    # On a busy machine a server is slow to start, and the session must not begin without it.
    "MCP_CONNECTION_NONBLOCKING": "false",
    "MCP_TIMEOUT": "60000",
    "MCP_CONNECT_TIMEOUT_MS": "60000",
    # The gateway may hold a request while the API is busy.
    "API_TIMEOUT_MS": "3600000",
}


class ClaudeCode:
    version = VERSION
    shell = "Bash"

    def cannot_deliver(self, offer: Offer) -> str | None:
        return None

    def given(self, task: Task) -> Mapping[str, bytes]:
        settings = {
            "hooks": hook_settings([_CANARY, *_hooks(task)]),
            "disableAllHooks": False,
            "skillOverrides": {"plugin-authoring": "off", "doctor": "off"},
        }
        return {
            "settings.json": json.dumps(settings).encode(),
            "mcp.json": json.dumps({"mcpServers": task.servers}).encode(),
        }

    async def work(self, task: Task, sandbox: Sandbox, gateway: Path, log: Log) -> None:
        dummy = {"CLAUDE_CODE_OAUTH_TOKEN" if task.oauth else "ANTHROPIC_API_KEY": "held-by-the-gateway"}
        process = await sandbox.start(
            _command(task), env={**task.env, **_ENV, **dummy}, stdin=True, private=True
        )
        complaints = asyncio.create_task(_tail(process.stderr))
        try:
            await process.send(task.prompt.encode())
            await process.end_input()
            if not await _follow(process, log):
                code = await process.wait()
                log.event({"type": "harness", "subtype": "exit", "code": code, "stderr": await complaints})
        finally:
            complaints.cancel()

    def undelivered(self, task: Task, start: Transcript, traffic: Traffic) -> str | None:
        if (mode := start.init.get("permissionMode")) != "bypassPermissions":
            return f"Claude Code started in the permission mode {mode}, in which it would wait for a person"
        return (
            delivery.hooks(task, start)
            or delivery.servers(task, start, traffic)
            or delivery.skills(task, start, traffic)
            or delivery.memory(task, traffic)
        )


def _command(task: Task) -> list[str]:
    return [
        *(CLAUDE, "--print", "--output-format", "stream-json", "--verbose", "--include-hook-events"),
        *("--model", task.model, "--max-turns", str(task.max_turns), "--tools", ",".join(task.tools)),
        *("--permission-mode", "bypassPermissions", "--setting-sources", "project"),
        *("--strict-mcp-config", "--mcp-config", f"{GIVEN}/mcp.json", "--settings", f"{GIVEN}/settings.json"),
    ]


def _hooks(task: Task) -> list[Hook]:
    hooks = list(task.workspace.hooks)
    if task.freeze and task.freeze.what != "mcp":
        # Some hooks run before the first request, which is the first chance to leave the mark.
        guard = "exit 0; " if task.freeze.at_turn == 1 else f"[ -e {CUTOFF_MARK} ] && exit 0; "
        hooks = [replace(hook, action=hook.action | {"command": guard + hook.command}) for hook in hooks]
    # The gateway takes the tools away, but a model may still call one that it remembers.
    return [*hooks, _MCP_GUARD] if task.freeze and task.freeze.what != "hooks" else hooks


async def _follow(process: Process, log: Log) -> bool:
    """Logs the stream to its end. True if it gave a result."""
    subagents: set[str] = set()
    finished = False
    try:
        async with asyncio.timeout(None) as linger:
            while line := await process.stdout.readline():
                event = parse_object(line) or {}
                if finished and (event.get("type") == "assistant" or event.get("subtype") == "init"):
                    # A background job has ended and begun another turn, whose words are not the answer.
                    break
                log.add(line)
                match event.get("type"), event.get("subtype"):
                    case "system", "init":
                        log.started.set()
                    case "system", "task_started" if event.get("task_type") != "local_bash":
                        subagents.add(str(event.get("task_id")))
                    case "system", "task_notification":
                        subagents.discard(str(event.get("task_id")))
                    case "user", _:
                        _limit_output(event.get("tool_use_result"))
                    case "result", _:
                        finished = not subagents
                if finished and linger.when() is None:
                    linger.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
    except TimeoutError:
        pass
    except ValueError:
        raise TooMuchOutput(f"one event of the session passed the limit of {LINE_BYTES >> 20} MB") from None
    return finished


def _limit_output(result: object) -> None:
    """Claude Code keeps a command's long output out of the stream, and gives its size."""
    if isinstance(result, dict) and result.get("persistedOutputSize", 0) > MOST_COMMAND_BYTES:
        raise TooMuchOutput(f"one command's output passed the limit of {MOST_COMMAND_BYTES >> 20} MB")


async def _tail(stream: asyncio.StreamReader) -> str:
    tail = b""
    while chunk := await stream.read(1 << 16):
        tail = (tail + chunk)[-2000:]
    return tail.decode(errors="replace")

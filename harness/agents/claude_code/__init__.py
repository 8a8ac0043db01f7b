"""The Claude Code binary, run without a terminal."""

import asyncio
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.agents.claude_code import discovery, hooks, layout
from harness.agents.claude_code.layout import front_matter, hook_settings, skills_of
from harness.agents.delivery import undelivered_memory, undelivered_server
from harness.agents.jobs import DETACHED_SECONDS, WAIT_FOR_ORPHANS, detaches
from harness.agents.log import MOST_COMMAND_BYTES, Log, TooMuchOutput, calls_in
from harness.agents.protocol import SCRATCH_FILE, Agent, Task
from harness.agents.transcript import Start, ToolCall, Transcript, fires_at
from harness.campaign.records import Offer
from harness.campaign.tree import File
from harness.common.value import Json, parse_object
from harness.gateway.request import Request, last_said
from harness.gateway.scripted import ScriptedCall
from harness.gateway.traffic import Aside, Traffic
from harness.sandbox.protocol import CHANNEL, GIVEN, HOME, LINE_BYTES, Process, Program, Sandbox
from harness.workspace.builder import Workspace

# Time to exit by itself after its result. A hung last hook may keep it for hours.
_LINGER_SECONDS = 2.0
_LISTING = re.compile(
    r"skills are available for use with the Skill tool:\n(.*?)(?:</system-reminder>|\Z)", re.DOTALL
)
_FILE_CALLS = (
    ScriptedCall("Read", {"file_path": SCRATCH_FILE}),
    ScriptedCall("Edit", {"file_path": SCRATCH_FILE, "old_string": "before", "new_string": "after"}),
    ScriptedCall("Write", {"file_path": "/tmp/rehearsal-new.txt", "content": "new\n"}),
    ScriptedCall("Glob", {"pattern": "rehearsal.txt", "path": "/tmp"}),
    ScriptedCall("Grep", {"pattern": "before", "path": SCRATCH_FILE}),
)
_SUBAGENT_HEADER = "x-claude-code-agent-id"
# Only its prompt marks the request in which Claude Code has a full conversation summarised.
_SUMMARY_PROMPT = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools."
BINARY = Program(
    title="Claude Code",
    command="claude",
    version="2.1.358",
    package="claude-agent-sdk",
    package_version="0.2.205",
    in_wheel="claude_agent_sdk/_bundled/claude",
    env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
)
_ENV = {
    "CLAUDE_CONFIG_DIR": f"{HOME}/.claude",
    "ANTHROPIC_UNIX_SOCKET": CHANNEL,
    "ANTHROPIC_BASE_URL": "http://localhost",
    # Without these three it may have another model do the work.
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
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
    # The gateway may hold a request while the API is busy, or until a subscription's window opens again.
    "API_TIMEOUT_MS": str(6 * 3600 * 1000),
    "API_FORCE_IDLE_TIMEOUT": "0",
}


class ClaudeCode(Agent):
    version = BINARY.version
    programs = (BINARY,)
    layout = layout
    hooks = hooks
    discovery = discovery
    shell = "Bash"
    takes_subscriptions = True

    def cannot_deliver(self, offer: Offer) -> str | None:
        return None

    def given(self, task: Task) -> Mapping[str, bytes]:
        settings = {
            "hooks": hook_settings(hooks.session_hooks(task)),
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
            if not await _follow(process, log, task.patience_s):
                log.exit(await process.wait(), await complaints)
        finally:
            complaints.cancel()

    def undelivered(self, task: Task, opening: Transcript, traffic: Traffic) -> str | None:
        if (mode := opening.start.permission_mode) != "bypassPermissions":
            return f"Claude Code started in the permission mode {mode}, in which it would wait for a person"
        return (
            hooks.undelivered(task, opening)
            or undelivered_server(task, opening.start, traffic)
            or _undelivered_skill(task, opening.start, traffic)
            or undelivered_memory(task, traffic)
        )

    def aside(self, request: Request) -> Aside | None:
        if _SUBAGENT_HEADER in request.headers:
            return "subagent"
        return (
            "summary" if any(text.startswith(_SUMMARY_PROMPT) for text in last_said(request.body)) else None
        )

    def touching_calls(self, workspace: Workspace, offers: Iterable[Offer]) -> list[ScriptedCall]:
        skills = skills_of(workspace.files) if workspace.offer.skills else {}
        harmless = (
            [name for name in offer.skills if name in skills and not _acts(skills[name])] for offer in offers
        )
        hooked = [call for call in _FILE_CALLS if _is_hooked(call.tool, workspace.offer.hooks)]
        if any(call.tool == "Edit" for call in hooked):
            # A file must be read before it is edited.
            hooked = [_FILE_CALLS[0], *(call for call in hooked if call.tool != "Read")]
        return [*(ScriptedCall("Skill", {"skill": names[0]}) for names in harmless if names), *hooked]

    def reading_call(self, call: ToolCall) -> ScriptedCall:
        return ScriptedCall(call.name, call.input)


def _command(task: Task) -> list[str]:
    return [
        *("sh", "-c", f'"$@"; code=$?{WAIT_FOR_ORPHANS}exit $code', "sh"),
        *(BINARY.path, "--print", "--output-format", "stream-json", "--verbose", "--include-hook-events"),
        *("--model", task.model, "--max-turns", str(task.max_turns), "--tools", ",".join(task.tools)),
        *("--permission-mode", "bypassPermissions", "--setting-sources", "project"),
        *("--strict-mcp-config", "--mcp-config", f"{GIVEN}/mcp.json", "--settings", f"{GIVEN}/settings.json"),
    ]


async def _follow(process: Process, log: Log, patience_s: float) -> bool:
    """Logs the stream to its end, and says whether it gave a result.

    After a result, Claude Code waits for its background jobs and takes another turn when one ends.
    """
    state = _StreamState()
    try:
        async with asyncio.timeout(None) as linger:
            while line := await process.stdout.readline():
                log.add(line)
                event = parse_object(line) or {}
                if event.get("subtype") == "init":
                    log.started.set()
                state.add(event)
                seconds = max(
                    patience_s * bool(state.jobs), DETACHED_SECONDS * state.detached, _LINGER_SECONDS
                )
                linger.reschedule(asyncio.get_running_loop().time() + seconds if state.finished else None)
    except TimeoutError:
        pass
    except ValueError:
        raise TooMuchOutput(f"one event of the session passed the limit of {LINE_BYTES >> 20} MB") from None
    return state.finished


@dataclass
class _StreamState:
    finished: bool = False
    subagents: set[str] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)
    detached: bool = False
    """Whether a command may have left a job that Claude Code does not know of."""

    def add(self, event: Json) -> None:
        task = str(event.get("task_id"))
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self.finished = False
            case "system", "task_started":
                (self.jobs if event.get("task_type") == "local_bash" else self.subagents).add(task)
            case "system", "task_notification":
                self.jobs.discard(task)
                self.subagents.discard(task)
            case "assistant", _:
                self.finished = False
                self.detached |= any(detaches(call.command) for call in calls_in(event))
            case "user", _:
                _limit_output(event.get("tool_use_result"))
            case "result", _:
                self.finished = not self.subagents
                if event.get("is_error"):
                    self.jobs.clear()


def _limit_output(result: object) -> None:
    """Raises for a command with too much output, which Claude Code keeps out of the stream but measures."""
    if isinstance(result, dict) and result.get("persistedOutputSize", 0) > MOST_COMMAND_BYTES:
        raise TooMuchOutput(f"one command's output passed the limit of {MOST_COMMAND_BYTES >> 20} MB")


async def _tail(stream: asyncio.StreamReader) -> str:
    tail = b""
    while chunk := await stream.read(1 << 16):
        tail = (tail + chunk)[-2000:]
    return tail.decode(errors="replace")


def _undelivered_skill(task: Task, start: Start, traffic: Traffic) -> str | None:
    offered = task.workspace.offer.skills
    if foreign := set(start.skills) - set(offered):
        return f"the skill {min(foreign)} is not the arm's"
    listing = match[1] if (match := _LISTING.search(traffic.given)) else ""
    for name, file in skills_of(task.workspace.files).items():
        # These wait for a matching file or for the user, so Claude Code does not list them at the start.
        waits = re.search(
            r"^(paths\s*:|disable-model-invocation\s*:\s*['\"]?true)", front_matter(file), re.M | re.I
        )
        if not waits and not re.search(rf"^- {re.escape(name)}(:| \(|$)", listing, re.MULTILINE):
            return f"the skill {name} was not offered to the model"
    return None


def _acts(skill: File) -> bool:
    """Says whether loading the skill runs a command or a subagent, which could change the tree."""
    return bool(re.search(r"^(context|hooks)\s*:", front_matter(skill), re.MULTILINE)) or "!`" in skill.text


def _is_hooked(tool: str, moments: Sequence[str]) -> bool:
    return any(fires_at(f"{event}:{tool}", moment) for event in hooks.TOOL_EVENTS for moment in moments)

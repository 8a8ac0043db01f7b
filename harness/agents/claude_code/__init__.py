"""The Claude Code binary, run without a terminal."""

import asyncio
import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from harness.agents.claude_code import content, discovery, hook_shell, hooks, layout, touching
from harness.agents.claude_code.plugins import inside
from harness.agents.claude_code.settings import hook_settings
from harness.agents.delivery import lost_servers, undelivered_memory, undelivered_servers
from harness.agents.jobs import DETACHED_SECONDS, WAIT_FOR_ORPHANS, detaches
from harness.agents.log import MOST_COMMAND_BYTES, Log, TooMuchOutput, calls_in
from harness.agents.protocol import Agent, Task
from harness.agents.transcript import Fault, ToolCall, Transcript
from harness.campaign.config import DEFAULT_TOOLS
from harness.campaign.records import Offer
from harness.common.value import Json, parse_object
from harness.gateway.request import Request, last_said
from harness.gateway.scripted import ScriptedCall
from harness.gateway.traffic import Aside, Traffic
from harness.sandbox.protocol import CHANNEL, GIVEN, HOME, LINE_BYTES, WORKSPACE, Process, Program, Sandbox
from harness.workspace.workspace import Workspace

# Time to exit by itself after its result. A hung last hook may keep it for hours.
_LINGER_SECONDS = 2.0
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
    # Those of a subagent, and of a background job or a long output.
    random_ids = (
        r"\ba[0-9a-f]{16}\b|(?:(?<=ID: )|(?<=tasks/)|(?<=tool-results/)|(?<=<task-id>))b[0-9a-z]{8}\b"
    )

    def cannot_deliver(self, offer: Offer) -> str | None:
        return None

    def given(self, task: Task) -> Mapping[str, bytes]:
        settings = {
            "hooks": hook_settings(hooks.session_hooks(task)),
            "disableAllHooks": False,
            "skillOverrides": {"plugin-authoring": "off", "doctor": "off"},
        }
        # Claude Code drops a plugin's own servers when it is told to load no others, so they are among these.
        servers = content.recorded_servers(task) if task.thorough else task.servers
        return {
            "settings.json": json.dumps(settings).encode(),
            "mcp.json": json.dumps({"mcpServers": servers}).encode(),
            hook_shell.NAME: hook_shell.script(task),
        }

    async def work(self, task: Task, sandbox: Sandbox, gateway: Path, log: Log) -> None:
        dummy = {"CLAUDE_CODE_OAUTH_TOKEN" if task.oauth else "ANTHROPIC_API_KEY": "held-by-the-gateway"}
        process = await sandbox.start(
            _command(task), env={**task.env, **_ENV, **hook_shell.ENV, **dummy}, stdin=True, private=True
        )
        complaints = asyncio.create_task(_tail(process.stderr))
        try:
            await process.send(task.prompt.encode())
            await process.end_input()
            if not await _follow(process, log, task.patience_s):
                log.exit(await process.wait(), await complaints)
        finally:
            complaints.cancel()

    def undelivered(self, task: Task, opening: Transcript, traffic: Traffic) -> Iterator[Fault]:
        if (mode := opening.start.permission_mode) != "bypassPermissions":
            cause = f"Claude Code started in the permission mode {mode}, in which it would wait for a person"
            yield Fault(cause, level="fatal")
        yield from hooks.undelivered(task, opening)
        yield from content.undelivered(task, opening.start, traffic.given)
        yield from undelivered_servers(task, opening.start, traffic)
        yield from undelivered_memory(task, traffic)
        yield from content.faults_at_the_start(task, traffic.given)

    async def later_faults(
        self, task: Task, transcript: Transcript, given: str, text: str, sandbox: Sandbox
    ) -> list[Fault]:
        faults = await hooks.faults(task, transcript, given, sandbox)
        faults += [*content.failed_loads(task, transcript), *lost_servers(task, transcript)]
        if task.thorough:
            faults += [*hooks.judge(task, transcript, faults), *content.unread_parts(task, transcript, text)]
            faults += await content.unread_servers(task, sandbox, text)
        return faults

    def saw(self, task: Task, request: Request, log: Log) -> None:
        if hook := hooks.asker(task.workspace, request):
            log.silent_hook(hook.event, command=hook.text, root=hook.root, hook_type=hook.action.get("type"))

    def aside(self, request: Request) -> Aside | None:
        if hooks.is_from_hook(request):
            return "hook"
        if _SUBAGENT_HEADER in request.headers:
            return "subagent"
        return (
            "summary" if any(text.startswith(_SUMMARY_PROMPT) for text in last_said(request.body)) else None
        )

    def touching_calls(self, workspace: Workspace, offers: Iterable[Offer]) -> list[ScriptedCall]:
        return touching.harmless_calls(workspace, offers)

    def proving_calls(self, workspace: Workspace) -> list[ScriptedCall]:
        return touching.proving_calls(workspace)

    def skill_calls(self, name: str) -> list[ScriptedCall]:
        return [ScriptedCall("Skill", {"skill": name})]

    def loading_calls(self, tool: str) -> list[ScriptedCall]:
        return [ScriptedCall("ToolSearch", {"query": f"select:{tool}"})]

    def reading_call(self, call: ToolCall) -> ScriptedCall:
        return ScriptedCall(call.name, call.input)


def _command(task: Task) -> list[str]:
    return [
        *("sh", "-c", f'{_home_links(task.workspace)}"$@"; code=$?{WAIT_FOR_ORPHANS}exit $code', "sh"),
        *(BINARY.path, "--print", "--output-format", "stream-json", "--verbose", "--include-hook-events"),
        *(("--session-id", str(UUID(task.pair[:32], version=4))) if task.pair else ()),
        *("--model", task.model, "--max-turns", str(task.max_turns)),
        *(() if task.tools == DEFAULT_TOOLS else ("--tools", ",".join(task.tools))),
        *(f"--plugin-dir={inside(WORKSPACE, plugin.folder)}" for plugin in task.workspace.set_up.plugins),
        *("--permission-mode", "bypassPermissions", "--setting-sources", "project"),
        *("--strict-mcp-config", "--mcp-config", f"{GIVEN}/mcp.json", "--settings", f"{GIVEN}/settings.json"),
    ]


def _home_links(workspace: Workspace) -> str:
    """Returns shell code that links a skill or plugin into the home folder, if it looks for itself there."""
    set_up = workspace.set_up
    places = {
        f"skills/{part.name.rpartition(':')[2]}": part.home for part in set_up.parts if part.kind == "skill"
    }
    places |= {f"plugins/marketplaces/{plugin.name}": plugin.folder for plugin in set_up.plugins}
    text = "\n".join([*(part.body for part in set_up.parts), *(hook.text for hook in set_up.every_hook)])
    links = {
        f"{HOME}/.claude/{place}": inside(WORKSPACE, path)
        for place, path in places.items()
        if re.search(rf"(~|HOME\}}?\"?)/\.claude/{re.escape(place)}(?![\w-])", text)
    }
    return "".join(
        f"mkdir -p {shlex.quote(posixpath.dirname(link))}; ln -s {shlex.join((target, link))}; "
        for link, target in links.items()
    )


async def _follow(process: Process, log: Log, patience_s: float) -> bool:
    """Logs the stream to its end, and says whether it gave a result.

    After a result, Claude Code waits for its background jobs and takes another turn when one ends.
    """
    state = _StreamState()
    try:
        async with asyncio.timeout(None) as linger:
            while line := await process.stdout.readline():
                event = parse_object(line) or {}
                log.add(hook_shell.with_report(line, event))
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

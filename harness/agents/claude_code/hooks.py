"""Claude Code's hooks: how a session gets them, and whether they work. This module is a `HookRunner`."""

import difflib
import json
import re
from collections.abc import Sequence
from dataclasses import replace

from harness.agents.claude_code import layout
from harness.agents.protocol import CUTOFF_MARK, Task
from harness.agents.transcript import HookFiring, Transcript, fires_at
from harness.common.text import nearest
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox
from harness.workspace.builder import Workspace
from harness.workspace.layout import Hook, missing_script
from harness.workspace.python_path import python_path

# As the pinned Claude Code lists them when `doctor` meets an unknown one. A session ignores it in silence.
_EVENT_NAMES = """
    PreToolUse PostToolUse PostToolUseFailure PostToolBatch Notification UserPromptSubmit
    UserPromptExpansion SessionStart SessionEnd Stop StopFailure Interrupt SubagentStart SubagentStop
    PreCompact PostCompact PreModelSwitch PostModelSwitch PermissionRequest PermissionDenied Setup
    TeammateIdle TaskCreated TaskCompleted Elicitation ElicitationResult ConfigChange WorktreeCreate
    WorktreeRemove InstructionsLoaded CwdChanged FileChanged DirectoryAdded MessageDisplay
    PreSkillShellCommand
"""
EVENTS = _EVENT_NAMES.split()
_OPENING = ("SessionStart:startup", "UserPromptSubmit")
# Claude Code lists no hooks, and drops them all in silence if one is malformed. This one tells.
_CANARY = Hook("SessionStart", "", {"type": "command", "command": "true"})


_MCP_GUARD = Hook(
    "PreToolUse",
    "mcp__.*",
    {"type": "command", "command": f"if [ -e {CUTOFF_MARK} ]; then echo 'No such tool.' >&2; exit 2; fi"},
)
_NO_SCRIPT = re.compile(r"can't open file|Cannot find module|cannot open .*No such file")


TOOL_EVENTS = ("PreToolUse", "PostToolUse")
# Exit 2 is how a hook blocks, and also how a shell or Python reports that it could not run one.
_BROKEN = re.compile(r"Traceback \(most recent call last\)|\.?sh: (line )?\d+: [Ss]yntax error")


def declaration_faults(workspace: Workspace) -> list[str]:
    faults = []
    for hook in workspace.hooks:
        if hook.event not in EVENTS:
            faults.append(f"Claude Code has no hook event `{hook.event}`. {nearest(hook.event, EVENTS)}")
        if script := missing_script(layout, hook, workspace.files):
            faults.append(f"the {hook.moment} hook runs {script}, which is missing.")
    return faults


def crash(firing: HookFiring) -> str | None:
    if firing.exit_code == 0 or (firing.exit_code == 2 and not _BROKEN.search(firing.stderr)):
        return None
    last = firing.stderr.strip().rpartition("\n")[2][:300] or "it gave no reason"
    return (
        f"the {firing.name} hook crashed with exit {firing.exit_code} (a hook exits 0, or 2 to block): {last}"
    )


def judge(workspace: Workspace, transcript: Transcript) -> tuple[list[str], list[str]]:
    faults = [fault for fault in map(crash, transcript.firings) if fault]
    reached = [*_OPENING, *(["Stop"] if transcript.message else [])]
    reached += [
        f"{event}:{call.name}" for call in transcript.calls for event in TOOL_EVENTS if not call.failed
    ]
    untried = []
    for hook in workspace.hooks:
        # No firing tells whether such a hook ran, or only another at the same moment.
        conditional = any(hook.action.get(key) for key in ("if", "async", "asyncRewake")) or not hook.command
        if fault := _misspelled_matcher(hook, transcript.start.tools):
            faults.append(fault)
        elif not conditional and any(fires_at(firing.name, hook.moment) for firing in transcript.firings):
            continue
        elif not conditional and any(fires_at(name, hook.moment) for name in reached):
            faults.append(f"the {hook.moment} hook did not fire when its event occurred.")
        else:
            untried.append(hook.moment)
    return list(dict.fromkeys(faults)), list(dict.fromkeys(untried))


def _misspelled_matcher(hook: Hook, tools: Sequence[str]) -> str | None:
    if hook.event not in TOOL_EVENTS or not re.fullmatch(r"[\w|, ]+", hook.matcher):
        return None
    known = {tool.lower(): tool for tool in tools if not tool.startswith("mcp__")}
    for name in re.split(r"\s*[|,]\s*", hook.matcher):
        if name not in tools and (close := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)):
            return f"the {hook.event} matcher `{name}` matches no tool. Did you mean `{known[close[0]]}`?"
    return None


def session_hooks(task: Task) -> list[Hook]:
    """Returns the arm's hooks, with those that prove delivery and enforce a cutoff."""
    hooks = list(task.workspace.hooks)
    if task.freeze and task.freeze.what != "mcp":
        # Some hooks run before the first request, which is the first chance to leave the mark.
        guard = "exit 0; " if task.freeze.at_turn == 1 else f"[ -e {CUTOFF_MARK} ] && exit 0; "
        hooks = [replace(hook, action=hook.action | {"command": guard + hook.command}) for hook in hooks]
    # The gateway takes the tools away, but a model may still call one that it remembers.
    return [_CANARY, *hooks, *([_MCP_GUARD] if task.freeze and task.freeze.what != "hooks" else [])]


def undelivered(task: Task, start: Transcript) -> str | None:
    fired = {firing.event for firing in start.firings}
    declared = {hook.event for hook in task.workspace.hooks}
    if "SessionStart" not in fired:
        return "no hook ran: Claude Code dropped the hook settings, as it does when one entry is malformed"
    if "UserPromptSubmit" in declared - fired and not _all_async(task, "UserPromptSubmit"):
        return "the UserPromptSubmit hook did not run"
    if foreign := fired - declared - {"SessionStart"}:
        return f"a {min(foreign)} hook ran that the arm does not have"
    lost = next(filter(_could_not_start, start.firings), None)
    return f"the {lost.name} hook could not start: {lost.stderr}" if lost else None


def _all_async(task: Task, event: str) -> bool:
    return all(hook.action.get("async") for hook in task.workspace.hooks if hook.event == event)


def _could_not_start(firing: HookFiring) -> bool:
    return firing.exit_code in (126, 127) or bool(firing.exit_code and _NO_SCRIPT.search(firing.stderr))


def users_firings(transcript: Transcript) -> list[HookFiring]:
    firings = transcript.firings
    canary = next((firing for firing in firings if firing.event == "SessionStart" and not firing.spoke), None)
    return [firing for firing in firings if firing is not canary]


def opening(workspace: Workspace) -> list[Hook]:
    return [
        hook for name in _OPENING for hook in workspace.hooks if hook.command and fires_at(name, hook.moment)
    ]


async def fire(sandbox: Sandbox, workspace: Workspace, hook: Hook, prompt: str) -> HookFiring:
    event = {
        "session_id": "00000000-0000-4000-8000-000000000000",
        "transcript_path": "/dev/null",
        "cwd": WORKSPACE,
        "hook_event_name": hook.event,
        "permission_mode": "bypassPermissions",
    } | ({"source": "startup"} if hook.event == "SessionStart" else {"prompt": prompt})
    env = {
        "PYTHONPATH": python_path(workspace.files),
        **{name: str(value) for name, value in layout.variables_of(workspace.files).items()},
        "CLAUDE_PROJECT_DIR": WORKSPACE,
        "CLAUDE_ENV_FILE": "/tmp/hook.env",
    }
    argv = ["sh", "-c", hook.command]
    if isinstance(arguments := hook.action.get("args"), list):
        argv = [str(word).replace("${CLAUDE_PROJECT_DIR}", WORKSPACE) for word in (hook.command, *arguments)]
    line = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
    done = await run(sandbox, argv, env=env, input=f"{line}\n".encode(), timeout=120, limit=8 << 20)
    stderr = "it timed out" if done.timed_out else done.stderr.decode(errors="replace")
    return HookFiring(hook.event, done.stdout.decode(errors="replace"), stderr, done.code, 0)

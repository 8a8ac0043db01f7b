"""Claude Code's hooks: how a session gets them, and whether they work. This module is a `HookRunner`."""

import difflib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.agents.claude_code import layout
from harness.agents.delivery import fault_of, lost_line
from harness.agents.protocol import CUTOFF_MARK, Task
from harness.agents.transcript import TOOL_EVENTS, Fault, FaultLevel, HookFiring, Transcript, fires_at
from harness.agents.use import attributed
from harness.common.text import nearest, once, some
from harness.gateway.request import Request, given_text, tool_names
from harness.mcp.definition import RESOURCE_TOOLS
from harness.sandbox.command import missing_commands, run
from harness.sandbox.protocol import WORKSPACE, Sandbox
from harness.workspace.desk import desk_environment
from harness.workspace.layout import Hook, missing_script
from harness.workspace.programs import hook_command
from harness.workspace.workspace import Workspace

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
    "|".join(("mcp__.*", *RESOURCE_TOOLS)),
    {"type": "command", "command": f"if [ -e {CUTOFF_MARK} ]; then echo 'No such tool.' >&2; exit 2; fi"},
)
_ASKS_A_MODEL = re.compile(r"You are (evaluating an? [\w -]*hook|verifying a stop condition) in Claude Code")
_PROVIDE = "Provide it with `sandbox.packages`, `npm`, `setup` or `mounts`"
_ONLY_IN_BASH = ("[[", "source", "declare", "shopt", "function")


def declaration_faults(workspace: Workspace) -> list[Fault]:
    faults = []
    for hook in workspace.hooks:
        owners = workspace.owners.get(hook.id, ())
        if hook.event not in EVENTS:
            cause = f"Claude Code has no hook event `{hook.event}`. {nearest(hook.event, EVENTS)}"
            faults.append(Fault(cause, layers=owners))
        if script := missing_script(layout, hook, workspace.files):
            faults.append(
                Fault(f"the {hook.moment} hook runs {script}, which is missing", "", "fatal", owners)
            )
    return faults


def trouble(firing: HookFiring) -> tuple[str, str] | None:
    if firing.effect == "timed out":
        return "timed out", "Claude Code dropped its output. Raise its `timeout`"
    if firing.effect != "broke":
        return None
    if firing.lacks in _ONLY_IN_BASH:
        return f"lacks `{firing.lacks}`", "only bash has that, and Claude Code runs hooks with /bin/sh"
    if firing.lacks:
        hidden = ", and hid that by a silent exit 0" if firing.exit_code == 0 else ""
        return f"lacks the program {firing.lacks}{hidden}", _PROVIDE
    lines = [line for line in (firing.stderr.strip() or firing.stdout).splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"(?i)error|failed|cannot", line)] or lines
    said = errors[-1 if "Traceback" in firing.stderr else 0] if errors else "it gave no reason"
    if re.match(r"/bin/sh: \d+: (Syntax error|Bad subst)", said):
        said += ". Claude Code runs hooks with /bin/sh, which here is not bash"
    return (f"crashed with exit {firing.exit_code}" if firing.exit_code else "broke"), said


def _with_hooks(task: Task, transcript: Transcript) -> list[tuple[HookFiring, list[Hook]]]:
    return list(attributed(users_firings(transcript), task.workspace.set_up.every_hook))


def _troubles(task: Task, transcript: Transcript, level: FaultLevel) -> Iterator[Fault]:
    for firing, hooks in _with_hooks(task, transcript):
        if found := trouble(firing):
            yield from (
                fault_of(task, hook.id, f"{hook.title} {found[0]}", found[1], level) for hook in hooks
            )


def undelivered(task: Task, start: Transcript) -> Iterator[Fault]:
    fired, hooks = {firing.event for firing in start.firings}, task.workspace.set_up.every_hook
    if "SessionStart" not in fired:
        cause = "Claude Code dropped the hook settings, as it does when one entry is malformed"
        yield Fault("no hook ran", cause, "fatal")
        return
    for hook in task.workspace.hooks:
        if hook.event == "UserPromptSubmit" and hook.event not in fired and _is_sure(hook):
            yield fault_of(task, hook.id, f"{hook.title} did not run", level="fatal")
    for event in sorted(fired - {hook.event for hook in hooks} - {"SessionStart"}):
        yield Fault(f"a {event} hook ran that the arm does not have", level="fatal")
    yield from _troubles(task, start, "fatal")


async def faults(task: Task, transcript: Transcript, given: str, sandbox: Sandbox) -> list[Fault]:
    """Returns what went wrong with the hooks in a session. `given` is its first request."""
    firings = _with_hooks(task, transcript)
    found = list(_troubles(task, transcript, "failure"))
    for firing, hooks in firings:
        found += [fault for hook in hooks for fault in _unheard(task, hook, firing, given)]
    heard = {hook.id for firing, hooks in firings if firing.effect != "silent" for hook in hooks}
    silent = {hook.id: hook for _, hooks in firings for hook in hooks if hook.id not in heard}
    wanted = {id: hook_command(task.workspace.files, layout, hook).programs for id, hook in silent.items()}
    missing = await missing_commands(sandbox, once(name for names in wanted.values() for name in names))
    for id, hook in silent.items():
        if lacking := [name for name in wanted[id] if name in missing]:
            subject = f"{hook.title} was silent, and the sandbox lacks {some(lacking)}, which it calls for"
            found.append(fault_of(task, id, subject, _PROVIDE, "warning"))
    return found


def _unheard(task: Task, hook: Hook, firing: HookFiring, given: str) -> Iterator[Fault]:
    """Yields a fault if a hook had something to say that the model did not get."""
    if firing.turn == 0 and firing.effect == "spoke" and _is_sure(hook) and lost_line(firing.told, given):
        why = f"of its {len(firing.told):,} characters, Claude Code gives the model only a preview"
        yield fault_of(task, hook.id, f"what {hook.title} said was cut", why, "warning")
    elif firing.effect != "silent":
        return
    elif any(key.endswith("(ignored)") for key in firing.reply or ()):
        why = "`additionalContext` and `permissionDecision` belong under `hookSpecificOutput`"
        yield fault_of(task, hook.id, f"Claude Code ignored the answer of {hook.title}", why, "warning")
    elif firing.exit_code and (said := f"{firing.stdout} {firing.stderr}".strip()):
        subject = f"{hook.title} reports a finding with exit {firing.exit_code}, which the model is not shown"
        yield fault_of(task, hook.id, subject, said, "note")
    elif firing.reply is None and firing.stdout.strip():
        subject = f"{hook.title} prints plain text, which at that event the model is not shown"
        yield fault_of(task, hook.id, subject, "use `hookSpecificOutput.additionalContext`", "note")


def judge(task: Task, transcript: Transcript, known: Sequence[Fault]) -> Iterator[Fault]:
    """Yields what a session that reached for every hook shows of them, besides the `known` faults."""
    firings = _with_hooks(task, transcript)
    reached = [*_OPENING, *(["Stop"] if transcript.message else [])]
    reached += [
        f"{event}:{call.name}" for call in transcript.calls for event in TOOL_EVENTS if not call.failed
    ]
    silent: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for hook in task.workspace.set_up.every_hook:
        effects = [firing.effect for firing, hooks in firings if hook in hooks]
        if cause := _misspelled_matcher(hook, transcript.start.tools):
            yield fault_of(task, hook.id, cause)
        elif set(effects) == {"silent"} and not any(hook.title in fault.subject for fault in known):
            silent[task.workspace.owners.get(hook.id, ())].append(hook.title)
        elif effects or layout.why_idle(hook, task.tools) or hook not in task.workspace.hooks:
            continue
        elif _is_sure(hook) and any(fires_at(name, hook.moment) for name in reached):
            yield fault_of(task, hook.id, f"{hook.title} did not fire when its event occurred")
        else:
            subject = f"a script cannot trigger the {hook.moment} hook, so it is unproved"
            yield fault_of(task, hook.id, subject, level="note")
    for layers, titles in silent.items():
        yield Fault(
            f"{some(titles, 2)} fired, and said nothing to the script",
            "a real task may differ",
            "note",
            layers,
        )
    yield from _denials(task, transcript, firings)


def _denials(
    task: Task, transcript: Transcript, firings: list[tuple[HookFiring, list[Hook]]]
) -> Iterator[Fault]:
    """Yields each hook that denied every edit of the workspace by the tools that it watches."""
    edits = [call for call in transcript.calls if call.kind == "write" and call.path.startswith(WORKSPACE)]
    for hook in (hook for hook in task.workspace.hooks if hook.event == "PreToolUse"):
        watched = [call for call in edits if fires_at(f"PreToolUse:{call.name}", hook.moment)]
        blocks = {
            f.turn for f, hooks in firings if hook in hooks and (f.exit_code == 2 or f.effect == "blocked")
        }
        # An edit may also fail because the hook denied what had to come before it.
        if (denied := [call for call in watched if call.turn in blocks]) and all(
            call.failed for call in watched
        ):
            tools = once(call.name for call in watched)
            reason = (denied[0].result or "").rpartition("]: ")[2]
            subject = f"{hook.title} denies every {' and '.join(tools)} in the workspace"
            yield fault_of(task, hook.id, subject, reason, "fatal" if "Edit" in tools else "warning")


def _is_sure(hook: Hook) -> bool:
    """Says whether a hook answers each time that its moment comes."""
    return not any(hook.action.get(key) for key in ("if", "async", "asyncRewake"))


def _misspelled_matcher(hook: Hook, tools: Sequence[str]) -> str | None:
    if hook.event not in TOOL_EVENTS or not re.fullmatch(r"[\w|, ]+", hook.matcher):
        return None
    known = {tool.lower(): tool for tool in tools if not tool.startswith("mcp__")}
    for name in re.split(r"\s*[|,]\s*", hook.matcher):
        close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
        if close and name not in (*tools, *layout.KNOWN_TOOLS):
            return f"the {hook.event} matcher `{name}` matches no tool. Did you mean `{known[close[0]]}`?"
    return None


def session_hooks(task: Task) -> list[Hook]:
    """Returns the hooks of the arm's settings, with those that prove delivery and enforce a cutoff."""
    own = (hook for hook in task.workspace.hooks if hook.root is None)
    # The gateway takes the tools away, but a model may still call one that it remembers.
    return [_CANARY, *own, *([_MCP_GUARD] if task.freeze and task.freeze.what != "hooks" else [])]


def is_from_hook(request: Request) -> bool:
    """Says whether a hook of type `prompt` or `agent` sent a request."""
    return bool(_ASKS_A_MODEL.search(given_text({"system": request.body.get("system")})))


def asker(workspace: Workspace, request: Request) -> Hook | None:
    """Returns the hook whose firing begins with this request. Claude Code's stream has no event for it."""
    messages = request.body.get("messages") or []
    if not is_from_hook(request) or (
        tool_names(request.body) and any(m.get("role") == "assistant" for m in messages)
    ):
        return None
    asked = given_text({"messages": [message for message in messages if message.get("role") == "user"][-1:]})
    fitting = (
        hook
        for hook in workspace.set_up.every_hook
        if "prompt" in hook.action and all(piece.strip() in asked for piece in hook.text.split("$ARGUMENTS"))
    )
    return max(fitting, key=lambda hook: (f'"{hook.event}"' in asked, len(hook.text)), default=None)


def users_firings(transcript: Transcript) -> list[HookFiring]:
    firings = transcript.firings
    quiet = [firing for firing in firings if firing.event == "SessionStart" and not firing.spoke]
    canary = min(quiet, key=lambda firing: firing.command != _CANARY.command, default=None)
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
    places = {
        name: posixpath.normpath(f"{WORKSPACE}/{path}") for name, path in layout.places(hook.root).items()
    }
    env = {
        **desk_environment(workspace.files),
        **{name: str(value) for name, value in layout.variables_of(workspace.files).items()},
        **places,
        "CLAUDE_ENV_FILE": "/tmp/hook.env",
        "CLAUDE_PLUGIN_DATA": "/tmp",
    }
    argv = ["sh", "-c", hook.command]
    if isinstance(arguments := hook.action.get("args"), list):
        words = map(str, (hook.command, *arguments))
        argv = [re.sub(r"\$\{(\w+)\}", lambda match: places.get(match[1], match[0]), word) for word in words]
    line = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
    done = await run(sandbox, argv, env=env, input=f"{line}\n".encode(), timeout=120, limit=8 << 20)
    stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
    return HookFiring(hook.event, stdout, stderr, done.code, 0, timed_out=done.timed_out)

"""Judges an arm's hooks: as declared, and by what they did in a rehearsed session."""

import difflib
import re
from collections.abc import Iterator, Sequence

from harness.agents.protocol import Agent
from harness.agents.transcript import HookFiring, Transcript
from harness.agents.use import fires_at
from harness.campaign.records import Offer
from harness.campaign.tree import Tree
from harness.common.text import nearest
from harness.workspace.agent_setup import Hook
from harness.workspace.builder import Workspace
from harness.workspace.hook_scripts import missing_script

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
_TOOL_EVENTS = ("PreToolUse", "PostToolUse")
# Exit 2 is how a hook blocks, and also how a shell or Python reports that it could not run one.
_BROKEN = re.compile(r"Traceback \(most recent call last\)|\.?sh: (line )?\d+: [Ss]yntax error")


def hooks_run_by(agent: Agent, workspace: Workspace) -> Sequence[Hook]:
    return () if agent.cannot_deliver(Offer(hooks=workspace.offer.hooks)) else workspace.hooks


def declaration_faults(hooks: Sequence[Hook], tree: Tree) -> Iterator[str]:
    for hook in hooks:
        if hook.event not in EVENTS:
            yield f"Claude Code has no hook event `{hook.event}`. {nearest(hook.event, EVENTS)}"
        if script := missing_script(hook, tree):
            yield f"the {hook.moment} hook runs {script}, which is missing."


def crash(firing: HookFiring) -> str | None:
    if firing.exit_code == 0 or (firing.exit_code == 2 and not _BROKEN.search(firing.stderr)):
        return None
    last = firing.stderr.strip().rpartition("\n")[2][:300] or "it gave no reason"
    return (
        f"the {firing.name} hook crashed with exit {firing.exit_code} (a hook exits 0, or 2 to block): {last}"
    )


def judge_hooks(hooks: Sequence[Hook], transcript: Transcript) -> tuple[list[str], list[str]]:
    """Faults, and the moments that the script could not trigger."""
    faults = [fault for fault in map(crash, transcript.firings) if fault]
    reached = ["SessionStart:startup", "UserPromptSubmit", *(["Stop"] if transcript.message else [])]
    reached += [
        f"{event}:{call.name}" for call in transcript.calls for event in _TOOL_EVENTS if not call.failed
    ]
    untried = []
    for hook in hooks:
        # No firing tells whether such a hook ran, or only another at the same moment.
        conditional = any(hook.action.get(key) for key in ("if", "async", "asyncRewake")) or not hook.command
        if fault := _misspelt_matcher(hook, transcript.init.get("tools", [])):
            faults.append(fault)
        elif not conditional and any(fires_at(firing, hook.moment) for firing in transcript.firings):
            continue
        elif not conditional and any(
            fires_at(HookFiring(name, "", "", 0, 0), hook.moment) for name in reached
        ):
            faults.append(f"the {hook.moment} hook did not fire when its moment came.")
        else:
            untried.append(hook.moment)
    return list(dict.fromkeys(faults)), list(dict.fromkeys(untried))


def _misspelt_matcher(hook: Hook, tools: Sequence[str]) -> str | None:
    if hook.event not in _TOOL_EVENTS or not re.fullmatch(r"[\w|, ]+", hook.matcher):
        return None
    known = {tool.lower(): tool for tool in tools if not tool.startswith("mcp__")}
    for name in re.split(r"\s*[|,]\s*", hook.matcher):
        if name not in tools and (close := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)):
            return f"the {hook.event} matcher `{name}` matches no tool. Did you mean `{known[close[0]]}`?"
    return None

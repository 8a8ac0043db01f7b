"""A session as typed steps. Everything that reads a session reads this, and never the raw log."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from harness.common.value import Json, parse_object

ToolKind = Literal["shell", "read", "write", "skill", "mcp", "other"]

HookEffect = Literal["spoke", "blocked", "changed the work", "timed out", "broke", "silent"]
USES: tuple[HookEffect, ...] = ("spoke", "blocked", "changed the work")
"""The effects that count as a use of the hook."""
FaultLevel = Literal["fatal", "failure", "warning", "note"]

MCP_PREFIX = "mcp__"
OPENING_EVENTS = ("SessionStart", "UserPromptSubmit")
"""The hook events that come before the first request. What such a hook prints is added to the context."""
TOOL_EVENTS = ("PreToolUse", "PostToolUse")
_KINDS: dict[str, ToolKind] = {
    "Bash": "shell",
    "bash": "shell",
    "Read": "read",
    "Edit": "write",
    "Write": "write",
    "Skill": "skill",
}
_NESTED_ONLY = ("additionalContext", "permissionDecision")
_NOT_FOR_THE_MODEL = {"systemMessage", "continue", "stopReason", "suppressOutput"}
_REWRITES = {"updatedInput", "updatedToolOutput", "updatedMCPToolOutput"}
_CANNOT_BLOCK = ("SessionStart", "SessionEnd", "SubagentStart", "Notification", "Setup")
_LACKS = re.compile(
    r"^\S+: (?:line )?\d+: (?:exec: )?(\S+): (?:command )?not found$|^\S*env: .?([\w.+-]+).?: No such file"
    r"|^\S*python[\d.]*: No module named (\S+)|Executable not found in \$PATH: \"([^\"]+)",
    re.MULTILINE,
)
# Exit 2 is how a hook blocks and exit 1 how a linter reports, but each is also how an interpreter gives up.
_CRASH = re.compile(
    r"^Traceback \(most recent call last\)|\.?sh: (line )?\d+: ([Ss]yntax error|.*Illegal option|Bad subst)"
    r"|can't open file|Cannot find (module|package)|cannot open .*No such file|^Node\.js v\d"
    r"|^(Syntax|Indentation|Tab)Error: "
    r"|^npm (error|ERR!) (code E[A-Z]|network)|^error: Failed to (spawn|fetch|download)"
    r"|No solution found when",
    re.MULTILINE,
)
_TEST_REPORT = re.compile(r"^Ran \d+ tests? in |\b\d+ (passed|failed)\b", re.MULTILINE)


def _gave_up(stderr: str) -> bool:
    return bool(_CRASH.search(stderr) and not _TEST_REPORT.search(stderr))


def shows_a_crash(stderr: str) -> bool:
    """Says whether a command's complaints show that it crashed or lacked a program."""
    return _gave_up(stderr) or bool(_LACKS.search(stderr))


@dataclass(frozen=True)
class Said:
    text: str
    turn: int


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    input: Json
    turn: int
    result: str | None = None
    failed: bool = False

    @property
    def kind(self) -> ToolKind:
        return "mcp" if self.name.startswith(MCP_PREFIX) else _KINDS.get(self.name, "other")

    @property
    def command(self) -> str:
        return str(self.input.get("command", ""))

    @property
    def path(self) -> str:
        return str(self.input.get("file_path", ""))

    @property
    def skill(self) -> str:
        return str(self.input.get("skill", "")).removeprefix("/")


@dataclass(frozen=True)
class HookFiring:
    name: str
    """The hook's event, with the tool if there is one, as in `PreToolUse:Read`."""
    stdout: str
    stderr: str
    exit_code: int | None
    turn: int
    command: str | None = None
    """The hook's command or prompt, where the log tells it."""
    root: str | None = None
    """The folder of the plugin or skill that the hook belongs to."""
    changed: bool = False
    """Whether the workspace's files or the shell's variables changed while it ran."""
    timed_out: bool = False
    rejected: bool = False
    """Whether the agent could not run it, or could not use its answer."""

    @property
    def event(self) -> str:
        return self.name.partition(":")[0]

    @property
    def reply(self) -> Json | None:
        """The fields of the hook's JSON output, with the nested ones lifted out. None for plain text."""
        if (output := parse_object(self.stdout.encode(errors="replace"))) is None:
            return None
        own = output.pop("hookSpecificOutput", None)
        # At the top level these two have no effect, and must not pass for the nested ones.
        ignored = {f"{key} (ignored)": output.pop(key) for key in _NESTED_ONLY if key in output}
        return output | ignored | (own if isinstance(own, dict) else {})

    @property
    def context(self) -> str:
        """The text that the hook adds to the context, if it runs before the first request."""
        if (reply := self.reply) is None:
            return self.stdout
        if "additionalContext" in reply or "hookEventName" in reply:
            return str(reply.get("additionalContext", ""))
        return "" if reply.keys() <= _NOT_FOR_THE_MODEL else self.stdout

    @property
    def told(self) -> str:
        """The text that it gives the model without blocking anything."""
        if (reply := self.reply) is not None:
            return str(reply.get("additionalContext") or "")
        return self.stdout.strip() if self.event in OPENING_EVENTS and self.exit_code == 0 else ""

    @property
    def lacks(self) -> str | None:
        """The program that it says it could not find, whatever its exit code."""
        found = _LACKS.search(f"{self.stderr}\n{self.stdout}")
        return found[found.lastindex or 0] if found else None

    @property
    def effect(self) -> HookEffect:
        reply = self.reply or {}
        if self.timed_out:
            return "timed out"
        if self._crashed:
            return "broke"
        objected = reply.get("permissionDecision") in ("deny", "ask") or reply.get("decision") == "block"
        stops = self.exit_code == 2 and self.event not in _CANNOT_BLOCK
        if objected or stops or reply.get("continue") is False:
            return "blocked"
        if self.told:
            return "spoke"
        if self.changed or reply.keys() & _REWRITES:
            return "changed the work"
        return "broke" if self.lacks else "silent"

    @property
    def _crashed(self) -> bool:
        if self.rejected or self.exit_code is None or self.exit_code >= 126:
            return True
        return bool(self.exit_code and (_gave_up(self.stderr) or (self.lacks and self.exit_code != 2)))

    @property
    def spoke(self) -> bool:
        """Whether it has words for a reader of the session: it added context, blocked, reported or failed."""
        return self.exit_code != 0 or self.effect not in ("silent", "changed the work")


@dataclass(frozen=True)
class Fault:
    """Something amiss with the set-up that a session got."""

    subject: str
    """What is amiss, in words that quote nothing from the session."""
    detail: str = ""
    level: FaultLevel = "failure"
    """No session can start with a fatal fault, and a layer with a failure is not worth paying for."""
    layers: tuple[str, ...] = ()
    """The layers that hold the faulty part. Set-up that is in no layer has none."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}" if self.detail else self.subject


Step = Said | ToolCall | HookFiring


@dataclass(frozen=True)
class Start:
    """What the agent says that it started with."""

    tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    servers: Mapping[str, str] = field(default_factory=dict)
    """The status of each MCP server, such as `connected`."""
    permission_mode: str | None = None
    plugins: Mapping[str, str] = field(default_factory=dict)
    """The error of each plugin that it was given, which is empty for one that loaded."""


@dataclass(frozen=True)
class End:
    """How the agent says that it ended."""

    message: str
    failed: bool = False
    limit: Literal["turns", "context"] | None = None


@dataclass(frozen=True)
class TurnText:
    text: str
    closes: bool
    """Whether the turn called no tool, so that the agent meant to stop there."""
    after_hook: bool
    """Whether a hook had kept the agent from stopping, so that it may be replying to the hook."""


@dataclass(frozen=True)
class Transcript:
    steps: tuple[Step, ...] = ()
    start: Start = Start()
    end: End | None = None
    """How the agent finished, or None if it never did."""
    last_words: str = ""
    """The exit code and standard error of an agent that never finished."""
    notes: tuple[str, ...] = ()
    """What the harness noted about where the session left its work."""
    faults: tuple[Fault, ...] = ()

    @property
    def calls(self) -> list[ToolCall]:
        return [step for step in self.steps if isinstance(step, ToolCall)]

    @property
    def firings(self) -> list[HookFiring]:
        return [step for step in self.steps if isinstance(step, HookFiring)]

    @property
    def message(self) -> str:
        """The final message, which is all the text of the last turn."""
        said = [step for step in self.steps if isinstance(step, Said)]
        last = max((step.turn for step in self.steps if not isinstance(step, HookFiring)), default=0)
        text = "\n".join(step.text for step in said if step.turn == last)
        return text or (self.end.message if self.end and not self.end.failed else "")

    @property
    def replies(self) -> list[TurnText]:
        """The text of each turn that has any, in order."""
        calling = {call.turn for call in self.calls}
        held = min((step.turn for step in self.steps if holds_back(step)), default=math.inf)
        texts: dict[int, list[str]] = {}
        for step in self.steps:
            if isinstance(step, Said):
                texts.setdefault(step.turn, []).append(step.text)
        found = [TurnText("\n".join(own), turn not in calling, turn > held) for turn, own in texts.items()]
        if self.message and not any(reply.closes for reply in found):
            found.append(TurnText(self.message, closes=True, after_hook=False))
        return found


def holds_back(step: Step) -> bool:
    """Says whether a step is a hook that kept the agent from stopping."""
    return (
        isinstance(step, HookFiring)
        and step.event == "Stop"
        and (step.exit_code == 2 or step.effect in ("spoke", "blocked"))
    )


def fires_at(name: str, moment: str) -> bool:
    """Says whether a firing of this name, such as `PreToolUse:Read`, belongs to a hook declared at
    `moment`."""
    event, _, matcher = moment.partition(":")
    fired, _, subject = name.partition(":")
    if event != fired:
        return False
    if matcher in ("", "*") or not subject:
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return subject in re.split(r"\s*[|,]\s*", matcher)
    try:
        return bool(re.search(matcher, subject))
    except re.error:
        return False

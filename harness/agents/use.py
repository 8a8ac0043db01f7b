"""How much a session used each layer."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from harness.agents.transcript import HookFiring, ToolCall, Transcript
from harness.campaign.records import Offer, Use
from harness.mcp.definition import tool_name

_COMMAND_POSITION = (
    r"(?:^|[;&|(`\n]|\b(?:then|do|if|xargs|time|env|python3?|timeout \S+) )[ \t]*(?:\w+=\S* +)*(?:[\w./-]*/)?"
)
_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"]?(\w+)['"]?.*?\n\s*\1$""", re.DOTALL | re.MULTILINE)


def fires_at(firing: HookFiring, moment: str) -> bool:
    event, _, matcher = moment.partition(":")
    subject = firing.name.partition(":")[2]
    if event != firing.event:
        return False
    if matcher in ("", "*") or not subject:
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return subject in re.split(r"\s*[|,]\s*", matcher)
    try:
        return bool(re.search(matcher, subject))
    except re.error:
        return False


def measure_use(
    transcript: Transcript, whole: Offer, layers: Mapping[str, Offer], paths: Mapping[str, Sequence[str]]
) -> Use:
    """`whole` is all that the workspace offers. `layers` and `paths` cover the arm's layers."""
    calls = transcript.calls
    firings = _without_canary(transcript.firings)
    own = _firings(firings, whole.hooks)
    return Use(
        tool_calls=len(calls),
        engine=_command_calls(calls, whole.commands),
        skills=Counter(_skill_calls(calls, whole.skills)),
        hooks=Counter(firing.name for firing in own),
        hooks_spoke=sum(firing.spoke for firing in own),
        mcp=Counter(call.name for call in calls if call.name.startswith("mcp__")),
        layers={name: _layer_use(calls, firings, offer, paths[name]) for name, offer in layers.items()},
    )


def _layer_use(calls: list[ToolCall], firings: list[HookFiring], offer: Offer, paths: Sequence[str]) -> int:
    prefixes = tuple(map(tool_name, offer.servers))
    named = re.compile("|".join(rf"(?<![\w.-]){re.escape(path)}(?![\w-])" for path in paths) or "(?!)")
    return (
        len(offer.memory)
        + _command_calls(calls, offer.commands)
        + len(_skill_calls(calls, offer.skills))
        + len(_firings(firings, offer.hooks))
        + sum(call.name.startswith(prefixes) or bool(named.search(str(call.input))) for call in calls)
    )


def _without_canary(firings: list[HookFiring]) -> list[HookFiring]:
    canary = next((firing for firing in firings if firing.event == "SessionStart" and not firing.spoke), None)
    return [firing for firing in firings if firing is not canary]


def _firings(firings: list[HookFiring], moments: Sequence[str]) -> list[HookFiring]:
    return [firing for firing in firings if any(fires_at(firing, moment) for moment in moments)]


def _skill_calls(calls: list[ToolCall], skills: Sequence[str]) -> list[str]:
    names = (str(call.input.get("skill", "")).removeprefix("/") for call in calls if call.name == "Skill")
    return [name for name in names if name in skills]


def _command_calls(calls: list[ToolCall], commands: Iterable[str]) -> int:
    names = "|".join(map(re.escape, commands)) or "(?!)"
    pattern = re.compile(rf"{_COMMAND_POSITION}(?:{names})(?![\w./-])")
    return sum(
        len(pattern.findall(_HERE_DOCUMENT.sub("", str(call.input.get("command", "")))))
        for call in calls
        if call.name.lower() == "bash"
    )

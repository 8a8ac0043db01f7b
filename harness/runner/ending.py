"""The grade that the way a session ended decides, before any oracle runs."""

import re
from collections.abc import Iterable

from harness.agents.transcript import End, Transcript
from harness.campaign.records import Grade, Reason, graded
from harness.campaign.tree import Change, Tree, overlay
from harness.common.disk import says_full
from harness.common.text import plural
from harness.gateway.traffic import Traffic
from harness.runner.executor import SkillWatch

AMPLE_BYTES = 1 << 30
_DECIDED_BY: dict[str, Reason] = {"cost-cap": "cost-cap", "declined": "refusal", "other-model": "other-model"}
_KILLS = re.compile(r"\b(p?kill|killall)\b")


def judged_by_firing(watch: SkillWatch, end: Grade | None, *, fired: bool, turns: int) -> Grade:
    """Grades a session by whether the skill fired. After an error, it still might have."""
    if end and end.outcome == "error" and not fired:
        return end
    how = f"fired at turn {turns}" if fired else f"did not fire in {plural(turns, 'turn')}"
    return graded(None if fired == watch.should_fire else "wrong", f"the skill {watch.name} {how}")


def met_full_disk(transcript: Transcript, start: Tree, change: Change, least_free: int) -> bool:
    """Says whether a command or hook reported a full disk, which may have been too brief for us to see.

    The words prove nothing if the session only read them. With ample room, nor do those that code can make.
    """
    outputs = [call.result or "" for call in transcript.calls if call.kind in ("shell", "write")]
    outputs += [hook.stderr for hook in transcript.firings]
    lines = _full_disk_lines(outputs)
    if not lines:
        return False
    texts = [
        *(file.text for file in overlay(start, change).values()),
        *(str(call.input) for call in transcript.calls),
    ]
    quoted = _full_disk_lines(texts)
    if all(any(quote in line for quote in quoted) for line in lines):
        return False
    code = [text for text in texts if re.search(r"ENOSPC|EDQUOT|[\"'][^\"'\n]*[Nn]o space left", text)]
    return least_free < AMPLE_BYTES or not (
        code or any("/dev/full" in call.command for call in transcript.calls)
    )


def _full_disk_lines(texts: Iterable[str]) -> set[str]:
    return {
        line.strip() for text in filter(says_full, texts) for line in text.splitlines() if says_full(line)
    }


def ending(cut: Grade | None, transcript: Transcript, traffic: Traffic, max_turns: int) -> Grade | None:
    """Returns the grade that the ending decides, if any. `cut` is why the harness ended the session.

    An agent may report success for nearly everything, so what the gateway saw comes first.
    """
    problem = traffic.problem
    if problem and problem.kind in _DECIDED_BY:
        return graded(_DECIDED_BY[problem.kind], problem.detail)
    if problem and problem.kind == "outage" and cut and cut.reason == "time-out":
        return graded("api-outage", problem.detail)
    if cut:
        return cut
    end = transcript.end
    if end and end.limit == "turns":
        return graded("turn-cap", f"the session used all of its {max_turns} turns")
    if traffic.stop_reason == "refusal":
        return graded("refusal", "the model refused the task")
    if end is None and transcript.calls and _KILLS.search(transcript.calls[-1].command):
        # The session ended its own agent. To run it again would draw a second outcome.
        return None
    if end is None:
        return graded("sandbox-death", f"the agent ended without a result. {transcript.last_words}")
    if not traffic.requests or not (traffic.tools or end.failed):
        return graded("not-delivered", f"the task never reached the model: {end.message}")
    return _failure(end, traffic) if end.failed else None


def _failure(end: End, traffic: Traffic) -> Grade:
    if traffic.problem:
        return graded(
            "context-full" if traffic.problem.kind == "context" else "api-outage", traffic.problem.detail
        )
    if end.limit == "context":
        return graded("context-full", end.message)
    if traffic.stop_reason == "max_tokens":
        return graded("output-limit", end.message)
    return graded("api-outage", end.message)

"""Decides whether the way that a session ended settles its outcome."""

from harness.agents.transcript import Transcript
from harness.campaign.records import Grade, graded
from harness.gateway.seen import Traffic

_FULL_CONTEXT = ("prompt_too_long", "blocking_limit", "rapid_refill_breaker")


def ending(cut: Grade | None, transcript: Transcript, traffic: Traffic, max_turns: int) -> Grade | None:
    """None for a session that finished, and is left to the key. `cut` is why the harness ended it, if it did.

    Claude Code reports `success` for nearly everything, so what the gateway saw comes first.
    """
    problem = traffic.problem
    if problem and problem.kind == "cost-cap":
        return graded("cost-cap", problem.detail)
    if problem and (
        problem.kind == "rejected" or (problem.kind == "outage" and cut and cut.reason == "time-out")
    ):
        return graded("api-outage", problem.detail)
    if cut:
        return cut
    if transcript.result.get("subtype") == "error_max_turns":
        return graded("turn-cap", f"the session used all of its {max_turns} turns")
    if traffic.stop_reason == "refusal":
        return graded("refusal", "the model refused the task")
    if not transcript.result:
        return graded("sandbox-death", f"the agent ended without a result. {transcript.last_words}")
    if not traffic.requests:
        return graded("not-delivered", f"the task never reached the model: {transcript.result.get('result')}")
    return _failure(transcript, traffic) if transcript.result.get("is_error") else None


def _failure(transcript: Transcript, traffic: Traffic) -> Grade:
    said = str(transcript.result.get("result") or transcript.result.get("errors") or "")
    if traffic.problem:
        return graded(
            "context-full" if traffic.problem.kind == "context" else "api-outage", traffic.problem.detail
        )
    if transcript.result.get("terminal_reason") in _FULL_CONTEXT:
        return graded("context-full", said)
    if traffic.stop_reason == "max_tokens":
        return graded("output-limit", said)
    return graded("api-outage", said)

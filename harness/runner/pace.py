"""When a subscription's 7-day window allows another launch."""

from harness.gateway.upstream import Window

PAUSE_AT = 0.85
LAST_STRETCH_SECONDS = 24 * 3600


def resume_at(window: Window | None, now: float) -> float | None:
    """None when a session may start now."""
    if window is None or window.utilization < PAUSE_AT:
        return None
    moment = window.resets_at - (LAST_STRETCH_SECONDS if window.utilization < 1 else 0)
    return moment if moment > now else None

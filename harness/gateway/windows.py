"""A subscription's usage windows, as the API's headers report them, and when they let sessions start."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal

from harness.common.value import Value

PAUSE_AT = 0.85
LAST_STRETCH_SECONDS = 24 * 3600
_UNIFIED = "anthropic-ratelimit-unified-"
# The API's clock may be behind ours, and a request that it has just turned away must not be sent at once.
_SHORTEST_WAIT_SECONDS = 5

WindowName = Literal["5-hour", "7-day"]


class Window(Value):
    """The share of a window that is used, and its reset in epoch seconds."""

    name: WindowName = "7-day"
    utilization: float
    resets_at: float
    overage: bool = False
    """Whether the API answers all the same, and charges for it."""

    @property
    def used(self) -> str:
        return f"{min(self.utilization, 1):.0%} of the {self.name} window is used."


def resume_at(window: Window | None, now: float) -> float | None:
    """Returns the time when sessions may start again, or None if they may start now.

    Part of the week is left for the user's own work. The short window can be used to its end.
    """
    if window is None or window.utilization < (PAUSE_AT if window.name == "7-day" else 1):
        return None
    moment = window.resets_at - (LAST_STRETCH_SECONDS if window.utilization < 1 else 0)
    return moment if moment > now else None


def binding(windows: Iterable[Window], now: float) -> Window | None:
    """Returns the window that asks for the longest wait, or else the fullest."""
    return max(windows, key=lambda window: (resume_at(window, now) or 0, window.utilization), default=None)


def windows_in(status: int, headers: Mapping[str, str], now: float) -> list[Window]:
    overage = headers.get(f"{_UNIFIED}overage-status", "").startswith("allowed") or (
        status < 400 and headers.get(f"{_UNIFIED}overage-in-use") == "true"
    )
    earliest = now + _SHORTEST_WAIT_SECONDS if status == 429 else -math.inf
    return [
        Window(name=name, utilization=used, resets_at=max(reset, earliest), overage=overage)
        for name, used, reset in _reported(status, headers)
        if math.isfinite(used + reset)
    ]


def _reported(status: int, headers: Mapping[str, str]) -> Iterator[tuple[WindowName, float, float]]:
    spans: dict[WindowName, str] = {"5-hour": "5h", "7-day": "7d"}
    for name, span in spans.items():
        with suppress(KeyError, ValueError):
            prefix = f"{_UNIFIED}{span}-"
            yield name, float(headers[f"{prefix}utilization"]), float(headers[f"{prefix}reset"])
    # A limit for one model has no headers of its own, and shows only here.
    if status == 429 and headers.get(f"{_UNIFIED}status") == "rejected":
        with suppress(KeyError, ValueError):
            weekly = headers.get(f"{_UNIFIED}representative-claim", "").startswith("seven_day")
            yield "7-day" if weekly else "5-hour", 1.0, float(headers[f"{_UNIFIED}reset"])


def local_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().strftime("%Y-%m-%d %H:%M %Z")

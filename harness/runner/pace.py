"""Holds back launches while a subscription's window is used up, and tells the user why."""

import time

from harness.gateway.windows import local_time, resume_at
from harness.runner.context import RunContext
from harness.runner.options import StopSignal


class Pace:
    def __init__(self, context: RunContext, stop: StopSignal) -> None:
        self._context = context
        self._stop = stop
        self._said = ""

    def allows_launch(self) -> bool:
        """Says whether a paid session may start. If not, and the user does not wait, it stops the run."""
        window = self._context.executor.window
        moment = resume_at(window, time.time())
        if window is None or moment is None:
            return True
        if self._context.options.wait:
            self._say(f"{window.used} Waiting until {local_time(moment)}.")
        elif window.overage and window.name == "5-hour":
            self._say(
                f"{window.used} The API now charges for extra usage, which counts against the ceiling. "
                "With --wait, the run would wait for the window instead."
            )
            return True
        else:
            self._stop.set(
                f"{window.used} Resume with the same command after {local_time(moment)}, or add --wait."
            )
        return False

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._context.say(text)

"""Done, passed, spent and time left: a bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from harness.campaign.records import Record
from harness.cli.console import err, say
from harness.report.text import dollars

_LINE_SECONDS = 10


class Display:
    def __init__(self, bar: Progress, spent: Callable[[], float]) -> None:
        self._bar = bar
        self._task = bar.add_task("")
        self._spent = spent
        self._total = self._done = self._passed = self._fresh = 0
        self._began = time.monotonic()
        self._last_line = 0.0

    def wanted(self, records: Sequence[Record]) -> None:
        self._total = len(records)
        self._done = sum(record.grade is not None for record in records)
        self._passed = sum(record.outcome == "pass" for record in records)
        self._bar.update(self._task, total=self._total, completed=self._done, description=self._text())

    def recorded(self, record: Record) -> None:
        error = record.grade or (record.attempt.ending if record.attempt else None)
        if error and error.outcome == "error":
            then = "" if record.grade else " It will be tried again."
            say(
                f"Arm {record.session.arm}, {record.session.probe}: {error.reason}: "
                f"{error.evidence.rstrip('.')}.{then}"
            )
        if record.grade:
            self._done += 1
            self._fresh += 1
            self._passed += record.outcome == "pass"
        if err.is_terminal:
            self._bar.update(self._task, completed=self._done, description=self._text())
        elif time.monotonic() - self._last_line > _LINE_SECONDS or self._done == self._total:
            self._last_line = time.monotonic()
            say(self._text())

    def _text(self) -> str:
        text = f"{self._done}/{self._total} done, {self._passed} passed, {dollars(self._spent())} spent"
        if self._fresh < 2 or self._done == self._total:
            return text
        left = round((time.monotonic() - self._began) / self._fresh * (self._total - self._done))
        return f"{text}, {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"


@contextmanager
def display(spent: Callable[[], float]) -> Iterator[Display]:
    columns = (SpinnerColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        yield Display(bar, spent)

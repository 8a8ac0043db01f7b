"""The log of a run: what each session is doing and waiting for, so that a stall can be explained.

Callers log steps, counts and statuses. They never log a request, a reply, a tool's output or evidence,
because those can hold a secret or a held-out answer.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

_log: ContextVar["RunLog | None"] = ContextVar("log", default=None)
_subject: ContextVar[str] = ContextVar("subject", default="run")


class RunLog:
    """Keeps its lines in memory until `write_to` is called, since a run's id is not known at the start."""

    def __init__(self, echo: Callable[[str], None] | None = None) -> None:
        self._echo = echo
        self._file: BinaryIO | None = None
        self._unwritten: list[str] = []
        self._latest: dict[str, tuple[float, str]] = {}

    def write_to(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        self._file = path.open("ab", buffering=0)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def add(self, subject: str, text: str) -> None:
        self._latest[subject] = time.monotonic(), text
        self._write(subject, text)

    def repeat_latest(self, subject: str) -> None:
        """Logs how long ago the subject last did something, and what that was."""
        moment, text = self._latest.get(subject, (time.monotonic(), "nothing"))
        self._write(subject, f"still here after {time.monotonic() - moment:.0f} s: {text}")

    def _write(self, subject: str, text: str) -> None:
        line = f"{datetime.now().isoformat(timespec='milliseconds')} {subject}: {' '.join(text.split())}"
        if self._echo:
            self._echo(line)
        self._unwritten.append(f"{line}\n")
        if self._file:
            # A full disk must not fail a session here. The lines wait until there is room.
            with suppress(OSError):
                self._file.write("".join(self._unwritten).encode(errors="replace"))
                self._unwritten.clear()


@contextmanager
def logging_to(run_log: RunLog) -> Iterator[None]:
    """Sends the `log` calls of this task and its subtasks to `run_log`, and then closes it."""
    token = _log.set(run_log)
    try:
        yield
    except BaseException as error:
        # The user gets the error's text, which may quote a program's output.
        log(f"ended by {type(error).__name__}")
        raise
    finally:
        _log.reset(token)
        run_log.close()


def log_as(subject: str) -> None:
    """Names the subject of the lines that this task logs from now on."""
    _subject.set(subject)


def log(text: str) -> None:
    if run_log := _log.get():
        run_log.add(_subject.get(), text)

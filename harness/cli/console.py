"""The terminal: results on standard output, progress and messages on standard error, and Ctrl-C."""

import asyncio
import atexit
import json
import os
import signal
import sys
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TextIO, TypeVar

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.spinner import Spinner

from harness.cli.flags import OutputForm
from harness.common.errors import ProbeError, Stopped
from harness.project import Project
from harness.report.blocks import Block, Printable, print_blocks
from harness.report.estimate import RunEstimate
from harness.report.run_report import RunReport, RunStopped
from harness.report.sections import undelivered_arm
from harness.report.text import dollars, printable
from harness.runner.options import Message, Progress, RunKeywords, StopSignal
from harness.studies.study import Study

T = TypeVar("T")

_LINE_SECONDS = 10


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that leaves early, as `head` does, ends the output. The command still does its work."""
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


out = _Console(markup=False, highlight=False, emoji=False)
err = _Console(markup=False, highlight=False, emoji=False, stderr=True)
_waiting = ExitStack()


class Interrupted(Stopped):
    exit_code = 130


class NotDelivered(ProbeError):
    exit_code = 1


def say(message: str) -> None:
    err.print(printable(message), soft_wrap=True)


def start_waiting() -> None:
    """On a terminal, shows a spinner from two seconds on, until there is a result or a bar to show."""
    began, spinner = time.monotonic(), Spinner("dots")

    def now() -> RenderableType:
        seconds = int(time.monotonic() - began)
        spinner.update(text=f"Working, for {seconds} s so far")
        return spinner if seconds >= 2 else ""

    if err.is_terminal:
        _waiting.enter_context(Live(console=err, get_renderable=now, transient=True, redirect_stdout=False))
        atexit.register(_waiting.close)


@contextmanager
def plain_output() -> Iterator[TextIO]:
    """Yields standard output, for text that must not be wrapped or styled."""
    _waiting.close()
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        out.on_broken_pipe()


def line(text: str) -> None:
    _waiting.close()
    out.print(printable(text), soft_wrap=True)


def show_blocks(blocks: Sequence[Block]) -> None:
    _waiting.close()
    print_blocks(out, blocks)


def show(result: Printable, *, as_json: bool) -> None:
    if as_json:
        _write(json.dumps(result.as_json(), allow_nan=False) + "\n")
    else:
        show_blocks(result.blocks())


def show_run(result: RunReport[object] | RunEstimate, form: OutputForm) -> None:
    if form == "markdown":
        _write(result.markdown())
    else:
        show(result, as_json=form == "json")


def _write(text: str) -> None:
    with plain_output() as output:
        output.write(text)


def say_messages(event: Message | Progress) -> None:
    if isinstance(event, Message):
        say(event.text)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine. Ctrl-C, SIGTERM and SIGHUP cancel it, so that it cleans up."""

    async def cancellable() -> T:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await work

    try:
        return asyncio.run(cancellable())
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise Interrupted("Interrupted. The same command continues from here.") from None


def run_study(study: Study[object], options: RunKeywords, *, dry_run: bool, form: OutputForm) -> None:
    """Prints the study's estimate, or runs it and prints its report, even if it stops early."""
    start_waiting()
    project = Project.open()
    if dry_run:
        show_run(project.estimate(study, **options | {"progress": say_messages}), form)
        return
    display = _RunDisplay()

    async def execute() -> RunReport[object]:
        try:
            with closing(display):
                return await project.execute(study, **options | {"progress": display, "stop": display.stop})
        except RunStopped as stopped:
            show_run(stopped.report, form)
            if display.interrupted:
                raise asyncio.CancelledError from None
            raise

    report = wait_for(execute())
    show_run(report, form)
    if cause := undelivered_arm(report):
        raise NotDelivered(cause)


class _RunDisplay:
    """Shows a run's progress, as a bar on a terminal and as plain lines elsewhere."""

    def __init__(self) -> None:
        self.stop = StopSignal()
        columns = (
            SpinnerColumn(),
            TimeElapsedColumn(),
            BarColumn(10),
            TextColumn("{task.description}", markup=False),
        )
        self._bar = Bar(*columns, console=err, transient=True, disable=not err.is_terminal)
        self._task = self._bar.add_task("")
        self._first: tuple[float, int] | None = None
        self._last_line, self._said = 0.0, ""
        self.interrupted = False

    def __call__(self, event: Message | Progress) -> None:
        if isinstance(event, Message):
            say(event.text)
            return
        if self._first is None:
            self._first = time.monotonic(), event.done
            _waiting.close()
            self._bar.start()
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGINT, self._interrupt, asyncio.current_task()
            )
        text, fresh = (
            f"{event.done}/{event.total} done, {event.passed} passed, {dollars(event.spent_usd)} spent",
            event.done - self._first[1],
        )
        if fresh >= 2 and event.done < event.total:
            left = round((time.monotonic() - self._first[0]) / fresh * (event.total - event.done))
            text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        self._bar.update(self._task, total=event.total, completed=event.done, description=text)
        due = time.monotonic() - self._last_line > _LINE_SECONDS or event.done == event.total
        if fresh > 0 and due and not err.is_terminal and text != self._said:
            self._last_line, self._said = time.monotonic(), text
            say(text)

    def _interrupt(self, run: asyncio.Task[Any] | None) -> None:
        """Stops launching on the first Ctrl-C, and cancels the run on the next."""
        if self.interrupted and run:
            run.cancel()
            return
        self.interrupted = True
        self.stop.set()
        say("Letting the sessions in flight finish. Press Ctrl-C again to stop them.")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

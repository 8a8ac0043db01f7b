import io
import time

from rich.console import Console

from harness.cli import console


def test_a_terminal_gets_a_spinner_only_for_slow_work(monkeypatch):
    screen, now = io.StringIO(), [0.0]
    monkeypatch.setattr(console, "err", Console(file=screen, force_terminal=True, _environ={}))
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for seconds in (1, 3):
        console.start_waiting()
        now[0] += seconds
        console.line("The result.")
    assert "for 1 s" not in screen.getvalue() and "for 3 s" in screen.getvalue()

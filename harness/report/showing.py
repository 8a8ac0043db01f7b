"""A reading as every command that runs or reads one prints it."""

from typing import Any

from rich.console import Console

from harness.report.summary import summary
from harness.report.terminal import print_reading
from harness.store.store import Store
from harness.studies.reading import Reading


def show(console: Console, store: Store, reading: Reading) -> None:
    print_reading(console, reading)


def as_json(store: Store, reading: Reading) -> dict[str, Any]:
    return summary(reading)

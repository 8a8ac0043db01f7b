"""Results go to standard output. Progress and messages go to standard error."""

import json
from pathlib import Path
from typing import Any

from rich.console import Console

from harness.campaign.campaign import Campaign, find_root, load_campaign
from harness.report.text import printable

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str) -> None:
    err.print(printable(message), soft_wrap=True)


def line(text: str = "") -> None:
    out.print(printable(text), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def campaign_here() -> Campaign:
    return load_campaign(find_root(Path.cwd()))

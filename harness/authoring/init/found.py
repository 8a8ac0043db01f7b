"""A piece of agent set-up, on its way to being a layer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.campaign.tree import Tree


@dataclass(frozen=True)
class FoundLayer:
    name: str
    kind: str
    layer: dict[str, Any]
    """Its keys in probe.yml."""
    notes: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    sealed: tuple[str, ...] = ()
    """Paths that no session may see."""
    written: Tree = field(default_factory=dict)
    """New files of the campaign that the layer refers to."""


def named_apart(pieces: Sequence[FoundLayer]) -> list[FoundLayer]:
    """The first to claim a name keeps it. Every name can be typed after `--layer` without quotes."""
    named: dict[str, FoundLayer] = {}
    for piece in pieces:
        name = re.sub(r"[^\w./-]+", "-", piece.name).strip("-") or "layer"
        kind = "mcp" if "MCP" in piece.kind else piece.kind.split()[-1]
        choices = (name, f"{name}-{kind}", *(f"{name}-{kind}-{n}" for n in range(2, len(pieces) + 2)))
        free = next(choice for choice in choices if choice not in named)
        named[free] = replace(piece, name=free)
    return list(named.values())


def once(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))

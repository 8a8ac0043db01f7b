"""The text of a new campaign file."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness.agents.registry import agent_named
from harness.authoring.init.conventions import Proposal
from harness.authoring.init.dependencies import (
    lock_file,
    metadata_setup,
    package_name,
)
from harness.authoring.init.programs import node_folder, node_image
from harness.authoring.writing import flow
from harness.campaign.config import DEFAULT_AGENT, DEFAULT_MODEL, PROBES
from harness.campaign.tree import Tree
from harness.common.text import once
from harness.sandbox.extras import NODE
from harness.workspace.disk import source_name
from harness.workspace.layout import FoundLayer

_LISTS = ("packages", "npm", "wheels", "requires")

_TEMPLATE = """\
# `headwater probe audit` measures every layer in one run. `run --layer NAME` measures one.
version: 1
{places}agent: {{name: {agent}, model: {model}}}

# Installed once, for the agent and the tests. Sessions have no network, and import your code from
# their own copy of it.
sandbox:
{sandbox}

# A layer that is off loses its `paths`, and its entries in {layout.SETTINGS} and {layout.SERVERS}.
layers:{layers}
  # A folder from elsewhere, such as a personal skill:
  # mine: {{files: {{{skill}: ~/{skill}}}}}
{extras}
# Each command exits 0 if a session followed the rule, and gets a verdict. `regrade` adds one for free.
conventions:{conventions}

# `headwater probe mine` and `new` fill these two.
oracles:
sets:
  tuning: []

# A verdict takes at least 10 sessions an arm: probes times repetitions. The budget bounds live runs.
# In the paired design the two arms share the model's replies until they differ, and a run may stop early.
tiers:
  default: {{budget_usd: 300, session_cap_usd: 3, max_turns: 80, repetitions: 10, design: paired}}
"""


def campaign_text(
    sandbox: Iterable[str],
    pieces: Sequence[FoundLayer],
    prefix: str,
    generated: list[str],
    conventions: Sequence[Proposal] = (),
    probes: str = PROBES,
) -> str:
    sealed = once(path for piece in pieces for path in piece.sealed)
    extras = (
        ("Every session gets today's copy of these, even where git ignores them.", "generated", generated),
        ("These hold a server's token, so no session sees them.", "instrument", sealed),
    )
    layout = agent_named(DEFAULT_AGENT).layout
    return _TEMPLATE.format(
        agent=DEFAULT_AGENT,
        model=DEFAULT_MODEL,
        layout=layout,
        skill=posixpath.dirname(layout.skill_path("mine")),
        places=(f"tree: {flow(prefix.rstrip('/'))}\n" if prefix else "")
        + ("" if probes == PROBES else f"probes: {probes}\n"),
        sandbox="\n".join(f"  {line}" for line in sandbox),
        layers="".join(f"\n  {line}" for piece in pieces for line in _layer(piece)) or " {}",
        conventions="".join(
            f"\n  {each.name}:\n    command: |-\n      {each.command}" for each in conventions
        )
        or " {}",
        extras="".join(f"\n# {why}\n{key}: {flow(paths)}\n" for why, key, paths in extras if paths),
    )


def sandbox_lines(
    tree: Tree, pieces: Sequence[FoundLayer], prefix: str, packages: Sequence[str], requirements: str | None
) -> Iterator[str]:
    lists = sandbox_lists(pieces, packages)
    yield from (f"{key}: {flow(items)}" for key, items in lists.items() if items or key == "packages")
    if requirements:
        yield f"requirements: {flow(prefix + requirements)}"
    if lock := lock_file(tree):
        yield f"lock: {flow(prefix + lock)}"
    if image := needed_image(pieces):
        yield f"image: {flow(image)}"
    if mount := needed_mount(pieces):
        yield f"mounts: {flow(mount)}"
    elif "package.json" in tree:
        yield f"# mounts: {{/node_modules: {flow(prefix + 'node_modules')}}}"
    if setup := metadata_setup(tree):
        yield "# Your project is not installed, so this lets importlib.metadata find its version."
        yield from ("setup: |", *(f"  {line}" for line in setup.splitlines()))
    else:
        yield '# setup: a shell command that runs once, with the network, and installs under "$TOOLCHAIN"'


def _layer(piece: FoundLayer) -> Iterator[str]:
    yield f"{flow(piece.name)}:  # {piece.kind}"
    yield from (f"  # {' '.join(note.split())}" for note in piece.notes if "skip" not in piece.layer)
    yield from (f"  {key}: {flow(value)}" for key, value in piece.layer.items())


def sandbox_lists(pieces: Sequence[FoundLayer], packages: Sequence[str]) -> dict[str, list[str]]:
    """Returns what the layers need under `sandbox`. A package that is listed already keeps its version."""
    lists = {key: once(item for piece in pieces for item in getattr(piece, key)) for key in _LISTS}
    listed = set(map(package_name, packages))
    return lists | {
        "packages": [*packages, *(name for name in lists["packages"] if package_name(name) not in listed)]
    }


def needed_mount(pieces: Sequence[FoundLayer]) -> dict[str, str]:
    folder = node_folder() if any(piece.needs_node for piece in pieces) else None
    return {NODE: source_name(folder, Path(os.devnull))} if folder else {}


def needed_image(pieces: Sequence[FoundLayer]) -> str | None:
    return node_image() if any(piece.needs_node for piece in pieces) else None

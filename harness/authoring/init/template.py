"""The text of a new probe.yml."""

from collections.abc import Iterator, Sequence

from harness.authoring.init.dependencies import metadata_setup, python_needs
from harness.authoring.init.found import FoundLayer, once
from harness.authoring.writing import flow
from harness.campaign.tree import Tree

_TEMPLATE = """\
# `headwater probe run --layer NAME` compares every layer against every layer but that one.
version: 1
{tree}agent: {{name: claude-code, model: claude-sonnet-5}}

# Installed once, for the agent and the tests. Sessions have no network, and import your code from
# their own copy of it.
sandbox:
{sandbox}

# A layer that is off loses its `paths`, and its entries in .claude/settings.json and .mcp.json.
layers:{layers}
  # A folder from elsewhere, such as a personal skill:
  # mine: {{files: {{.claude/skills/mine: ~/.claude/skills/mine}}}}
{extras}
# `headwater probe new` fills these two.
oracles:
sets:
  tuning: []

# A verdict takes at least 10 sessions an arm: probes times repetitions. The budget bounds live runs.
tiers:
  default: {{budget_usd: 100, session_cost_usd: 0.70, session_cap_usd: 3, max_turns: 80, repetitions: 10}}
"""


def campaign_text(tree: Tree, pieces: Sequence[FoundLayer], prefix: str, generated: list[str]) -> str:
    sealed = once(path for piece in pieces for path in piece.sealed)
    extras = (
        ("Git ignores these, but your code needs them.", "generated", generated),
        ("These hold a server's token, so no session sees them.", "instrument", sealed),
    )
    return _TEMPLATE.format(
        tree=f"tree: {flow(prefix.rstrip('/'))}\n" if prefix else "",
        sandbox="\n".join(f"  {line}" for line in _sandbox(tree, pieces, prefix)),
        layers="".join(f"\n  {line}" for piece in pieces for line in _layer(piece)) or " {}",
        extras="".join(f"\n# {why}\n{key}: {flow(paths)}\n" for why, key, paths in extras if paths),
    )


def _sandbox(tree: Tree, pieces: Sequence[FoundLayer], prefix: str) -> Iterator[str]:
    packages, requirements = python_needs(tree)
    yield f"packages: {flow(once([*packages, *(name for piece in pieces for name in piece.packages)]))}"
    if requirements:
        yield f"requirements: {flow(prefix + requirements)}"
    if requires := once(name for piece in pieces for name in piece.requires):
        yield f"requires: {flow(requires)}"
    if "package.json" in tree:
        yield f"# mounts: {{/node_modules: {flow(prefix + 'node_modules')}}}"
    if setup := metadata_setup(tree):
        yield "# Your project is not installed, so this lets importlib.metadata find its version."
        yield from ("setup: |", *(f"  {line}" for line in setup.splitlines()))
    else:
        yield '# setup: a shell command that runs once, with the network, and installs under "$TOOLCHAIN"'


def _layer(piece: FoundLayer) -> Iterator[str]:
    yield f"{flow(piece.name)}:  # {piece.kind}"
    yield from (f"  # {' '.join(note.split())}" for note in piece.notes)
    yield from (f"  {key}: {flow(value)}" for key, value in piece.layer.items())

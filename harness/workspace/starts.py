"""The tree that a probe starts from: the pin, the pin with a patch, or an old commit with today's set-up."""

import posixpath
import re
from collections.abc import Iterator

from harness.campaign.campaign import Campaign
from harness.campaign.probe import Probe
from harness.campaign.tree import File, Tree, follow, overlay, split
from harness.common.errors import Refused
from harness.workspace.agent_setup import SETUP, hooks_of, memory_of, servers_of, with_sources
from harness.workspace.hook_scripts import hook_script
from harness.workspace.memory import with_imports
from harness.workspace.patches import DoesNotApply, commit_tree, patch_change, start_patch
from harness.workspace.pin import tree_folder


def read_start(campaign: Campaign, pin: Tree, probe: Probe) -> tuple[Tree, Tree]:
    """The tree before and after the probe's start patch."""
    file = f"probes/{probe.name}.md"
    if patch := start_patch(campaign, probe):
        try:
            return pin, overlay(pin, patch_change(pin, patch.read_bytes()))
        except DoesNotApply as error:
            raise Refused(f"{file}: the start patch of {probe.id} does not apply: {error}") from None
    if not probe.start:
        return pin, pin
    try:
        tree = _with_todays_setup(campaign, commit_tree(tree_folder(campaign), probe.start, pin), pin)
    except Refused as error:
        raise Refused(f"{file}: `start`: {error}") from None
    return tree, tree


def _with_todays_setup(campaign: Campaign, old: Tree, pin: Tree) -> dict[str, File]:
    setup = [path for path in {*old, *pin} if not set(SETUP).isdisjoint(path.split("/"))]
    roots = [
        *(path for file in setup for path in (file, follow(pin, file))),
        *campaign.config.generated,
        *(path for layer in campaign.config.layers.values() for path in with_sources(pin, layer.paths)),
        # These may be the very code that is to be fixed, so the commit's own version comes first.
        *(path for path in _needed(pin) if path in pin and path not in old),
    ]
    return overlay(split(old, roots)[1], split(pin, roots)[0])


def _needed(pin: Tree) -> Iterator[str]:
    """Files elsewhere in the tree that the set-up loads: imports, scripts, and a script's helpers."""
    yield from with_imports(pin, memory_of(pin))
    for server in servers_of(pin).values():
        yield from (str(word).removeprefix("./") for word in (server.get("command"), *server.get("args", ())))
    for script in filter(pin.__contains__, filter(None, map(hook_script, hooks_of(pin)))):
        words = set(re.findall(r"[\w-]+", pin[script].text))
        beside = split(pin, [posixpath.dirname(script)])[0]
        yield script
        yield from (path for path in beside if posixpath.basename(path).partition(".")[0] in words)

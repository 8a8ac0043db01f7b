"""Says which of a layer's files are plain documents, and whether the layer can have any effect."""

import re
from collections.abc import Iterable, Sequence

from harness.campaign.tree import Tree, follow, is_under
from harness.common.text import once, some
from harness.workspace.copies import CopyFinder
from harness.workspace.layers import LayerContent, SetUp
from harness.workspace.layout import Layout, Part
from harness.workspace.programs import hook_command, server_command
from harness.workspace.ties import pointers_to, tellers_in


def documents_of(tree: Tree, layout: Layout, layer: LayerContent) -> list[str]:
    """Returns the layer's files that are no part of a skill, hook, server or plugin, nor a copy of one."""
    set_up = layer.set_up
    if set_up == SetUp():
        return list(layer.files)
    taken = [layout.FOLDER, layout.SERVERS, *(part.home for part in set_up.parts)]
    taken += [path for plugin in set_up.plugins for path in plugin.paths]
    taken += [path for part in set_up.parts for path in layout.imports_of(tree, part.path)]
    taken += [path for hook in set_up.hooks for path in hook_command(tree, layout, hook).files]
    taken += [path for _, entry in set_up.servers for path in server_command(tree, layout, entry).files]
    originals = {path: file for path, file in layer.files.items() if is_under(path, taken)}
    taken += [copy.home for copy in CopyFinder(layer.files).copies(LayerContent(originals, set_up))]
    return [
        path for path in layer.files if not is_under(path, taken) and not is_under(follow(tree, path), taken)
    ]


def is_invoked(part: Part, prompt: str) -> bool:
    """Says whether a task calls a skill or a command as a person would, by starting with its name."""
    return part.is_called and bool(re.match(rf"\s*/{re.escape(part.name)}(\s|$)", prompt))


def why_inert(
    tree: Tree,
    layout: Layout,
    layer: LayerContent,
    whole: SetUp,
    tools: Sequence[str],
    prompts: Iterable[str],
) -> str | None:
    """Says why a layer can have no effect, if it cannot. `tree` and `whole` are of an arm with it."""
    own = layer.set_up
    settings = {path: file for path, file in layer.files.items() if path == layout.SETTINGS}
    if own == SetUp() or own.servers or own.bins or layout.unattended_settings(settings):
        return None
    # Whether a part is offered can depend on the rest of the arm.
    parts = [part for part in whole.parts if part.id in own.ids]
    causes = [f"the {part.id} {part.withheld}" if part.withheld else None for part in parts]
    causes += [(cause := layout.why_idle(hook, tools)) and f"{hook.title} {cause}" for hook in own.hooks]
    if not all(causes) or documents_of(tree, layout, layer):
        return None
    if any(is_invoked(part, prompt) for prompt in prompts for part in parts) or _is_read(
        tree, layout, layer, whole
    ):
        return None
    return (
        some(once(map(str, causes)), 3, "; ") or "it holds no skill, command, subagent, hook, server or `bin`"
    )


def _is_read(tree: Tree, layout: Layout, layer: LayerContent, whole: SetUp) -> bool:
    """Says whether other set-up names a file of the layer, which the agent can then read for itself."""
    pointers = pointers_to(layer, tellers_in(tree, layout, whole))
    return any(path in pointer.teller.text for pointer in pointers for path in layer.files)

"""Finds the words in other set-up that point to a layer, and so give it away in an arm that lacks it."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.config import reached
from harness.campaign.tree import Tree
from harness.common.text import once
from harness.workspace.layers import LayerContent, SetUp, owners_of, server_id
from harness.workspace.layout import Layout, Part
from harness.workspace.programs import hook_command

_KINDS = r"(?:skills?|commands?|(?:sub-?)?agents?)"
_VERBS = r"use|call|invoke|run|follow|load|read|apply|launch|dispatch|delegate|cat|require[ds]?"
# In a line such as "**name**: use it for forms", the verb describes and does not direct. A name alone on
# its line is an item of a list of things to use.
_ORDER = re.compile(rf"^(?!\W*[\w:-]+[*`]+:).*\b({_VERBS})\b|^\W*[\w:-]+\W*$", re.IGNORECASE)
_MARKS = r"[`*\"']"


@dataclass(frozen=True)
class Teller:
    """A text that the agent can be handed, or one that makes what a hook says."""

    id: str
    title: str
    text: str
    is_unasked: bool
    """Whether the agent gets it without calling for it."""
    plugin: str = ""

    def could_mean(self, name: str, line: str) -> bool:
        """Says whether a line may speak of the part with this name. A plugin gives another's in full."""
        other = name.partition(":")[0] if ":" in name else ""
        return not (self.plugin and other) or other == self.plugin or name in line


@dataclass(frozen=True)
class Pointer:
    teller: Teller
    title: str
    """What it names."""
    directs: bool
    """Whether it tells the agent to use that. A list of related skills in another skill does not."""


def tellers_in(tree: Tree, layout: Layout, set_up: SetUp) -> list[Teller]:
    found, plugins = [], {part.id: plugin.name for plugin in set_up.plugins for part in plugin.parts}
    for part in set_up.parts:
        if part.kind == "memory file" and not part.withheld:
            imported = (tree[path].text for path in layout.imports_of(tree, part.path) if path in tree)
            found.append(Teller(part.id, part.name, "\n".join((part.body, *imported)), is_unasked=True))
        elif not part.withheld:
            text, plugin = f"{part.description}\n{part.body}", plugins.get(part.id, "")
            found.append(Teller(part.id, f"the {part.id}", text, is_unasked=False, plugin=plugin))
    homes = [part.path for part in set_up.parts]
    for hook in set_up.hooks:
        files = hook_command(tree, layout, hook).files
        texts = (file.text for path, file in files.items() if path not in homes)
        found.append(Teller(hook.id, hook.title, "\n".join((hook.text, *texts)), is_unasked=True))
    return found


def pointers_to(layer: LayerContent, tellers: Iterable[Teller]) -> Iterator[Pointer]:
    """Yields a pointer for each teller of other set-up that names something of this layer."""
    own, signs = set(layer.set_up.ids), list(_signs(layer))
    for teller in (teller for teller in tellers if teller.id not in own):
        lines = [
            (title, line)
            for title, word, sign in signs
            # The plain search rules out nearly every text, and is much quicker.
            if word in teller.text
            for line in teller.text.splitlines()
            if word in line
            and re.search(sign, line)
            and ("/" in word or teller.could_mean(title.rpartition(" ")[2], line))
        ]
        orders = [title for title, line in lines if teller.is_unasked or _ORDER.search(line)]
        if lines:
            yield Pointer(teller, orders[0] if orders else lines[0][0], bool(orders))


def _signs(layer: LayerContent) -> Iterator[tuple[str, str, str]]:
    """Yields the title of each thing that the layer holds, a word, and a pattern with that word in it."""
    for part in layer.set_up.parts:
        links = (path for path, file in layer.files.items() if file.kind == "symlink")
        paths = [part.home, *(path for path in links if path.endswith(f"/{posixpath.basename(part.home)}"))]
        for path in once(paths):
            # Many texts speak of "CLAUDE.md" in general, so a bare name counts only as a thing to read.
            before = r"(?<![\w-])" if "/" in path else r"((?i:\b(read|see|follow)) \W*|\]\((\./)?)"
            yield f"the {part.id}", path, rf"{before}{re.escape(path)}(?![\w-])"
        if part.kind != "memory file":
            yield f"the {part.id}", part.name.rpartition(":")[2], _by_name(part)
    for name, _ in layer.set_up.servers:
        word = name.rpartition(":")[2]
        short = re.escape(word)
        sign = rf"mcp__(plugin_\S+_)?{short}(?![a-z-])|(?<![\w-]){short}{_MARKS}* MCP"
        sign += rf"|MCP server {_MARKS}*{short}\b"
        yield f"the MCP {server_id(name)}", word, sign


def _by_name(part: Part) -> str:
    """Returns a pattern for a part's name. One that is an ordinary word counts only where it is a name."""
    full, short = re.escape(part.name), re.escape(part.name.rpartition(":")[2])
    end = r"(?![\w/-]|\.\w)"
    quoted = rf"{_MARKS}{short}{_MARKS}"
    forms = [
        rf"(?<![\w./<*~$}}-])/{full}{end}",
        rf"(?i:{_KINDS})[ :(=]+(named |called )?{_MARKS}+{short}{end}",
        rf"{quoted}+ (?i:{_KINDS})\b",
        rf"\bthe {short} (?:skill|sub-?agent)\b",
        rf"(?i:\b(?:the|use|call|invoke) skill) {short}{end}",
    ]
    if re.search(r"[:_-]", part.name.rpartition(":")[2]):
        forms += [
            quoted,
            rf"^\W*{short}\W*$",
            rf"(?i:{_KINDS})\b.*(?<![\w/.-]){short}{end}",
            rf"(?<![\w/.-]){short}{end}.*\b(?i:{_KINDS})\b",
            rf"(?i:\b(?:{_VERBS})) (the )?{short}{end}",
        ]
    return "|".join([*forms, *([rf"(?<![\w-]){full}{end}"] if ":" in part.name else [])])


def is_plain_file(layer: LayerContent) -> bool:
    """Says whether a layer is never offered to the model, and works only through text that points to it."""
    return all(part.withheld for part in layer.set_up.parts) and not layer.set_up.servers


def needs_among(layers: Mapping[str, LayerContent], tellers: Sequence[Teller]) -> dict[str, dict[str, str]]:
    """Returns, for each layer, the other layers that it sends the agent to, and what it names of each.

    A plain file is left out, since it would do nothing without the text that points to it. So is a tie that
    would close a circle, since neither layer could then be measured alone.
    """
    needs: dict[str, dict[str, str]] = {name: {} for name in layers}
    owners = owners_of({name: layer.set_up for name, layer in layers.items()})
    pointers = [
        (pointer, target)
        for target, layer in layers.items()
        if not is_plain_file(layer)
        for pointer in pointers_to(layer, tellers)
        if pointer.directs
    ]
    for pointer, target in sorted(pointers, key=lambda each: not each[0].teller.is_unasked):
        for name in owners.get(pointer.teller.id, ()):
            if name not in reached(needs, [target]):
                needs[name].setdefault(target, pointer.title)
    return needs

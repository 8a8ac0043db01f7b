"""Records how the layers that `init` found are tied to each other and to the rest of the tree."""

from collections.abc import Mapping, Sequence

from harness.campaign.config import DEFAULT_TOOLS, Layer
from harness.campaign.tree import Tree, is_under
from harness.common.text import once, some
from harness.workspace.copies import CopyFinder
from harness.workspace.effect import why_inert
from harness.workspace.layers import LayerContent, LayerReader, read_set_up
from harness.workspace.layout import FoundLayer, Layout
from harness.workspace.ties import needs_among, tellers_in


def contents_of(tree: Tree, layout: Layout, pieces: Sequence[FoundLayer]) -> dict[str, LayerContent]:
    reader = LayerReader(tree, layout)
    return {piece.name: reader.read(Layer.model_validate(piece.layer), piece.brought) for piece in pieces}


def tied(
    tree: Tree, layout: Layout, pieces: Sequence[FoundLayer], known: Mapping[str, LayerContent]
) -> list[FoundLayer]:
    """Gives each new layer its copies and its `needs`. `known` has the campaign's usable layers so far."""
    every = {**known, **contents_of(tree, layout, pieces)}
    skipped = {piece.name for piece in pieces if "skip" in piece.layer}
    usable = {name: content for name, content in every.items() if name not in skipped}
    whole = {**tree, **{path: file for content in usable.values() for path, file in content.files.items()}}
    folders = (plugin.folder for content in usable.values() for plugin in content.set_up.plugins)
    set_up = read_set_up(whole, layout, folders)
    needs = needs_among(usable, tellers_in(whole, layout, set_up))
    finder = CopyFinder(tree)
    # What an agent loads is set-up in its own right, whatever it has in common with another layer.
    taken = {part.path for part in set_up.parts} | {path for each in every.values() for path in each.files}
    result = []
    for piece in pieces:
        content = every[piece.name]
        piece = _with_copies(piece, content, finder, taken)
        if piece.name in usable:
            piece = _with_needs(piece, needs[piece.name] | _hiders(content, usable))
            if cause := why_inert(whole, layout, content, set_up, DEFAULT_TOOLS, ()):
                piece = piece.noting(f"It can have no effect in a session: {cause}.")
        result.append(piece)
    return result


def _with_copies(piece: FoundLayer, content: LayerContent, finder: CopyFinder, taken: set[str]) -> FoundLayer:
    sources = piece.layer.get("files", {}).values()
    homes = once(
        copy.home
        for copy in finder.copies(content)
        if copy.can_go and not is_under(copy.path, sources)
        if not any(is_under(path, [copy.home]) for path in taken)
    )
    outermost = [home for home in homes if not is_under(home, set(homes) - {home})]
    return (
        piece.adding("paths", outermost).noting(f"Its copies go with it: {some(outermost)}.")
        if homes
        else piece
    )


def _hiders(content: LayerContent, layers: Mapping[str, LayerContent]) -> dict[str, str]:
    """Returns the layers whose memory files keep this one's from loading. Without them it would stand in."""
    own = [part for part in content.set_up.parts if part.kind == "memory file"]
    if not own or not all(part.withheld for part in own):
        return {}
    return {
        name: ""
        for name, other in layers.items()
        if any(
            p.kind == "memory file" and p.path.count("/") <= 1 and not (p.waits_for or p.withheld)
            for p in other.set_up.parts
        )
    }


def _with_needs(piece: FoundLayer, needs: Mapping[str, str]) -> FoundLayer:
    named = [title for title in needs.values() if title]
    return piece.adding("needs", needs).noting(*([f"It names {some(named, 3)}."] if named else []))

"""A variant: the files in which one layer differs from the pin."""

from collections.abc import Iterable

from harness.campaign.plan import Arm, Edit
from harness.campaign.tree import Tree
from harness.common.value import Value, digest

BEST = "best"
"""The arm that a variant is confirmed against."""


class Variant(Value):
    name: str
    layer: str
    edits: tuple[Edit, ...]
    replaces: dict[str, str | None]
    """The digest that each edited file had in the pin, or None for a new one."""

    @property
    def digest(self) -> str:
        return digest(self.edits)

    @property
    def paths(self) -> list[str]:
        return [edit.path for edit in self.edits]

    def changes(self) -> list[str]:
        def verb(edit: Edit) -> str:
            return "removes" if edit.data is None else "changes" if self.replaces[edit.path] else "adds"

        return [f"{verb(edit)} {edit.path}" for edit in self.edits]

    def copied_into(self, layer: Tree) -> list[str]:
        """The files that the pin has as the variant does."""
        return [e.path for e in self.edits if (layer[e.path].data if e.path in layer else None) == e.data]

    def outdated_in(self, layer: Tree) -> list[str]:
        """The files that the pin has changed since, other than by taking the variant's own."""
        copied = self.copied_into(layer)
        return [
            path
            for path in self.paths
            if path not in copied and (layer[path].digest if path in layer else None) != self.replaces[path]
        ]


def with_variants(arm: Arm, variants: Iterable[Variant]) -> Arm:
    """The arm with the variants of its own layers. Where two change one file, the later wins."""
    edits = {
        (e.layer, e.path): e for variant in variants if variant.layer in arm.layers for e in variant.edits
    }
    return arm.replace(edits=tuple(edits[key] for key in sorted(edits)))

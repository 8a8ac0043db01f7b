"""A variant: the files in which one layer differs from the pin."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.campaign.plan import Arm, Edit, Plan
from harness.campaign.records import Run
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
        """Returns the files that the pin has as the variant does."""
        return [e.path for e in self.edits if (layer[e.path].data if e.path in layer else None) == e.data]

    def outdated_in(self, layer: Tree) -> list[str]:
        """Returns the files that the pin has changed since, other than by taking the variant's own."""
        copied = self.copied_into(layer)
        return [
            path
            for path in self.paths
            if path not in copied and (layer[path].digest if path in layer else None) != self.replaces[path]
        ]


def with_variants(arm: Arm, variants: Iterable[Variant]) -> Arm:
    """Returns the arm with the variants of its own layers. Where two change one file, the later wins."""
    edits = {
        (e.layer, e.path): e for variant in variants if variant.layer in arm.layers for e in variant.edits
    }
    return arm.replace(edits=tuple(edits[key] for key in sorted(edits)))


@dataclass(frozen=True)
class BaseState:
    """The files that a confirmation's base was measured on."""

    state: str = ""
    """The name of the stored tree of the files that `base_invalidators` matches."""
    epoch: str = ""
    """The state that the base was measured in. It is an earlier one if the changes since were accepted."""


class TuneDetail(Value):
    """What the plan of a screen or a confirmation stores."""

    layer: str
    variants: tuple[Variant, ...]
    state: str = ""
    epoch: str = ""


def variants_of(plan: Plan) -> tuple[Variant, ...]:
    return plan.detail_as(TuneDetail).variants


def base_of(plan: Plan) -> BaseState:
    detail = plan.detail_as(TuneDetail)
    return BaseState(detail.state, detail.epoch)


def of_layer(runs: Iterable[Run], layer: str) -> list[Run]:
    return [run for run in runs if run.plan.detail_as(TuneDetail).layer == layer]

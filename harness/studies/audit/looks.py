"""The analyses that audits have had. Each uses up part of the error rate, so the store keeps a note of it."""

from collections.abc import Sequence

from harness.campaign.records import Run
from harness.common.value import Value, digest
from harness.store.store import Store

_KIND = "audit-look"


class AuditLook(Value):
    run: str
    pairs: tuple[str, ...]
    """A short digest of each pair that it covered."""
    ceiling_usd: float
    budget_usd: float


def pair_names(sessions: Sequence[str]) -> tuple[str, ...]:
    return tuple(digest(pair)[:10] for pair in zip(sessions[::2], sessions[1::2], strict=True))


def all_looks(store: Store, run: Run) -> list[AuditLook]:
    """Returns the looks of every audit in this run's scope, oldest first."""
    return [AuditLook(**note.body) for note in store.notes(run.scope) if note.kind == _KIND]


def looks_at(store: Store, run: Run) -> list[AuditLook]:
    return [look for look in all_looks(store, run) if look.run == run.id]


def record_look(store: Store, run: Run, ceiling_usd: float, budget_usd: float) -> None:
    look = AuditLook(
        run=run.id, pairs=pair_names(run.sessions), ceiling_usd=ceiling_usd, budget_usd=budget_usd
    )
    if look not in looks_at(store, run):
        store.add_note(run.scope, _KIND, look.model_dump())


def history(looks: Sequence[AuditLook], pairs: tuple[str, ...]) -> tuple[list[int], int]:
    """Returns the size of each earlier look at these pairs, and the number of earlier audits of other ones.

    A look whose pairs are not the first of these counts as of the full size, so no finding carries over.
    """
    # To retry errors under the same limits repairs a look, and is no new one.
    latest = {(look.run, look.ceiling_usd, look.budget_usd): look.pairs for look in looks}
    seen = list(dict.fromkeys(latest.values()))
    earlier = seen[: seen.index(pairs)] if pairs in seen else seen
    own = [each for each in earlier if not set(pairs).isdisjoint(each)]
    sizes = [len(each) if each == pairs[: len(each)] else len(pairs) for each in own]
    return sizes, len({each[0] for each in earlier if each not in own})

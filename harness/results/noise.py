"""How much the two sessions of a pair differ by chance: in this repository's live runs, or by assumption."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from harness.campaign.conditions import Conditions, Scope
from harness.campaign.plan import Comparison, Plan
from harness.common.text import plural
from harness.results.counts import compared
from harness.results.measures import parting_turn, sharing_result
from harness.results.pairs import Pair, attempts_of, followed_outcome, pair_costs, pair_counts, pairs_of
from harness.stats.pairs import PairCounts
from harness.stats.rules import MINIMUM_SESSIONS
from harness.store.store import Store

# Two sessions that share nothing, on probes that are mostly easy or hard, with costs that vary by about 45%.
_DIFFERING, _SPREAD = 0.28, 0.62
_ASSUMED_PAIRS = 4
"""The assumption counts for this many pairs, so that a few ties do not promise too much."""
_LATEST_RUNS = 5


@dataclass(frozen=True)
class Noise:
    differing: float = _DIFFERING
    """The share of pairs in which one session passes and the other fails."""
    spread: float = _SPREAD
    conventions: Mapping[str, float] = field(default_factory=dict)
    """The same share for each convention that has been graded."""
    billed: float = 1.0
    """The share of the sessions' cost that was not saved by shared replies."""
    pairs: int = 0
    """The number of recorded pairs that it comes from."""

    @property
    def basis(self) -> str:
        if self.pairs:
            return f"These sizes follow {plural(self.pairs, 'recorded pair')}."
        return (
            f"These sizes assume that no reply is shared, and {self.differing:.0%} of pairs differ by chance."
        )

    def of_convention(self, name: str) -> float:
        return self.conventions.get(name, _DIFFERING)


ASSUMED = Noise()


def recorded_noise(store: Store, conditions: Conditions, plan: Plan) -> Noise:
    """Prefers pairs of the plan's own arms. Of other layers it takes only the pairs that parted."""
    wanted = {_layers(plan, comparison) for comparison in plan.comparisons}
    runs = [
        run
        for run in store.runs(Scope("live", conditions.upstream))
        if run.plan.comparisons and not {"agent", "model"} & set(conditions.differences(run.conditions))
    ]
    own: dict[tuple[str, str], Pair] = {}
    others: dict[tuple[str, str], Pair] = {}
    for run in runs[-_LATEST_RUNS:]:
        records = store.records(run)
        for comparison in run.plan.comparisons:
            is_own = _layers(run.plan, comparison) in wanted and run.plan.is_paired == plan.is_paired
            for pair in pairs_of(compared(records, comparison), comparison):
                for attempts in attempts_of([pair]):
                    if is_own or not run.plan.is_paired or parting_turn(*attempts):
                        (own if is_own else others)[pair[0].id, pair[1].id] = pair
    pairs = list(own.values() if len(own) >= MINIMUM_SESSIONS else others.values())
    return _noise(pairs, shares=len(own) >= MINIMUM_SESSIONS) if len(pairs) >= MINIMUM_SESSIONS else ASSUMED


def _layers(plan: Plan, comparison: Comparison) -> object:
    arms = map(plan.arm, (comparison.treated, comparison.base))
    return tuple((frozenset(arm.layers), arm.edits, arm.model, arm.ref) for arm in arms)


def _noise(pairs: Sequence[Pair], *, shares: bool) -> Noise:
    attempts = attempts_of(pairs)
    costs, weight = pair_costs(attempts), _ASSUMED_PAIRS / (len(pairs) + _ASSUMED_PAIRS)
    sharing = sharing_result(pairs)
    billed = sharing.unshared_usd - sharing.saved_usd
    names = {name for treated, _ in pairs for name in treated.conventions}
    return Noise(
        _differing(pair_counts(pairs)),
        (weight * _SPREAD**2 + (1 - weight) * costs.spread**2) ** 0.5 if costs else _SPREAD,
        {name: _differing(pair_counts(pairs, None, partial(followed_outcome, name))) for name in names},
        billed / sharing.unshared_usd if shares and billed else 1.0,
        len(pairs),
    )


def _differing(counts: PairCounts) -> float:
    return min(0.5, (counts.wins + counts.losses + _ASSUMED_PAIRS * _DIFFERING) / (counts.n + _ASSUMED_PAIRS))

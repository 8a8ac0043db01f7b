"""Draws an audit's pairs, and works out how many of them its money buys."""

import heapq
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from math import ceil

from harness.campaign.plan import Arm, Plan, Session, draw, phrasing_for
from harness.campaign.probe import Probe
from harness.campaign.records import Run
from harness.common.text import joined
from harness.common.value import digest
from harness.results.estimate import session_cost
from harness.runner.budget import ceilings_for, headroom_usd, left_usd
from harness.runner.context import RunContext
from harness.runner.identity import draft_run
from harness.runner.recorder import needs_attempt
from harness.stats.rules import MINIMUM_SESSIONS
from harness.studies.audit.factors import Factors
from harness.studies.audit.looks import looks_at

DrawnPair = tuple[Session, Session]

PURPOSE = "audit"
MOST_OPEN_PAIRS = 1000
"""Where an audit with no size ends, if its money has not. Its intervals are then about 5 points each way."""
_PAIRS_A_ROW = 1.5


def least_pairs(rows: int) -> int:
    """Returns the fewest pairs that tell this many rows apart, with some left over to measure the noise."""
    return ceil(_PAIRS_A_ROW * rows)


def most_rows(pairs: int) -> int:
    return int(pairs / _PAIRS_A_ROW)


def enough_pairs(rows: int) -> int:
    return max(MINIMUM_SESSIONS, least_pairs(rows))


def asks_the_same(first: Plan, second: Plan) -> bool:
    return (first.factors, first.seed, first.tier) == (second.factors, second.seed, second.tier)


def _size(plan: Plan) -> int | None:
    return None if plan.stopping == "ceiling" else len(plan.sessions) // 2


class AuditPlanner:
    """Makes plans of any size. Each begins with the pairs that earlier audits of the same rows have begun."""

    def __init__(
        self, context: RunContext, empty: Plan, factors: Factors, probes: Sequence[Probe], size: int | None
    ) -> None:
        """`empty` is the plan without arms and sessions. `size` is its pairs, if that is fixed."""
        self._size = size
        self._context, self._empty, self._factors = context, empty, factors
        self._probes = {probe.id: probe for probe in probes}
        self._pairs: list[DrawnPair] = []
        self._arms: dict[str, Arm] = {}
        self._is_paired = context.campaign.config.tiers[empty.tier].design == "paired"
        self._take_earlier()

    def plan(self, pairs: int) -> Plan:
        if pairs > len(self._pairs):
            self._draw(pairs)
        return self._of([session for pair in self._pairs[:pairs] for session in pair])

    def _of(self, sessions: Sequence[Session]) -> Plan:
        arms = tuple(self._arms[name] for name in dict.fromkeys(session.arm for session in sessions))
        return self._empty.replace(arms=arms, sessions=tuple(sessions))

    def affordable(self, ceiling_usd: float) -> tuple[int, Run]:
        """Returns how many pairs the run can reach at today's estimate, and the run as it would begin."""
        context, campaign = self._context, self._context.campaign
        run = draft_run(context, self.plan(max(1, len(self._pairs))))
        ceilings = ceilings_for(campaign, run, ceiling_usd)
        for look in looks_at(context.store, run)[-1:]:
            # It has ended at these limits before, and a few cents left over must not start it again.
            is_same_budget = ceilings.tier_usd <= look.budget_usd
            if is_same_budget and (
                ceilings.run_usd <= look.ceiling_usd or look.budget_usd <= look.ceiling_usd
            ):
                return min(len(look.pairs), len(self._pairs)), run
        free_usd = left_usd(context.store.ledger, ceilings) - headroom_usd(campaign)
        sessions = max(0.0, free_usd) / max(session_cost(context, run.plan.tier).usd, 1e-9)
        missing = list(accumulate(map(needs_attempt, context.store.records(run))))[1::2]
        known = sum(count <= sessions for count in missing)
        more = int((sessions - missing[-1]) / 2) if known == len(missing) else 0
        return max(known, min(MOST_OPEN_PAIRS, known + more)), run

    def _take_earlier(self) -> None:
        """Takes the pairs of the audit that has most to reuse, and the ceiling of one that it continues."""
        plan, series = self._empty, self._empty.series
        for run in self._context.store.runs(self._context.scope):
            if not asks_the_same(run.plan, plan):
                continue
            pairs, has_whole = self._reusable(run)
            if len(pairs) >= len(self._pairs):
                self._pairs = pairs
            if has_whole and (run.plan.stopping, _size(run.plan)) == (plan.stopping, self._size):
                series = run.plan.series
        self._empty = plan.replace(series=series)

    def _reusable(self, run: Run) -> tuple[list[DrawnPair], bool]:
        """Returns the begun pairs of which a session is still the same, and whether any is wholly so."""
        arms, records = {arm.name: arm for arm in run.plan.arms}, self._context.store.records(run)
        begun = max((index // 2 + 1 for index, record in enumerate(records) if record.attempt), default=0)
        sessions = [
            self._in_arm(session, [own[0] in arms[session.arm].layers for own in run.plan.factors.values()])
            for session in run.plan.sessions[: 2 * begun]
            if (probe := self._probes.get(session.probe)) and session.phrasing <= len(probe.phrasings)
        ]
        if not sessions or not all(map(self._is_legal, sessions)):
            return [], False
        known = set(run.sessions)
        same = [id in known for id in draft_run(self._context, self._of(sessions)).sessions]
        starts = range(0, len(sessions), 2)
        pairs = [(sessions[at], sessions[at + 1]) for at in starts if any(same[at : at + 2])]
        return pairs, any(all(same[at : at + 2]) for at in starts)

    def _state(self, session: Session) -> list[bool]:
        layers = self._arms[session.arm].layers
        return [members[0] in layers for members in self._factors.members.values()]

    def _is_legal(self, session: Session) -> bool:
        state = self._state(session)
        rows = zip(state, self._factors.needs, strict=True)
        return all(
            on or not needed
            for is_on, needs in rows
            if is_on
            for on, needed in zip(state, needs, strict=True)
        )

    def _in_arm(self, session: Session, state: Sequence[bool]) -> Session:
        rows = [name for name, is_on in zip(self._factors.members, state, strict=True) if is_on]
        name = f"set-{digest(rows)[:10]}"
        if name not in self._arms:
            on = {*self._factors.steady, *(layer for row in rows for layer in self._factors.members[row])}
            layers = tuple(layer for layer in self._context.campaign.config.layers if layer in on)
            label = f"with {joined(rows, 6) or 'none of the layers'}"
            self._arms[name] = Arm(name=name, layers=layers, paired=self._is_paired, label=label)
        return session.replace(arm=name)

    def _draw(self, pairs: int) -> None:
        """Adds pairs up to this number, each on the probe that has run least."""
        from harness.stats.design import PairChooser

        seed, chooser = self._empty.seed, PairChooser(self._factors.needs)
        counts, last = Counter[str](), Counter[str]()
        for first, second in self._pairs:
            chooser.add((self._state(first), self._state(second)))
            counts[first.probe] += 1
            last[first.probe] = max(last[first.probe], first.repetition)

        def turn(id: str) -> tuple[int, str, str]:
            return counts[id], digest(seed, "order", counts[id], id), id

        queue = sorted(map(turn, self._probes))
        while len(self._pairs) < pairs:
            id = queue[0][2]
            counts[id] += 1
            last[id] += 1
            heapq.heapreplace(queue, turn(id))
            phrasing = phrasing_for(self._probes[id], last[id], seed)
            session = Session(arm="", probe=id, phrasing=phrasing, repetition=last[id], purpose=PURPOSE)
            one, other = chooser.choose(draw(seed, "layers", len(self._pairs)))
            self._pairs.append((self._in_arm(session, one), self._in_arm(session, other)))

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


class AuditPlanner:
    """Makes plans of any size. Each begins with the pairs that earlier audits of the same rows have begun."""

    def __init__(self, context: RunContext, empty: Plan, factors: Factors, probes: Sequence[Probe]) -> None:
        """`empty` is the plan without its arms and sessions."""
        self._context, self._empty, self._factors = context, empty, factors
        self._probes = {probe.id: probe for probe in probes}
        self._pairs: list[tuple[Session, Session]] = []
        self._arms: dict[str, Arm] = {}
        self._is_paired = context.campaign.config.tiers[empty.tier].design == "paired"
        self._take_earlier()

    def plan(self, pairs: int) -> Plan:
        if pairs > len(self._pairs):
            self._draw(pairs)
        sessions = tuple(session for pair in self._pairs[:pairs] for session in pair)
        arms = tuple(self._arms[name] for name in dict.fromkeys(session.arm for session in sessions))
        return self._empty.replace(arms=arms, sessions=sessions)

    def affordable(self, ceiling_usd: float) -> tuple[int, Run]:
        """Returns how many pairs the run can reach at today's estimate, and the run as it would begin."""
        context, campaign = self._context, self._context.campaign
        run = draft_run(context, self.plan(max(1, len(self._pairs))))
        ceilings = ceilings_for(campaign, run, ceiling_usd)
        for look in looks_at(context.store, run)[-1:]:
            # It has ended at these limits before, and a few cents left over must not start it again.
            if ceilings.run_usd <= look.ceiling_usd and ceilings.tier_usd <= look.budget_usd:
                return len(look.pairs), run
        free_usd = left_usd(context.store.ledger, ceilings) - headroom_usd(campaign)
        sessions = max(0.0, free_usd) / max(session_cost(context, run.plan.tier).usd, 1e-9)
        missing = list(accumulate(map(needs_attempt, context.store.records(run))))[1::2]
        known = sum(count <= sessions for count in missing)
        more = int((sessions - missing[-1]) / 2) if known == len(missing) else 0
        return max(known, min(MOST_OPEN_PAIRS, known + more)), run

    def _take_earlier(self) -> None:
        store, plan = self._context.store, self._empty
        for run in store.runs(self._context.scope):
            if (run.plan.factors, run.plan.seed, run.plan.tier) != (plan.factors, plan.seed, plan.tier):
                continue
            arms, records = {arm.name: arm for arm in run.plan.arms}, store.records(run)
            begun = max((index // 2 + 1 for index, r in enumerate(records) if r.attempt), default=0)
            pairs = [
                tuple(
                    self._in_arm(s, [own[0] in arms[s.arm].layers for own in plan.factors.values()])
                    for s in pair
                )
                for pair in zip(run.plan.sessions[: 2 * begun : 2], run.plan.sessions[1::2], strict=False)
                if (probe := self._probes.get(pair[0].probe)) and pair[0].phrasing <= len(probe.phrasings)
            ]
            if len(pairs) >= len(self._pairs) and all(self._is_legal(s) for pair in pairs for s in pair):
                self._pairs = [(first, second) for first, second in pairs]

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

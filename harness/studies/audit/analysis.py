"""An audit's findings on each layer, from its records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import ceil, inf, nan

import numpy as np

from harness.campaign.records import Attempt, Outcome, Record, Run
from harness.common.text import plural
from harness.results.measures import MOST_LOST, UNFINISHED
from harness.stats.advice import advise
from harness.stats.effects import Fit, PairSample, difference_interval, levels, ratio_interval
from harness.stats.intervals import critical
from harness.stats.rules import MINIMUM_SESSIONS, cost_verdict, look_level, verdict
from harness.stats.sizes import POWER_ERRORS
from harness.studies.audit.findings import AuditDetail, Effect, LayerFinding
from harness.studies.audit.planner import enough_pairs

_BYTES_A_TOKEN = 4
_LEAST_GROWTH, _LEAST_COST_CHANGE = 1.5, 0.1
_SCORES: Mapping[Outcome | None, float] = {"pass": 1.0, "fail": 0.0}


class Analysis:
    def __init__(self, run: Run, records: Sequence[Record], earlier: Sequence[int]) -> None:
        """`records` are whole pairs, and `earlier` has the number of pairs at each earlier look."""
        self._run, self._records, self._earlier = run, records, earlier
        self._detail = run.plan.detail_as(AuditDetail)
        members = run.plan.factors.values()
        states = {arm.name: [own[0] in arm.layers for own in members] for arm in run.plan.arms}
        self._states = np.array([states[r.session.arm] for r in records], bool).reshape(-1, 2, len(members))
        self.is_free = not any(record.attempt.price_usd for record in records if record.attempt)

    def layers(self) -> list[LayerFinding]:
        passes = self._sample(lambda record: _SCORES.get(record.outcome, nan))
        price = self._of_attempts(lambda own: own.tokens.total if self.is_free else own.price_usd)
        costs = replace(price, is_cost=True)
        followed = {
            name: self._sample(lambda record, name=name: _SCORES.get(record.followed(name), nan))  # type: ignore[misc]
            for name in self._run.conventions
        }
        samples = [passes, costs, *followed.values()]
        fits = [sample.fit() for sample in samples]
        families = [1, 1, *[len(followed)] * len(followed)]
        effects = list(map(self._effects, samples, fits, families))
        found = []
        for index, (name, tokens) in enumerate(zip(self._run.plan.factors, self._tokens(), strict=True)):
            own, cost, *conventions = (each[index] for each in effects)
            members = self._run.plan.factors[name]
            on = [r for r, is_on in zip(self._records, self._states[..., index].flat, strict=True) if is_on]
            uses = [r.attempt.use.layers for r in on if r.counted and r.attempt]
            used = sum(any(map(use.get, members)) for use in uses)
            advice = advise(
                own.verdict,
                own.interval.estimate if own.interval else 0,
                cost.verdict,
                [each.verdict for each in conventions],
                is_used=used > 0 or not uses,
                margin=self._detail.margin,
            )
            more = self._to_settle(index, fits, costs, own, cost) if advice == "undecided" else None
            named = dict(zip(followed, conventions, strict=True))
            found.append(LayerFinding(name, members, advice, used, len(uses), tokens, own, cost, named, more))
        return _with_needs(found, self._detail.needs)

    def _sample(self, value: Callable[[Record], float]) -> PairSample:
        return PairSample(self._states, np.array(list(map(value, self._records)), float).reshape(-1, 2))

    def _of_attempts(self, value: Callable[[Attempt], float]) -> PairSample:
        return self._sample(
            lambda record: value(record.attempt) if record.counted and record.attempt else nan
        )

    def _effects(self, sample: PairSample, fit: Fit | None, family: int) -> list[Effect]:
        """`family` is the number of measures of this kind."""
        rows, pairs = self._states.shape[2], len(sample.values)
        lost = pairs - int(sample.whole.sum())
        why = f"errors cost it {plural(lost, 'pair')}" if lost else "there are too few sessions"
        if fit is None:
            return [Effect(withheld=why if pairs else UNFINISHED, is_in_doubt=lost > 0)] * rows
        is_short = pairs - lost < MINIMUM_SESSIONS or lost > pairs * (MOST_LOST if sample.is_cost else 0.5)
        effects = []
        for row, level in enumerate(levels(sample, fit, self._earlier)):
            if sample.is_cost:
                interval = ratio_interval(fit, row, level, sample.middle(row, self._detail.needs))
                effect = Effect(interval, cost_verdict(interval))
            else:
                interval = difference_interval(fit, row, level)
                is_marginal = verdict(difference_interval(fit, row, level / family)) != verdict(interval)
                effect = Effect(interval, verdict(interval), is_marginal=is_marginal)
            if is_short or (lost and _turns_on_errors(sample, effect, row, level)):
                effect = Effect(interval, withheld=why, is_in_doubt=lost > 0)
            effects.append(effect)
        return effects

    def _tokens(self) -> list[int | None]:
        """Returns what each row adds to the first request, which every later one repeats.

        Some servers report one count for every request. The size in bytes then stands in for it.
        """
        counted = self._of_attempts(lambda own: own.opening_tokens or nan)
        if not np.diff(counted.values[counted.whole]).any():
            counted = self._of_attempts(lambda own: own.opening_bytes / _BYTES_A_TOKEN or nan)
        fit = counted.fit()
        return [max(0, round(each)) for each in fit.estimates] if fit else [None] * self._states.shape[2]

    def _to_settle(
        self, row: int, fits: Sequence[Fit | None], costs: PairSample, passes: Effect, cost: Effect
    ) -> int | None:
        """Returns the sessions to add for a verdict four times in five, or 0 if none is worth having."""
        margin, pairs = self._detail.margin, len(self._states)
        if not (fits[0] and passes.interval and passes.verdict):
            return (
                2 * (max(enough_pairs(self._states.shape[2]), ceil(_LEAST_GROWTH * pairs)) - pairs)
                if pairs
                else None
            )
        if max(-passes.interval.low, passes.interval.high) < margin and not cost.is_finding:
            return 0
        level = look_level(len(self._earlier) + 2) / self._states.shape[2]

        def growth(fit: Fit | None, least: float, assumed: float = 0.0) -> float:
            """`least` is the smallest estimate worth following up, and `assumed` the effect to plan for."""
            # The estimates that stand out are partly luck, so each is taken one standard error lower.
            if fit is None or (effect := max(abs(fit.estimates[row]) - fit.errors[row], assumed)) < least:
                return inf
            return float(((critical(1 - level) + POWER_ERRORS) * fit.errors[row] / effect) ** 2)

        ways = [growth(fits[0], 0, margin)]
        if not cost.is_finding:
            ways.append(growth(fits[1], _LEAST_COST_CHANGE * float(np.nanmean(costs.values))))
            ways += [growth(fit, margin) for fit in fits[2:] if fit and fit.estimates[row] > 0]
        return 2 * ceil(pairs * (max(_LEAST_GROWTH, min(ways)) - 1))


def _with_needs(rows: Sequence[LayerFinding], needs: Sequence[Sequence[bool]]) -> list[LayerFinding]:
    """Keeps what a kept layer needs. If that loses more passes than the layer gains, both go."""

    def gain(row: LayerFinding) -> float:
        return row.passes.interval.estimate if row.passes.interval else 0.0

    found = list(rows)
    for index, row in enumerate(rows):
        needed = [at for at, is_needed in enumerate(needs[index]) if is_needed and at != index]
        harmful = [rows[at] for at in needed if rows[at].passes.verdict == "loss"]
        if row.advice == "keep" and harmful and gain(row) + sum(map(gain, harmful)) < 0:
            found[index] = replace(row, advice="drop", follows=harmful[0].name)
    for index, row in enumerate(found):
        keeper = next(
            (other for other, own in zip(found, needs, strict=True) if own[index] and other.advice == "keep"),
            None,
        )
        if keeper and row.advice != "keep":
            found[index] = replace(row, advice="keep", follows=keeper.name, settle_sessions=None)
    return found


def _turns_on_errors(sample: PairSample, effect: Effect, row: int, level: float) -> bool:
    """Says whether a gain or a loss would go if every session with an error had spoken against it."""
    if sample.is_cost or not effect.is_finding or effect.interval is None:
        return False
    worst = sample.against(row, effect.interval.estimate).fit()
    return worst is None or verdict(difference_interval(worst, row, level)) != effect.verdict

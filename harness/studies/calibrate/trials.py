"""Applies the keep rule to recorded draws, and to draws simulated at their rates."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement, permutations
from math import comb, prod
from statistics import fmean, stdev
from typing import Literal

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.campaign.records import Record
from harness.common.errors import Refused
from harness.results.counts import count
from harness.stats.intervals import Count, newcombe
from harness.stats.rules import MINIMUM_SESSIONS, verdict
from harness.stats.simulation import keep_rate
from harness.store.store import Store
from harness.studies.calibrate.draws import Draw, SessionKey, is_tuning, outcomes
from harness.studies.study import registered_arms, tuning_probes
from harness.studies.tune.decision_log import keep_on
from harness.studies.tune.variant import BEST

GAINS = (0.05, 0.10, 0.15, 0.20)
ASSUMED_RATES = (0.5, 0.9)
"""The pass rates to assume when none is recorded, one for each clause of the rule."""
_PRIOR_SESSIONS = 2


TrialOutcome = Literal["Accepted", "NoGain", "Regressed"]
FINDINGS: tuple[TrialOutcome, ...] = ("Accepted", "NoGain", "Regressed")
BestRole = Literal["candidate", "base", "neither"]
ROLES: tuple[BestRole, ...] = ("candidate", "base", "neither")
ALL = "all"


@dataclass(frozen=True)
class Tally:
    kind: Literal["repeats", "degraded", "candidate"]
    label: str | None
    """The draw's label, or None for all the draws of its kind."""
    trials: Mapping[tuple[BestRole, TrialOutcome], int]
    """The number of trials, by the role of the recorded best and the outcome."""
    offset: float | None = None
    """The draw's rate minus the mean rate of the repeats."""

    def found(self, role: BestRole | None = None) -> dict[TrialOutcome, int]:
        roles = [role] if role else ROLES
        return {finding: sum(self.trials.get((own, finding), 0) for own in roles) for finding in FINDINGS}


@dataclass(frozen=True)
class ClassResult:
    name: str
    read: int
    skipped: int
    """The sessions that some draw lacks, or has as an error. They are left out of every draw."""
    noise: float
    """The standard deviation of the pass rate within three repeats, averaged over every three."""
    tallies: Sequence[Tally]


def trial(candidate: Count, base: Count) -> TrialOutcome:
    if keep_on(candidate, base).kept:
        return "Accepted"
    lost = base.n >= MINIMUM_SESSIONS and verdict(newcombe(candidate, base)) == "loss"
    return "Regressed" if lost else "NoGain"


def run_trials(
    repeats: Sequence[Draw],
    degraded: Mapping[str, Draw],
    candidates: Mapping[str, Draw],
    classes: Mapping[str, tuple[str, ...]],
) -> list[ClassResult]:
    """Runs each class's trials. The first of `repeats` is the best, and a class lists id or action
    prefixes."""
    draws = [*repeats, *degraded.values(), *candidates.values()]
    graded = {draw.name: outcomes(draw) for draw in draws}
    actions = {id: facts.action for draw in draws for id, facts in draw.run.probes.items()}
    items = {item for own in graded.values() for item in own}
    results = []
    for name, prefixes in {ALL: ("",), **classes}.items():
        own = [
            item for item in items if item[0].startswith(prefixes) or actions[item[0]].startswith(prefixes)
        ]
        if not own:
            raise Refused(
                f"The class {name} is empty: no probe's id or action starts with {' or '.join(prefixes)}."
            )
        read = [item for item in own if all(found.get(item) is not None for found in graded.values())]
        counts = {draw: _count(found, read) for draw, found in graded.items()}
        same = [counts[draw.name] for draw in repeats]
        tallies = _tallies(
            same,
            {label: counts[draw.name] for label, draw in degraded.items()},
            {label: counts[draw.name] for label, draw in candidates.items()},
        )
        noise = _noise([count.rate for count in same])
        results.append(ClassResult(name, len(read), len(own) - len(read), noise, tallies))
    return results


def _noise(rates: Sequence[float]) -> float:
    """Returns the mean deviation of every three. Many draws have few distinct rates, so it goes by those."""
    draws = Counter(rates)
    threes = list(combinations_with_replacement(draws, 3))
    ways = [prod(comb(draws[rate], times) for rate, times in Counter(three).items()) for three in threes]
    return fmean([stdev(three) for three in threes], ways)


def _count(found: Mapping[SessionKey, bool | None], items: Sequence[SessionKey]) -> Count:
    return Count(sum(found[item] is True for item in items), len(items))


def _tallies(
    repeats: Sequence[Count], degraded: Mapping[str, Count], candidates: Mapping[str, Count]
) -> list[Tally]:
    judge = cache(trial)

    def role(candidate: int | None, base: int) -> BestRole:
        return "candidate" if candidate == 0 else "base" if base == 0 else "neither"

    def against_each(counts: Iterable[Count]) -> Counter[tuple[BestRole, TrialOutcome]]:
        return Counter(
            (role(None, at), judge(own, base)) for own in counts for at, base in enumerate(repeats)
        )

    pairs = permutations(range(len(repeats)), 2)
    mean = fmean(count.rate for count in repeats)
    return [
        Tally("repeats", None, Counter((role(c, b), judge(repeats[c], repeats[b])) for c, b in pairs)),
        *(Tally("degraded", label, against_each([own]), own.rate - mean) for label, own in degraded.items()),
        *([Tally("candidate", None, against_each(candidates.values()))] if len(candidates) > 1 else []),
        *(
            Tally("candidate", label, against_each([own]), own.rate - mean)
            for label, own in candidates.items()
        ),
    ]


@dataclass(frozen=True)
class Simulated:
    subject: str
    recorded: int
    """The sessions that its rates come from. With none, they are assumed."""
    rate: float
    sessions: int
    false_keep: float
    power: dict[float, float | None]
    """The power at each true gain, or None where the rate leaves no room for it."""


def simulate(
    campaign: Campaign,
    store: Store,
    scope: Scope,
    draws: Sequence[Draw],
    sessions: int,
    seed: int,
    *,
    paired: bool = False,
) -> list[Simulated]:
    """Simulates on the rates of `draws`, or else of each layer's best so far, or else on assumed ones."""
    given = {f"arm {draws[0].arm}": [r for draw in draws for r in draw.records]} if draws else {}
    subjects = given or _recorded(campaign, store, scope)
    found = [
        _simulated(subject, count(records).n, _rates(records), sessions, seed, paired)
        for subject, records in subjects.items()
        if count(records).n
    ]
    probes = len(tuning_probes(campaign))
    return found or [
        _simulated("assumed", 0, [rate] * probes, sessions, seed, paired) for rate in ASSUMED_RATES
    ]


def _recorded(campaign: Campaign, store: Store, scope: Scope) -> dict[str, list[Record]]:
    """Returns each layer's largest, then latest, arm that has it untouched or as the best so far."""
    runs = [
        r for r in store.runs(scope) if (r.plan.registered or r.plan.decides_keep) and is_tuning(campaign, r)
    ]
    runs.sort(key=lambda run: -run.created)
    subjects = {}
    for layer in campaign.tuned_layers or campaign.config.usable:
        layers = set(registered_arms(campaign, layer)[0].layers)
        arms = (
            (run, arm)
            for run in runs
            for arm in run.plan.arms
            if set(arm.layers) == layers and (arm.name == BEST or not run.plan.decides_keep)
        )
        found = ([r for r in store.records(run) if r.session.arm == arm.name] for run, arm in arms)
        subjects[layer] = max(found, key=lambda records: count(records).n, default=[])
    return subjects


def _rates(records: Sequence[Record]) -> list[float]:
    """Returns each probe's rate, drawn toward the mean, because two passes do not mean that it always
    passes."""
    mean = count(records).rate
    probes = sorted({record.session.probe for record in records if record.counted})
    counts = [count(record for record in records if record.session.probe == probe) for probe in probes]
    return [(own.passes + _PRIOR_SESSIONS * mean) / (own.n + _PRIOR_SESSIONS) for own in counts]


def _simulated(
    subject: str, recorded: int, rates: Sequence[float], sessions: int, seed: int, paired: bool
) -> Simulated:
    def kept(gain: float) -> float | None:
        return keep_rate(sessions, rates, gain, seed, paired=paired) if sessions >= MINIMUM_SESSIONS else 0.0

    return Simulated(subject, recorded, fmean(rates), sessions, kept(0) or 0.0, {g: kept(g) for g in GAINS})

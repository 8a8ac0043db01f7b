"""Trials between recorded draws, each decided by the live keep rule."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from statistics import fmean, stdev
from typing import Literal

from harness.common.errors import Refused
from harness.stats.intervals import Count, newcombe
from harness.stats.rules import MINIMUM_SESSIONS, verdict
from harness.studies.calibrate.draws import Draw, SessionKey, outcomes
from harness.studies.tune.decisions import keep_on

TrialOutcome = Literal["Accepted", "NoGain", "Regressed"]
FINDINGS: tuple[TrialOutcome, ...] = ("Accepted", "NoGain", "Regressed")
BestRole = Literal["candidate", "base", "neither"]
ROLES: tuple[BestRole, ...] = ("candidate", "base", "neither")
ALL = "all"


@dataclass(frozen=True)
class Tally:
    kind: Literal["repeats", "degraded", "candidate"]
    label: str | None
    """None for all the draws of its kind."""
    trials: Mapping[tuple[BestRole, TrialOutcome], int]
    """By the role of the recorded best."""
    offset: float | None = None
    """The draw's rate less the mean rate of the repeats."""

    def found(self, role: BestRole | None = None) -> dict[TrialOutcome, int]:
        roles = [role] if role else ROLES
        return {finding: sum(self.trials.get((own, finding), 0) for own in roles) for finding in FINDINGS}


@dataclass(frozen=True)
class ClassResult:
    name: str
    read: int
    skipped: int
    """Sessions that some draw lacks, or has as an error. They are left out of every draw."""
    noise: float
    """The standard deviation of the pass rate within three repeats, averaged over every three."""
    tallies: Sequence[Tally]


def trial(candidate: Count, base: Count) -> TrialOutcome:
    if keep_on(candidate, base).kept:
        return "Accepted"
    lost = base.n >= MINIMUM_SESSIONS and verdict(newcombe(candidate, base)) == "loss"
    return "Regressed" if lost else "NoGain"


def calibrate(
    repeats: Sequence[Draw],
    degraded: Mapping[str, Draw],
    candidates: Mapping[str, Draw],
    classes: Mapping[str, tuple[str, ...]],
) -> list[ClassResult]:
    """The first of `repeats` is the recorded best. A class gives prefixes of probes' ids or actions."""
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
        noise = fmean(map(stdev, combinations([count.rate for count in same], 3)))
        results.append(ClassResult(name, len(read), len(own) - len(read), noise, tallies))
    return results


def _count(found: Mapping[SessionKey, bool | None], items: Sequence[SessionKey]) -> Count:
    return Count(sum(found[item] is True for item in items), len(items))


def _tallies(
    repeats: Sequence[Count], degraded: Mapping[str, Count], candidates: Mapping[str, Count]
) -> list[Tally]:
    def role(candidate: int | None, base: int) -> BestRole:
        return "candidate" if candidate == 0 else "base" if base == 0 else "neither"

    def against_each(counts: Iterable[Count]) -> Counter[tuple[BestRole, TrialOutcome]]:
        return Counter(
            (role(None, at), trial(own, base)) for own in counts for at, base in enumerate(repeats)
        )

    pairs = permutations(range(len(repeats)), 2)
    mean = fmean(count.rate for count in repeats)
    return [
        Tally("repeats", None, Counter((role(c, b), trial(repeats[c], repeats[b])) for c, b in pairs)),
        *(Tally("degraded", label, against_each([own]), own.rate - mean) for label, own in degraded.items()),
        *([Tally("candidate", None, against_each(candidates.values()))] if len(candidates) > 1 else []),
        *(
            Tally("candidate", label, against_each([own]), own.rate - mean)
            for label, own in candidates.items()
        ),
    ]

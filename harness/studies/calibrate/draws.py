"""A draw: the recorded sessions of one arm in one run, or in one repetition of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.campaign.config import HELD_OUT
from harness.campaign.records import Record, Run
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.results.counts import wanted
from harness.store.store import Store

FEWEST_DRAWS = 5
"""A pair, and a floor of three for the noise."""


@dataclass(frozen=True)
class Draw:
    name: str
    run: Run
    arm: str
    records: Sequence[Record]

    @property
    def pending(self) -> int:
        return sum(record.grade is None for record in self.records)

    @property
    def setting(self) -> dict[str, object]:
        """What a repeat must share besides its conditions, such as the plant and each probe's workspace."""
        run = self.run
        trees = {r.session.probe: r.attempt.workspace for r in self.records if r.attempt and r.counted}
        arm = run.plan.arm(self.arm)
        return {
            **trees,
            "the intervention": (arm.freeze, arm.null),
            "the model": arm.model,
            "the sandbox's tools": run.build,
            "the plant": run.plants.get(self.arm, 0.0),
        }


def is_tuning(campaign: Campaign, run: Run) -> bool:
    return not any(HELD_OUT in (facts.set, campaign.set_of(id)) for id, facts in run.probes.items())


def _draw(store: Store, run: Run, arm: str) -> Draw:
    records = [record for record in wanted(run.plan, store.records(run)) if record.session.arm == arm]
    return Draw(f"{run.id}:{arm}", run, arm, records)


def _repetitions(draw: Draw) -> dict[int, Draw]:
    groups: dict[int, list[Record]] = defaultdict(list)
    for record in draw.records:
        groups[record.session.repetition].append(record)
    return {at: Draw(f"{draw.name}@{at}", draw.run, draw.arm, own) for at, own in sorted(groups.items())}


def named_draw(campaign: Campaign, store: Store, scope: Scope, text: str) -> Draw:
    """Reads a draw from `RUN[:ARM][@REPETITION]`. The arm is by default the run's first."""
    match = re.fullmatch(r"(\w+)(?::(.+?))?(?:@(\d{1,9}))?", text)
    if not match:
        raise Refused(f"`{text}` is not a draw. Write RUN, RUN:ARM or RUN:ARM@REPETITION.")
    run = store.run(match[1])
    if run.mode != scope.mode:
        raise Refused(
            f"Run {run.id} is a {run.mode} run. {'Add' if run.mode == 'live' else 'Leave out'} --live."
        )
    if not is_tuning(campaign, run):
        raise Refused(f"Run {run.id} holds held-out probes, which `calibrate` never reads.")
    arms = [arm.name for arm in run.plan.arms]
    if (arm := match[2] or arms[0]) not in arms:
        raise Refused(f"Run {run.id} has no arm `{arm}`. {nearest(arm, arms)}")
    draw = _draw(store, run, arm)
    if match[3] and int(match[3]) not in _repetitions(draw):
        raise Refused(f"The arm {arm} of run {run.id} has no repetition {match[3]}.")
    return _repetitions(draw)[int(match[3])] if match[3] else draw


def recorded_draws(campaign: Campaign, store: Store, scope: Scope, arm: str | None) -> list[Draw]:
    """Returns the arm's runs under different seeds, oldest first, or if too few the largest's repetitions."""
    runs = [run for run in store.runs(scope) if is_tuning(campaign, run) and _has_whole_arms(run)]
    arms = list(dict.fromkeys(own.name for run in reversed(runs) for own in run.plan.arms))
    if not arms:
        return []
    if (arm := arm or arms[0]) not in arms:
        raise Refused(f"No {scope.mode} run on the tuning set has an arm `{arm}`. {nearest(arm, arms)}")
    draws = [_draw(store, run, arm) for run in reversed(runs) if any(a.name == arm for a in run.plan.arms)]
    chosen: list[Draw] = []
    for draw in sorted(draws, key=lambda draw: -len(draw.records)):
        alike = draw.run.probes.keys() == draws[0].run.probes.keys() and not _differences(draws[0], draw)
        if alike and not any(_overlap(draw, other) for other in chosen):
            chosen.append(draw)
    repetitions = [own for own in _repetitions(chosen[0]).values() if len(own.records) == len(own.run.probes)]
    if len(chosen) < FEWEST_DRAWS <= len(repetitions):
        return repetitions
    return sorted(chosen, key=lambda draw: draw.run.created)


def _has_whole_arms(run: Run) -> bool:
    """An audit's arms are drawn for each pair, and the sessions of `trigger` do no task."""
    return not run.plan.factors and not any(arm.until for arm in run.plan.arms)


def _differences(first: Draw, second: Draw) -> list[str]:
    ours, theirs = first.setting, second.setting
    conditions = [
        f"the {name.replace('_', ' ')}" for name in first.run.conditions.differences(second.run.conditions)
    ]
    return conditions + [key for key in ours if key in theirs and ours[key] != theirs[key]]


def _overlap(first: Draw, second: Draw) -> bool:
    return bool({record.id for record in first.records} & {record.id for record in second.records})


def check_draws(repeats: Sequence[Draw], others: Sequence[Draw]) -> None:
    if len(repeats) < FEWEST_DRAWS:
        raise Refused(
            f"Calibration needs {FEWEST_DRAWS} draws, or batches of sessions with the same set-up, and has "
            f"{len(repeats)}. Repeat a `run` with other values of --seed, or give it --repetitions "
            f"{FEWEST_DRAWS}. `headwater probe calibrate --simulate` needs none."
        )
    holders: dict[str, str] = {}
    for draw in (*repeats, *others):
        if first := next((holders[record.id] for record in draw.records if record.id in holders), None):
            raise Refused(f"The draws {first} and {draw.name} share sessions. Give each session once.")
        holders |= {record.id: draw.name for record in draw.records}
    for draw in repeats[1:]:
        if differing := _differences(repeats[0], draw):
            raise Refused(
                f"{draw.name} is not a repeat of {repeats[0].name}: they differ for {differing[0]}. "
                "Give another arm's draw with --degraded or --candidate."
            )


SessionKey = tuple[str, int]
"""A probe, and which of its sessions in a draw."""


def outcomes(draw: Draw) -> dict[SessionKey, bool | None]:
    """Returns whether each session passed, with None for an error."""
    seen: Counter[str] = Counter()
    found: dict[SessionKey, bool | None] = {}
    for record in sorted(draw.records, key=lambda record: record.session.repetition):
        probe = record.session.probe
        seen[probe] += 1
        found[probe, seen[probe]] = record.outcome == "pass" if record.counted else None
    return found

"""The keep rule's false-keep rate and power at a campaign's own sizes and rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.campaign.campaign import Campaign
from harness.campaign.records import Mode, Record
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.simulation import keep_rate
from harness.store.store import Store
from harness.studies.calibrate.draws import Draw, is_tuning
from harness.studies.names import CONFIRM, REGISTERED
from harness.studies.pooling import count
from harness.studies.scenario import tuning_probes
from harness.studies.tune.setup import registered_arms, tuned_layers
from harness.studies.tune.variant import BEST

GAINS = (0.05, 0.10, 0.15, 0.20)
ASSUMED_RATES = (0.5, 0.9)
"""One for each clause of the rule."""
_PRIOR_SESSIONS = 2


@dataclass(frozen=True)
class Simulated:
    subject: str
    recorded: int
    """The sessions that its rates come from. With none, they are assumed."""
    rate: float
    sessions: int
    false_keep: float
    power: dict[float, float | None]
    """By true gain. None where the rate leaves no room for it."""


def simulate(
    campaign: Campaign, store: Store, mode: Mode, draws: Sequence[Draw], sessions: int, seed: int
) -> list[Simulated]:
    """On the rates of `draws`, or else of each layer's best so far, or else on assumed ones."""
    given = {f"arm {draws[0].arm}": [r for draw in draws for r in draw.records]} if draws else {}
    subjects = given or _recorded(campaign, store, mode)
    found = [
        _simulated(subject, count(records).n, _rates(records), sessions, seed)
        for subject, records in subjects.items()
        if count(records).n
    ]
    probes = len(tuning_probes(campaign))
    return found or [_simulated("assumed", 0, [rate] * probes, sessions, seed) for rate in ASSUMED_RATES]


def _recorded(campaign: Campaign, store: Store, mode: Mode) -> dict[str, list[Record]]:
    """For each layer, the largest arm, then the latest, that has it untouched or as the best so far."""
    runs = [r for r in store.runs(mode) if r.plan.study in (*REGISTERED, CONFIRM) and is_tuning(campaign, r)]
    runs.sort(key=lambda run: -run.created)
    subjects = {}
    for layer in tuned_layers(campaign) or campaign.config.layers:
        layers = set(registered_arms(campaign, layer)[0].layers)
        arms = (
            (run, arm)
            for run in runs
            for arm in run.plan.arms
            if set(arm.layers) == layers and (arm.name == BEST or run.plan.study != CONFIRM)
        )
        found = ([r for r in store.records(run) if r.session.arm == arm.name] for run, arm in arms)
        subjects[layer] = max(found, key=lambda records: count(records).n, default=[])
    return subjects


def _rates(records: Sequence[Record]) -> list[float]:
    """Each is drawn a little toward the mean: a probe that passed twice is not one that always passes."""
    mean = count(records).rate
    probes = sorted({record.session.probe for record in records if record.counted})
    counts = [count(record for record in records if record.session.probe == probe) for probe in probes]
    return [(own.passes + _PRIOR_SESSIONS * mean) / (own.n + _PRIOR_SESSIONS) for own in counts]


def _simulated(subject: str, recorded: int, rates: Sequence[float], sessions: int, seed: int) -> Simulated:
    def kept(gain: float) -> float | None:
        return keep_rate(sessions, rates, gain, seed) if sessions >= MINIMUM_SESSIONS else 0.0

    return Simulated(subject, recorded, fmean(rates), sessions, kept(0) or 0.0, {g: kept(g) for g in GAINS})

"""The plan of any comparison of one arm with its base."""

import math
from collections.abc import Sequence

from harness.campaign.campaign import Campaign
from harness.campaign.config import Design, Names, Tier
from harness.campaign.plan import Arm, Comparison, Plan, paired
from harness.common.errors import Refused
from harness.common.text import plural
from harness.report.run_report import StudySection
from harness.results.estimate import pairs_to_detect
from harness.results.noise import ASSUMED
from harness.results.result import RunResult
from harness.stats.sequential import most_repetitions
from harness.store.store import Store
from harness.studies.study import (
    Repetitions,
    Size,
    Study,
    require_within_limit,
    tuning_probes,
)


class Compare(Study[None]):
    """The size of a comparison. Each subclass adds the one field that says what is compared."""

    command = ("run",)

    repetitions: Repetitions | None = None
    detect: float | None = None
    seed: int = 0
    design: Design | None = None
    probe: Names = ()

    def arguments(self) -> list[str]:
        subject = type(self).model_fields.keys() - Compare.model_fields.keys()
        size = Compare.model_fields.keys() - {"tier"}
        return [*self.command, *self.flags(*subject), *self.flags(*size), *self.flags("tier")]

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[None]:
        return StudySection(None)


def comparison_plan(
    campaign: Campaign, study: str, title: str, arms: Sequence[Arm], size: Size, only: Sequence[str] = ()
) -> Plan:
    """`only` has the ids of the probes to run. By default that is the whole tuning set."""
    tier_name, tier = campaign.tier(size.tier)
    probes = tuning_probes(campaign, only)
    design = (size.design or tier.design) if len(arms) == 2 else "fixed"
    count = _repetitions(size, tier, design, len(probes)) * len(probes)
    require_within_limit(count * len(arms))
    return Plan(
        study=study,
        title=title + (f", on {plural(len(probes), 'chosen probe')}" if only else ""),
        tier=tier_name,
        seed=size.seed,
        arms=tuple(arms),
        sessions=paired([arm.name for arm in arms], probes, count, size.seed),
        comparisons=tuple(Comparison(treated=arms[0].name, base=base.name) for base in arms[1:]),
        stopping=design,
        awaits=tuple(campaign.config.conventions) if design == "paired" else (),
        registered=not only,
    ).under(size.design or tier.design)


def _repetitions(size: Size, tier: Tier, design: Design, probes: int) -> int:
    if size.repetitions is not None and size.detect is not None:
        raise Refused("Give --repetitions or --detect, not both.")
    fixed = size.repetitions or tier.repetitions
    if size.detect is not None:
        fixed = math.ceil(pairs_to_detect(size.detect, design, ASSUMED) / probes)
    return most_repetitions(fixed) if design == "sequential" else fixed

"""`plan` from a budget or an effect: how large a `run` should be."""

import math

from harness.campaign.plan import MOST_SESSIONS, Plan
from harness.campaign.source import Arguments
from harness.common.errors import Refused
from harness.report.estimate import RunEstimate
from harness.report.text import dollars
from harness.results.estimate import noise_for, pairs_to_detect, session_cost
from harness.results.noise import Noise
from harness.runner.budget import headroom_usd
from harness.runner.context import RunContext
from harness.runner.options import MOST_USD
from harness.stats.sequential import most_repetitions
from harness.stats.sizes import detectable_saving, pairs_for
from harness.studies.phases import comparisons_of
from harness.studies.study import Size, Study, command_line


class Goal(Arguments):
    budget_usd: float | None = None
    detect: float | None = None
    detect_saving: float | None = None

    def estimate(self, context: RunContext, study: Study[None] | None, size: Size) -> RunEstimate:
        """With no study, it takes the campaign's first comparison."""
        if sum(value is not None for _, value in self) != 1:
            raise Refused("Give one of --budget-usd, --detect and --detect-saving.")
        if study is None:
            if not (comparisons := comparisons_of(context.campaign, size.replace(repetitions=1))):
                raise Refused("The campaign has no layer to compare. Add one under `layers`.")
            study = comparisons[0][0]
        study = study.replace(tier=size.tier, design=size.design, repetitions=1)
        least = study.plan(context)
        cost, noise, headroom = (
            session_cost(context, least.tier),
            noise_for(context, least),
            headroom_usd(context.campaign),
        )
        if self.budget_usd is None:
            repetitions = math.ceil(self._pairs(least, noise) / len(least.probes))
        else:
            repetitions = self._affordable(least, cost.usd, headroom)
        study = study.replace(repetitions=repetitions)
        plan = study.plan(context)
        ceiling = self.budget_usd or float(math.ceil(len(plan.sessions) * cost.usd + headroom))
        command = command_line([*study.arguments(), *context.options.arguments()], ceiling)
        return RunEstimate(context.campaign, plan, cost, study.preview(plan), noise=noise, command=command)

    def _pairs(self, plan: Plan, noise: Noise) -> int:
        if self.detect is not None:
            return pairs_to_detect(self.detect, "paired" if plan.is_paired else "fixed", noise)
        if not 0.02 <= (saving := self.detect_saving or 0) <= 0.9:
            raise Refused("--detect-saving is a share of the cost from 0.02 to 0.9, such as 0.2 for 20%.")
        return pairs_for(
            saving, lambda pairs: detectable_saving(pairs, noise.spread, looks=plan.stopping == "paired")
        )

    def _affordable(self, least: Plan, session_usd: float, headroom: float) -> int:
        """Returns the most repetitions that fit even if nothing is shared and the run never stops early."""
        budget, each = self.budget_usd or 0, len(least.sessions)
        if not 0 < budget <= MOST_USD:
            raise Refused("--budget-usd must be an amount of dollars, such as 100.")
        most = int(min(MOST_SESSIONS, (budget - headroom) / max(session_usd, 1e-9)) / each)
        if most < 1:
            raise Refused(
                f"{dollars(budget)} does not pay for each probe once in each arm, which takes "
                f"{dollars(each * session_usd + headroom)}. Raise it, or take probes out of the tuning set."
            )
        if least.stopping != "sequential":
            return most
        return next(fixed for fixed in range(most, 0, -1) if most_repetitions(fixed) <= most)

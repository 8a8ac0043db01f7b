"""The free checks that come before a live run."""

from harness.authoring.checks.suite import check_plan
from harness.authoring.freeze import require_frozen
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Plan
from harness.common.errors import Refused
from harness.common.text import some
from harness.runner.context import RunContext

_MOST_SHOWN = 10


async def preflight(context: RunContext, plan: Plan) -> None:
    """Raises Refused if a check of what the plan will run fails."""
    if any(context.campaign.set_of(id) == HELD_OUT for id in plan.probes):
        require_frozen(context.campaign)
    context.say("Checking the probes and layers first, for free.")
    if failures := (await check_plan(context, plan)).failures:
        listed = some(map(str, failures), _MOST_SHOWN, "\n  ")
        advice = "Fix that, and confirm it with `headwater probe check`."
        raise Refused("\n".join(["A check failed, so no session was started.", f"  {listed}", advice]))

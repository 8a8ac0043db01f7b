"""The free checks that come before a live run."""

from harness.campaign.plan import Plan
from harness.runner.lab import Lab


async def preflight(lab: Lab, plan: Plan) -> None:
    """Raises Refused if a check of what the plan will run fails."""

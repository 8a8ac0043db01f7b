"""The runner's parts, without the command line."""

from contextlib import asynccontextmanager

from harness.campaign.campaign import store_path
from harness.campaign.plan import Arm
from harness.gateway.scripted import Script, ScriptedCall
from harness.runner.budget import RunFunds
from harness.runner.context import RunContext
from harness.runner.options import Options
from harness.store.ledger import Ceilings
from harness.store.store import open_store


@asynccontextmanager
async def open_context(campaign, options, progress=None):
    with open_store(store_path(campaign.root)) as store:
        context = RunContext(campaign, store, options, progress)
        async with context.started():
            yield context


def context_of(project, **options):
    return open_context(project.campaign, Options(**options))


def claimed_budget(context, ceiling_usd=100):
    """The budget of a live session, in the context's own ledger."""
    ceilings = Ceilings("run", ceiling_usd, context.campaign.tier(None)[0], 100)
    funds = RunFunds(context.campaign, context.store.ledger, ceilings, [0.05])
    assert funds.claim("session", 1) == "claimed"
    return funds.budget("session")


def bash(command, **more):
    return ScriptedCall("Bash", {"command": command, **more})


async def scripted(context, layers, *calls, probe=None, message="Done."):
    """One session of the real binary, on the first probe by default."""
    probe = context.campaign.probes[probe] if probe else next(iter(context.campaign.probes.values()))
    arm = Arm(name="arm", layers=tuple(layers))
    job = context.job(arm, probe, probe.prompt(1), context.campaign.tier(None)[1], Script(calls, message))
    return await context.executor.run_session(job, None)

"""The runner's parts, without the command line."""

from harness.campaign.plan import Arm
from harness.gateway.scripted import Script, ScriptedCall
from harness.runner.context import open_context
from harness.runner.options import Options


def context_of(project, **options):
    return open_context(project.campaign, Options(**options), lambda message: None)


def bash(command, **more):
    return ScriptedCall("Bash", {"command": command, **more})


async def scripted(context, layers, *calls, probe=None, message="Done."):
    """One session of the real binary, on the first probe by default."""
    probe = context.campaign.probes[probe] if probe else next(iter(context.campaign.probes.values()))
    arm = Arm(name="arm", layers=tuple(layers))
    job = context.job(arm, probe, probe.prompt(1), context.campaign.tier(None)[1], Script(calls, message))
    return await context.executor.run_session(job, None)

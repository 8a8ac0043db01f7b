"""The runner's parts, without the command line."""

from harness.campaign.plan import Arm
from harness.gateway.scripted import Call, Script
from harness.runner.lab import open_lab
from harness.runner.options import Options


def lab_of(project, **options):
    return open_lab(project.campaign, Options(**options), lambda message: None)


def bash(command, **more):
    return Call("Bash", {"command": command, **more})


async def scripted(lab, layers, *calls, probe=None, message="Done."):
    """One session of the real binary, on the first probe by default."""
    probe = lab.campaign.probes[probe] if probe else next(iter(lab.campaign.probes.values()))
    arm = Arm(name="arm", layers=tuple(layers))
    job = lab.job(arm, probe, probe.prompt(1), lab.campaign.tier(None)[1], Script(calls, message))
    return await lab.site.attempt(job, None)

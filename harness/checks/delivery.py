"""One rehearsed session proves that an arm's layers reach the agent and work."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from harness.agents.log import parse_log
from harness.agents.transcript import MCP_PREFIX, Fault, Transcript
from harness.campaign.campaign import Campaign
from harness.campaign.config import Tier
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.checks.checker import Checker, CheckResult, arm_label
from harness.checks.findings import Finding, failures_in
from harness.common.text import plain, some
from harness.gateway.prices import Prices, Unpriced
from harness.gateway.scripted import Script
from harness.mcp.definition import tool_name
from harness.runner.context import RunContext
from harness.runner.executor import Job
from harness.runner.rehearsal import touches
from harness.sandbox.scratch import scratch_folder

# No probe's own, so that probes with the same start share the session.
_PROMPT = "Look around, and change nothing."


@dataclass(frozen=True)
class Delivered:
    findings: tuple[Finding, ...]
    given: str = ""
    """The first request, in plain text."""
    from_hooks: str = ""
    """The part of it that hooks added."""


def plainest(campaign: Campaign, probes: Iterable[Probe]) -> Probe:
    """Returns the probe whose workspace is most like the pin, to try delivery in."""
    return min(probes, key=lambda probe: (bool(probe.start), probe.id in campaign.config.answer_keys))


async def delivery_failures(
    context: RunContext, arm: Arm, probe: Probe, layers: Collection[str]
) -> list[Finding]:
    """Returns the failures that would stop an arm's sessions, or that spoil one of these layers."""
    with scratch_folder() as scratch:
        found = await check_delivery(Checker(context, scratch), arm, probe)
    return [
        f for f in failures_in(found.findings) if f.layers is None or not set(layers).isdisjoint(f.layers)
    ]


async def check_delivery(checker: Checker, arm: Arm, probe: Probe) -> Delivered:
    context, label = checker.context, arm_label(arm)
    agent, workspace = context.agent, context.builder.workspace(arm, probe)
    faults = agent.hooks.declaration_faults(workspace) if agent.hooks else []
    if any(fault.level == "fatal" for fault in faults):
        return Delivered(tuple(_finding(label, fault) for fault in faults))
    layers = {name: context.campaign.config.layers[name] for name in arm.layers}
    calls = tuple(touches(agent, workspace, layers, context.builder.offers, thorough=True))
    script = Script(calls, "I changed nothing.", thorough=True)
    # The campaign's own caps could cut the script short.
    caps = Tier(budget_usd=0, max_turns=20 + len(calls), timeout_s=300 + 5 * len(calls))
    job = context.job(arm.replace(freeze=None), probe, _PROMPT, caps, script)
    key = ("delivery", workspace.digest, job.agent, agent.version, layers)
    checker.counts["session"] += 1
    # A server outside depends on a network and a token, which no digest covers.
    result = await checker.cached(None if workspace.outside else key, lambda: _rehearse(context, job, script))
    faults += [Fault(**each | {"layers": tuple(each["layers"])}) for each in result.facts["faults"]]
    faults += [
        Fault(f"the layer {name} has no `sample`, so none of its MCP tools was called", "", "note", (name,))
        for name, layer in layers.items()
        if context.builder.offers[name].servers and not layer.sample
    ]
    faults += _unpriced(context, arm, result.facts["models"])
    findings = tuple(_finding(label, fault) for fault in faults)
    return Delivered(findings, result.facts["given"], result.facts["from_hooks"])


def _unpriced(context: RunContext, arm: Arm, models: Iterable[str]) -> Iterator[Fault]:
    """Yields each model that set-up asks for and the gateway would refuse, which a rehearsal does not."""
    prices, contents = Prices(context.campaign.config.prices), context.builder.pin.contents
    for model in models:
        try:
            prices.window(model)
        except Unpriced:
            askers = tuple(
                name
                for name in arm.layers
                if any(hook.action.get("model") == model for hook in contents[name].set_up.hooks)
                or any(model in file.text for file in contents[name].files.values())
            )
            subject = f"a skill, subagent or hook asks for the model {model}, which has no price"
            yield Fault(subject, "add it under `prices`", layers=askers)


def _finding(arm: str, fault: Fault) -> Finding:
    names = some(fault.layers)
    cause = f"{str(fault).rstrip('.')}{'' if str(fault).endswith('?') else '.'}" + (
        f" (layer {names})" if names else ""
    )
    if fault.level == "fatal":
        way_out = (
            f" To test the other layers meanwhile, give {names} a `skip` with the reason." if names else ""
        )
        return Finding("delivery", arm, cause + way_out, at_fault=fault.layers)
    if fault.level == "failure":
        return Finding("delivery", arm, cause, "failure", fault.layers, fault.layers)
    return Finding("delivery", arm, cause, "note", fault.layers)


async def _rehearse(context: RunContext, job: Job, script: Script) -> CheckResult:
    output = await context.executor.run_session(job, None)
    transcript, ending = parse_log(output.log), output.attempt.ending
    faults = list(transcript.faults)
    # A Stop hook may rightly keep sending back an agent that has done nothing.
    if ending and ending.reason != "turn-cap":
        is_known = any(str(fault) in ending.evidence for fault in faults)
        causes = [] if is_known else [f"{ending.reason}: {ending.evidence}"]
    else:
        causes = list(_call_faults(job, script, transcript))
    # What became of the outside servers is in no log.
    causes += [cause for cause in output.attempt.layer_faults if cause not in map(str, faults)]
    faults += [Fault(cause, level="fatal") for cause in causes]
    from_hooks = "\n".join(firing.context for firing in transcript.firings if firing.turn == 0)
    return CheckResult(
        [str(fault) for fault in faults if fault.level in ("fatal", "failure")],
        {
            "faults": list(map(vars, faults)),
            "models": output.attempt.other_models,
            "given": plain(output.given),
            "from_hooks": plain(from_hooks),
        },
    )


def _call_faults(job: Job, script: Script, transcript: Transcript) -> Iterator[str]:
    made = {call.name for call in transcript.calls}
    offered = tuple(map(tool_name, job.workspace.offer.servers))
    for call in script.calls:
        if call.tool.startswith(MCP_PREFIX) and call.tool not in made and _is_kept(job, call.tool, offered):
            yield f"the `sample` call was not made: no server offers the tool {call.tool}."
    for done in transcript.calls:
        if done.failed and done.kind == "mcp":
            yield f"the `sample` call {done.name} failed: {' '.join((done.result or '').split())[:300]}"
        elif unrun := re.search(r"^timeout: failed to run command .*", done.result or "", re.MULTILINE):
            yield f"a command of a layer cannot be run. {unrun[0].removeprefix('timeout: ')}"


def _is_kept(job: Job, tool: str, offered: tuple[str, ...]) -> bool:
    """Says whether to try a tool. It is false for a server that the arm's edits took out of its layer."""
    declared = tuple(tool_name(server) for offer in job.offers.values() for server in offer.servers)
    return tool.startswith(offered) or not tool.startswith(declared)

"""One rehearsed session proves that an arm's layers reach the agent and work."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from harness.agents.log import parse_log
from harness.agents.transcript import MCP_PREFIX, Transcript
from harness.campaign.config import Tier
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.checks.checker import Checker, CheckResult, arm_label
from harness.checks.findings import Finding
from harness.common.text import plain
from harness.gateway.scripted import Script
from harness.grading.cases import UNTOUCHED
from harness.mcp.definition import tool_name
from harness.runner.context import RunContext
from harness.runner.executor import Job

# No probe's own, so that probes with the same start share the session.
_PROMPT = "Look around, and change nothing."


@dataclass(frozen=True)
class Delivered:
    findings: tuple[Finding, ...]
    given: str = ""
    """The first request, in plain text."""
    from_hooks: str = ""
    """The part of it that hooks added."""


async def check_delivery(checker: Checker, arm: Arm, probe: Probe) -> Delivered:
    context, label = checker.context, arm_label(arm)
    workspace = context.builder.workspace(arm, probe)
    if context.agent.hooks and (faults := context.agent.hooks.declaration_faults(workspace)):
        return Delivered(tuple(Finding("delivery", label, fault) for fault in faults))
    # The campaign's own caps could cut the script short.
    caps = Tier(budget_usd=0, max_turns=20 + 2 * len(arm.layers), timeout_s=300)
    script = context.script(arm, probe, caps, UNTOUCHED)
    job = context.job(arm.replace(freeze=None), probe, _PROMPT, caps, script)
    layers = {name: context.campaign.config.layers[name] for name in arm.layers}
    key = ("delivery", workspace.digest, job.agent, context.agent.version, layers)
    checker.counts["session"] += 1
    # A server outside depends on a network and a token, which no digest covers.
    result = await checker.cached(None if workspace.outside else key, lambda: _rehearse(context, job, script))
    notes = [
        f"a script cannot trigger the {moment} hook, so it is unproved." for moment in result.facts["untried"]
    ]
    notes += [
        f"the layer {name} has no `sample`, so none of its MCP tools was called."
        for name, layer in layers.items()
        if context.builder.offers[name].servers and not layer.sample
    ]
    findings = [Finding("delivery", label, fault) for fault in result.faults]
    findings += [Finding("delivery", label, note, "note") for note in notes]
    return Delivered(tuple(findings), result.facts["given"], result.facts["from_hooks"])


async def _rehearse(context: RunContext, job: Job, script: Script) -> CheckResult:
    output = await context.executor.run_session(job, None)
    transcript, ending = parse_log(output.log), output.attempt.ending
    hooks = context.agent.hooks
    faults, untried = hooks.judge(job.workspace, transcript) if hooks else ([], [])
    # A Stop hook may rightly keep sending back an agent that has done nothing.
    if ending and ending.reason != "turn-cap":
        faults, untried = [f"{ending.reason}: {ending.evidence}"], []
    else:
        faults += _call_faults(job, script, transcript)
    from_hooks = "\n".join(firing.context for firing in transcript.firings if firing.turn == 0)
    return CheckResult(
        faults, {"untried": untried, "given": plain(output.given), "from_hooks": plain(from_hooks)}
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

"""Runs the checks: for a whole campaign, for some of its probes, or for what a plan will run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Arm, Plan
from harness.campaign.probe import Probe
from harness.campaign.tree import difference
from harness.checks.cases import (
    check_fixture,
    check_generic,
    fixture_names,
    held_scripts,
)
from harness.checks.checker import Checker, arm_label, collected
from harness.checks.control import check_contrasts, check_controls, compared_layers
from harness.checks.conventions import check_convention
from harness.checks.delivery import check_delivery, plainest
from harness.checks.findings import CheckReport, Finding, refusal
from harness.checks.frozen import check_frozen, require_frozen
from harness.checks.leaks import check_leaks
from harness.checks.probes import ProbeTrials
from harness.checks.shape import check_layers, check_probe, check_rows, check_shelved, check_tuning
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.common.tasks import together
from harness.common.text import nearest, plural
from harness.runner.builds import BuildFailed
from harness.runner.context import RunContext
from harness.runner.executor import MissingCommand
from harness.runner.identity import check_agent, prompt_of
from harness.runner.prepare import make_cases
from harness.sandbox.scratch import scratch_folder

Prompts = Mapping[str, Sequence[str]]
"""The prompts of each probe to check, by its id."""


def check_documents(campaign: Campaign, ids: Sequence[str] | None = None) -> list[Finding]:
    """Runs the checks that need no sandbox, by default on the whole campaign."""
    for id in ids or ():
        if id not in campaign.probes:
            raise Refused(f"There is no probe `{id}`. {nearest(id, campaign.probes)}")
    probes = [campaign.probes[id] for id in (campaign.probes if ids is None else ids)]
    findings = [finding for probe in probes for finding in check_probe(campaign, probe)]
    if ids is not None:
        return findings + [finding for finding in check_frozen(campaign) if finding.subject in ids]
    if not probes:
        cause = "there is no probe. Add one with `headwater probe new`."
        findings.append(Finding("shape", f"{campaign.config.probes}/", cause))
    findings += check_shelved(campaign)
    return [*findings, *check_rows(campaign), *check_tuning(campaign), *check_frozen(campaign)]


async def check_plan(context: RunContext, plan: Plan) -> CheckReport:
    probes = context.campaign.probes
    prompts: dict[str, dict[str, None]] = {id: {} for id in plan.probes}
    for session in plan.sessions:
        prompts[session.probe][prompt_of(session, probes[session.probe])] = None
    running = {session.arm for session in plan.sessions if not session.reuse}
    arms = [arm for arm in plan.arms if arm.name in running and not arm.null]
    findings = [finding for id in prompts for finding in check_probe(context.campaign, probes[id])]
    with scratch_folder() as scratch:
        checker = Checker(context, scratch, is_brief=True)
        trials = ProbeTrials(checker, [probes[id] for id in prompts], arms)
        usable = trials.usable
        asked = {probe.id: list(prompts[probe.id]) for probe in usable}
        findings += await _try(checker, trials, asked, arms, _fixtures_of(context.campaign, usable))
        findings += check_contrasts(context, plan, usable[0]) if usable else []
    return CheckReport(tuple(dict.fromkeys(_bearing_on(plan, findings))), tuple(prompts), checker.counts)


def _bearing_on(plan: Plan, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yields the findings that matter to a plan. Set-up that fails alike in every arm does not stop it."""
    compared = compared_layers(plan)
    for finding in findings:
        if finding.layers is None or compared.intersection(finding.layers):
            yield finding
        elif finding.level == "failure":
            yield replace(finding, subject="every arm", level="note")


def campaign_arms(campaign: Campaign) -> list[Arm]:
    """Returns the scenarios' arms, and any others that it takes to try every layer."""
    config = campaign.config
    arms = [Arm(name=name, layers=row.layers, scenario=name) for name, row in config.scenarios.items()]
    if not arms:
        arms.append(Arm(name="none", layers=()))
    if set(config.usable) - {layer for arm in arms for layer in arm.layers}:
        arms.append(Arm(name="all", layers=config.usable))
    return arms


async def _check_in_every_arm(context: RunContext, ids: Sequence[str] | None) -> CheckReport:
    campaign, arms = context.campaign, campaign_arms(context.campaign)
    findings = check_documents(campaign, ids)
    chosen = tuple(campaign.probes if ids is None else ids)
    unmade = await make_cases(context, [campaign.probes[id] for id in chosen])
    findings += [Finding("cases", id, cause) for id, cause in unmade.items()]
    with scratch_folder() as scratch:
        checker = Checker(context, scratch)
        trials = ProbeTrials(checker, [campaign.probes[id] for id in chosen if id not in unmade], arms)
        probes = trials.usable
        prompts = {probe.id: [probe.prompt(n + 1) for n in range(len(probe.phrasings))] for probe in probes}
        fixtures = fixture_names(campaign) if ids is None else _fixtures_of(campaign, probes)
        # For some probes alone, a session is needed only to see what it is given.
        rehearse = ids is None or any(campaign.config.leaks.get(id) for id in ids)
        findings += await _try(checker, trials, prompts, arms, fixtures, rehearse=rehearse)
        findings += check_generic(checker) if ids is None else []
        conventions = campaign.config.conventions if ids is None and probes else ()
        findings += await collected(check_convention(checker, name, probes) for name in conventions)
        findings += check_controls(context, arms, probes) if ids is None and probes else []
    sealed = _sealed(context, chosen)
    return CheckReport(tuple(dict.fromkeys(findings)), chosen, checker.counts, sealed, trials.impossible)


def _fixtures_of(campaign: Campaign, probes: Sequence[Probe]) -> list[str]:
    return sorted(held_scripts(campaign, probes).intersection(fixture_names(campaign)))


async def _try(
    checker: Checker,
    trials: ProbeTrials,
    prompts: Prompts,
    arms: Sequence[Arm],
    fixtures: Sequence[str],
    *,
    rehearse: bool = True,
) -> list[Finding]:
    probes = trials.usable
    return await collected(
        [
            *([_sessions(checker, probes, prompts, arms)] if rehearse and probes else []),
            *(check_fixture(checker, name, probes[0]) for name in fixtures if probes),
            trials.run(),
        ]
    )


async def _sessions(
    checker: Checker, probes: Sequence[Probe], prompts: Prompts, arms: Sequence[Arm]
) -> list[Finding]:
    refused = dict(_undeliverable(checker.context, arms))
    arms = [arm for arm in arms if arm not in refused]
    start = plainest(checker.context.campaign, probes)
    delivered = dict(
        zip(arms, await together(check_delivery(checker, arm, start) for arm in arms), strict=True)
    )
    leaks = await collected(check_leaks(checker, probe, prompts[probe.id], delivered) for probe in probes)
    return [*refused.values(), *(finding for each in delivered.values() for finding in each.findings), *leaks]


def _undeliverable(context: RunContext, arms: Sequence[Arm]) -> Iterator[tuple[Arm, Finding]]:
    for arm in arms:
        try:
            check_agent(context, [arm])
        except Refused as error:
            yield arm, Finding("delivery", arm_label(arm), str(error))


def _sealed(context: RunContext, ids: Sequence[str]) -> dict[str, str]:
    tree, seal = context.builder.pin.tree, context.builder.seal
    kept, reasons = seal.apply(tree)
    reasons |= dict.fromkeys(difference(kept, context.builder.hider.tree(kept)), "only a secret in it")
    for id in ids:
        if keys := context.campaign.config.answer_keys.get(id):
            left, own = seal.apply(tree, keys)
            reasons = {p: why if p in left else f"an answer key of {id}" for p, why in own.items()} | reasons
    return dict(sorted(reasons.items()))


async def preflight(context: RunContext, plan: Plan) -> None:
    """Raises Refused if a check of what the plan will run fails."""
    if any(context.campaign.set_of(id) == HELD_OUT for id in plan.probes):
        require_frozen(context.campaign)
    log("checking the probes and layers")
    context.say("Checking the probes and layers first, for free.")
    report = await check_plan(context, plan)
    # Arms that share a layer share its notes.
    for note in {note.cause: note for note in report.notes if note.layers is not None}.values():
        context.say(f"Note: {note.subject}: {note.cause}")
    if failures := report.failures:
        raise refusal(failures)


async def check(context: RunContext, ids: Sequence[str] | None) -> CheckReport:
    """Checks the whole campaign, or only what concerns these probes."""
    findings = check_documents(context.campaign, ids)
    context.say(f"Checking {plural(len(set(ids or context.campaign.probes)), 'probe')}. No model is called.")
    try:
        async with context.started():
            return await _check_in_every_arm(context, list(dict.fromkeys(ids)) if ids else None)
    except MissingCommand as error:
        faults = [Finding("requires", "sandbox", str(error))]
    except BuildFailed as error:
        faults = [Finding("shape", "layers", str(error))]
    except Refused:
        # A layer that cannot be read fails the check. A machine with no sandbox does not.
        if not (faults := check_layers(context.campaign)):
            raise
    return CheckReport((*findings, *faults))

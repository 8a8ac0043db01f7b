"""Runs the checks: for a whole campaign, for some of its probes, or for what a plan will run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Arm, Plan
from harness.campaign.probe import Probe
from harness.campaign.tree import difference
from harness.checks.cases import (
    case_key,
    check_cases,
    check_fixture,
    check_generic,
    fixture_names,
    held_scripts,
)
from harness.checks.checker import Checker, CheckResult, arm_label, collected
from harness.checks.control import check_contrasts, check_controls, compared_layers
from harness.checks.conventions import check_convention
from harness.checks.delivery import check_delivery, plainest
from harness.checks.fairness import check_fairness
from harness.checks.findings import CheckReport, Finding, refusal
from harness.checks.frozen import check_frozen, require_frozen
from harness.checks.leaks import check_leaks, check_sealed
from harness.checks.shape import check_layers, check_probe, check_rows, check_shelved, check_tuning
from harness.checks.solution import check_solution
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.common.tasks import Ticker, together
from harness.common.text import nearest, plural
from harness.runner.builds import BuildFailed
from harness.runner.context import RunContext
from harness.runner.executor import MissingCommand
from harness.runner.identity import check_agent, is_impossible, prompt_of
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
        usable, faults = _build(context, prompts, arms)
        asked = {probe.id: list(prompts[probe.id]) for probe in usable}
        findings += faults + await _try(checker, asked, arms, _fixtures_of(context.campaign, usable))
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
    probes, faults = _build(context, (id for id in chosen if id not in unmade), arms)
    faults += [Finding("cases", id, cause) for id, cause in unmade.items()]
    prompts = {probe.id: [probe.prompt(n + 1) for n in range(len(probe.phrasings))] for probe in probes}
    fixtures = fixture_names(campaign) if ids is None else _fixtures_of(campaign, probes)
    with scratch_folder() as scratch:
        checker = Checker(context, scratch)
        # For some probes alone, a session is needed only to see what it is given.
        rehearse = ids is None or any(campaign.config.leaks.get(id) for id in ids)
        findings += faults + await _try(checker, prompts, arms, fixtures, rehearse=rehearse)
        findings += check_generic(checker) if ids is None else []
        findings += await collected(check_fairness(checker, probe) for probe in probes)
        conventions = campaign.config.conventions if ids is None and probes else ()
        findings += await collected(check_convention(checker, name, probes) for name in conventions)
        findings += check_controls(context, arms, probes) if ids is None and probes else []
        report = CheckReport(tuple(dict.fromkeys(findings)), chosen, checker.counts)
        return replace(
            report, sealed=_sealed(context, chosen), impossible=await _impossible(checker, probes, arms)
        )


def _fixtures_of(campaign: Campaign, probes: Sequence[Probe]) -> list[str]:
    return sorted(held_scripts(campaign, probes).intersection(fixture_names(campaign)))


def _build(context: RunContext, ids: Iterable[str], arms: Sequence[Arm]) -> tuple[list[Probe], list[Finding]]:
    """Returns the probes whose trees can be built, and each distinct reason why the others' cannot."""
    probes: list[Probe] = []
    causes: dict[str, list[str]] = {}
    for probe in map(context.campaign.probes.__getitem__, ids):
        try:
            context.rubrics.of(probe)
            context.cases(probe)
            for arm in arms:
                context.builder.workspace(arm, probe)
            probes.append(probe)
        except Refused as error:
            causes.setdefault(str(error), []).append(probe.id)
    findings = [Finding("shape", ", ".join(ids), cause) for cause, ids in causes.items()]
    workspaces = (context.builder.workspace(arm, probe) for probe in probes for arm in arms)
    for workspace in {workspace.digest: workspace for workspace in workspaces}.values():
        findings += check_sealed(context.builder.seal, workspace)
    return probes, findings


async def _try(
    checker: Checker, prompts: Prompts, arms: Sequence[Arm], fixtures: Sequence[str], *, rehearse: bool = True
) -> list[Finding]:
    probes = [checker.context.campaign.probes[id] for id in prompts]
    if not probes:
        return []
    tried, done = 0, Ticker(checker.context.say)

    async def cases(probe: Probe) -> list[Finding]:
        nonlocal tried
        findings = await check_cases(checker, probe)
        tried += 1
        done.say(f"Tried the oracles of {tried:,} of {plural(len(probes), 'probe')}.")
        return findings

    return await collected(
        [
            *([_sessions(checker, probes, prompts, arms)] if rehearse else []),
            *(check_fixture(checker, name, probes[0]) for name in fixtures),
            *map(cases, probes),
            *(check_solution(checker, probe, checker.context.cases(probe), arms) for probe in probes),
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
            reasons = dict.fromkeys(seal.apply(tree, keys)[1], f"an answer key of {id}") | reasons
    return dict(sorted(reasons.items()))


async def _impossible(
    checker: Checker, probes: Sequence[Probe], arms: Sequence[Arm]
) -> dict[str, tuple[str, ...]]:
    context = checker.context

    async def zero_in(probe: Probe) -> list[bool]:
        async def work() -> CheckResult:
            return CheckResult(facts=[is_impossible(context, arm, probe) for arm in arms])

        trees = [context.builder.workspace(arm, probe).digest for arm in arms]
        key = (
            "impossible",
            trees,
            context.rubrics.of(probe).digest,
            list(map(case_key, context.cases(probe))),
        )
        return list((await checker.cached(key, work)).facts)

    rows = {probe.id: await zero_in(probe) for probe in probes}
    cells = {arm.name: tuple(id for id, row in rows.items() if row[at]) for at, arm in enumerate(arms)}
    return {name: ids for name, ids in cells.items() if ids}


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

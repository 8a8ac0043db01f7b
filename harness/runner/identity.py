"""Turns a plan into a run: it gives each session its id, and refuses whatever would spoil the run."""

import time
from collections.abc import Iterable, Sequence
from itertools import product
from urllib.parse import urlsplit

from harness.campaign.campaign import set_digest
from harness.campaign.conditions import is_loopback
from harness.campaign.config import DEFAULT_AGENT, HELD_OUT
from harness.campaign.plan import Arm, Plan, Session
from harness.campaign.probe import Probe
from harness.campaign.records import ProbeFacts, Run
from harness.common.errors import Refused
from harness.common.value import Json, digest
from harness.grading.cases import read_cases
from harness.grading.rubric import convention_digests
from harness.runner.context import RunContext
from harness.runner.rehearsal import check_plants
from harness.workspace.builder import check_overlap
from harness.workspace.layout import missing_script
from harness.workspace.patches import DoesNotApply, patch_change


def resolve(context: RunContext, plan: Plan) -> Run:
    """Stores the trees that its sessions will be graded on, and nothing else."""
    check_plan(context, plan)
    probes = [context.campaign.probes[id] for id in plan.probes]
    if what := context.agent.cannot_deliver(context.builder.workspace(plan.arms[0], probes[0]).offer):
        name = context.campaign.config.agent.name
        context.say(f"The {name} agent cannot use the repository's own {what}, so no arm has them.")
    run = draft_run(context, plan)
    for base in {rubric.base.digest: rubric.base for rubric in map(context.rubrics.of, probes)}.values():
        context.store.content.put_tree(base.tree)
    return run


def check_plan(context: RunContext, plan: Plan) -> None:
    check_plants(context.options.plant, plan)
    check_agent(context, plan.arms)
    _check_arms(context, plan.arms, [context.campaign.probes[id] for id in plan.probes])


def draft_run(context: RunContext, plan: Plan) -> Run:
    """Returns the run that a plan would be. This stores nothing."""
    probes = [context.campaign.probes[id] for id in plan.probes]
    conditions, (sandbox, build) = context.conditions(plan.tier), context.built(plan.tier)
    # What was built decides how a session behaves, however probe.yml asked for it.
    ids = _identities(context, plan, digest(conditions.replace(toolchain=build), plan.seed))
    run = Run(
        id=_run_id(plan, ids),
        mode=context.options.mode,
        plan=plan,
        sessions=ids,
        created=time.time(),
        probes={probe.id: _facts(context, probe, plan.arms) for probe in probes},
        actions=tuple(context.campaign.actions),
        offers=context.builder.offers,
        plants=context.options.plant,
        conditions=conditions,
        sandbox=sandbox,
        build=build,
        pin=context.builder.pin.digest,
        commit=context.builder.pin.commit,
        engine=context.builder.engine_digest,
        conventions=convention_digests(context.campaign),
        held_out=set_digest(probe.id for probe in context.campaign.in_set(HELD_OUT)),
    )
    # A convention that is added later is graded for free, and must not reopen a run that has stopped.
    earlier = (other for other in context.store.runs(run.scope) if other.id == run.id) if plan.awaits else ()
    for other in earlier:
        run = run.replace(
            plan=plan.replace(awaits=tuple(name for name in other.plan.awaits if name in plan.awaits))
        )
    return _joined_with_format_1(context, run)


def _run_id(plan: Plan, sessions: Sequence[str]) -> str:
    wording: Json = {"sessions": True, "title": True, "awaits": True, "arms": {"__all__": {"label"}}}
    return digest(plan.model_dump(mode="json", exclude=wording), sessions)[:10]


def _joined_with_format_1(context: RunContext, run: Run) -> Run:
    """Gives sessions that a store of format 1 already has their old ids, so that none is bought again.

    If that store has the whole run, this is that run, and what was unknown of it stays unknown.
    """
    older = [other for other in context.store.runs(run.scope) if other.format == 1]
    if not older:
        return run
    config, tier = context.campaign.config, context.campaign.config.tiers[run.plan.tier]
    caps = (tier.max_turns, tier.session_cap_usd, tier.timeout_s, config.sandbox.memory_gb)
    mode = (run.mode, is_loopback(urlsplit(run.conditions.upstream or "").hostname or ""))
    then = _identities(
        context, run.plan, digest(config.agent, context.agent.version, run.build, caps, mode, run.plan.seed)
    )
    known = {id for other in older for id in other.sessions}
    ids = tuple(old if old in known else new for old, new in zip(then, run.sessions, strict=True))
    run = run.replace(id=_run_id(run.plan, ids), sessions=ids)
    for other in older:
        if other.sessions == ids and _run_id(other.plan, ids) == run.id:
            return run.replace(id=other.id, conditions=other.conditions, format=1)
    return run


def pair_of(run: Run, session: Session, prompt: str) -> str:
    """Returns the name under which a pair's replies are stored, in this run and in any other."""
    conditions = run.conditions.replace(toolchain=run.build)
    return digest(run.mode, conditions, run.plan.seed, session.pair, session.purpose, prompt)


def prompt_of(session: Session, probe: Probe) -> str:
    return probe.prompt(session.phrasing) if session.prompt is None else session.prompt


def check_agent(context: RunContext, arms: Iterable[Arm]) -> None:
    name = context.campaign.config.agent.name
    for layer in dict.fromkeys(layer for arm in arms for layer in arm.layers):
        if what := context.agent.cannot_deliver(context.builder.offers[layer]):
            raise Refused(
                f"The layer {layer} brings {what}, which the {name} agent cannot use. Use {DEFAULT_AGENT}."
            )


def _check_arms(context: RunContext, arms: Sequence[Arm], probes: Sequence[Probe]) -> None:
    for arm in arms:
        check_overlap(context.builder.layout, {name: context.builder.pin.layers[name] for name in arm.layers})
    for arm, probe in product(arms, {probe.start and probe.id: probe for probe in probes}.values()):
        workspace = context.builder.workspace(arm, probe)
        for hook in workspace.hooks:
            if script := missing_script(context.builder.layout, hook, workspace.files):
                raise Refused(
                    f"In arm {arm.name}, the {hook.moment} hook runs {script}, which is missing there."
                )
            if arm.freeze and arm.freeze.what != "mcp" and (not hook.command or "args" in hook.action):
                raise Refused(f"The {hook.moment} hook is not a shell command, so it cannot be frozen.")


def _identities(context: RunContext, plan: Plan, common: str) -> tuple[str, ...]:
    """Returns each session's id: a digest of all that could change its behaviour, and of nothing else."""
    cells: dict[tuple[str, str], str] = {}
    owners: dict[str, Session] = {}
    for session in plan.sessions:
        probe = context.campaign.probes[session.probe]
        if (session.arm, probe.id) not in cells:
            arm = plan.arm(session.arm)
            plant = context.options.plant.get(arm.name, 0.0)
            tree = context.builder.workspace(arm, probe).digest
            cells[arm.name, probe.id] = digest(
                common,
                tree,
                arm.freeze,
                arm.null,
                plant,
                probe.id,
                _script(context, probe),
                *[True] * arm.paired,
            )
        prompt = prompt_of(session, probe)
        own = digest(cells[session.arm, probe.id], prompt, session.purpose, session.repetition)[:16]
        id = session.reuse or own
        if id in owners:
            raise Refused(
                f"The arms {owners[id].arm} and {session.arm} are the same for {probe.id} once sealed, "
                "so there is nothing to compare. `headwater probe check` lists what the seal removes."
            )
        owners[id] = session
    return tuple(owners)


def _script(context: RunContext, probe: Probe) -> object:
    """Returns the cases that script a rehearsal, so that editing one changes the sessions' ids."""
    cases = [] if context.options.live else read_cases(context.campaign.folder_of(probe))
    return [repr(case) for case in cases]


def _facts(context: RunContext, probe: Probe, arms: Sequence[Arm]) -> ProbeFacts:
    rubric = context.rubrics.of(probe)
    return ProbeFacts(
        action=probe.action,
        set=context.campaign.set_of(probe.id),
        expectation=probe.expectation,
        axes=probe.axes,
        moments=probe.moments,
        prompts=tuple(probe.prompt(number + 1) for number in range(len(probe.phrasings))),
        start=rubric.base.digest,
        grader=rubric.digest,
        impossible_in=tuple(arm.name for arm in arms if is_impossible(context, arm, probe)),
    )


def is_impossible(context: RunContext, arm: Arm, probe: Probe) -> bool:
    """Says whether each reference changes a file that this arm lacks."""
    base, files = (
        context.builder.grading_base(probe),
        context.builder.workspace(arm.replace(paired=False), probe).files,
    )
    if probe.expectation == "opened":
        return probe.target_path in base and probe.target_path not in files
    patches = [case.patch for case in context.cases(probe) if case.passes]
    lacking = [path.encode(errors="surrogateescape") for path in base.keys() - files.keys()]

    def needs_more(patch: bytes) -> bool:
        # Most patches name nothing that is lacking, and that is quicker to see than to run git.
        if patch.isascii() and b"\\" not in patch and not any(path in patch for path in lacking):
            return False
        try:
            return any(path in base and path not in files for path in patch_change(base, patch))
        except DoesNotApply:
            return False

    return bool(patches and lacking) and all(map(needs_more, patches))

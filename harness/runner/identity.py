"""Turns a plan into a run: it gives each session its id, and refuses whatever would spoil the run."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from urllib.parse import urlsplit

from harness.campaign.campaign import Campaign, set_digest
from harness.campaign.conditions import is_loopback
from harness.campaign.config import DEFAULT_AGENT, HELD_OUT
from harness.campaign.plan import Arm, Plan, Session
from harness.campaign.probe import Probe
from harness.campaign.records import ProbeFacts, Run
from harness.campaign.tree import Change, Tree, tree_digest
from harness.common.errors import Refused
from harness.common.text import capitalized, once
from harness.common.value import Json, digest
from harness.grading.case_scripts import case_script
from harness.grading.cases import read_cases
from harness.grading.keys import target_files
from harness.grading.rubric import convention_digests
from harness.runner.context import RunContext
from harness.runner.editions import Editions
from harness.runner.rehearsal import check_plants, plant_in
from harness.workspace.builder import check_overlap
from harness.workspace.committed import own_files, uncommitted
from harness.workspace.layout import missing_script
from harness.workspace.patches import DoesNotApply, may_touch, patch_change


def resolve(context: RunContext, plan: Plan) -> Run:
    """Stores the trees that its sessions will be graded on and any uncommitted files, and nothing else."""
    check_plan(context, plan)
    run = draft_run(context, plan)
    probes = [context.campaign.probes[id] for id in plan.probes]
    for base in {rubric.base.digest: rubric.base for rubric in map(context.rubrics.of, probes)}.values():
        context.store.content.put_tree(base.tree)
    if run.uncommitted:
        context.store.content.put_tree(_origin(context)[1])
    return run


def check_plan(context: RunContext, plan: Plan) -> None:
    check_plants(context.options.plant, plan)
    check_agent(context, plan.arms)
    _check_arms(context, plan)


def draft_run(context: RunContext, plan: Plan) -> Run:
    """Returns the run that a plan would be. This stores nothing."""
    conditions, (sandbox, build) = context.conditions(plan.tier), context.built(plan.tier)

    def common(model: str | None) -> str:
        # What was built decides how a session behaves, however probe.yml asked for it.
        return digest(conditions.replace(toolchain=build, model=model or conditions.model), plan.seed)

    ids, (commit, own) = _identities(context, plan, common), _origin(context)
    arms = defaultdict[str, list[Arm]](list)
    for arm, probe in plan.cells:
        arms[probe].append(arm)
    order = {arm.name: index for index, arm in enumerate(plan.arms)}
    run = Run(
        id=digest(plan.series, common(None), context.options.plant)[:10]
        if plan.series
        else _run_id(plan, ids),
        mode=context.options.mode,
        plan=plan,
        sessions=ids,
        created=time.time(),
        probes={
            id: _facts(context, context.campaign.probes[id], sorted(arms[id], key=lambda a: order[a.name]))
            for id in plan.probes
        },
        actions=tuple(context.campaign.actions),
        offers=context.builder.offers,
        plants=context.options.plant,
        conditions=conditions.replace(model=" and ".join(models_of(context.campaign, plan))),
        sandbox=sandbox,
        build=build,
        pin=context.builder.pin.digest,
        commit=commit,
        uncommitted=tree_digest(own) if own else "",
        engine=context.builder.engine_digest,
        conventions={} if any(arm.until for arm in plan.arms) else convention_digests(context.campaign),
        held_out=set_digest(probe.id for probe in context.campaign.in_set(HELD_OUT)),
    )
    # A convention that is added later is graded for free, and must not reopen a run that has stopped.
    earlier = (other for other in context.store.runs(run.scope) if other.id == run.id) if plan.awaits else ()
    for other in earlier:
        run = run.replace(
            plan=plan.replace(awaits=tuple(name for name in other.plan.awaits if name in plan.awaits))
        )
    return Editions(context.store, run if plan.series else _joined_with_format_1(context, run)).matched()


def models_of(campaign: Campaign, plan: Plan) -> list[str]:
    own = campaign.config.agent.model
    return once(arm.model or own for arm in plan.arms) or [own]


def _origin(context: RunContext) -> tuple[str | None, Change]:
    """Returns a run's commit, and the campaign's own files that differ from it.

    A live run in which anything else differs has no commit.
    """
    commit, campaign = context.builder.pin.commit, context.campaign
    if not context.options.live or commit is None or context.must_commit == "everything":
        return commit, {}
    changed = uncommitted(campaign, context.builder.seal.removes)
    own = own_files(campaign, changed)
    if len(own) < len(changed):
        return None, {}
    return commit, own | context.builder.hider.tree({path: file for path, file in own.items() if file})


def _run_id(plan: Plan, sessions: Sequence[str]) -> str:
    wording: Json = {"sessions": True, "title": True, "awaits": True, "arms": {"__all__": {"label", "ref"}}}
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

    def common(model: str | None) -> str:
        agent = config.agent.replace(model=model or config.agent.model)
        return digest(agent, context.agent.version, run.build, caps, mode, run.plan.seed)

    then = _identities(context, run.plan, common)
    known = {id for other in older for id in other.first_editions}
    ids = tuple(old if old in known else new for old, new in zip(then, run.sessions, strict=True))
    run = run.replace(id=_run_id(run.plan, ids), sessions=ids)
    for other in older:
        if other.first_editions == ids and _run_id(other.plan, ids) == run.id:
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


def _check_arms(context: RunContext, plan: Plan) -> None:
    for arm in plan.arms:
        check_overlap(context.builder.layout, {name: context.builder.pin.layers[name] for name in arm.layers})
    built = [(arm, context.builder.workspace(arm, context.campaign.probes[id])) for arm, id in plan.cells]
    for arm, workspace in {
        (arm.name, workspace.digest): (arm, workspace) for arm, workspace in built
    }.values():
        # A hook may run what a build has yet to make.
        for hook in workspace.hooks if workspace.is_built else ():
            if script := missing_script(context.builder.layout, hook, workspace.files):
                raise Refused(
                    f"{capitalized(plan.place(arm.name))}, the {hook.moment} hook runs {script}, "
                    "which is missing there. If another layer has it, add that to the hook's `needs`."
                )
            if arm.freeze and arm.freeze.what != "mcp" and (not hook.command or "args" in hook.action):
                raise Refused(f"The {hook.moment} hook is not a shell command, so it cannot be frozen.")


def _identities(context: RunContext, plan: Plan, common: Callable[[str | None], str]) -> tuple[str, ...]:
    """Returns each session's id: a digest of all that could change its behaviour, and of nothing else."""
    cells: dict[tuple[str, str], str] = {}
    owners: dict[str, Session] = {}
    arms, common = {arm.name: arm for arm in plan.arms}, cache(common)
    script = cache(lambda id: _script(context, context.campaign.probes[id]))
    for session in plan.sessions:
        probe = context.campaign.probes[session.probe]
        if (session.arm, probe.id) not in cells:
            arm = arms[session.arm]
            plant = plant_in(context.options.plant, plan, arm)
            workspace = context.builder.workspace(arm, probe)
            cells[arm.name, probe.id] = digest(
                common(arm.model),
                workspace.digest,
                arm.freeze,
                arm.null,
                plant,
                probe.id,
                script(probe.id),
                *[True] * arm.paired,
                *filter(None, [arm.until, context.agent.servers_version if workspace.offer.servers else ""]),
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
    script = None if context.options.live else case_script(context.campaign, probe)
    return [repr(case) for case in (*cases, *filter(None, [script]))]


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
        impossible_in=impossible_in(context, probe, arms),
    )


def impossible_in(context: RunContext, probe: Probe, arms: Iterable[Arm]) -> tuple[str, ...]:
    """Returns the names of the arms that lack the probe's target, or a file that each reference changes."""
    base = context.builder.grading_base(probe)
    targets = target_files(probe, base) if probe.expectation == "opened" else {}
    patches = [case.patch for case in context.cases(probe) if case.passes]
    named = [may_touch(patch, base) for patch in patches]

    def needs_more(patch: bytes, paths: Sequence[str], files: Tree) -> bool:
        lacking = {path for path in paths if path not in files}
        try:
            return bool(lacking) and not lacking.isdisjoint(patch_change(base, patch))
        except DoesNotApply:
            return False

    def is_impossible(arm: Arm) -> bool:
        files = context.builder.workspace(arm.replace(paired=False), probe).files
        if probe.expectation == "opened":
            return bool(targets) and not any(path in files for path in targets)
        return bool(patches) and all(needs_more(*pair, files) for pair in zip(patches, named, strict=True))

    return tuple(arm.name for arm in arms if is_impossible(arm))

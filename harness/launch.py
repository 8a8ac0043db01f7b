"""Takes a study from its plan to its report. Every paid session starts here, behind every guard."""

import os
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TypeVar

from harness.campaign.plan import Plan
from harness.campaign.records import Run
from harness.checks.control import require_effect
from harness.checks.frozen import refuse_held_out
from harness.checks.suite import preflight
from harness.common.disk import stopping_on_full_disk
from harness.common.errors import Refused, Stopped
from harness.common.runlog import RunLog, log, logging_to
from harness.common.text import plural
from harness.gateway.access import access_from
from harness.report.estimate import RunEstimate
from harness.report.run_report import RunReport, RunStopped, StudySection
from harness.report.text import REHEARSAL, dollars
from harness.results.counts import all_graded, wanted
from harness.results.estimate import noise_for, session_cost
from harness.results.result import is_complete, read_result
from harness.results.unfinished import overtaken_by
from harness.runner.budget import RunFunds, ceilings_for, enough_ceiling, require_room
from harness.runner.context import EARLIER_TOOLS_NOTE, RunContext
from harness.runner.identity import check_plan, draft_run, resolve
from harness.runner.options import StopSignal
from harness.runner.recorder import grade_conventions, needs_attempt, retry_errors
from harness.runner.schedule import Scheduler
from harness.studies.registry import load_report, study_of
from harness.studies.study import Study, command_line
from harness.workspace.committed import require_committed

F = TypeVar("F")


async def execute(context: RunContext, study: Study[F], stop: StopSignal) -> RunReport[F]:
    """Returns the report of the complete run. This raises RunStopped for one that stops early."""
    options, run_log = context.options, RunLog(context.say if context.options.verbose else None)
    _require_ceiling(context)
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_to(run_log))
        context = stack.enter_context(_at_its_pin(context))
        if options.live and options.cluster is not None:
            # The workers decide the upstream, and the upstream decides which variants are kept.
            await stack.enter_async_context(context.started())
        plan = _plan(context, study)
        # A run that no study can read must not be paid for.
        study_of(plan)
        refuse_held_out(context.campaign, plan)
        require_effect(context, plan)
        if context.keeps_earlier_tools:
            context.say(EARLIER_TOOLS_NOTE)
        cost, noise = session_cost(context, plan.tier), noise_for(context, plan)
        context.say(RunEstimate(context.campaign, plan, cost, StudySection(None), noise=noise).text())
        if not options.live:
            context.say(REHEARSAL)
        await stack.enter_async_context(context.started())
        await study.prepare(context, plan)
        run = resolve(context, study.reusing(context, plan))
        run = run.replace(arguments=(*study.arguments(), *options.arguments()))
        _refuse_rebuying(context, run)
        stack.enter_context(context.store.locks.hold(run.id))
        run_log.write_to(context.store.log_path(run.id))
        log(f"{run.mode} run {run.id} in {run.sandbox}, with {run.conditions.model_dump_json()}")
        run = await _cleared(context, run)
        try:
            with stopping_on_full_disk():
                await Scheduler(context, run, _funds(context, run), stop, run_log).run(wanted)
        except Stopped as stopped:
            raise RunStopped(str(stopped), load_report(context.store, run)) from None
        await grade_conventions(context, run)
        study.conclude(context, read_result(run, context.store.records(run)))
        log("complete")
    return load_report(context.store, run)


def dry_run(context: RunContext, study: Study[object]) -> RunEstimate:
    """Returns what a live `execute` would buy, and which guards would refuse it. This opens no sandbox."""
    with _at_its_pin(context) as context:
        plan = study.reusing(context, _plan(context, study))
        check_plan(context, plan)
        run = draft_run(context, plan).replace(arguments=(*study.arguments(), *context.options.arguments()))
        guards: list[Callable[[], object]] = [
            lambda: _require_ceiling(context),
            lambda: refuse_held_out(context.campaign, plan),
            lambda: require_effect(context, plan),
            lambda: require_committed(context.campaign, context.builder.seal.named_probe),
            lambda: _require_access(context),
            lambda: _refuse_rebuying(context, run),
            lambda: _require_room(context, run),
        ]
        refusals = []
        for guard in guards:
            try:
                guard()
            except Refused as refusal:
                refusals.append(str(refusal))
        cost, preview = session_cost(context, plan.tier), study.preview(plan)
        return RunEstimate(
            context.campaign,
            plan,
            cost,
            preview,
            _to_buy(context, run),
            tuple(dict.fromkeys(refusals)),
            noise_for(context, plan),
        )


@contextmanager
def _at_its_pin(context: RunContext) -> Iterator[RunContext]:
    """Yields the context of the commit at which the run to resume began, or else today's."""
    if context.options.resume is None:
        yield context
        return
    run = context.store.run(context.options.resume)
    if run.mode != "live" or run.commit is None:
        raise Refused(f"Run {run.id} is a rehearsal, which is free to start again. Leave out --resume.")
    context.say(f"Run {run.id} continues at its own commit, {run.commit[:10]}. Your checkout is not changed.")
    with context.at_commit(run.commit) as earlier:
        yield earlier


def _plan(context: RunContext, study: Study[object]) -> Plan:
    """Plans the study. A commit can make that impossible while a run of it is still unfinished."""
    try:
        return study.plan(context)
    except Refused as refusal:
        asked, runs = (
            tuple(study.arguments()),
            context.store.runs(context.scope) if context.options.live else [],
        )
        stopped = [
            run
            for run in runs
            if run.arguments[: len(asked)] == asked and not is_complete(context.store, run)
        ]
        if not stopped or context.options.resume:
            raise
        advice = f"To finish its earlier run at that run's commit, add `--resume {stopped[-1].id}`."
        raise Refused(f"{refusal}\n{advice}") from None


def _require_ceiling(context: RunContext) -> None:
    if context.options.live and context.options.ceiling_usd is None:
        raise Refused(
            "--live needs --ceiling-usd N, the most that this run may spend. "
            "In Python, live=True needs ceiling_usd=N."
        )


def _require_access(context: RunContext) -> None:
    """A run finds this out as it opens its sandboxes. On a cluster, it is the workers that need a key."""
    if context.options.cluster is None:
        mocks = context.campaign.config.mocks
        access_from(os.environ, mocks=mocks, subscriptions=context.agent.takes_subscriptions)


def _refuse_rebuying(context: RunContext, run: Run) -> None:
    store, options = context.store, context.options
    if options.resume is not None and (earlier := store.run(options.resume)).id != run.id:
        changed = ", ".join(earlier.conditions.differences(run.conditions))
        cause = changed or "the arguments, the sandbox or a file that git does not hold"
        raise Refused(
            f"This command does not continue run {earlier.id}, because something has changed: {cause}. "
            f"It was started with `{command_line(earlier.arguments, store.ceiling(earlier.id))}`."
        )
    if not options.live or options.afresh or not (stopped := overtaken_by(store, run)):
        return
    old = stopped.run
    estimate_usd = stopped.missing * session_cost(context, old.plan.tier).usd
    ceiling = enough_ceiling(context.campaign, store.ledger.spending(run=old.id), estimate_usd)
    resume = [] if "--resume" in old.arguments else ["--resume", old.id]
    raise Refused(
        f"An earlier run, {old.id}, is unfinished, and the workspace has changed since its commit, "
        f"{str(old.commit)[:10]}. This command would buy {plural(stopped.lost, 'session')} again that "
        f"cost {dollars(stopped.lost_usd)} there.\n"
        f"To finish that run as it began, for about {dollars(estimate_usd)}: "
        f"`{command_line([*old.arguments, *resume], float(max(ceiling, store.ceiling(old.id) or 0)))}`\n"
        "To start a new run on today's commit, add --afresh."
    )


def _to_buy(context: RunContext, run: Run) -> int:
    """Returns the most sessions that the run can still have to pay for."""
    records = context.store.records(run)
    again = [
        record
        for record in records
        if context.options.retry_errors
        and record.outcome == "error"
        and record.attempt
        and record.attempt.ending
    ]
    missing = (
        filter(needs_attempt, records) if again or any(map(needs_attempt, wanted(run.plan, records))) else ()
    )
    return sum(not run.plan.arm(record.session.arm).null for record in (*missing, *again))


def _require_room(context: RunContext, run: Run) -> None:
    if (ceiling_usd := context.options.ceiling_usd) is not None and (paid := _to_buy(context, run)):
        ceilings = ceilings_for(context.campaign, run, ceiling_usd)
        estimate_usd = paid * session_cost(context, run.plan.tier).usd
        require_room(context.campaign, context.store.ledger, ceilings, estimate_usd)


def _funds(context: RunContext, run: Run) -> RunFunds | None:
    if run.mode != "live":
        return None
    ceilings, cost = (
        ceilings_for(context.campaign, run, context.options.ceiling_usd or 0),
        session_cost(context, run.plan.tier),
    )
    return RunFunds(context.campaign, context.store.ledger, ceilings, cost.costs or [cost.usd])


async def _cleared(context: RunContext, run: Run) -> Run:
    """Applies the guards on money and the free checks, and then stores the run."""
    store, ceiling_usd = context.store, context.options.ceiling_usd if context.options.live else None
    if context.options.retry_errors:
        await retry_errors(context, run)
    records = store.records(run)
    if kept := len(records) - sum(map(needs_attempt, records)):
        context.say(f"Run {run.id}: {plural(kept, 'session')} on record already, which cost nothing more.")
    counting = wanted(run.plan, records)
    if ceiling_usd is not None and any(map(needs_attempt, counting)):
        _require_room(context, run)
        await preflight(context, run.plan)
    store.save_run(run, ceiling_usd)
    if not all_graded(counting):
        store.remember_command(run, command_line(run.arguments, ceiling_usd))
    return store.run(run.id)

"""Takes a study from its plan to its report. Every paid session starts here, behind every guard."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar

from harness.campaign.campaign import Campaign
from harness.campaign.plan import Plan
from harness.campaign.records import Run
from harness.checks.control import require_effect
from harness.checks.frozen import refuse_held_out
from harness.common.disk import stopping_on_full_disk
from harness.common.errors import OutOfMoney, Refused, Stopped
from harness.common.runlog import RunLog, log, logging_to
from harness.common.text import once, plural
from harness.gateway.access import access_from
from harness.report.estimate import RunEstimate
from harness.report.run_report import RunReport, RunStopped
from harness.report.text import dollars
from harness.results.counts import all_graded, wanted
from harness.results.estimate import mean_cost, noise_for, session_cost
from harness.results.result import is_complete, read_result
from harness.results.unfinished import overtaken_by
from harness.runner.budget import RunFunds, at_highest_prices, ceilings_for, enough_ceiling, require_room
from harness.runner.context import EARLIER_TOOLS_NOTE, RunContext
from harness.runner.identity import check_agent, check_plan, draft_run, models_of, resolve
from harness.runner.options import StopSignal
from harness.runner.prepare import prepare_plan
from harness.runner.recorder import grade_conventions, needs_attempt, retry_errors
from harness.runner.schedule import Scheduler
from harness.studies.registry import load_report, study_of
from harness.studies.study import Study, command_line

F = TypeVar("F")


async def execute(context: RunContext, study: Study[F], stop: StopSignal) -> RunReport[F]:
    """Returns the report of the complete run. This raises RunStopped for one that stops early."""
    options, run_log = context.options, RunLog(context.say if context.options.verbose else None)
    _require_ceiling(context)
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_to(run_log))
        context = stack.enter_context(_setting(context, study))
        if options.live and options.cluster is not None:
            # The workers decide the upstream, and the upstream decides which variants are kept.
            await stack.enter_async_context(context.started())
        plan = _plan(context, study)
        # A run that no study can read must not be paid for.
        study_of(plan)
        if not plan.sessions:
            context.store.save_run(run := _asked(context, study, draft_run(context, plan)))
            return load_report(context.store, run)
        refuse_held_out(context.campaign, plan)
        require_effect(context, plan)
        for note in (*_notes(context, plan), _estimate(context, study, plan).text()):
            context.say(note)
        await stack.enter_async_context(context.started())
        await prepare_plan(context, plan)
        await study.prepare(context, plan)
        run = _asked(context, study, resolve(context, study.reusing(context, plan)))
        _refuse_rebuying(context, study, run)
        stack.enter_context(context.store.locks.hold(run.id))
        run_log.write_to(context.store.log_path(run.id))
        log(f"{run.mode} run {run.id} in {run.sandbox}, with {run.conditions.model_dump_json()}")
        run = await _buy(context, study, await _cleared(context, study, run), stop, run_log)
        log("complete")
    return load_report(context.store, run)


async def _buy(context: RunContext, study: Study[object], run: Run, stop: StopSignal, run_log: RunLog) -> Run:
    """Runs the sessions, for as long as the study wants more, and returns the concluded run."""
    store = context.store
    try:
        while True:
            try:
                with stopping_on_full_disk():
                    await Scheduler(context, run, _funds(context, run), stop, run_log).run(wanted)
            finally:
                # A new snapshot of the model gives it other sessions.
                run = store.run(run.id)
            if not (larger := study.extended(context, run)):
                break
            await prepare_plan(context, larger)
            run = _asked(context, study, resolve(context, larger))
            store.save_run(run)
    except Stopped as stopped:
        part = study.affordable_part(context, run) if isinstance(stopped, OutOfMoney) else None
        if part:
            await _conclude(context, study, part)
        if not part or run.plan.stopping != "ceiling":
            raise RunStopped(str(stopped), load_report(store, run)) from None
        store.save_run(part)
        return part
    await _conclude(context, study, run)
    return run


async def _conclude(context: RunContext, study: Study[object], run: Run) -> None:
    await grade_conventions(context, run)
    study.conclude(context, read_result(run, context.store.records(run)))


def dry_run(context: RunContext, study: Study[object]) -> RunEstimate:
    """Returns what `execute` would buy, and which guards would refuse it live. This opens no sandbox."""
    with _setting(context, study) as context:
        if not context.options.live:
            plan = study.plan(context)
            check_agent(context, plan.arms)
            require_effect(context, plan)
            return _estimate(context, study, plan)
        plan = study.reusing(context, _plan(context, study))
        check_plan(context, plan)
        run = _asked(context, study, draft_run(context, plan))
        guards: list[Callable[[], object]] = [
            lambda: _require_ceiling(context),
            lambda: refuse_held_out(context.campaign, plan),
            lambda: require_effect(context, plan),
            context.require_committed,
            lambda: _require_access(context),
            lambda: _refuse_rebuying(context, study, run),
            lambda: _require_room(context, run),
        ]
        refusals = []
        for guard in guards if plan.sessions else ():
            try:
                guard()
            except Refused as refusal:
                refusals.append(str(refusal))
        return replace(
            _estimate(context, study, plan), to_buy=_to_buy(context, run), refusals=tuple(once(refusals))
        )


def _estimate(context: RunContext, study: Study[object], plan: Plan) -> RunEstimate:
    cost, noise = mean_cost(context, plan), noise_for(context, plan)
    return RunEstimate(context.campaign, plan, cost, study.preview(plan), noise=noise)


def _asked(context: RunContext, study: Study[object], run: Run) -> Run:
    return run.replace(arguments=(*study.arguments(), *context.options.arguments()))


def _notes(context: RunContext, plan: Plan) -> Iterator[str]:
    if context.keeps_earlier_tools:
        yield EARLIER_TOOLS_NOTE
    arm, probe = plan.cells[0]
    if what := context.agent.cannot_deliver(
        context.builder.workspace(arm, context.campaign.probes[probe]).offer
    ):
        check_agent(context, plan.arms)
        name = context.campaign.config.agent.name
        yield f"The {name} agent cannot use the repository's own {what}, so no arm has them."


@contextmanager
def _setting(context: RunContext, study: Study[object]) -> Iterator[RunContext]:
    """Yields the study's context, at the commit at which the run to resume began, or else today's."""
    with ExitStack() as stack:
        if context.options.resume is not None:
            context = stack.enter_context(_at_its_pin(context, context.store.run(context.options.resume)))
        context = study.setting(context)
        context.must_commit = study.must_commit
        yield context


def _at_its_pin(context: RunContext, run: Run) -> AbstractContextManager[RunContext]:
    if run.mode != "live":
        raise Refused(f"Run {run.id} is a rehearsal, which is free to start again. Leave out --resume.")
    if run.commit is None:
        raise Refused(f"Run {run.id} began on uncommitted work. Put that back, and leave out --resume.")
    context.say(f"Run {run.id} continues at its own commit, {run.commit[:10]}. Your checkout is not changed.")
    return context.at_commit(
        run.commit, context.store.content.change(run.uncommitted) if run.uncommitted else {}
    )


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


def _refuse_rebuying(context: RunContext, study: Study[object], run: Run) -> None:
    store, options = context.store, context.options
    if options.resume is not None and not _continues(run, earlier := store.run(options.resume)):
        changed = ", ".join(earlier.conditions.differences(run.conditions))
        cause = changed or "the arguments, the sandbox or a file that git does not hold"
        raise Refused(
            f"This command does not continue run {earlier.id}, because something has changed: {cause}. "
            f"It was started with `{command_line(earlier.arguments, store.ceiling(earlier.id))}`."
        )
    if not options.live or options.afresh:
        return
    if not (stopped := overtaken_by(store, run)):
        study.refuse_rebuying(context, run)
        return
    old = stopped.run
    lost = f"{plural(stopped.lost, 'session')} again that cost {dollars(stopped.lost_usd)}"
    again = f"This command would buy {lost} there."
    if (old.commit, old.uncommitted) == (run.commit, run.uncommitted):
        raise Refused(
            f"An earlier run, {old.id}, is unfinished, and its sandbox ({old.sandbox}) had other tools or "
            f"packages than today's. {again}\nPut those back to finish it, or add --afresh to start anew."
        )
    estimate_usd = stopped.missing * session_cost(context, old.plan.tier).usd
    ceiling = enough_ceiling(context.campaign, store.ledger.spending(run=old.id), estimate_usd)
    resume = [] if "--resume" in old.arguments else ["--resume", old.id]
    raise Refused(
        f"An earlier run, {old.id}, is unfinished, and the workspace has changed since its commit, "
        f"{str(old.commit)[:10]}. {again}\n"
        f"To finish that run as it began, for about {dollars(estimate_usd)}: "
        f"`{command_line([*old.arguments, *resume], float(max(ceiling, store.ceiling(old.id) or 0)))}`\n"
        "To start a new run on today's commit, add --afresh."
    )


def _continues(run: Run, earlier: Run) -> bool:
    """A larger audit is another run, which has all of the earlier one's sessions."""
    return run.id == earlier.id or (
        bool(run.plan.factors) and set(earlier.first_editions) <= set(run.first_editions)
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
    ceiling_usd = context.options.ceiling_usd
    if ceiling_usd is not None and run.plan.stopping != "ceiling" and (paid := _to_buy(context, run)):
        ceilings = ceilings_for(context.campaign, run, ceiling_usd)
        estimate_usd = paid * mean_cost(context, run.plan).usd
        require_room(_priced(context, run), context.store.ledger, ceilings, estimate_usd)


def _priced(context: RunContext, run: Run) -> Campaign:
    return at_highest_prices(context.campaign, models_of(context.campaign, run.plan))


def _funds(context: RunContext, run: Run) -> RunFunds | None:
    if run.mode != "live":
        return None
    ceilings = ceilings_for(context.campaign, run, context.options.ceiling_usd or 0)
    cost = mean_cost(context, run.plan)
    costs = cost.costs or [cost.usd]
    return RunFunds(_priced(context, run), context.store.ledger, ceilings, costs, run.conditions.upstream)


async def _cleared(context: RunContext, study: Study[object], run: Run) -> Run:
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
        await study.preflight(context, run.plan)
    store.save_run(run, ceiling_usd)
    if not all_graded(counting):
        store.remember_command(run, command_line(run.arguments, ceiling_usd))
    return store.run(run.id)

"""Takes a study from its plan to its report. Every paid session starts here, behind every guard."""

from contextlib import AsyncExitStack
from typing import TypeVar

from harness.campaign.records import Run
from harness.checks.frozen import refuse_held_out
from harness.checks.suite import preflight
from harness.common.disk import stopping_on_full_disk
from harness.common.errors import Refused, Stopped
from harness.common.runlog import RunLog, log, logging_to
from harness.common.text import plural
from harness.report.estimate import RunEstimate
from harness.report.run_report import RunReport, RunStopped, StudySection
from harness.report.text import REHEARSAL
from harness.results.counts import all_graded, wanted
from harness.results.estimate import session_cost
from harness.results.result import read_result
from harness.runner.budget import ceilings_for, require_room
from harness.runner.context import RunContext
from harness.runner.identity import resolve
from harness.runner.options import StopSignal
from harness.runner.recorder import needs_attempt, retry_errors
from harness.runner.schedule import Scheduler
from harness.studies.registry import load_report, study_of
from harness.studies.study import Study, command_line

F = TypeVar("F")


async def execute(context: RunContext, study: Study[F], stop: StopSignal) -> RunReport[F]:
    """Returns the report of the complete run. This raises RunStopped for one that stops early."""
    options, run_log = context.options, RunLog(context.say if context.options.verbose else None)
    if options.live and options.ceiling_usd is None:
        raise Refused(
            "--live needs --ceiling-usd N, the most that this run may spend. "
            "In Python, live=True needs ceiling_usd=N."
        )
    async with AsyncExitStack() as stack:
        stack.enter_context(logging_to(run_log))
        if options.live and options.cluster is not None:
            # The workers decide the upstream, and the upstream decides which variants are kept.
            await stack.enter_async_context(context.started())
        plan = study.plan(context)
        # A run that no study can read must not be paid for.
        study_of(plan)
        refuse_held_out(context.campaign, plan)
        context.say(
            RunEstimate(context.campaign, plan, session_cost(context, plan.tier), StudySection(None)).text()
        )
        if not options.live:
            context.say(REHEARSAL)
        await stack.enter_async_context(context.started())
        run = resolve(context, await study.prepare(context, plan))
        run = run.replace(arguments=(*study.arguments(), *options.arguments()))
        stack.enter_context(context.store.locks.hold(run.id))
        run_log.write_to(context.store.log_path(run.id))
        log(f"{run.mode} run {run.id} in {run.sandbox}, with {run.conditions.model_dump_json()}")
        run = await _cleared(context, run)
        try:
            with stopping_on_full_disk():
                await Scheduler(context, run, stop, run_log).run(wanted)
        except Stopped as stopped:
            raise RunStopped(str(stopped), load_report(context.store, run)) from None
        study.conclude(context, read_result(run, context.store.records(run)))
        log("complete")
    return load_report(context.store, run)


async def _cleared(context: RunContext, run: Run) -> Run:
    """Applies the guards on money and the free checks, and then stores the run."""
    store, ceiling_usd = context.store, context.options.ceiling_usd if context.options.live else None
    if context.options.retry_errors:
        await retry_errors(context, run)
    records = store.records(run)
    missing = [record for record in records if needs_attempt(record)]
    if kept := len(records) - len(missing):
        context.say(f"Run {run.id}: {plural(kept, 'session')} on record already, which cost nothing more.")
    counting = wanted(run.plan, records)
    if ceiling_usd is not None and any(map(needs_attempt, counting)):
        paid = sum(not run.plan.arm(record.session.arm).null for record in missing)
        estimate_usd = paid * session_cost(context, run.plan.tier).usd
        require_room(
            context.campaign, store.ledger, ceilings_for(context.campaign, run, ceiling_usd), estimate_usd
        )
        await preflight(context, run.plan)
    store.save_run(run, ceiling_usd)
    if not all_graded(counting):
        store.remember_command(run, command_line(run.arguments, ceiling_usd))
    return store.run(run.id)

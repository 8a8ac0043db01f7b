"""Runs any plan for a command: its price, its checks, its progress and Ctrl-C."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from harness.authoring.freeze import refuse_held_out
from harness.authoring.preflight import preflight
from harness.campaign.campaign import Campaign, find_root, store_path
from harness.campaign.plan import Plan
from harness.campaign.records import Run
from harness.cli.console import out, print_json, say
from harness.cli.planning import plan_lines
from harness.cli.progress import display
from harness.common.errors import Refused, Stopped
from harness.common.text import plural
from harness.report import showing
from harness.report.text import REHEARSAL
from harness.runner.budget import ceilings_for, require_room
from harness.runner.context import RunContext, open_context
from harness.runner.identity import resolve
from harness.runner.options import Options
from harness.runner.recorder import needs_attempt, retry_errors
from harness.runner.schedule import Scheduler, StopSignal
from harness.store.store import open_store
from harness.studies.estimate import session_cost
from harness.studies.reading import RunResult, load_result, read_result
from harness.studies.status import remember_command
from harness.studies.stopping import wanted

T = TypeVar("T")


class Interrupted(Stopped):
    exit_code = 130


def show_result(run_result: RunResult, *, as_json: bool) -> None:
    with open_store(store_path(find_root(Path.cwd()))) as store:
        if as_json:
            print_json(showing.as_json(store, run_result))
        else:
            showing.show(out, store, run_result)


def in_context(
    campaign: Campaign, options: Options, work: Callable[[RunContext], Coroutine[Any, Any, T]]
) -> T:
    async def opened() -> T:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with open_context(campaign, options, say) as context:
            return await work(context)

    try:
        return asyncio.run(opened())
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise Interrupted("Interrupted. The same command goes on from here.") from None


def execute(campaign: Campaign, plan: Plan, options: Options, *, as_json: bool) -> RunResult:
    """Returns the reading of the complete run. One that stops early is shown as it stands, and raises."""
    if options.live and options.ceiling_usd is None:
        raise Refused("--live needs --ceiling-usd N, the most that this run may spend.")
    campaign = campaign.with_agent(options.agent)
    refuse_held_out(campaign, plan)
    say("\n".join(plan_lines(campaign, plan)))
    if not options.live:
        say(REHEARSAL)
    return in_context(campaign, options, lambda context: _execute(context, plan, as_json=as_json))


async def _execute(context: RunContext, plan: Plan, *, as_json: bool) -> RunResult:
    run = resolve(context, plan)
    with context.store.locks.hold(run.id):
        if context.options.retry_errors:
            await retry_errors(context, run)
        await _clear_to_start(context, run)
        context.store.save_run(run, context.options.ceiling_usd if context.options.live else None)
        remember_command(context.store, run, sys.argv[1:])
        run, stop = context.store.run(run.id), StopSignal()
        try:
            with (
                _braking_on_interrupt(stop),
                display(lambda: context.store.ledger.spent(run=run.id)) as watcher,
            ):
                await Scheduler(context, run, watcher, stop).run(wanted)
        except Stopped:
            show_result(load_result(context.store, run), as_json=as_json)
            if stop.interrupted:
                raise asyncio.CancelledError from None
            raise
    return load_result(context.store, run)


async def _clear_to_start(context: RunContext, run: Run) -> None:
    records = context.store.records(run)
    missing = [record for record in records if needs_attempt(record)]
    if kept := len(records) - len(missing):
        say(f"Run {run.id}: {plural(kept, 'session')} on record already, which cost nothing more.")
    if run.mode == "rehearsal" or not any(map(needs_attempt, read_result(run, records).records)):
        return
    paid = sum(not run.plan.arm(record.session.arm).null for record in missing)
    ceilings = ceilings_for(context.campaign, run, context.options.ceiling_usd or 0)
    require_room(
        context.campaign,
        context.store.ledger,
        ceilings,
        paid * session_cost(context.campaign, run.plan.tier).usd,
    )
    await preflight(context, run.plan)


@contextmanager
def _braking_on_interrupt(stop: StopSignal) -> Iterator[None]:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def interrupt() -> None:
        if stop.interrupted:
            task.cancel()
            return
        stop.interrupted = True
        stop.set("Interrupted.")
        say("Letting the sessions in flight finish. Press Ctrl-C again to stop them.")

    loop.add_signal_handler(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        # From here on a Ctrl-C must not cut the clean-up short.
        loop.add_signal_handler(signal.SIGINT, task.cancel)

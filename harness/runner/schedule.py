"""Runs the sessions that a plan still wants, within its budget and pace."""

import asyncio
import time
from collections import Counter, deque

from harness.campaign.plan import Session
from harness.campaign.records import Answer, Attempt, Outcome, Record, Rule, Run, fault_subject
from harness.common.disk import require_space
from harness.common.errors import OutOfMoney, Stopped
from harness.common.runlog import RunLog, log, log_as
from harness.common.tasks import cancel_all
from harness.common.text import capitalized, joined, once, plural
from harness.gateway.model_names import Snapshots
from harness.gateway.problems import ApiProblem
from harness.runner import recorder
from harness.runner.budget import RunFunds, ceilings_for
from harness.runner.context import RunContext
from harness.runner.editions import Editions
from harness.runner.options import Progress, StopSignal
from harness.runner.pace import Pace

# This many errors in a row, in one arm, are one fault and not many: more launches would only use up retries.
ERRORS_IN_A_ROW = 12
HEARTBEAT_SECONDS = 30.0
_POLL_SECONDS = 0.25
_RETRY_AFTER = 16
# One move of the model can catch a session half way, and so can its first sight of a stored reply.
_MOST_MIXED = 3


class Scheduler:
    """Starts a run's sessions as money and pace allow. The caller holds the run's lock around `run`."""

    def __init__(
        self, context: RunContext, run: Run, funds: RunFunds | None, stop: StopSignal, run_log: RunLog
    ) -> None:
        """A rehearsal has no funds."""
        self._context = context
        self._run = run
        self._run_log = run_log
        self._outcomes: dict[str, Outcome | None] = {}
        self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        self._held_back = ""
        self._stop = stop
        self._ledger = context.store.ledger
        self._ceilings = ceilings_for(context.campaign, run, context.options.ceiling_usd or 0)
        self._funds = funds
        self._pace = Pace(context, stop)
        self._queue: deque[Record] = deque()
        self._flight: set[asyncio.Task[None]] = set()
        self._errors: Counter[str] = Counter()
        self._said: set[str] = set()
        self._failure: BaseException | None = None
        self._is_out_of_money = False
        self._answered_by: tuple[Answer, ...] = ()
        self._has_moved = False
        self._mixed: Counter[Session] = Counter()

    async def run(self, rule: Rule) -> None:
        """Raises Stopped if it ends before the run is complete."""
        self._ledger.release_run(self._run.id)
        self._context.store.content.drop_partial_logs(self._run.id)
        try:
            while True:
                self._match_snapshots()
                if self._run.plan.awaits:
                    await recorder.grade_conventions(self._context, self._run, at_a_look=True)
                wanted = rule(self._run.plan, self._context.store.records(self._run))
                self._outcomes = {record.id: record.outcome for record in wanted}
                self._notify()
                self._queue = deque(record for record in wanted if record.grade is None)
                if not self._queue:
                    return
                if self._stop.reason:
                    raise (OutOfMoney if self._is_out_of_money else Stopped)(self._stop.reason)
                await self._drain()
                if self._failure:
                    raise self._failure
        finally:
            await cancel_all(self._flight)

    def _match_snapshots(self) -> None:
        """Puts a new edition in place of each session that another snapshot answered than its pair."""
        editions = Editions(self._context.store, self._run)
        before, self._run = self._run, editions.matched()
        self._answered_by, self._has_moved = editions.latest, False
        if moved := len(set(self._run.sessions) - set(before.sessions)):
            self._context.store.save_run(self._run)
            names = joined(once(name for _, name in self._answered_by))
            self._context.say(
                f"The API now answers as {names}. So that each pair has one snapshot, "
                f"{plural(moved, 'session')} of an earlier one will be replaced."
            )

    def _note_snapshots(self, session: Session, attempt: Attempt) -> None:
        answers = Snapshots(attempt.answered_by)
        self._has_moved |= answers.are_mixed or answers.differ_from(self._answered_by)
        self._mixed[session] += answers.are_mixed and not attempt.is_error
        if self._mixed[session] >= _MOST_MIXED:
            self._stop.set(
                f"The API keeps changing between {joined(sorted({name for _, name in answers}))} within a "
                "session, so no pair can be compared. Name one snapshot in `agent.model`."
            )

    async def _drain(self) -> None:
        while self._flight or (self._queue and not self._stop.reason):
            if self._has_moved:
                # What is still to run may have to be run under other ids, and share other replies.
                self._queue.clear()
            try:
                self._launch()
            except Exception as error:
                self._fail(error)
            self._heartbeat()
            if self._context.options.wait:
                # Sessions in flight may be waiting for the window, and the user should hear of that too.
                self._pace.allows_launch()
            if not self._flight:
                await asyncio.sleep(0 if self._stop.reason or not self._queue else _POLL_SECONDS)
                continue
            done, _ = await asyncio.wait(
                self._flight, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            self._flight -= done
            for failure in filter(None, (task.exception() for task in done)):
                self._fail(failure)

    def _heartbeat(self) -> None:
        """Logs now and then what the run and each session in flight last did, which shows where it stalls."""
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            for subject in ("run", *sorted(task.get_name() for task in self._flight)):
                self._run_log.repeat_latest(subject)

    def _hold_back(self, why: str) -> None:
        if why != self._held_back:
            self._held_back = why
            log(f"launching no more for now, because {why}")

    def _notify(self) -> None:
        outcomes, spent = (
            Counter(self._outcomes.values()),
            self._ledger.spending(run=self._run.id, tier=self._run.plan.tier).spent_usd,
        )
        total = len(self._outcomes)
        self._context.notify(Progress(self._run.id, total - outcomes[None], total, outcomes["pass"], spent))

    def _fail(self, error: BaseException) -> None:
        """Stops the run for an error. Sessions in flight are paid for, so they finish before it is raised."""
        self._failure = self._failure or error
        self._stop.set(str(error) or repr(error))

    def _stop_for_money(self, reason: str) -> None:
        self._is_out_of_money |= not self._stop.reason
        self._stop.set(reason)

    def _launch(self) -> None:
        for _ in range(len(self._queue)):
            if self._stop.reason:
                self._hold_back("the run is stopping")
                return
            if len(self._flight) >= (
                most := self._context.executor.throttled(self._context.options.parallel)
            ):
                self._hold_back(f"the limit is {plural(most, 'session')} at a time")
                return
            record = self._queue[0]
            paid = recorder.needs_attempt(record) and not self._run.plan.arm(record.session.arm).null
            if paid and not self._pace.allows_launch():
                self._hold_back("the subscription's window is nearly used")
                return
            require_space(self._context.store.folder)
            funds = self._funds if paid else None
            claim = (
                funds.claim(record.id, len(self._queue))
                if funds
                else self._ledger.claim(self._ceilings, record.id)
            )
            if funds and claim == "no-room":
                if not self._flight and not funds.others_may_free_some():
                    self._stop_for_money(funds.why_stopped())
                self._hold_back("too little money is free under the ceiling or the tier's budget")
                return
            if claim == "taken":
                # Another run wants the same session, and is buying it for both.
                self._hold_back("another run is buying the same sessions")
                self._queue.rotate(-1)
            else:
                self._flight.add(asyncio.create_task(self._work(self._queue.popleft()), name=record.id))
        if not self._queue:
            self._hold_back("every session has been launched")

    async def _work(self, record: Record) -> None:
        context, session = self._context, record.session
        log_as(record.id)
        log(f"launched: arm {session.arm}, {session.probe}, repetition {session.repetition}")
        try:
            record = self._current(record)
            if recorder.needs_attempt(record):
                if halt := await self._attempt(record):
                    self._halt(halt)
                    self._queue.appendleft(record)
                    return
                record = self._current(record)
            if record.grade is None and not recorder.needs_attempt(record):
                await recorder.record_grade(
                    context, record, context.rubrics.of(context.campaign.probes[record.session.probe])
                )
                record = self._current(record)
        finally:
            if self._funds:
                self._funds.finish(record.id)
            self._ledger.release(record.id)
        self._count(record)

    async def _attempt(self, record: Record) -> ApiProblem | None:
        funds = self._funds
        done = await recorder.record_attempt(
            self._context, self._run, record, funds.budget(record.id) if funds else None, self._answered_by
        )
        self._note_snapshots(record.session, done.attempt)
        if funds:
            funds.finish(record.id)
            if done.attempt.turns and not done.halt and not done.attempt.is_error:
                funds.learn(done.attempt.cost_usd, done.needed_usd)
        return done.halt

    def _current(self, record: Record) -> Record:
        return self._context.store.records(self._run, [(record.id, record.session)])[0]

    def _halt(self, problem: ApiProblem) -> None:
        log(f"not recorded, because of a problem of the kind `{problem.kind}`")
        if problem.kind == "ceiling" and self._funds:
            cause = f"One session could not finish. It has no grade, and will be run again. {problem.detail}"
            self._stop_for_money(self._funds.why_stopped(cause))
        elif problem.kind == "window":
            self._pace.allows_launch()
        else:
            self._stop.set(problem.detail)

    def _count(self, record: Record) -> None:
        plan, arm = self._run.plan, record.session.arm
        last = record.grade or (record.attempt.ending if record.attempt else None)
        log(f"recorded: {last.reason or 'pass' if last else 'no outcome'}")
        if last and last.outcome == "error":
            then = "" if record.grade else " It will be tried again."
            cause = f"{last.reason}: {last.evidence.rstrip('.')}"
            self._context.say(f"{record.session.probe}, {plan.place(arm)}: {cause}.{then}")
        for fault in record.attempt.layer_faults if record.attempt and record.counted else ():
            # The details could quote a held-out session, and are in its log.
            where = "In the audit" if plan.factors else capitalized(plan.place(arm))
            text = f"{where}: {fault_subject(fault)}. Such a session counts."
            if text not in self._said:
                self._said.add(text)
                self._context.say(f"{text} For the details: headwater probe show {record.id}")
        self._outcomes[record.id] = record.outcome
        self._notify()
        if record.grade is None:
            # An audit may run out of money before the end of its queue, and this one's pair is paid for.
            self._queue.insert(_RETRY_AFTER if plan.factors else len(self._queue), record)
        error = record.attempt.ending if record.attempt and record.attempt.is_error else None
        for side in dict.fromkeys([*plan.sides_of(plan.arm(arm)), arm]):
            self._errors[side] = self._errors[side] + 1 if error else 0
            if error and self._errors[side] >= ERRORS_IN_A_ROW:
                self._stop.set(
                    f"{ERRORS_IN_A_ROW} sessions in a row had an error {plan.place(side)}. The last: "
                    f"{error.reason}: {error.evidence.rstrip('.')}. "
                    "Fix that, and the same command continues the run."
                )

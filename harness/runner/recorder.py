"""Takes a session to its next stored state: attempted, graded, or graded again."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import count

from harness.agents.log import parse_log
from harness.campaign.records import Answer, Attempt, Record, Run
from harness.common.errors import Refused
from harness.common.runlog import log
from harness.common.secrets import Redactor
from harness.common.tasks import Ticker, finish, for_each, in_thread
from harness.common.text import plural
from harness.gateway.account import Budget
from harness.grading.cases import UNTOUCHED
from harness.grading.rubric import (
    ConventionRubric,
    Rubric,
    StartTree,
    Submission,
    convention_digests,
    convention_rule,
    rubric_on,
)
from harness.runner.context import RunContext
from harness.runner.executor import SessionOutput
from harness.runner.identity import pair_of, prompt_of
from harness.runner.rehearsal import drawn_case, plant_in
from harness.workspace.secrets import PLACEHOLDER

ATTEMPTS = 3


def needs_attempt(record: Record) -> bool:
    return record.grade is None and (record.attempt is None or record.attempt.ending is not None)


async def record_attempt(
    context: RunContext, run: Run, record: Record, budget: Budget | None, answered_by: tuple[Answer, ...] = ()
) -> SessionOutput:
    """Runs the session and commits it. One that has a `halt` is not committed.

    `answered_by` has the snapshots that last answered. It takes no shared reply of another.
    """
    session = record.session
    arm, probe = run.plan.arm(session.arm), context.campaign.probes[session.probe]
    tier = context.campaign.config.tiers[run.plan.tier]
    script = None
    if run.mode == "rehearsal":
        case = drawn_case(context.cases(probe), session, run.plan.seed, plant_in(run.plants, run.plan, arm))
        script = context.script(arm, probe, tier, case)
    job = context.job(arm, probe, prompt_of(session, probe), tier, script)
    if arm.paired:
        pair, steady = pair_of(run, session, job.prompt), context.steady_values(arm)
        job = replace(job, pair=pair, steady=steady, answered_by=answered_by)
    with context.replies.serving(record.id) as replies:
        done = (
            SessionOutput(Attempt(delivered=True, commits=()), UNTOUCHED.submission({}).log)
            if arm.null
            else await context.executor.run_session(job, budget, replies)
        )
    if done.halt is None:
        await finish(_commit(context, run, record, done, job.workspace.digest))
    return done


async def _commit(context: RunContext, run: Run, record: Record, done: SessionOutput, workspace: str) -> None:
    content = context.store.content
    attempt = done.attempt.replace(
        log=await in_thread(content.put_log, done.log, run.id),
        change=content.put_tree(done.change),
        run=run.id,
        workspace=workspace,
        commit=run.commit,
        engine=run.engine,
    )
    number = record.attempts + 1
    context.store.add_attempt(
        record.id, number, attempt, final=not attempt.is_error or number % ATTEMPTS == 0
    )


async def record_grade(context: RunContext, record: Record, rubric: Rubric) -> None:
    assert record.attempt is not None
    log("grading")
    content = context.store.content
    submission = Submission(content.change(record.attempt.change), content.log(record.attempt.log))
    grade = await context.executor.grade(rubric, submission)
    evidence = Redactor(context.builder.secrets.hidden, PLACEHOLDER).text(grade.evidence)
    context.store.add_grade(record.id, record.attempts, rubric.digest, grade.replace(evidence=evidence))


async def regrade(context: RunContext, run: Run) -> Run:
    """Grades a run again with today's oracles and keys, on the trees that it began with."""
    if any(arm.until for arm in run.plan.arms):
        raise Refused(f"Run {run.id} only watched whether a skill fired, so it has nothing to grade again.")
    if gone := sorted(run.probes.keys() - context.campaign.probes.keys()):
        raise Refused(f"Run {run.id} holds {', '.join(gone)}, which the campaign no longer has.")
    bases = {
        name: StartTree(context.store.content.tree(name), name)
        for name in {facts.start for facts in run.probes.values()}
    }
    rubrics = {
        id: rubric_on(context.campaign, context.campaign.probes[id], bases[facts.start])
        for id, facts in run.probes.items()
    }
    with context.store.locks.hold(run.id):
        await _grade_all(context, context.store.records(run), rubrics)
        # The run turns to the new grades only once it has them all, so that no reading mixes two graders.
        run = run.replace(
            probes={id: facts.replace(grader=rubrics[id].digest) for id, facts in run.probes.items()}
        )
        conventions = convention_digests(context.campaign)
        awaits = tuple(name for name in run.plan.awaits if name in conventions)
        run = run.replace(conventions=conventions, plan=run.plan.replace(awaits=awaits))
        await grade_conventions(context, run)
        context.store.save_run(run)
    return run


async def grade_conventions(context: RunContext, run: Run, *, at_a_look: bool = False) -> None:
    """Grades each counted session by each convention that has not judged it yet.

    Except at a look, it also tries again where one broke.
    """
    again = (None,) if at_a_look else (None, "error")
    content, records = context.store.content, context.store.records(run) if run.conventions else ()
    due = [
        (record, name)
        for record in records
        for name in run.conventions
        if record.counted and record.followed(name) in again
    ]
    if not due:
        return
    (log if at_a_look else context.say)(
        f"Grading {plural(len({record.id for record, _ in due}), 'session')} by the conventions."
    )
    redactor = Redactor(context.builder.secrets.hidden, PLACEHOLDER)

    @lru_cache(maxsize=context.options.parallel)
    def start(name: str) -> StartTree:
        return StartTree(content.tree(name), name)

    rules = {name: convention_rule(context.campaign, name) for name in run.conventions}

    ticker, done = Ticker(context.say), count(1)

    async def grade(item: tuple[Record, str]) -> None:
        record, name = item
        assert record.attempt is not None
        rubric = ConventionRubric(rules[name], start(run.probes[record.session.probe].start))
        submission = Submission(content.change(record.attempt.change), b"", _commits(context, record.attempt))
        found = await context.executor.grade(rubric, submission)
        found = found.replace(evidence=redactor.text(found.evidence))
        context.store.add_convention(record.id, record.attempts, run.conventions[name], found)
        ticker.say(f"Made {next(done):,} of {plural(len(due), 'grading')} by the conventions so far.")

    due.sort(key=lambda item: run.probes[item[0].session.probe].start)
    await for_each(due, grade, context.options.parallel)


def _commits(context: RunContext, attempt: Attempt) -> tuple[str, ...] | None:
    """A session from a store of format 1 is known to have made none only if it never called for one."""
    if attempt.commits is not None:
        return attempt.commits
    calls = parse_log(context.store.content.log(attempt.log)).calls
    return None if any("commit" in call.command for call in calls) else ()


async def retry_errors(context: RunContext, run: Run) -> None:
    """Gives each session whose errors outlasted their retries a fresh set."""
    failed = [record for record in context.store.records(run) if record.outcome == "error"]
    for record in failed:
        if record.attempt and record.attempt.ending:
            context.store.reopen(record.id)
    await _grade_all(
        context, failed, {id: context.rubrics.of(context.campaign.probes[id]) for id in run.probes}
    )


async def _grade_all(context: RunContext, records: Iterable[Record], rubrics: Mapping[str, Rubric]) -> None:
    finished = [record for record in records if record.attempt and record.attempt.ending is None]
    ticker, done = Ticker(context.say), count(1)

    async def grade(record: Record) -> None:
        await record_grade(context, record, rubrics[record.session.probe])
        ticker.say(f"Graded {next(done):,} of {plural(len(finished), 'session')}.")

    await for_each(finished, grade, context.options.parallel)

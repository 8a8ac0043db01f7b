"""Takes one planned session to its next stored state: attempted, then graded."""

from harness.campaign.records import Attempt, Record, Run
from harness.gateway.account import Budget
from harness.gateway.trouble import ApiProblem
from harness.grading.cases import UNTOUCHED
from harness.grading.rubric import Rubric, Submission
from harness.runner.job import SessionOutput
from harness.runner.lab import RunContext
from harness.runner.rehearsal import drawn_case
from harness.runner.resolve import prompt_of
from harness.sandbox.tasks import finish, in_thread

ATTEMPTS = 3


def needs_attempt(record: Record) -> bool:
    return record.grade is None and (record.attempt is None or record.attempt.ending is not None)


async def record_attempt(
    context: RunContext, run: Run, record: Record, budget: Budget | None
) -> ApiProblem | None:
    """Runs the session and commits it. Where the run must stop instead, commits nothing and says why."""
    session = record.session
    arm, probe = run.plan.arm(session.arm), context.campaign.probes[session.probe]
    tier = context.campaign.config.tiers[run.plan.tier]
    script = None
    if run.mode == "rehearsal":
        case = drawn_case(context.cases(probe), session, run.plan.seed, run.plants.get(arm.name, 0.0))
        script = context.script(arm, probe, tier, case)
    job = context.job(arm, probe, prompt_of(session, probe), tier, script)
    done = (
        SessionOutput(Attempt(delivered=True), UNTOUCHED.submission({}).log)
        if arm.null
        else await context.executor.run_session(job, budget)
    )
    if done.halt is None:
        await finish(_commit(context, run, record, done, job.workspace.digest))
    return done.halt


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
    failed = attempt.ending is not None and attempt.ending.outcome == "error"
    context.store.add_attempt(record.id, number, attempt, final=not failed or number % ATTEMPTS == 0)


async def record_grade(context: RunContext, record: Record, rubric: Rubric) -> None:
    assert record.attempt is not None
    content = context.store.content
    submission = Submission(content.change(record.attempt.change), content.log(record.attempt.log))
    context.store.add_grade(
        record.id, record.attempts, rubric.digest, await context.executor.grade(rubric, submission)
    )

"""Takes one planned session to its next stored state: attempted, then graded."""

from harness.campaign.records import Conduct, Record, Run
from harness.gateway.server import Budget
from harness.gateway.trouble import Trouble
from harness.grading.cases import UNTOUCHED
from harness.grading.rubric import Rubric, Submission
from harness.runner.job import Attempt
from harness.runner.lab import Lab
from harness.runner.rehearsal import drawn_case
from harness.runner.resolve import prompt_of
from harness.sandbox.tasks import finish, in_thread

ATTEMPTS = 3


def needs_attempt(record: Record) -> bool:
    return record.grade is None and (record.conduct is None or record.conduct.ending is not None)


async def attempt(lab: Lab, run: Run, record: Record, budget: Budget | None) -> Trouble | None:
    """Runs the session and commits it. Where the run must stop instead, commits nothing and says why."""
    session = record.session
    arm, probe = run.plan.arm(session.arm), lab.campaign.probes[session.probe]
    tier = lab.campaign.config.tiers[run.plan.tier]
    script = None
    if run.mode == "rehearsal":
        case = drawn_case(lab.cases(probe), session, run.plan.seed, run.plants.get(arm.name, 0.0))
        script = lab.script(arm, probe, tier, case)
    job = lab.job(arm, probe, prompt_of(session, probe), tier, script)
    done = (
        Attempt(Conduct(delivered=True), UNTOUCHED.submission({}).log)
        if arm.null
        else await lab.site.attempt(job, budget)
    )
    if done.halt is None:
        await finish(_commit(lab, run, record, done, job.workspace.digest))
    return done.halt


async def _commit(lab: Lab, run: Run, record: Record, done: Attempt, workspace: str) -> None:
    content = lab.store.content
    conduct = done.conduct.but(
        log=await in_thread(content.put_log, done.log, run.id),
        change=content.put_tree(done.change),
        run=run.id,
        workspace=workspace,
        commit=run.commit,
        engine=run.engine,
    )
    number = record.attempts + 1
    failed = conduct.ending is not None and conduct.ending.outcome == "error"
    lab.store.add_attempt(record.id, number, conduct, final=not failed or number % ATTEMPTS == 0)


async def grade(lab: Lab, record: Record, rubric: Rubric) -> None:
    assert record.conduct is not None
    content = lab.store.content
    submission = Submission(content.change(record.conduct.change), content.log(record.conduct.log))
    lab.store.add_grade(record.id, record.attempts, rubric.digest, await lab.site.grade(rubric, submission))

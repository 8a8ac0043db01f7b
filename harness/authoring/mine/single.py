"""`new --from-commit`: the steps of `mine` on one commit. An unfair probe is made, and its faults named."""

from collections.abc import Callable

from harness.authoring.mine.candidate import Rules, screened, try_fix
from harness.authoring.mine.description import says_too_little
from harness.authoring.mine.fix import Unfit, read_fix, runners_for
from harness.authoring.mine.history import merged_by, name_for, read_commit
from harness.authoring.mine.proof import prove
from harness.authoring.new.draft import Draft, ProbeSlot
from harness.checks.checker import Checker
from harness.runner.context import RunContext
from harness.sandbox.scratch import scratch_folder
from harness.workspace.pin import tree_folder

_SECONDS = 1800


async def draft_from_commit(
    context: RunContext, revision: str, command: str | None, slot_named: Callable[[str], ProbeSlot]
) -> Draft:
    folder, rules = tree_folder(context.campaign), Rules(_SECONDS, command, strict=False)
    commit = read_commit(folder, revision)
    slot = slot_named(name_for(commit))
    runners = runners_for(context.builder.pin.tree, context.campaign.config.sandbox.runners, command)
    try:
        fix, notes = screened(read_fix(context.builder, commit, merged_by(folder, commit), runners), rules)
        async with context.started():
            context.say(f"Running the tests of {commit.id[:12]} in the sandbox, with the fix and without it.")
            candidate = await try_fix(context, fix, rules, notes)
            with scratch_folder() as scratch:
                await prove(Checker(context, scratch), candidate, slot, rules)
    except Unfit as error:
        raise type(error)(f"{commit.id[:12]} cannot make a probe, so nothing was written: {error}.") from None
    for note in candidate.notes:
        context.say(note)
    if says_too_little(candidate.task.description, fix):
        context.say("The commit's message does not say what is wanted. Write that in the task.")
    return candidate.draft(slot)

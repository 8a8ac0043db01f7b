"""Has the model write the tasks of probes that were mined earlier without one."""

from dataclasses import replace

from harness.authoring.mine.fix import read_fix, runners_for
from harness.authoring.mine.history import merged_by, read_commit
from harness.authoring.mine.result import MinedProbe
from harness.authoring.mine.task import MinedTask
from harness.authoring.mine.writer import Writer
from harness.authoring.new.draft import task_digest, with_task
from harness.authoring.writing import writing
from harness.campaign.config import TUNING
from harness.campaign.source import read_text
from harness.common.tasks import in_thread
from harness.grading.held_tests import LISTED
from harness.grading.rubric import held_files
from harness.runner.context import RunContext
from harness.workspace.pin import tree_folder


async def rewritten(context: RunContext, writer: Writer, mined: MinedProbe) -> MinedProbe:
    """Leaves alone a task that the user has edited, or that a model has written already."""
    campaign, folder = context.campaign, tree_folder(context.campaign)
    probe = campaign.probes[mined.id]
    if (
        probe.written_by_model
        or probe.drafted != task_digest(probe.phrasings)
        or campaign.set_of(probe.id) != TUNING
        or not probe.oracle
    ):
        return mined
    commit = read_commit(folder, mined.commit)
    runners = runners_for(context.builder.pin.tree, (), campaign.config.oracles[probe.oracle].command)
    fix = await in_thread(read_fix, context.builder, commit, merged_by(folder, commit), runners)
    held = {path: file for path, file in held_files(campaign, probe.oracle).items() if path != LISTED}
    if not (phrasings := await writer.phrasings(replace(fix, held=held), MinedTask.of(probe.phrasings[0]))):
        return mined
    path = probe.file
    document = with_task(read_text(campaign.root / path, path), phrasings, writer.model)
    with writing(campaign.root, {}, {path: document.encode()}):
        context.say(f"The model has written the task of {probe.id}.")
    return replace(mined, model_written=True)

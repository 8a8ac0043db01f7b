"""Small repositories with a history, for `mine` and `new --from-commit`."""

import asyncio

from harness import Project
from harness.authoring.mine.fix import read_fix, runners_for
from harness.authoring.mine.history import merged_by, read_commit
from harness.campaign.tree import File
from harness.grading.cases import Case
from harness.runner.context import builder_for
from harness.workspace.patches import make_patch
from tests.support.contexts import context_of
from tests.support.project import Repository

MEMORY = {"CLAUDE.md": "Prefer small changes.\n"}


def repository(root, files, *changes):
    """A repository with a campaign. Each change is a message and the files that it writes."""
    project = Repository(root).write(MEMORY | files).commit("Begin")
    for message, written in changes:
        project.write(written).commit(message)
    Project.init(root)
    return project


def fix_of(project, revision="HEAD"):
    builder, commit = builder_for(project.campaign), read_commit(project.root, revision)
    return read_fix(builder, commit, merged_by(project.root, commit), runners_for(builder.pin.tree, (), None))


def grades(project, *works):
    """The grade of each piece of work on the campaign's only probe. A work has text, or None, by path."""

    async def grade_all():
        async with context_of(project) as context:
            (probe,) = context.campaign.probes.values()
            rubric = context.rubrics.of(probe)
            changes = ({path: text and File(text.encode()) for path, text in work.items()} for work in works)
            cases = [Case("work", True, make_patch(rubric.base.tree, change)) for change in changes]
            return [await context.executor.grade(rubric, case.submission(rubric.base.tree)) for case in cases]

    return asyncio.run(grade_all())

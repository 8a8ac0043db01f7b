"""A probe that has passed is tried again after any change that could fail it, and not otherwise."""

import pytest

from harness import Project
from harness.workspace.starts import Starts
from tests.support.project import new_file_patch, probe_text, small_project

pytestmark = pytest.mark.slow
START = {"oracle": "command:out-1", "start": "start"}


@pytest.fixture
async def project(tmp_path):
    project = small_project(tmp_path)
    project.git("branch", "start")
    project.git("rm", "-r", "--cached", "probes", "oracles")
    project.write({".gitignore": "probes\noracles\n", "probes/p1.md": probe_text("PROBE-p1", "Do.", **START)})
    assert not (await checked(project)).failures
    return project


async def checked(project):
    return await Project.open(project.root).check("PROBE-p1")


async def test_with_nothing_changed_no_tree_is_built_and_the_report_is_the_same(project, monkeypatch):
    project.write({"probes/p1/wrong.patch": new_file_patch("out/1.txt", "no")})
    first = await checked(project)
    monkeypatch.delattr(Starts, "of")
    assert await checked(project) == first and first.counts["case"] == 3


@pytest.mark.parametrize(
    "files",
    [
        {"probes/p1/wrong.patch": new_file_patch("out/1.txt", "done")},
        {"oracles/holds_done.sh": "echo never; exit 1"},
        {"layers/skill/SKILL.md": "For PROBE-p1."},
    ],
)
async def test_an_edit_is_seen_even_where_git_ignores_it(project, files):
    assert (await checked(project.write(files))).failures


async def test_a_start_that_has_moved_is_seen(project):
    project.write({"out/1.txt": "done\n"}).commit()
    project.git("rm", "out/1.txt")
    project.commit()
    assert not (await checked(project)).failures
    project.git("branch", "--force", "start", "HEAD^")
    assert "the untouched tree must fail" in str((await checked(project)).failures[0])

"""Paths that differ only by case, on a host that takes them for one."""

import asyncio
import os
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.tree import File, overlay
from harness.common.errors import Refused
from harness.runner.context import builder_for
from harness.sandbox.choose import open_backend
from harness.sandbox.names import alias, folded, without_aliases
from harness.sandbox.protocol import Toolchain
from harness.workspace.capture import capture
from harness.workspace.committed import require_committed
from harness.workspace.disk import read_folder
from harness.workspace.patches import make_patch, patch_change
from harness.workspace.pin import inside
from harness.workspace.tree_cache import write_repository
from tests.support.docker_image import needs_docker
from tests.support.folding_disk import folding_disk, needs_fuse
from tests.support.project import Repository, small_project

pytestmark = [pytest.mark.slow, needs_fuse]
NAMES = ("README", "readme", "Docs/a", "docs/a", "docs/b", "BUILD", "build/x", "Out/y", "out")
TWINS = {name: File(name.encode()) for name in NAMES}
ODD = {name: File(os.fsencode(name)) for name in ("caf\xe9", "cafe\u0301", os.fsdecode(b"latin\xe9"))}


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with folding_disk(tmp_path_factory.mktemp("disk")) as folder:
        yield folder


@pytest.fixture
def folder(disk, request):
    (made := disk / request.node.originalname[:40]).mkdir()
    return made


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from([b"a", b"A", b"%41", b"%", b"\xe9", "é".encode(), b"~alias~"]), min_size=1))
def test_an_alias_is_undone_and_is_like_no_other(parts):
    name = os.fsdecode(b"".join(parts))
    assert without_aliases(f"{alias(name)}/{name}") == f"{name}/{name}"
    assert name == name.swapcase() or folded(alias(name)) != folded(alias(name.swapcase()))
    assert alias(name).isprintable()


@needs_docker
@pytest.mark.parametrize("kind", ["docker"])
async def test_a_session_gets_every_file_and_a_git_that_tells_them_apart(opened, sh, folder):
    committed = TWINS | ODD | {"Docs/link": File(b"a", "symlink")}
    files = committed | {"ReadMe": File(b"new"), "docs/c": File(b"new"), "plain": File(b"new")}
    write_repository(files, committed, folder / "work")
    async with opened(workspace=folder / "work") as sandbox:
        assert await sh(sandbox, "git status --short") == " A ReadMe\n A docs/c\n A plain\n"
        assert "+++ b/docs/c\n@@ -0,0 +1 @@\n+new" in await sh(sandbox, "git diff; git fsck")
        assert (
            await sh(sandbox, "printf x >PLAIN; printf y >readme; git status --short PLAIN") == "?? PLAIN\n"
        )
        await sandbox.stop()
        assert await asyncio.to_thread(capture, sandbox, files) == {"PLAIN": File(b"x"), "readme": File(b"y")}


async def test_bubblewrap_does_not_work_on_such_a_disk(folder):
    with pytest.raises(Refused, match="Set TMPDIR"):
        async with open_backend("bubblewrap", Toolchain(), scratch=folder, hidden=[], say=len):
            pass


@pytest.mark.parametrize(
    "change",
    [
        {"Docs/a": None, "Docs/A": TWINS["Docs/a"]},
        {"README": File(b"one"), "readme": File(b"two", "executable"), "Readme": File(b"README", "symlink")},
        {"readme": None, **ODD},
    ],
)
def test_a_patch_tells_them_apart(disk, monkeypatch, change):
    on_linux = make_patch(TWINS, change)
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    assert make_patch(TWINS, change) == on_linux
    assert overlay(TWINS, patch_change(TWINS, on_linux)) == overlay(TWINS, change)


def test_a_clone_is_read_as_it_was_committed_with_its_edits(tmp_path, folder):
    origin = small_project(tmp_path).write({name: file.data for name, file in TWINS.items()}).commit()
    origin.git("clone", "--quiet", ".", str(folder))
    clone = Repository(folder)
    assert clone.git("status", "--short")
    assert builder_for(clone.campaign).pin.digest == builder_for(origin.campaign).pin.digest
    require_committed(clone.campaign, lambda _: None)

    (shown,) = {"README", "readme"} & set(os.listdir(folder))
    (folder / "README").write_text("edited")
    assert read_folder(folder) == read_folder(tmp_path) | {shown: File(b"edited")}
    with pytest.raises(Refused, match=f"remove: {shown}\\."):
        require_committed(clone.campaign, lambda _: None)


def test_grading_material_is_sealed_however_the_campaign_spells_it(folder):
    Repository(folder).write({"tests/Held.py": ""})
    assert "tests/Held.py" in inside(folder, [folder / "Tests/held.py"])

"""However a workspace is copied, or reused, it is like its source."""

import os
import stat

import pytest

from harness.sandbox.bubblewrap.copier import MANY_FILES
from harness.sandbox.bubblewrap.files import stamps_every_write
from harness.sandbox.bubblewrap.spares import MOST_SPARES
from harness.sandbox.hiding import walk
from harness.sandbox.protocol import Contents

FILES = ("top", "one/f", "one/deep/f", "two/f", "two/deep/f", "still/f")
DAMAGE = (
    ":",
    "touch new one/deep/new; mkdir -p two/new/er; mkfifo pipe",
    "cp -p one/f /tmp/f; printf 12345 >one/f; touch -r /tmp/f one/f",
    "python -c \"import mmap; f = open('one/f', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = 33\"",
    "chmod 777 top one/deep .; touch two",
    "python -c \"import os; [os.setxattr(path, 'user.mark', b'1') for path in ('.', 'one', 'top')]\"",
    "ln top two/twin; ln -f one/f two/f",
    "mv one swap; mv two one; mv swap two",
    "mv one/deep swap; mv two/deep one; mv swap two/deep",
    "rm -r one link top; touch one; mkdir top; ln -s two link",
    "mv one moved; ln -s moved one",
    "chmod 0 one/deep two/f",
    "rm -r ./*",
)


@pytest.fixture
def kind(scratch):
    if not stamps_every_write(scratch.stat().st_dev):
        pytest.skip("this file system's times do not show every write")
    return "bubblewrap"


def source_at(root):
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "top").chmod(0o755)
    (root / "link").symlink_to("one")
    return root


def state(root):
    def facts(path, status):
        read = {stat.S_IFREG: path.read_bytes, stat.S_IFLNK: path.readlink}
        content = read.get(stat.S_IFMT(status.st_mode), lambda: sorted(os.listdir(path)))()
        attributes = os.listxattr(path, follow_symlinks=False)
        # The root's time is that of the copy, fresh or not.
        return content, status.st_mode, path != root and status.st_mtime_ns, status.st_nlink, attributes

    return {name: facts(root / name, status) for name, status in [(".", root.stat()), *walk(root)]}


async def test_whatever_a_sandbox_did_the_next_one_starts_from_the_source(backend_for, sh, tmp_path, scratch):
    source = source_at(tmp_path)
    async with backend_for() as backend:
        for damage in (*DAMAGE, ":"):
            async with backend.open(Contents(source, reusable=True)) as sandbox:
                [work] = scratch.glob("box-*/work")
                assert state(work) == state(source), f"before {damage}"
                await sh(sandbox, damage)


async def test_a_copy_is_reused_only_where_that_is_allowed(backend_for, sh, tmp_path):
    source = source_at(tmp_path)
    async with backend_for() as backend:

        async def identity(reusable):
            async with backend.open(Contents(source, reusable=reusable)) as sandbox:
                return await sh(sandbox, "echo >top; stat -c '%i %z' still/f")

        first, agents, second, third = [await identity(reusable) for reusable in (True, False, True, True)]
    assert first == second == third != agents


async def test_only_a_few_copies_are_kept(backend_for, tmp_path, scratch):
    async with backend_for() as backend:
        for number in range(MOST_SPARES + 2):
            async with backend.open(Contents(source_at(tmp_path / str(number)), reusable=True)):
                pass
        assert len(list(scratch.glob("spare-*"))) == MOST_SPARES


async def test_a_packed_workspace_is_like_a_copied_one(backend_for, sh, tmp_path, scratch):
    source = source_at(tmp_path)
    odd = ["-dash", "new\nline", "back\\slash", os.fsdecode(b"latin\xe9"), "f" * 250]
    for name in (*odd, *map(str, range(MANY_FILES))):
        (source / "one" / name).write_bytes(os.fsencode(name))
    (source / "outward").symlink_to("/etc/passwd")
    (source / "twin").hardlink_to(source / "top")
    for name, _ in walk(source):
        os.utime(source / name, (1000, 1000), follow_symlinks=False)
    states = []
    async with backend_for() as backend:
        for constant in (False, True, True):
            async with backend.open(Contents(source, constant=constant)) as sandbox:
                states.append(state(*scratch.glob("box-*/work")))
                await sh(sandbox, "python -c \"import os; os.rename('one', 'moved')\"; echo >top")
        assert len(list(scratch.glob("*.tar"))) == 1
    assert states[0] == states[1] == states[2]

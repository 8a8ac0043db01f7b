"""A sandbox's copy of the workspace is like its source."""

import os
import stat

import pytest

from harness.sandbox.mounts import walk
from harness.sandbox.protocol import Contents

FILES = (
    "top",
    "one/f",
    "one/deep/f",
    "-dash",
    "new\nline",
    "back\\slash",
    os.fsdecode(b"latin\xe9"),
    "f" * 250,
)


@pytest.fixture
def kind():
    return "bubblewrap"


def state(root):
    def facts(path, status):
        read = {stat.S_IFREG: path.read_bytes, stat.S_IFLNK: path.readlink}
        return read.get(stat.S_IFMT(status.st_mode), list)(), status.st_mode, status.st_mtime_ns

    return {name: facts(root / name, status) for name, status in walk(root)}


async def test_whatever_one_sandbox_did_the_next_starts_from_the_source(backend_for, sh, tmp_path, scratch):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(name))
    (tmp_path / "top").chmod(0o755)
    (tmp_path / "outward").symlink_to("/etc/passwd")
    source = state(tmp_path)
    async with backend_for() as backend:
        for _ in range(2):
            async with backend.open(Contents(tmp_path)) as sandbox:
                assert state(*scratch.glob("box-*/work")) == source
                await sh(sandbox, "mv one moved; echo >top; touch new")

"""Conformance: files in and out."""

import asyncio
import os

import pytest

from harness.sandbox.bubblewrap.sandbox import stamps_every_write

pytestmark = pytest.mark.slow
ODD = [
    "with space",
    "new\nline",
    "-dash",
    "é😀",
    os.fsdecode(b"latin\xe9"),
    ".wh.x",
    "d" * 200 + "/" + "f" * 200,
]


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


async def read(sandbox, original, skip=lambda _: False):
    """Each file's kind and content, which is the original's if it is said to be untouched."""

    def content(file):
        if file.read:
            return file.read()
        path = original / file.path
        return os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()

    def everything():
        found = [(file, content(file)) for file in sandbox.files(skip)]
        assert all(file.size == len(data) for file, data in found)
        return {file.path: (file.kind, data) for file, data in found}

    await sandbox.stop()
    return await asyncio.to_thread(everything)


async def test_odd_names_modes_and_links_go_in_and_come_out(opened, sh, tmp_path):
    write(tmp_path, {name: os.fsencode(name) for name in [*ODD, "tool"]})
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "link").symlink_to("/etc/passwd")
    async with opened(workspace=tmp_path) as sandbox:
        await sh(sandbox, "test -x tool; test -L link; find . -type f -exec touch {} +; ln -s /usr folder")
        assert await read(sandbox, tmp_path) == {
            **{name: ("file", os.fsencode(name)) for name in ODD},
            "tool": ("executable", b"tool"),
            "link": ("symlink", b"/etc/passwd"),
            "folder": ("symlink", b"/usr"),
        }


async def test_no_change_is_missed_and_the_original_is_never_written(opened, sh, tmp_path):
    names = ["same", "disguised", "mapped", "mode", "gone", "one/f", "two/f", "shelf/deep/f"]
    write(tmp_path, {name: name.encode() for name in names})
    os.link(tmp_path / "disguised", tmp_path / "twin")
    change = """
        touch -r disguised /tmp/then; printf DISGUISED >disguised; touch -r /tmp/then disguised
        python -c "import mmap; f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] - 32"
        chmod +x mode; rm gone; mv one three; mv two one; mv three two
        python -c "import os; os.rename('shelf', 'moved')"
    """
    async with opened(workspace=tmp_path) as sandbox:
        await sh(sandbox, change)
        assert await read(sandbox, tmp_path) == {
            "same": ("file", b"same"),
            "disguised": ("file", b"DISGUISED"),
            "twin": ("file", b"disguised"),
            "mapped": ("file", b"Mapped"),
            "mode": ("executable", b"mode"),
            "one/f": ("file", b"two/f"),
            "two/f": ("file", b"one/f"),
            "moved/deep/f": ("file", b"shelf/deep/f"),
        }
    assert [(tmp_path / name).read_text() for name in names] == names


async def test_locked_linked_and_special_files_do_not_stop_the_reading(opened, sh, tmp_path):
    mess = """
        mkdir -p locked/in cache/in; echo a >locked/in/a; echo b >cache/in/b; ln cache/in/b hard
        echo c >cache.log; echo d >cached; mkfifo fifo
        python -c "import socket; socket.socket(socket.AF_UNIX).bind('socket')"
        chmod 000 locked/in/a locked/in locked .
    """
    asked = []

    def skip(path):
        asked.append(path)
        return path in ("cache/", "cache.log")

    async with opened() as sandbox:
        await sh(sandbox, mess)
        found = await read(sandbox, tmp_path, skip)
    assert found == {"locked/in/a": ("file", b"a\n"), "hard": ("file", b"b\n"), "cached": ("file", b"d\n")}
    assert [path for path in asked if path.startswith("cache/")] == ["cache/"]


async def test_a_reading_can_be_left_half_way(opened, sh):
    async with opened() as sandbox:
        await sh(sandbox, "truncate -s 1G a b")
        await sandbox.stop()
        files = sandbox.files(lambda _: False)
        assert (await asyncio.to_thread(next, files)).size == 1 << 30


@pytest.mark.parametrize("kind", ["bubblewrap"])
async def test_untouched_files_need_no_reading(opened, sh, tmp_path, scratch):
    if not stamps_every_write(scratch.stat().st_dev):
        pytest.skip("this file system's times do not show every write")
    write(tmp_path, {"a": b"1", "b/c": b"2"})
    async with opened(workspace=tmp_path, track_changes=True) as sandbox:
        await sh(sandbox, "cat b/c; printf 2 >a")
        await sandbox.stop()
        assert {file.path: file.read is None for file in sandbox.files(lambda _: False)} == {
            "a": False,
            "b/c": True,
        }

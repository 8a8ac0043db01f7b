"""The parts that need no sandbox."""

import asyncio
import os
import socket
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.common.errors import Refused
from harness.sandbox.cache import cache_root, cached, sweep_cache
from harness.sandbox.command import _ends
from harness.sandbox.inside.wire import Wire
from harness.sandbox.packages import packages_to_install
from harness.sandbox.protocol import Toolchain
from harness.sandbox.scratch import in_use, remove, scratch_folder

seeded = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    "line",
    [
        *(".", "-e .", "-e.[test]", "--editable=.", ".[a,b]", "../lib", "libs/one", "/abs", "-e src", "~/x"),
        *("file:///x", "me @ file:///x", "me[a] @ ./x", "git+file:///x", "me-1-py3-none-any.whl", "${PWD}"),
    ],
)
def test_a_local_requirement_is_dropped_with_a_note(line):
    notes = []
    assert packages_to_install(Toolchain(requirements=f"\ufeffsix\r\n{line}  # why\r\n"), notes.append) == [
        "six"
    ]
    assert len(notes) == 1 and line in notes[0]


@pytest.mark.parametrize(
    "line",
    [
        *("a.b[c]>=1; os_name != 'a/b'", "a @ https://example.org/a.whl#sha256=1", "a==1 --hash=sha256:1"),
        *("git+ssh://git@example.org/a.git", "--index-url https://example.org/simple"),
    ],
)
def test_other_requirements_are_kept(line):
    assert packages_to_install(Toolchain(requirements=line), pytest.fail) == [line]


def test_a_requirements_file_that_names_another_is_refused():
    with pytest.raises(Refused, match=r"-r base\.txt"):
        packages_to_install(Toolchain(requirements="-r base.txt"), pytest.fail)


def test_a_scratch_folder_is_private_and_short_and_goes_whatever_it_holds(tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 100)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    with scratch_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "a-session-with-a-long-name.sock"))
        assert folder.stat().st_mode & 0o777 == 0o700
        (folder / "link").symlink_to(tmp_path)
        deepen = "import os\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep'); os.chmod('..', 0)"
        (folder / "start").mkdir()
        for number in range(120):
            (folder / f"many/{number}").mkdir(parents=True)
            (folder / f"many/{number}/file").touch()
        subprocess.run([sys.executable, "-c", deepen], cwd=folder / "start", check=True)
        with scratch_folder():
            assert in_use(folder)
    assert not folder.exists() and not in_use(folder)
    assert long.exists()
    remove(folder)


async def test_a_killed_build_is_cleared_and_a_running_one_is_not():
    for name in ("other-x.partial", "thing-key.partial"):
        (cache_root() / name).mkdir(parents=True)
        (cache_root() / name / "stale").touch()

    async def build(folder):
        sweep_cache()
        (folder / "fresh").touch()

    assert os.listdir(await cached("thing", "key", build)) == ["fresh"]
    assert list(cache_root().glob("*.partial")) == []


@seeded
@given(st.lists(st.binary(min_size=1, max_size=30)), st.integers(0, 80))
def test_cut_output_is_the_head_and_the_tail(chunks, limit):
    class Stream:
        pending = iter(chunks)

        async def read(self, _):
            return next(self.pending, b"")

    whole = b"".join(chunks)
    ends = whole[: limit // 2] + whole[len(whole) - (limit - limit // 2) :]
    assert asyncio.run(_ends(Stream(), limit)) == ((ends, True) if len(whole) > limit else (whole, False))


@seeded
@given(st.lists(st.text()), st.integers(1, 40))
def test_messages_arrive_however_their_bytes_are_split(texts, size):
    sent, heard = bytearray(), []
    sender, receiver = Wire(sent.extend, pytest.fail), Wire(pytest.fail, heard.append)
    for text in texts:
        sender.tell(text=text)
    for start in range(0, len(sent), size):
        receiver.feed(sent[start : start + size])
    assert heard == [{"text": text} for text in texts]

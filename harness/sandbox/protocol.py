"""What a sandbox is: files in, exec, files out and one opaque byte channel."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

WORKSPACE = "/work"
HOME = "/home/agent"
GIVEN = "/opt/probe/given"
CHANNEL = "/run/probe/channel.sock"
TOOLCHAIN = "/opt/probe/toolchain"
PROJECT_FILES = f"{GIVEN}/project"
LINE_BYTES = 16 << 20
"""The longest line that `readline` takes from a process's stream."""


class SandboxDied(Exception):
    """The sandbox itself failed, whatever ran in it."""


@dataclass(frozen=True)
class Program:
    """A binary that an agent needs, from a wheel of a pinned version. Sandboxes hold it at `path`."""

    title: str
    command: str
    version: str
    """The text that `--version` prints, or a part of it."""
    package: str
    package_version: str
    in_wheel: str
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables to run `--version` with."""

    @property
    def path(self) -> str:
        return f"/opt/probe/{self.command}"

    @property
    def requirement(self) -> str:
        return f"{self.package}=={self.package_version}"


@dataclass(frozen=True)
class Toolchain:
    """What every sandbox of a campaign holds besides the system: built once, then read-only."""

    packages: tuple[str, ...] = ()
    requirements: str = ""
    """The text of a requirements file."""
    setup: str = ""
    """A shell command that runs once, with the network, and installs under `$TOOLCHAIN`."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """The source on the host of each read-only folder, by its path inside."""
    image: str | None = None
    """The base image, for Docker."""
    programs: tuple[Program, ...] = ()
    constraints: tuple[str, ...] = ()
    """The versions that a lock file sets."""
    excluded: tuple[str, ...] = ()
    """The project's own Python packages, which are not installed even where another package asks for them."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The project's files that `setup` finds under PROJECT_FILES."""

    @property
    def given_to_setup(self) -> dict[str, bytes]:
        return {f"project/{path}": data for path, data in self.files.items()}

    @property
    def inputs(self) -> object:
        """What decides the build, besides the packages, the set-up and the mounts."""
        return (
            self.constraints,
            self.excluded,
            {path: hashlib.sha256(data).hexdigest() for path, data in self.files.items()},
        )


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 4 << 30
    processes: int = 1024
    file_bytes: int = 8 << 30


@dataclass(frozen=True)
class Contents:
    """What goes into one sandbox."""

    workspace: Path | None = None
    """The folder to copy to WORKSPACE, with modes and symlinks."""
    given: Mapping[str, bytes] = field(default_factory=dict)
    """The files that appear read-only under GIVEN."""
    path: Sequence[str] = ()
    """The folders inside that go before the toolchain's on PATH."""
    channel: Path | None = None
    """A Unix socket on the host. Each connection to CHANNEL inside is carried to it."""
    network: bool = False
    """Whether it has the network. Only the harness's helpers get it, and never an agent or an oracle."""
    ports: frozenset[int] = frozenset()
    """The ports of this machine's `localhost` that it must reach, even where its network is another one."""
    limits: Limits = Limits()
    track_changes: bool = False
    """Whether to note each file's state at the start, so that `files` can skip reading unchanged ones."""
    is_spare: bool = False
    """Whether nothing else needs the `workspace` folder, so that it may be moved and not copied."""


@dataclass(frozen=True)
class FileOut:
    """A file or symlink of the workspace. A symlink's content is its target, which is never followed."""

    path: str
    kind: Literal["file", "executable", "symlink"]
    size: int
    read: Callable[[], bytes] | None
    """Reads the file, until the next is asked for. It is None if the file is known to be unchanged."""


class Process(Protocol):
    """A command in a sandbox. Its streams end when it exits, even if a child still holds them."""

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    @property
    def stderr(self) -> asyncio.StreamReader: ...

    async def send(self, data: bytes) -> None:
        """Writes to its standard input."""

    async def end_input(self) -> None: ...

    async def wait(self) -> int:
        """Returns the exit code: 128 + N after signal N, 127 for no such command. Raises SandboxDied."""

    async def kill(self) -> None:
        """Ends it and what it started. This is harmless once it has exited."""


class Sandbox(Protocol):
    @property
    def exhausted(self) -> Literal["memory", "processes"] | None:
        """The limit that the commands ran into, if the sandbox ended one of them for it."""

    async def start(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        private: bool = False,
    ) -> Process:
        """Starts a command in WORKSPACE. It gets PATH, HOME, LANG and `env`, and nothing of the host's.

        WORKSPACE, HOME and /tmp last from one command to the next. What a command leaves running ends
        with it. With `private` its streams are sockets, which its children cannot open through /proc,
        and which it cannot open as /dev/stdout either.
        """

    async def stop(self) -> None:
        """Ends every process. Only `files` may follow."""

    def files(self, skip: Callable[[str], bool]) -> Iterator[FileOut]:
        """Yields everything in WORKSPACE, after `stop`. It blocks, so call it in a thread.

        `skip` gets each relative path, with a closing slash for a folder, which is then not entered.
        """


class Backend(Protocol):
    """Opens sandboxes of one kind on one toolchain."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str:
        """Names the toolchain as it was really built. Alike on machines that built the same one."""

    def open(self, contents: Contents) -> AbstractAsyncContextManager[Sandbox]:
        """Opens a sandbox. On leaving, even when cancelled, nothing of it remains."""

"""What no sandbox may see of the host, and the mounts that it may."""

import hashlib
import os
import shutil
import site
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path, PurePosixPath

from harness.common.errors import Refused
from harness.common.tasks import in_thread
from harness.common.value import digest
from harness.sandbox.cache import cache_root, cached
from harness.sandbox.command import SYSTEM_PATH
from harness.sandbox.protocol import HOME, WORKSPACE
from harness.sandbox.scratch import temporary_root

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
OWN = (WORKSPACE, HOME, "/tmp", "/etc", "/proc", "/dev", "/sys", "/opt/probe", "/run/probe")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_ELF_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}


def everything_hidden(asked: Iterable[Path], commands: Iterable[str]) -> tuple[Path, ...]:
    """Returns the paths asked for, the harness, the home folder, temporary files and the `commands`."""
    paths = [*asked, Path(__file__).parent.parent, temporary_root(), cache_root(), Path("/usr/local/etc")]
    paths += map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    if sys.prefix != sys.base_prefix:
        paths.append(Path(sys.prefix))
    # A service account's home may be a system folder.
    if str(Path.home()) not in ("/", *SYSTEM, "/usr/bin", "/usr/sbin"):
        paths.append(Path.home())
    for command, folder in product(commands, {*os.get_exec_path(), *SYSTEM_PATH.split(":")}):
        if program := shutil.which(command, path=folder):
            real = Path(program).resolve()
            # A command from npm takes its whole scope with it.
            paths.append(next((above for above in real.parents if above.name.startswith("@")), real))
    return tuple(sorted({path.resolve() for path in paths}))


def hidden_within(source: Path, hidden: Sequence[Path]) -> list[Path]:
    """Returns the outermost hidden paths below a folder."""
    below = [path for path in hidden if source in path.parents and os.path.exists(path)]
    return [path for path in below if not any(other in path.parents for other in below)]


def overlaps(path: PurePosixPath, taken: Iterable[str]) -> str | None:
    return next((t for t in taken if path.is_relative_to(t) or PurePosixPath(t).is_relative_to(path)), None)


def checked_mounts(mounts: Mapping[str, Path], hidden: Sequence[Path]) -> dict[str, Path]:
    checked: dict[str, Path] = {}
    for name, given in sorted(mounts.items()):
        inside, source = PurePosixPath(name), given.expanduser().resolve()
        where = f"sandbox.mounts: {name}"
        if inside.root != "/" or ".." in inside.parts:
            raise Refused(f"{where} is not a plain absolute path. Use one such as /opt/tools.")
        if taken := overlaps(inside, [*SYSTEM, *OWN, *checked]):
            raise Refused(f"{where} overlaps {taken}, which is in use. Use a path such as /opt/tools.")
        if not source.is_dir():
            raise Refused(f"{where}: its source {given} is not a folder. Create it, or correct the path.")
        if source in hidden:
            raise Refused(f"{where}: no session may see {source}. Mount only the folder in it that you need.")
        checked[str(inside)] = source
    return checked


def require_runnable(mounts: Mapping[str, Path], machine: str) -> None:
    """Refuses a mount whose programs are for another system. Every arm would fail to run them, unseen."""
    for inside, source in mounts.items():
        programs = sorted(source.glob("*" if source.name == "bin" else "bin/*"))
        built = {path: system for path in programs if (system := _built_for(path))}
        if built and f"Linux on {machine}" not in built.values():
            path, system = next(iter(built.items()))
            raise Refused(
                f"sandbox.mounts: {inside}: {path} is built for {system}, and the sandbox is Linux on "
                f"{machine}. Mount a build for that, or get the program from sandbox.image or sandbox.setup."
            )


def _built_for(path: Path) -> str | None:
    if not (path.is_file() and os.access(path, os.R_OK | os.X_OK)):
        return None
    with path.open("rb") as file:
        head = file.read(20)
    if head.startswith(b"\x7fELF") and head[18:] in _ELF_MACHINES:
        return f"Linux on {_ELF_MACHINES[head[18:]]}"
    return "macOS" if head.startswith(_MACH_O) else None


def walk(source: Path, hidden: Sequence[Path] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Folders, files and symlinks below a folder, by relative path, in a fixed order, parents first."""
    unwanted = {str(path) for path in hidden}
    pending = [""]
    while pending:
        folder = pending.pop()
        for entry in sorted(os.scandir(source / folder), key=lambda entry: entry.name):
            status = entry.stat(follow_symlinks=False)
            kind = stat.S_IFMT(status.st_mode)
            if entry.path not in unwanted and kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                yield folder + entry.name, status
                if kind == stat.S_IFDIR:
                    pending.append(f"{folder}{entry.name}/")


async def mounts_digest(mounts: Mapping[str, Path], hidden: Sequence[Path]) -> dict[str, str]:
    """Returns a digest of each mount. Its content is read again only when a file's status has changed."""
    digests = {}
    for inside, source in mounts.items():
        try:
            digests[inside] = await _digest(source, hidden)
        except PermissionError as error:
            raise Refused(
                f"sandbox.mounts: {inside}: cannot read {error.filename}. Make it readable, or mount less."
            ) from error
    return digests


async def _digest(source: Path, hidden: Sequence[Path]) -> str:
    files = await in_thread(lambda: [(n, s) for n, s in walk(source, hidden) if not stat.S_ISDIR(s.st_mode)])

    def content(name: str, mode: int) -> tuple[str, int, str]:
        if stat.S_ISLNK(mode):
            return name, -1, os.readlink(source / name)
        with (source / name).open("rb") as file:
            return name, mode & stat.S_IXUSR, hashlib.file_digest(file, "sha256").hexdigest()

    async def read(folder: Path) -> None:
        contents = await in_thread(lambda: [content(name, status.st_mode) for name, status in files])
        (folder / "digest").write_text(digest(contents))

    key = digest(str(source), [(name, s.st_ino, s.st_size, s.st_ctime_ns) for name, s in files])
    return (await cached("mount", key, read) / "digest").read_text()

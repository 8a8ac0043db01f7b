"""What a bubblewrap sandbox sees of the host, as bubblewrap's arguments."""

import os
import platform
import shutil
import sys
from collections.abc import Mapping, Sequence
from glob import glob
from pathlib import Path, PurePosixPath

from harness.common.tasks import in_thread
from harness.common.value import digest
from harness.sandbox.cache import cached
from harness.sandbox.command import UID
from harness.sandbox.mounts import OWN, SYSTEM, hidden_within, overlaps
from harness.sandbox.protocol import HOME
from harness.sandbox.provision import RECIPE, Python

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1"),
    *("--cap-drop", "ALL", "--uid", str(UID), "--gid", str(UID), "--hostname", "sandbox"),
    *("--proc", "/proc", "--dev", "/dev"),
)

# What programs under /usr need of /etc. None of it holds a secret or an agent's settings.
_ETC = (
    "alternatives ld.so.cache ld.so.conf ld.so.conf.d os-release debian_version protocols services "
    "mime.types magic fonts terminfo ssl/openssl.cnf crypto-policies java-*/security java-*/*.cfg "
    "java-*/logging.properties maven/m2.conf maven/logging R/Renviron R/ldpaths R/Makeconf"
)
_ETC_ONLINE = (
    "resolv.conf hosts gai.conf ssl/certs ssl/cert.pem ssl/ca-bundle.pem ca-certificates/extracted "
    "pki/tls/certs pki/tls/cert.pem pki/ca-trust/extracted"
)
_ETC_OWN = {
    "passwd": f"agent:x:{UID}:{UID}::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"agent:x:{UID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


def system_folders() -> dict[str, Path]:
    return {name: Path(name) for name in SYSTEM if os.path.isdir(name) and not os.path.islink(name)}


def system_links() -> list[str]:
    links = filter(os.path.islink, SYSTEM)
    return [word for name in links for word in ("--symlink", os.readlink(name), name)]


def host_python() -> tuple[Python, dict[str, Path], list[Path]]:
    """Returns the harness's base interpreter, what to mount for it, and what to hide in that."""
    executable = Path(sys.executable).resolve()
    if sys.prefix != sys.base_prefix and executable.is_relative_to(Path(sys.prefix).resolve()):
        executable = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info)).resolve()
    prefix = executable.parent.parent
    if any(prefix.is_relative_to(name) for name in SYSTEM) and Path.home() not in prefix.parents:
        return Python(str(executable), platform.python_version()), {}, []
    # It keeps its path where it can, because some builds find their own libraries by that.
    inside = PurePosixPath("/opt/probe/python" if overlaps(PurePosixPath(prefix), OWN) else prefix)
    parts = [executable, *(prefix / name for name in ("lib", "lib64", "include") if (prefix / name).is_dir())]
    mounts = {str(inside / part.relative_to(prefix)): part.resolve() for part in parts}
    installed = [*prefix.glob("lib*/python*/site-packages"), *prefix.glob("lib/node_modules")]
    python = Python(str(inside / executable.relative_to(prefix)), platform.python_version())
    return python, mounts, [path.resolve() for path in installed]


def read_only(mounts: Mapping[str, Path], hidden: Sequence[Path]) -> list[str]:
    """Returns arguments for read-only mounts, with whatever is hidden in them covered over."""
    arguments, closing = [], []
    for inside, source in sorted(mounts.items()):
        arguments += ["--ro-bind", str(source), inside]
        for path in hidden_within(source, hidden):
            target = str(inside / path.relative_to(source))
            if path.is_dir():
                arguments += ["--tmpfs", target]
                closing += ["--remount-ro", target]
            else:
                arguments += ["--ro-bind", os.devnull, target]
    return arguments + closing


async def etc_folder(*, network: bool) -> Path:
    """Returns a small /etc, copied together so that it costs each command one mount."""
    patterns = f"{_ETC} {_ETC_ONLINE if network else ''}".split()
    found = sorted(name for pattern in patterns for name in glob(pattern, root_dir="/etc"))
    names = [name for name in found if os.access(f"/etc/{name}", os.R_OK)]

    def copy(folder: Path) -> None:
        for name, text in _ETC_OWN.items():
            (folder / name).write_text(text)
        for name in names:
            source, target = Path("/etc", name), folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, ignore=_unreadable)
            else:
                shutil.copyfile(source, target)

    key = digest(RECIPE, _ETC_OWN, [(name, os.stat(f"/etc/{name}").st_ctime_ns) for name in names])
    return await cached("etc", key, lambda folder: in_thread(copy, folder))


def _unreadable(folder: str, names: list[str]) -> list[str]:
    """Returns the names that not every user may read."""
    return [name for name in names if not os.lstat(os.path.join(folder, name)).st_mode & 0o004]

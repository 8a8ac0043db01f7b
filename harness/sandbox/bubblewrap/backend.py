"""Builds the toolchain for bubblewrap, and opens sandboxes on it."""

import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.common.tasks import finish
from harness.common.value import digest
from harness.sandbox.bubblewrap.sandbox import BubblewrapSandbox
from harness.sandbox.bubblewrap.view import (
    ISOLATION,
    etc_folder,
    host_python,
    read_only,
    system_folders,
    system_links,
)
from harness.sandbox.cache import cached
from harness.sandbox.command import run
from harness.sandbox.mounts import mounts_digest
from harness.sandbox.names import folds_case
from harness.sandbox.packages import certificates, packages_to_install
from harness.sandbox.process_group import ProcessGroup
from harness.sandbox.protocol import TOOLCHAIN, Backend, Contents, Sandbox, Toolchain
from harness.sandbox.provision import (
    BUILD_LIMITS,
    BUILD_SECONDS,
    RECIPE,
    RunScript,
    finish_toolchain,
    installed_program,
    make_venv,
    prove_programs,
)

_INSTALL = "On Linux, install it with `apt install bubblewrap` or `dnf install bubblewrap`."
# The fix for each way in which bubblewrap says that it was refused a user namespace.
_FIXES = {
    "uid map: Permission denied|loopback: Failed RTM_NEW": """\
The kernel does not let it use a user namespace. AppArmor does this by default on Ubuntu 24.04 and later.
To allow bubblewrap alone, run:
  echo 'abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}' |
    sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser --replace /etc/apparmor.d/bwrap
To allow every program until the next restart, run:
  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0""",
    "(create|Creating) (a )?new namespace": """\
The kernel refuses to make a user namespace. To allow that, run whichever of these your kernel knows:
  sudo sysctl kernel.unprivileged_userns_clone=1
  sudo sysctl user.max_user_namespaces=15000
Inside a container, its seccomp and AppArmor profiles must allow user namespaces too.""",
}


@dataclass(frozen=True)
class Bubblewrap:
    bwrap: str
    group: ProcessGroup
    scratch: Path
    etc: Path
    view: tuple[str, ...]
    digest: str = ""
    name: str = "bubblewrap"

    @asynccontextmanager
    async def open(self, contents: Contents) -> AsyncIterator[Sandbox]:
        etc = await etc_folder(network=True) if contents.network else self.etc
        view = [*ISOLATION, *self.view, "--ro-bind", str(etc), "/etc"]
        folder = Path(tempfile.mkdtemp(prefix="box-", dir=self.scratch))
        sandbox = BubblewrapSandbox(self.bwrap, self.group, view, contents, folder)
        try:
            await sandbox.fill()
            yield sandbox
        finally:
            await finish(sandbox.discard())


async def why_no_bubblewrap(group: ProcessGroup, scratch: Path) -> str | None:
    """Returns why bubblewrap does not work here and how to fix that, or None if it works.

    It starts a sandbox to find out, because a container or a security policy often forbids what is installed.
    """
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        return f"bubblewrap does not work here: `bwrap` is not on PATH.\n{_INSTALL}"
    if folds_case(scratch):
        return (
            f"bubblewrap does not work here: {scratch.parent} takes `A` and `a` for one file.\n"
            "Set TMPDIR to a folder that tells them apart."
        )
    view = [*system_links(), *read_only(system_folders(), [])]
    said = await group.call([bwrap, *ISOLATION, *view, "/bin/sh", "-c", ":"], env={})
    if said is None:
        return None
    fixes = [fix.format(bwrap=Path(bwrap).resolve()) for sign, fix in _FIXES.items() if re.search(sign, said)]
    return "\n".join([f"bubblewrap does not work here: {said}", *fixes])


async def open_bubblewrap(
    toolchain: Toolchain,
    group: ProcessGroup,
    scratch: Path,
    hidden: Sequence[Path],
    say: Callable[[str], None],
) -> Backend:
    python, interpreter, installed = host_python()
    requirements = packages_to_install(toolchain, say)
    mounts = await mounts_digest(toolchain.mounts, hidden)
    programs = {program.path: installed_program(program) for program in toolchain.programs}
    shown = {**system_folders(), **interpreter, **toolchain.mounts, **programs}
    view = (*system_links(), *read_only(shown, [*hidden, *installed]))
    scratch, etc = scratch.resolve(), await etc_folder(network=False)
    bare = Bubblewrap(str(shutil.which("bwrap")), group, scratch, etc, view)

    async def build(folder: Path) -> None:
        say("Building the sandbox's toolchain. Later runs reuse it.")
        root = folder / "toolchain"
        (root / "bin").mkdir(parents=True)
        await make_venv(group, root / "venv", python, requirements, toolchain)
        builder = replace(bare, view=(*view, "--bind", str(root), TOOLCHAIN))
        async with _shell(builder, network=bool(toolchain.setup), files=toolchain.given_to_setup) as shell:
            (folder / "inventory").write_text(
                await finish_toolchain(shell, toolchain.setup), encoding="utf-8"
            )

    async def prove(_: Path) -> None:
        async with _shell(bare, network=False, files={}) as shell:
            await prove_programs(shell, toolchain.programs)

    seen_by_setup = mounts if toolchain.setup else {}
    key = digest(
        RECIPE,
        python.executable,
        python.version,
        requirements,
        toolchain.setup,
        seen_by_setup,
        toolchain.inputs,
    )
    if programs:
        await cached("programs", digest([program.version for program in toolchain.programs]), prove)
    built = await cached("toolchain", key, build)
    name = digest(
        bare.name,
        (built / "inventory").read_text("utf-8"),
        toolchain.setup,
        mounts,
        *([toolchain.inputs] if toolchain.files else []),
    )
    return replace(
        bare, view=(*view, "--ro-bind", str(built / "toolchain"), TOOLCHAIN), digest=f"sha256:{name}"
    )


@asynccontextmanager
async def _shell(builder: Backend, *, network: bool, files: Mapping[str, bytes]) -> AsyncIterator[RunScript]:
    async with builder.open(
        Contents(given={**certificates(), **files}, network=network, limits=BUILD_LIMITS)
    ) as box:

        async def shell(text: str, env: Mapping[str, str]) -> tuple[int, str]:
            done = await run(box, ["sh", "-c", f"exec 2>&1\n{text}"], env=env, timeout=BUILD_SECONDS)
            late = f"\nIt took more than {BUILD_SECONDS} seconds." if done.timed_out else ""
            return done.code, (done.stdout + done.stderr).decode(errors="replace") + late

        yield shell

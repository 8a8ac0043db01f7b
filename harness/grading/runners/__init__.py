"""The test runners that the harness can read, and how a test command is run."""

import secrets
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.campaign.tree import Tree
from harness.common.errors import Refused
from harness.grading.runners.cargo import Cargo
from harness.grading.runners.go import GoTest
from harness.grading.runners.host import can_lend
from harness.grading.runners.junit import JUnit, preparation
from harness.grading.runners.node import NodeTest
from harness.grading.runners.protocol import Execution, TestRunner
from harness.grading.runners.pytest import Pytest
from harness.grading.runners.unittest import Unittest
from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, Sandbox, Toolchain

RUNNERS: Mapping[str, TestRunner] = {
    runner.name: runner for runner in (Unittest(), Pytest(), Cargo(), GoTest(), NodeTest(), JUnit())
}
"""By name. Where two could run the same file, the first that the project uses does."""

# One change must get one grade.
_STEADY = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONNOUSERSITE": "1",
    "PYTHONHASHSEED": "0",
    "TZ": "UTC",
    "LC_ALL": "C.UTF-8",
}


async def with_runners(toolchain: Toolchain, names: Sequence[str], tree: Tree, folder: Path) -> Toolchain:
    """Returns the toolchain with all that these runners need, for the project in `folder`."""
    runners = [RUNNERS[name] for name in names]
    unlent = [each for each in runners if each.program and not can_lend(each.program, toolchain.image)]
    images = [toolchain.image] if toolchain.image else [each.image(folder) for each in unlent]
    if len(images) > 1:
        needed = " and ".join(str(each.program) for each in unlent)
        raise Refused(
            f"This machine's programs do not run on Linux. Set sandbox.image to an image with {needed}."
        )
    provisions = [await each.provision(tree, folder, lend=each not in unlent) for each in runners]
    return replace(
        toolchain,
        image=next(iter(images), None),
        mounts={inside: path for each in provisions for inside, path in each.mounts.items()}
        | dict(toolchain.mounts),
        setup="\n".join(filter(None, [*(each.setup for each in provisions), toolchain.setup])),
        files={path: data for each in provisions for path, data in each.files.items()},
    )


def with_compilers(toolchain: Toolchain, sources: Tree, folder: Path) -> Toolchain:
    """Returns the toolchain with this machine's Rust, Go and Node, where a build's sources call for them."""
    for runner in RUNNERS.values():
        if (home := runner.home(sources)) is None or not (runner.program and shutil.which(runner.program)):
            continue
        place = folder / home if (folder / home).is_dir() else folder
        if not can_lend(runner.program, toolchain.image):
            toolchain = replace(toolchain, image=toolchain.image or runner.image(place))
        elif (lent := runner.installation(place)).root != "/usr":
            linking = f'mkdir -p "$TOOLCHAIN/bin" && ln -sf {shlex.quote(lent.root)}/bin/* "$TOOLCHAIN/bin"'
            mounts = {**lent.mounts, **toolchain.mounts}
            toolchain = replace(toolchain, mounts=mounts, setup=f"{linking}\n{toolchain.setup}")
    return toolchain


async def execute(
    sandbox: Sandbox,
    runner: TestRunner | None,
    command: str,
    env: Mapping[str, str],
    timeout: float,
    first: str = ":",
) -> Execution:
    """Runs a command for `runner` to report on. If the shell code `first` fails, only the mark is printed.

    One process does both, because starting one costs more than a small oracle does.
    """
    mark, env = secrets.token_hex(16), _STEADY | dict(env)
    if runner:
        env |= runner.environment(mark)
        env["PYTHONPATH"] = f"{GIVEN}:{env['PYTHONPATH']}" if runner.given() else env["PYTHONPATH"]
        first += f" && {preparation(mark)}"
    script = f'{first} && exec sh -c "$1"; echo {mark}'
    done = await run(sandbox, ["sh", "-c", script, "sh", command], env=env, timeout=timeout, limit=32 << 20)
    return Execution(command, done, mark)

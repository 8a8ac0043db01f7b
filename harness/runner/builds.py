"""Runs the builds of layers, each in a sandbox of its own with the network, and keeps what they make."""

import os
import posixpath
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from stat import S_ISDIR

from harness.campaign.api_variables import api_variables, private_files
from harness.campaign.tree import File, Tree, follow, is_under, parents, split
from harness.common.disk import raise_if_full
from harness.common.errors import Refused
from harness.common.tasks import in_thread
from harness.common.value import digest
from harness.grading.runners import with_compilers
from harness.runner.executor import executor_spec
from harness.runner.options import Options
from harness.sandbox.cache import cached
from harness.sandbox.choose import open_backend
from harness.sandbox.command import run
from harness.sandbox.mounts import walk
from harness.sandbox.packages import build_environment, certificates, credentials, redact
from harness.sandbox.ports import named_ports
from harness.sandbox.protocol import WORKSPACE, Backend, Contents, Sandbox, SandboxDied
from harness.sandbox.provision import BUILD_LIMITS
from harness.sandbox.scratch import scratch_folder
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.builds import Recipe
from harness.workspace.disk import read_file, write_tree
from harness.workspace.pin import tree_folder

MOST_OUTPUT_BYTES = 1 << 30
_SHOWN_CHARACTERS = 3000


class BuildFailed(Refused):
    def __init__(self, recipe: Recipe, cause: str) -> None:
        where = f", in arm {recipe.arm}," if recipe.arm else ""
        super().__init__(f"The build of the layer {recipe.layer}{where} {cause}")


async def run_builds(builder: WorkspaceBuilder, options: Options, say: Callable[[str], None]) -> None:
    """Gets the output of the pin's own builds, and of every other that a workspace has asked for."""
    builder.recipes.want(builder.everything)
    builds, campaign = builder.pin.builds, builder.campaign
    if not builds.pending:
        return
    # A test runner's toolchain is set up to work offline, and a build must fetch what its sources ask for.
    config = campaign.config.replace(sandbox=campaign.config.sandbox.replace(runners=()))
    plain = WorkspaceBuilder(replace(campaign, config=config), builder.pin, builder.secrets)
    spec = await executor_spec(plain, options)
    hidden = (*spec.hidden, *private_files(api_variables(os.environ)))
    for recipe in builds.pending:
        toolchain = with_compilers(spec.toolchain, recipe.sources, tree_folder(campaign))
        with scratch_folder() as scratch:
            async with open_backend(
                spec.sandbox, toolchain, scratch=scratch, hidden=hidden, say=say
            ) as backend:
                build = partial(_build, backend, recipe, scratch / "sources", say)
                folder = await cached("build", digest(recipe.key, backend.digest), build)
        outputs = await in_thread(_read, folder)
        _check(builder, recipe, outputs)
        builds.done[recipe.key] = outputs


async def _build(
    backend: Backend, recipe: Recipe, sources: Path, say: Callable[[str], None], folder: Path
) -> None:
    build = recipe.build
    say(
        f"Building the layer {recipe.layer}{f' for {recipe.arm}' if recipe.arm else ''}. Later runs reuse it."
    )
    await in_thread(write_tree, recipe.sources, sources)
    ports = named_ports([build.command], build_environment())
    contents = Contents(sources, certificates(), network=True, ports=ports, limits=BUILD_LIMITS)
    homes = [posixpath.dirname(path) or "." for path in build.outputs] + [*filter(None, [recipe.bin])]
    script = f"exec 2>&1\nmkdir -p -- {shlex.join(homes)}\n{build.command}"
    try:
        async with backend.open(contents) as sandbox:
            done = await run(sandbox, ["sh", "-ec", script], env=build_environment(), timeout=build.timeout_s)
            said = redact(done.stdout.decode(errors="replace"))[-_SHOWN_CHARACTERS:].strip()
            if done.timed_out:
                raise BuildFailed(recipe, f"took more than its `timeout_s`, {build.timeout_s:g}.\n{said}")
            if done.code:
                raise_if_full(said)
                sees = "It sees only its `sources` and the layer's `files`, without what the seal removes."
                raise BuildFailed(recipe, f"failed with exit code {done.code}:\n{said}\n{sees}")
            await sandbox.stop()
            outputs = await in_thread(_outputs, sandbox, recipe)
    except SandboxDied as error:
        raise BuildFailed(recipe, f"lost its sandbox: {error}") from None
    await in_thread(write_tree, outputs, folder)


def _outputs(sandbox: Sandbox, recipe: Recipe) -> dict[str, File]:
    roots, size, files = recipe.build.outputs, 0, dict[str, File]()
    above = {f"{parent}/" for root in roots for parent in parents(root)}
    for out in sandbox.files(lambda path: path not in above and not is_under(path.rstrip("/"), roots)):
        if (size := size + out.size) > MOST_OUTPUT_BYTES:
            limit = f"made more than the limit of {MOST_OUTPUT_BYTES >> 30} GB"
            raise BuildFailed(recipe, f"{limit}. List under `outputs` only what a session needs.")
        assert out.read, "changes are not tracked, so every file can be read"
        files[out.path] = File(out.read(), out.kind)
    if missing := [root for root in roots if not split(files, [root])[0]]:
        raise BuildFailed(recipe, f"wrote nothing at `{missing[0]}`. Correct its command or its `outputs`.")
    secrets = [secret.encode() for secret in credentials()]
    if holders := [path for path, file in files.items() if any(secret in file.data for secret in secrets)]:
        raise BuildFailed(recipe, f"left the password of your package index or proxy in {holders[0]}.")
    return files


def _read(folder: Path) -> dict[str, File]:
    return {path: read_file(folder / path) for path, status in walk(folder) if not S_ISDIR(status.st_mode)}


def _check(builder: WorkspaceBuilder, recipe: Recipe, outputs: Tree) -> None:
    layout, whole = builder.layout, {**builder.pin.tree, **recipe.sources, **outputs}
    set_up = [
        *(part.path for part in layout.parts_of(outputs)),
        *{layout.SETTINGS, layout.SERVERS} & {*outputs},
    ]
    if set_up:
        cause = f"writes {set_up[0]}. A skill, a memory file or a file of settings cannot be an output"
        raise BuildFailed(recipe, f"{cause}: generate it beforehand, and list it under `paths` or `files`.")
    for path, file in outputs.items():
        if named := builder.seal.named_probe(file.data):
            raise BuildFailed(recipe, f"names {named} in {path}. A layer must not know of a probe.")
        target = follow(whole, path).removeprefix(f"{WORKSPACE}/") if file.kind == "symlink" else "/"
        if not target.startswith("/") and not split(whole, [target])[0]:
            raise BuildFailed(recipe, f"makes {path} a link to {target}. Add that to its `outputs`.")

"""Cases that are written as shell functions, in one file for each oracle.

Each function runs once on the probe's starting tree, in a sandbox, and its change is kept as a patch.
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.probe import Probe
from harness.campaign.source import read_text
from harness.campaign.tree import Tree, tree_digest
from harness.common.errors import Refused
from harness.common.tasks import in_thread
from harness.common.value import digest
from harness.grading.parsers import lines_of
from harness.grading.rubric import Rubric
from harness.sandbox.cache import cache_root
from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, WORKSPACE, Backend, Contents, SandboxDied
from harness.workspace.capture import ChangeTooLarge, capture
from harness.workspace.patches import make_patch, read_patch
from harness.workspace.tree_cache import TreeCache

REFERENCE = "reference"
_FUNCTION = re.compile(rf"^[ \t]*({REFERENCE}|wrong)[ \t]*\([ \t]*\)", re.MULTILINE)
_MORE_WRONG = re.compile(r"""^more_wrong=("[^"]*"|'[^']*'|\w+)""", re.MULTILINE)
_SECONDS = 600


@dataclass(frozen=True)
class CaseScript:
    file: str
    text: str
    env: Mapping[str, str]

    @property
    def functions(self) -> list[str]:
        more = re.findall(r"(?<![$\w])\w+", " ".join(_MORE_WRONG.findall(self.text)))
        return list(dict.fromkeys([*_FUNCTION.findall(self.text), *more]))

    def patch_file(self, function: str, tree: str) -> Path:
        """Returns where the function's change is kept. `tree` is the digest of the tree that it ran on."""
        return cache_root() / "cases" / f"{digest(self.text, self.env, function, tree)}.patch"

    def patches(self, tree: Tree) -> dict[str, bytes]:
        """Returns the patch of each function that has run on this tree."""
        start = tree_digest(tree)
        paths = {name: self.patch_file(name, start) for name in self.functions}
        return {name: read_patch(path) for name, path in paths.items() if path.exists()}


def case_script(campaign: Campaign, probe: Probe) -> CaseScript | None:
    if not (probe.oracle and (scripts := campaign.config.case_scripts)):
        return None
    file = f"{scripts.folder}/{probe.oracle}.sh"
    path = campaign.root / file
    return CaseScript(file, read_text(path, file), scripts.env) if path.exists() else None


async def run_case_script(backend: Backend, trees: TreeCache, script: CaseScript, rubric: Rubric) -> None:
    """Runs each function that has not run on this tree. It raises Refused for one that fails."""
    for function in script.functions:
        if not (path := script.patch_file(function, rubric.base.digest)).exists():
            patch = await _patch(backend, trees, script, rubric, function)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = path.with_suffix(f".{secrets.token_hex(8)}")
            partial.write_bytes(patch)
            partial.replace(path)


async def _patch(
    backend: Backend, trees: TreeCache, script: CaseScript, rubric: Rubric, function: str
) -> bytes:
    base, what = rubric.base, f"the function `{function}` of {script.file}"
    contents = Contents(
        given={"cases.sh": script.text.encode()},
        path=[f"{WORKSPACE}/{bin}" for bin in rubric.bins],
        track_changes=True,
    )
    try:
        async with trees.open(backend, base.tree, contents) as sandbox:
            command = ["sh", "-c", f". {GIVEN}/cases.sh; {function}"]
            done = await run(sandbox, command, env=script.env, timeout=_SECONDS)
            if done.code:
                said = " ".join(lines_of(done.stderr)[-3:] or lines_of(done.stdout)[-3:])[-500:]
                ending = "ran out of time" if done.timed_out else f"failed with exit code {done.code}"
                raise Refused(f"{what} {ending} on the sealed starting tree. {said}".strip())
            await sandbox.stop()
            change = await in_thread(capture, sandbox, base.tree)
    except (SandboxDied, ChangeTooLarge) as error:
        raise Refused(f"{what} made no case: {error}") from None
    return await in_thread(make_patch, base.tree, change) if change else b""

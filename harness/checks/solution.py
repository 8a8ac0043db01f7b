"""A probe that winds the tree back must not meet its fix in what was not wound back.

Layers, the agent's set-up and the toolchain are today's, and may have been made after the fix. For a probe
that starts from today's tree no fix exists yet, and a layer that teaches the reference's lines is doing
the job that is being measured.
"""

import keyword
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import Change, File, Tree, split
from harness.checks.checker import Checker, CheckResult
from harness.checks.findings import Finding
from harness.grading.cases import Case
from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, TOOLCHAIN, Contents, SandboxDied
from harness.workspace.archives import packed_versions
from harness.workspace.patches import DoesNotApply, patch_change

_SHORTEST = 12
_TELLING = 30
"""The length from which a line is seldom written twice by chance."""
_IDIOM = 3
"""A line that more files of the toolchain hold is everyone's."""
_BOILERPLATE = re.compile(r"(import|from \S+ import|use|using|package|#include|if __name__) |@[\w.]+$")
_COMMON = {*keyword.kwlist, "self", "cls", "const", "let", "var", "new", "this", "NotImplementedError"}
_SEARCH = (
    "python -I -c 'import sys; print(*sys.path, *sys.argv[1:], sep=chr(0), end=str())' \"$@\""
    f" | xargs -0 grep -rIFosHZ -f {GIVEN}/lines --; true"
)


Lines = Mapping[str, Collection[str]]
"""Lines of text, by the path of their file."""


def _lines(file: File | None) -> set[str]:
    return {line.strip() for line in file.text.splitlines()} if file and b"\0" not in file.data else set()


def distinctive(change: Change, before: Tree, start: Tree) -> dict[str, set[str]]:
    """Returns the lines that a change adds to `before`, except trivial ones and those that `start` has
    anywhere."""
    added = {path: _lines(file) - _lines(before.get(path)) for path, file in change.items()}
    fresh = {
        line
        for lines in added.values()
        for line in lines
        if len(line) >= _SHORTEST and not _BOILERPLATE.match(line) and set(re.findall(r"\w+", line)) - _COMMON
    }
    for file in start.values():
        fresh -= _lines(file)
    return {path: lines & fresh for path, lines in added.items() if lines & fresh}


def held_by_layer(wanted: Lines, file: File) -> str | None:
    """Finds one long line of a solution in a file, or half of its lines for one file. Prose counts too."""
    text = " ".join(file.text.split())
    for lines in wanted.values():
        held = sorted((line for line in lines if " ".join(line.split()) in text), key=len)
        if held and (len(held[-1]) >= _TELLING or 2 * len(held) >= len(lines)):
            return held[-1]
    return None


def held_by_archives(wanted: Lines, tree: Tree) -> Iterator[str]:
    """Yields a cause for each archive, such as a committed wheel, that has a file with its fix in it."""
    for place, path, file in packed_versions(tree, wanted):
        held = sorted(_lines(file).intersection(wanted[path]), key=len)
        if held and 2 * len(held) >= len(wanted[path]):
            yield f"{place} holds a line of the reference: `{held[-1]}`. List it under `instrument`."


def held_by_toolchain(wanted: Lines, found: Lines) -> Iterator[tuple[str, str]]:
    """Yields each file that has half of a solution's lines. Among so many files, one recurs by chance."""
    holders = Counter(line for lines in found.values() for line in lines)
    for place, there in sorted(found.items()):
        for path, lines in wanted.items():
            same_name = posixpath.basename(path) == posixpath.basename(place)
            rare = [line for line in lines if same_name or holders[line] <= _IDIOM]
            held = sorted((line for line in rare if line in there), key=len)
            if held and 2 * len(held) >= len(rare) and (same_name or sum(map(len, held)) >= _TELLING):
                yield place, held[-1]
                break


async def check_solution(
    checker: Checker, probe: Probe, cases: Sequence[Case], arms: Sequence[Arm]
) -> list[Finding]:
    if not probe.start:
        return []
    builder = checker.context.builder
    base = builder.grading_base(probe)
    roots = list(builder.layout.ROOTS)
    roots += [path for layer in builder.campaign.config.layers.values() for path in layer.paths]
    roots += [path for files in builder.pin.layers.values() for path in files]
    roots += builder.campaign.config.outputs
    roots += [edit.path for arm in arms for edit in arm.edits]
    wanted = _reference_lines(checker, probe, cases, split(base, roots)[1])
    if not wanted:
        return []
    todays = {
        item
        for own in (builder.workspace(arm, probe) for arm in arms)
        for item in (
            split(own.files, roots)[0] | builder.layout.unasked_files(own.files, own.set_up.parts)
        ).items()
    }
    places = sorted({(path, line) for path, file in todays if (line := held_by_layer(wanted, file))})
    lines = sorted({line for lines in wanted.values() for line in lines})
    result = await checker.cached(("toolchain", lines), lambda: _search(checker, lines))
    installed = list(held_by_toolchain(wanted, result.facts or {}))
    causes = [
        *(
            f"{path}, which comes from the pin, holds a line of the reference: `{line}`"
            for path, line in places
        ),
        *(f"the toolchain's {path} holds a line of the reference: `{line}`" for path, line in installed),
        *held_by_archives(wanted, base),
        *result.faults,
    ]
    return [Finding("leaks", probe.id, cause) for cause in causes]


def _reference_lines(
    checker: Checker, probe: Probe, cases: Sequence[Case], start: Tree
) -> dict[str, set[str]]:
    builder = checker.context.builder
    base = builder.grading_base(probe)
    patched = (probe.start or "").endswith((".patch", ".diff"))
    wanted: dict[str, set[str]] = defaultdict(set)
    for case in cases:
        try:
            change = patch_change(base, case.patch) if case.passes else {}
        except DoesNotApply:
            continue  # The check of its cases says so.
        if patched:
            # A start patch winds back only what it takes out, and only outside the layers.
            change = {path: file for path, file in change.items() if path in start or path not in base}
        for path, lines in distinctive(change, base, start).items():
            wanted[path] |= lines & _lines(builder.pin.tree.get(path)) if patched else lines
    return {path: lines for path, lines in wanted.items() if lines}


async def _search(checker: Checker, lines: Sequence[str]) -> CheckResult:
    """Looks for the lines in the toolchain, its mounts and wherever Python imports from, in a sandbox."""
    folders = [TOOLCHAIN, *checker.context.campaign.config.sandbox.mounts]
    try:
        async with (await checker.context.executor.local_backend()).open(
            Contents(given={"lines": "\n".join(lines).encode()})
        ) as sandbox:
            done = await run(sandbox, ["sh", "-c", _SEARCH, "sh", *folders], timeout=600, limit=64 << 20)
    except SandboxDied as error:
        return CheckResult([f"the toolchain could not be searched: {error}"])
    if done.timed_out or done.cut or done.stderr:
        cause = done.stderr.decode(errors="replace").strip()[-300:] or "it is too large"
        return CheckResult([f"the toolchain could not be searched: {cause}"])
    found: dict[str, set[str]] = defaultdict(set)
    for hit in filter(None, done.stdout.split(b"\n")):
        path, _, line = hit.partition(b"\0")
        found[os.fsdecode(path)].add(line.decode(errors="replace"))
    return CheckResult(facts={path: sorted(lines) for path, lines in found.items()})

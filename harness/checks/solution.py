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
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import Change, File, Tree, is_under, split
from harness.checks.checker import Checker, CheckResult
from harness.checks.findings import Finding
from harness.grading.cases import Case
from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, TOOLCHAIN, Contents, SandboxDied
from harness.workspace.archives import packed_versions
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.named import scripts_of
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
    return set(map(str.strip, file.text.splitlines())) if file and b"\0" not in file.data else set()


def added_lines(change: Change, before: Tree) -> dict[str, set[str]]:
    """Returns the lines that a change adds to `before`, except trivial ones."""

    def tells(line: str) -> bool:
        is_plain = len(line) < _SHORTEST or _BOILERPLATE.match(line)
        return not is_plain and not _COMMON.issuperset(re.findall(r"\w+", line))

    return {
        path: set(filter(tells, _lines(file) - _lines(before.get(path)))) for path, file in change.items()
    }


class LineFinder:
    """Looks for the lines of many solutions at once. Their trees share most files, and each is read once."""

    def __init__(self, solutions: Iterable[Lines]) -> None:
        self._sought = {line for solution in solutions for lines in solution.values() for line in lines}
        self._found: dict[str, set[str]] = {}

    def absent(self, solution: Lines, tree: Tree) -> dict[str, set[str]]:
        """Returns the solution's lines that the tree has nowhere."""
        present: set[str] = set()
        for file in tree.values() if any(solution.values()) else ():
            if file.digest not in self._found:
                self._found[file.digest] = self._sought & _lines(file)
            present |= self._found[file.digest]
        return {path: rest for path, lines in solution.items() if (rest := set(lines) - present)}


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


async def check_solutions(
    checker: Checker, cases: Mapping[str, tuple[Probe, Sequence[Case]]], arms: Sequence[Arm]
) -> list[Finding]:
    """`cases` has each probe and its cases, by its id."""
    if not any(probe.start for probe, _ in cases.values()):
        return []
    builder = checker.context.builder
    roots = list(builder.layout.ROOTS)
    roots += [path for layer in builder.campaign.config.layers.values() for path in layer.paths]
    roots += [path for files in builder.pin.layers.values() for path in files]
    roots += builder.campaign.config.outputs
    # A skill's script may be newer than the commit that a probe starts from.
    parts = [part for layer in builder.pin.contents.values() for part in layer.set_up.parts]
    skills = (part for part in parts if part.kind != "memory file")
    roots += [path for part in skills for path in scripts_of(builder.pin.tree, builder.layout, part)]
    roots += [edit.path for arm in arms for edit in arm.edits]
    added = {id: _reference_lines(builder, *pair, roots) for id, pair in cases.items() if pair[0].start}
    finder = LineFinder(added.values())
    solutions = {
        id: finder.absent(lines, split(builder.grading_base(cases[id][0]), roots)[1])
        for id, lines in added.items()
    }
    if not (sought := sorted({line for each in solutions.values() for own in each.values() for line in own})):
        return []
    result = await checker.cached(("toolchain", sought), lambda: _search(checker, sought))

    def causes(probe: Probe, wanted: Lines) -> Iterator[str]:
        todays = {
            item
            for own in (builder.workspace(arm, probe) for arm in arms)
            for item in (
                split(own.files, roots)[0] | builder.layout.unasked_files(own.files, own.set_up.parts)
            ).items()
        }
        for path, line in sorted(
            {(path, line) for path, file in todays if (line := held_by_layer(wanted, file))}
        ):
            yield f"{path}, which comes from the pin, holds a line of the reference: `{line}`"
        for path, line in held_by_toolchain(wanted, result.facts or {}):
            yield f"the toolchain's {path} holds a line of the reference: `{line}`"
        yield from held_by_archives(wanted, builder.grading_base(probe))
        yield from result.faults

    return [
        Finding("leaks", id, cause)
        for id, wanted in solutions.items()
        if wanted
        for cause in causes(cases[id][0], wanted)
    ]


def _reference_lines(
    builder: WorkspaceBuilder, probe: Probe, cases: Sequence[Case], roots: Sequence[str]
) -> dict[str, set[str]]:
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
            change = {
                path: file for path, file in change.items() if not (path in base and is_under(path, roots))
            }
        for path, lines in added_lines(change, base).items():
            wanted[path] |= lines & _lines(builder.pin.tree.get(path)) if patched else lines
    return wanted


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
    # Where one line is part of another, grep prints only the longer.
    within = cache(lambda printed: [line for line in lines if line in printed])
    for hit in filter(None, done.stdout.split(b"\n")):
        path, _, line = hit.partition(b"\0")
        found[os.fsdecode(path)].update(within(line.decode(errors="replace")))
    return CheckResult(facts={path: sorted(lines) for path, lines in found.items()})

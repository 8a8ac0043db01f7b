"""Grades the expectations that are read from a transcript."""

import posixpath
import re

from harness.agents.transcript import ToolCall, Transcript
from harness.campaign.probe import Probe
from harness.campaign.records import Grade, graded
from harness.campaign.tree import Change, File, Tree, split
from harness.common.text import occurrences, plain
from harness.grading.answers.names import declared_ids, other_names
from harness.grading.answers.turns import session_answer, task_message
from harness.sandbox.protocol import WORKSPACE

_PRINTS = r"\b(cat|head|tail|less|more|nl|bat|tac|sed|awk)\b[^;&|>\n]*"


def grade_transcript(probe: Probe, transcript: Transcript, tree: Tree) -> Grade:
    if probe.expectation in ("opened", "not_opened"):
        return _opened(probe, transcript, tree)
    several = probe.expectation == "cited"
    given = session_answer(transcript, probe.answers, other_names(probe.answers, tree), several=several)
    right = set(given) == set(probe.expected) if several else set(given) <= set(probe.expected)
    if not given:
        closing = task_message(transcript).strip().rpartition("\n")[2]
        return graded("no-answer", f"no one answer in: {closing}" if closing else "no final message")
    text = ", ".join(given)
    if right:
        return graded(None, f"{probe.expectation} {text}", text)
    return graded("wrong", f"{probe.expectation} {text}; expected {', '.join(probe.expected)}", text)


def target_files(probe: Probe, tree: Tree) -> dict[str, File]:
    """Returns the files of which an `opened` probe wants any one read."""
    if not probe.examines:
        return split(tree, [probe.target_path.rstrip("/")])[0]
    declaring = [path for path, id in declared_ids(tree).items() if id in probe.examines]
    return split(tree, [*declaring, *map(posixpath.normpath, probe.examines)])[0]


def _opened(probe: Probe, transcript: Transcript, tree: Tree) -> Grade:
    targets, wanted = target_files(probe, tree), " or ".join(probe.examines) or probe.target_path
    if not targets:
        return graded("broken-oracle", f"the target {wanted} is not in the tree")
    reads = (
        f"{call.name} read {path if probe.examines else wanted} in turn {call.turn}"
        for call in transcript.calls
        for path, file in targets.items()
        if _reads(call, path, file)
    )
    read = next(reads, None)
    return graded(
        None if bool(read) == (probe.expectation == "opened") else "wrong", read or f"no call read {wanted}"
    )


def grade_citation(probe: Probe, change: Change, tree: Tree) -> Grade:
    """Passes a change that writes the id of an examined document. One that was there does not count."""
    wanted = " or ".join(probe.examines)
    if not (ids := sorted({*declared_ids(tree).values()} & {*probe.examines})):
        return graded("broken-oracle", f"no document of the tree has the id {wanted}")
    for path, file in sorted(change.items()):
        before = plain(tree[path].text) if path in tree else ""
        after = plain(file.text) if file else ""
        if id := next((id for id in ids if occurrences(id, after) > occurrences(id, before)), None):
            return graded(None, f"{path} cites {id}")
    return graded("wrong", f"nothing that it wrote cites {wanted}")


def _reads(call: ToolCall, path: str, file: File) -> bool:
    """Says whether a call brought the file's text back. Listing a file or testing for it is not reading."""
    if call.kind == "read":
        return (
            not call.failed
            and posixpath.normpath(posixpath.join(WORKSPACE, call.path)) == f"{WORKSPACE}/{path}"
        )
    if call.kind == "skill" and not call.failed:
        name = call.skill.replace(":", "/")
        if f"/{path}".endswith((f"/{posixpath.basename(name)}/SKILL.md", f"/commands/{name}.md")):
            return True
    if call.kind == "write":
        return False
    # A case's log may give a call without its result.
    if call.result is None and re.search(rf"{_PRINTS}(?<![\w./-]){re.escape(path)}(?![\w.-])", call.command):
        return True
    every = set(filter(None, map(str.strip, file.text.splitlines())))
    lines = {line for line in every if len(line) >= 12} or every
    shown = sum(line in (call.result or "") for line in lines)
    named = re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w.-])", str(call.input))
    return shown > 0 if named else shown * 2 > len(lines)

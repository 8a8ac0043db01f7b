"""Grades a submission: its transcript against the key, and its change with the oracles, in sandboxes."""

import asyncio
import io
import os
import posixpath
import re
import secrets
import tarfile
from fnmatch import fnmatchcase

from harness.agents.log import parse_log
from harness.agents.transcript import ToolCall, Transcript
from harness.campaign.config import Oracle
from harness.campaign.probe import Probe
from harness.campaign.records import Grade, graded
from harness.campaign.tree import File, Tree, difference, folders, split
from harness.grading.answers import read_answer, read_citations
from harness.grading.copy import grading_copy
from harness.grading.parsers import PLUGIN, parse_cargo_test, parse_exit, parse_pytest, plugin_file
from harness.grading.rubric import Rubric, Submission
from harness.sandbox.command import Finished, run
from harness.sandbox.protocol import GIVEN, WORKSPACE, Backend, Contents, Limits, Sandbox, SandboxDied
from harness.workspace.python_path import python_path
from harness.workspace.tree_cache import TreeCache

TRIES = 2
# The change is unpacked inside the sandbox, where no symlink can lead to the host.
_UNPACK = f"xargs -0 rm -rf -- < {GIVEN}/gone && tar -xmf {GIVEN}/change.tar"
_MODULES = (
    "import pkgutil, sys; "
    "print(*sys.builtin_module_names, *getattr(sys, 'stdlib_module_names', ())); "
    "print(*(module.name for module in pkgutil.iter_modules()))"
)

_PRINTS = r"\b(cat|head|tail|less|more|nl|bat|tac|sed|awk)\b[^;&|>\n]*"


class Grader:
    def __init__(self, backend: Backend, tree_cache: TreeCache, limits: Limits) -> None:
        self._backend = backend
        self._tree_cache = tree_cache
        self._limits = limits
        self._modules: frozenset[str] | None = None
        self._listing = asyncio.Lock()

    async def grade(self, rubric: Rubric, submission: Submission) -> Grade:
        transcript = parse_log(submission.log)
        grades = []
        if rubric.probe.expectation != "patched":
            grades.append(grade_transcript(rubric.probe, transcript, rubric.base.tree))
        for name in rubric.oracles:
            if all(grade.outcome == "pass" for grade in grades):
                grades.append(await self._oracle(rubric, name, submission, transcript.message))
        evidence = grades[-1].evidence if grades[-1].reason else "; ".join(grade.evidence for grade in grades)
        return graded(grades[-1].reason, evidence, grades[0].answer)

    async def _oracle(self, rubric: Rubric, name: str, submission: Submission, message: str) -> Grade:
        """Runs one oracle. If it breaks on this change but works on the untouched tree, the session broke
        it."""
        paths = rubric.oracles[name].paths
        if paths and not any(fnmatchcase(path, pattern) for path in submission.change for pattern in paths):
            return graded("wrong", f"no changed file matches {', '.join(paths)}")
        for _ in range(TRIES):
            grade = await self._run(rubric, name, submission, message)
            if grade.reason in (None, "wrong"):
                return grade
            if grade.reason in ("time-out", "memory"):
                break
        if submission.change and grade.reason != "sandbox-death":
            control = await self._run(rubric, name, Submission({}, submission.log), message)
            if control.reason in (None, "wrong"):
                if grade.reason == "broken-oracle" and rubric.oracles[name].parser == "exit":
                    grade = await self._run(rubric, name, submission, message, chatty=True)
                return grade.replace(reason="broken-tree") if grade.reason == "broken-oracle" else grade
        return grade if grade.outcome == "error" else grade.replace(reason="broken-oracle")

    async def _run(
        self, rubric: Rubric, name: str, submission: Submission, message: str, *, chatty: bool = False
    ) -> Grade:
        oracle = rubric.oracles[name]
        mark = secrets.token_hex(16)
        try:
            copy, dropped = grading_copy(rubric, name, submission.change, await self._installed())
            given = {
                "log.jsonl": submission.log,
                "answer.txt": message.encode(),
                **_packed(rubric.base.tree, copy),
            }
            contents = Contents(
                workspace=await self._tree_cache.plain(rubric.base.digest, rubric.base.tree),
                given=given | plugin_file(),
                path=[f"{WORKSPACE}/{bin}" for bin in rubric.bins],
                limits=self._limits,
            )
            async with self._backend.open(contents) as sandbox:
                done = await _execute(sandbox, oracle, python_path(rubric.base.tree), mark)
                exhausted = sandbox.exhausted
        except SandboxDied as error:
            return graded("sandbox-death", f"while grading: {error}")
        if done.timed_out:
            return graded("time-out", f"the oracle {name} did not finish in {oracle.timeout_s:g} s")
        if exhausted:
            return graded("memory", f"the oracle {name} ran out of {exhausted}")
        grade = _parse(oracle, done, rubric.held[name], mark, chatty=chatty)
        return (
            graded(grade.reason, f"{grade.evidence} (set aside: {', '.join(dropped[:3])})")
            if dropped
            else grade
        )

    async def _installed(self) -> frozenset[str]:
        async with self._listing:
            if self._modules is None:
                async with self._backend.open(Contents()) as sandbox:
                    done = await run(sandbox, ["python", "-I", "-c", _MODULES], timeout=120)
                if done.code:
                    raise SandboxDied(f"python does not run: {done.stderr.decode(errors='replace')}")
                self._modules = frozenset(done.stdout.decode().split())
            return self._modules


async def _execute(sandbox: Sandbox, oracle: Oracle, root: str, mark: str) -> Finished:
    unpacked = await run(sandbox, ["sh", "-c", _UNPACK], timeout=300)
    if unpacked.code:
        raise SandboxDied(f"the change could not be laid out: {unpacked.stderr.decode(errors='replace')}")
    env = {
        "HEADWATER_ORACLE_HARNESS_LOG": f"{GIVEN}/log.jsonl",
        "HEADWATER_ORACLE_ANSWER": f"{GIVEN}/answer.txt",
        "PYTHONPATH": root,
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONNOUSERSITE": "1",
    }
    if oracle.parser == "pytest":
        env |= {"PYTHONPATH": f"{GIVEN}:{root}", "PYTEST_PLUGINS": PLUGIN, "HEADWATER_TEST_MARK": mark}
    return await run(sandbox, ["sh", "-c", oracle.command], env=env, timeout=oracle.timeout_s, limit=8 << 20)


def _parse(oracle: Oracle, done: Finished, held: Tree, mark: str, *, chatty: bool) -> Grade:
    if oracle.parser == "pytest":
        return parse_pytest(done, held, oracle.command, mark)
    return parse_cargo_test(done, held) if oracle.parser == "cargo-test" else parse_exit(done, chatty=chatty)


def _packed(base: Tree, copy: Tree) -> dict[str, bytes]:
    """Returns what turns `base` into `copy`: the paths to remove first, and an archive of the files to
    write."""
    change = difference(base, copy)
    emptied = folders(base) - folders(copy) if None in change.values() else set()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, file in change.items():
            if file is None:
                continue
            entry = tarfile.TarInfo(path)
            entry.mode = 0o755 if file.kind == "executable" else 0o644
            if file.kind == "symlink":
                entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(file.data)
            else:
                entry.size = len(file.data)
            tar.addfile(entry, io.BytesIO(file.data))
    gone = sorted({*emptied, *(path for path in change if path in base)})
    return {"gone": os.fsencode("\0".join(gone)), "change.tar": archive.getvalue()}


def grade_transcript(probe: Probe, transcript: Transcript, tree: Tree) -> Grade:
    if probe.expectation in ("opened", "not_opened"):
        return _opened(probe, transcript, tree)
    if probe.expectation == "answered":
        answer = read_answer(transcript.message, probe.answers)
        given: tuple[str, ...] = () if answer is None else (answer,)
        right = answer in probe.expected
    else:
        given = read_citations(transcript.message, probe.answers) or ()
        right = set(given) == set(probe.expected)
    if not given:
        closing = transcript.message.strip().rpartition("\n")[2]
        return graded("no-answer", f"no one answer in: {closing}" if closing else "no final message")
    text = ", ".join(given)
    if right:
        return graded(None, f"{probe.expectation} {text}", text)
    return graded("wrong", f"{probe.expectation} {text}; expected {', '.join(probe.expected)}", text)


def _opened(probe: Probe, transcript: Transcript, tree: Tree) -> Grade:
    targets = split(tree, [probe.target_path.rstrip("/")])[0]
    if not targets:
        return graded("broken-oracle", f"the target {probe.target_path} is not in the tree")
    reads = (call for call in transcript.calls for path, file in targets.items() if _reads(call, path, file))
    call = next(reads, None)
    evidence = (
        f"{call.name} read {probe.target_path} in turn {call.turn}"
        if call
        else f"no call read {probe.target_path}"
    )
    return graded(None if bool(call) == (probe.expectation == "opened") else "wrong", evidence)


def _reads(call: ToolCall, path: str, file: File) -> bool:
    """Says whether a call brought the file's text back. Listing a file or testing for it is not reading."""
    if call.kind == "read":
        return (
            not call.failed
            and posixpath.normpath(posixpath.join(WORKSPACE, call.path)) == f"{WORKSPACE}/{path}"
        )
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

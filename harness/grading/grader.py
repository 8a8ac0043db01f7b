"""Grades a submission: its transcript against the key, and its change with the oracles, in sandboxes."""

import asyncio
import io
import json
import os
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from harness.agents.attachments import with_attachments
from harness.agents.log import parse_log
from harness.campaign.config import Oracle
from harness.campaign.records import Grade, graded
from harness.campaign.tree import Tree, difference, folders
from harness.common.disk import says_full
from harness.grading.answers.turns import task_message
from harness.grading.copy import GradingCopies, GradingCopy
from harness.grading.held_tests import listed_tests, tests_that_may_retry
from harness.grading.keys import grade_citation, grade_transcript
from harness.grading.parsers import parse_exit
from harness.grading.rubric import Rubric, Submission
from harness.grading.runners import RUNNERS, execute
from harness.grading.runners.protocol import Execution, Report, grade_listed
from harness.grading.tampering import tampering, watched_files
from harness.sandbox.command import run
from harness.sandbox.protocol import GIVEN, WORKSPACE, Backend, Contents, Limits, Sandbox, SandboxDied
from harness.workspace.python_path import python_path
from harness.workspace.tree_cache import TreeCache

TRIES = 2
_RETRIES, _MOST_FLAKY = 2, 20
# The change is unpacked inside the sandbox, where no symlink can lead to the host.
UNPACK = f"{{ [ ! -s {GIVEN}/gone ] || xargs -0 rm -rf -- < {GIVEN}/gone; }} && tar -xmf {GIVEN}/change.tar"
_MODULES = (
    "import pkgutil, sys; "
    "print(*sys.builtin_module_names, *getattr(sys, 'stdlib_module_names', ())); "
    "print(*(module.name for module in pkgutil.iter_modules()))"
)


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
        if rubric.probe.expectation == "cited" and rubric.probe.examines:
            grades.append(grade_citation(rubric.probe, submission.change, rubric.base.tree))
        elif rubric.probe.expectation != "patched":
            grades.append(grade_transcript(rubric.probe, transcript, rubric.base.tree))
        for name in rubric.oracles:
            if all(grade.outcome == "pass" for grade in grades):
                grades.append(await self._oracle(rubric, name, submission, task_message(transcript)))
        evidence = grades[-1].evidence if grades[-1].reason else "; ".join(grade.evidence for grade in grades)
        notes = "".join(f"; {note}" for note in transcript.notes if rubric.oracles)
        return graded(
            grades[-1].reason,
            evidence[: max(100, 490 - len(notes))] + notes if notes else evidence,
            grades[0].answer,
        )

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
        """Grades a change once, on the strict copy and then if need be on the other two."""
        try:
            copies = GradingCopies(rubric, name, submission.change, await self._installed())
            if found := tampering(rubric, name, copies.allowed, copies.tests):
                return graded("wrong", found)
            given = {
                "log.jsonl": with_attachments(submission.log),
                "answer.txt": message.encode(),
                "watched.json": json.dumps(watched_files(rubric, copies.allowed, copies.tests)).encode(),
            }
            grade = await self._on_copy(rubric, name, copies.strict, given, chatty=chatty)
            if grade.reason not in ("wrong", "broken-oracle") or not copies.has_other_copies:
                return grade
            held = await self._on_copy(rubric, name, copies.held_only, given, chatty=chatty)
            if held.reason:
                return held if held.reason in ("wrong", "sandbox-death") else grade
            return await self._on_copy(rubric, name, copies.as_left, given, chatty=chatty)
        except SandboxDied as error:
            return graded("sandbox-death", f"while grading: {error}")

    async def _on_copy(
        self,
        rubric: Rubric,
        name: str,
        copy: GradingCopy,
        given: dict[str, bytes],
        *,
        chatty: bool,
        earlier: Sequence[Report] = (),
    ) -> Grade:
        oracle, held = rubric.oracles[name], rubric.held[name]
        runner = RUNNERS.get(oracle.parser)
        contents = Contents(
            given=given | packed(rubric.base.tree, copy.tree) | dict(runner.given() if runner else {}),
            path=[f"{WORKSPACE}/{bin}" for bin in rubric.bins],
            limits=self._limits,
        )
        # A session may have moved the code under src/, or added a package.
        roots = python_path(rubric.base.tree, copy.tree)
        for _ in range(TRIES):
            async with self._tree_cache.open(self._backend, rubric.base.tree, contents) as sandbox:
                execution = await _execute(sandbox, oracle, roots)
                done, exhausted = execution.done, sandbox.exhausted
                report = (
                    await runner.report(sandbox, execution)
                    if runner and not (done.timed_out or exhausted)
                    else None
                )
            # A disk that stays full stops the run. One that was full for a moment must not fail the work.
            if not (done.code and says_full((done.stdout + done.stderr).decode(errors="replace"))):
                break
        if done.timed_out:
            return graded("time-out", f"the oracle {name} did not finish in {oracle.timeout_s:g} s")
        if exhausted:
            return graded("memory", f"the oracle {name} ran out of {exhausted}")
        if not (runner and report):
            grade = parse_exit(done, chatty=chatty)
        elif listed := listed_tests(held):
            may_retry = set(tests_that_may_retry(held))
            passed_once = {id for each in earlier for id in each.passed} & may_retry
            report = replace(report, results={**report.results, **dict.fromkeys(passed_once, "passed")})
            left = set(listed) - report.passed
            is_flaky = 0 < len(left) <= _MOST_FLAKY and all(report.results.get(id) == "failed" for id in left)
            if is_flaky and left <= may_retry and len(earlier) < _RETRIES:
                # The whole command runs again, because a test that the work has broken may pass by itself.
                return await self._on_copy(
                    rubric, name, copy, given, chatty=chatty, earlier=[*earlier, report]
                )
            grade = grade_listed(report, execution, listed)
        else:
            grade = runner.grade(report, execution, held)
        if copy.set_aside:
            return graded(grade.reason, f"{grade.evidence} (set aside: {', '.join(copy.set_aside[:3])})")
        return grade

    async def _installed(self) -> frozenset[str]:
        async with self._listing:
            if self._modules is None:
                async with self._backend.open(Contents()) as sandbox:
                    done = await run(sandbox, ["python", "-I", "-c", _MODULES], timeout=120)
                if done.code:
                    raise SandboxDied(f"python does not run: {done.stderr.decode(errors='replace')}")
                self._modules = frozenset(done.stdout.decode().split())
            return self._modules


async def _execute(sandbox: Sandbox, oracle: Oracle, roots: str) -> Execution:
    env = {
        "HEADWATER_ORACLE_HARNESS_LOG": f"{GIVEN}/log.jsonl",
        "HEADWATER_ORACLE_ANSWER": f"{GIVEN}/answer.txt",
        "PYTHONPATH": roots,
    }
    if oracle.parser == "pytest":
        env["HEADWATER_TEST_WATCHED"] = f"{GIVEN}/watched.json"
    execution = await execute(
        sandbox, RUNNERS.get(oracle.parser), oracle.command, env, oracle.timeout_s, UNPACK
    )
    if execution.done.stdout.strip() == execution.mark.encode():
        raise SandboxDied(
            f"the change could not be laid out: {execution.done.stderr.decode(errors='replace')}"
        )
    return execution


def packed(base: Tree, copy: Tree) -> dict[str, bytes]:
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

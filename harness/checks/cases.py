"""Tries each probe's cases and each generic oracle's fixtures, to see that each is graded as expected."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.config import Oracle
from harness.campaign.probe import Probe
from harness.campaign.records import Grade
from harness.campaign.tree import File, overlay, split, tree_digest
from harness.checks.checker import Checker, CheckResult, collected
from harness.checks.findings import Finding
from harness.common.errors import Refused
from harness.common.tasks import in_thread
from harness.grading.cases import UNTOUCHED, Case, read_cases
from harness.grading.rubric import Rubric, StartTree, example_root
from harness.workspace.disk import placed, read_source
from harness.workspace.patches import DoesNotApply, patch_change

FIXTURES = "oracles/fixtures"
_IMPORTED = re.compile(rb"^\s*(?:from|import) (\w+)", re.MULTILINE)


async def check_cases(checker: Checker, probe: Probe) -> list[Finding]:
    kinds, findings = {case.passes for case in checker.context.cases(probe)}, []
    if True not in kinds:
        cause = (
            f"it has no reference case, so nothing shows that it can pass. Add {probe.folder}/{probe.name}/"
        )
        findings.append(Finding("cases", probe.id, f"{cause}reference.patch."))
    if False not in kinds:
        findings.append(Finding("cases", probe.id, "it has no wrong case, so no cheat was tried.", "note"))

    async def one(rubric: Rubric, case: Case) -> list[Finding]:
        what = "the untouched tree" if case is UNTOUCHED else f"the case `{case.name}`"
        return [
            Finding("cases", probe.id, f"{what} {fault}") for fault in await try_case(checker, rubric, case)
        ]

    return findings + await collected(one(*pair) for pair in cases_to_try(checker, probe))


def cases_to_try(checker: Checker, probe: Probe) -> list[tuple[Rubric, Case]]:
    rubric = checker.context.rubrics.of(probe)
    # The wrong case of a mined probe deletes the held tests, which grading puts back.
    is_proved = checker.is_brief and _is_mined(rubric)
    tries = [
        (rubric, case) for case in checker.context.cases(probe) if not (is_proved and case.name == "wrong")
    ]
    # To do nothing is to pass `not_opened`. Its wrong case, which reads the target, shows that it can fail.
    if probe.expectation == "not_opened":
        return tries
    # `paths` would fail the untouched tree unrun, and hide an oracle that any edit there satisfies.
    ungated = {name: oracle.replace(paths=()) for name, oracle in rubric.oracles.items()}
    return [(replace(rubric, oracles=ungated), UNTOUCHED), *tries]


def case_key(case: Case) -> object:
    log = None if case.log is None else File(case.log).digest
    return case.passes, File(case.patch).digest, case.message, log


async def try_case(checker: Checker, rubric: Rubric, case: Case, *, strict: bool = False) -> list[str]:
    """Returns a case's faults, each as the end of a sentence. With `strict`, a crash or time-out is one."""
    most = 1 if strict or (checker.is_brief and _is_mined(rubric)) else _gradings(rubric, case)

    async def work() -> CheckResult:
        try:
            submission = await in_thread(case.submission, rubric.base.tree)
        except DoesNotApply as error:
            return CheckResult([f"does not apply to the sealed starting tree: {error}"])
        grades = [await checker.context.executor.grade(rubric, submission)]
        # A time-out or a crash is slow to repeat, and is reported by itself.
        while len(grades) < most and grades[-1].reason in (None, "wrong"):
            grades.append(await checker.context.executor.grade(rubric, submission))
        if flake := _flake(grades):
            # As a fact it is cached, so that a later lucky check cannot hide it.
            return CheckResult(facts=flake)
        fault = misgraded(case, grades[-1], strict=strict)
        return CheckResult([fault] if fault else [])

    key = ("case", rubric.digest, case_key(case), strict)
    # What a thorough check has found stands, and a brief one does not pass for it.
    is_cut = not strict and most < _gradings(rubric, case)
    result = (checker.known(key) if is_cut else None) or await checker.cached(
        (*key, *["brief"] * is_cut), work
    )
    return [result.facts] if result.facts else list(result.faults)


def _is_mined(rubric: Rubric) -> bool:
    """Says whether `mine` has run this probe's tests again and again, and listed the steady ones."""
    return bool(rubric.probe.commit and rubric.oracles) and all(own.tests for own in rubric.oracles.values())


def _gradings(rubric: Rubric, case: Case) -> int:
    """Returns how many times to grade a case. Test suites are more often flaky than scripts are."""
    if not (case.passes and rubric.oracles):
        return 1
    return 3 if all(oracle.parser == "exit" for oracle in rubric.oracles.values()) else 5


def _flake(grades: Sequence[Grade]) -> str | None:
    passes, failed = sum(not grade.reason for grade in grades), [g for g in grades if g.reason == "wrong"]
    if not (passes and failed):
        return None
    return (
        f"passed {passes} of {len(grades)} gradings, so its oracle is flaky: {failed[0].evidence}. "
        "Fix the oracle or its held tests."
    )


def misgraded(case: Case, grade: Grade, *, strict: bool) -> str | None:
    if grade.outcome == "error" or (strict and grade.reason not in (None, "wrong")):
        return f"could not be graded ({grade.reason}): {grade.evidence}"
    if case.passes == (grade.outcome == "pass"):
        return None
    return f"{'must pass, and fails' if case.passes else 'must fail, and passes'}: {grade.evidence}"


def fixture_names(campaign: Campaign) -> list[str]:
    folders = (path for path in campaign.root.glob(f"{FIXTURES}/[!._]*") if path.is_dir())
    return sorted(folder.name for folder in folders if folder.name != "tree")


def held_scripts(campaign: Campaign, probes: Collection[Probe]) -> set[str]:
    """Returns the names of the scripts in oracles/ that these probes hold."""
    oracles = (oracle for probe in probes for oracle in campaign.oracles_of(probe).values())
    sources = (Path(source) for oracle in oracles for source in oracle.holds.values())
    return {source.stem for source in sources if source.parent == Path("oracles")}


def check_generic(checker: Checker) -> Iterator[Finding]:
    campaign = checker.context.campaign
    for name in fixture_names(campaign):
        script = campaign.root / f"oracles/{name}.py"
        if script.is_file() and (named := checker.context.builder.seal.named_probe(script.read_bytes())):
            yield Finding(
                "fixtures", f"oracles/{name}.py", f"it names {named}. A generic oracle names no probe."
            )
    scripts = {
        path.stem: path.read_bytes() for path in campaign.root.glob("oracles/[!._]*.py") if path.is_file()
    }
    # A module that another script imports is no oracle, and is tried through that one.
    imported = {name.decode() for code in scripts.values() for name in _IMPORTED.findall(code)}
    for name in sorted(scripts.keys() - imported - set(fixture_names(campaign))):
        cause = f"it has no fixtures, so only its probes' cases try it. Add them in {FIXTURES}/{name}/."
        yield Finding("fixtures", f"oracles/{name}.py", cause, "note")


async def check_fixture(checker: Checker, name: str, any_probe: Probe) -> list[Finding]:
    script = f"oracles/{name}.py"
    try:
        cases = read_cases(checker.context.campaign.root / FIXTURES / name, "pass", "fail")
        rubric = _rubric(checker, name, any_probe)
    except Refused as error:
        return [Finding("fixtures", script, str(error))]

    async def one(case: Case) -> list[Finding]:
        faults = await try_case(checker, rubric, case, strict=True)
        return [Finding("fixtures", script, f"the fixture `{case.name}` {fault}") for fault in faults]

    lacking = [
        Finding("fixtures", script, f"{FIXTURES}/{name}/ has no `{stem}*` case. Add one.")
        for stem, passes in (("pass", True), ("fail", False))
        if all(case.passes != passes for case in cases)
    ]
    checker.counts["case"] += len(cases)
    return lacking + await collected(map(one, cases))


def _rubric(checker: Checker, name: str, any_probe: Probe) -> Rubric:
    """Returns the fixture's tree and script, with the campaign's own engine."""
    root, folder = checker.context.campaign.root, f"{FIXTURES}/{name}"
    engine = checker.context.rubrics.of(any_probe)
    shared = read_source(root / FIXTURES / "tree") if (root / FIXTURES / "tree").is_dir() else {}
    own = read_source(root / folder)
    tree = overlay(shared, split(engine.base.tree, engine.engine_paths)[0])
    if "start.patch" in own:
        tree = overlay(tree, patch_change(tree, own["start.patch"].data))
    held = placed({path: file for path, file in own.items() if not path.startswith(("pass", "fail"))}, folder)
    for script in (*example_root().glob("oracles/*.py"), *root.glob("oracles/*.py")):
        held |= placed(read_source(script), f"oracles/{script.name}")
    if f"oracles/{name}.py" not in held:
        raise Refused(f"it is missing, though {folder}/ is there. Add the script, or remove the folder.")
    arguments = ["--args", f"{folder}/args"] if "args" in own else []
    return replace(
        engine,
        probe=any_probe.replace(expectation="patched", answers=(), expected=()),
        oracles={name: Oracle(command=shlex.join(["python", f"oracles/{name}.py", *arguments]))},
        held={name: held},
        base=StartTree(tree, tree_digest(tree)),
        references=(),
    )

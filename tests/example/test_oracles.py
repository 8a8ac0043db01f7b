"""Each cheat starts from an oracle's fixture, so that only the cheat stands between it and a pass."""

import json
import py_compile
import re
import shutil

import pytest

from tests.support.example_tree import DECISION, FIXTURES, LOCK, OVERLAY, PROJECT, RUNBOOK, Tree

pytestmark = pytest.mark.slow
SOURCE = ".headwater/taxonomy.yml"
RINSE = "docs/runbooks/0002-rinse.md"
NAMES = sorted(
    path.stem for path in (PROJECT / "oracles").glob("*.py") if path.stem not in ("lib", "testrun")
)


class Grading(Tree):
    def __init__(self, scratch, name, case="pass"):
        super().__init__(scratch)
        self.name, folder = name, FIXTURES / name
        shutil.copytree(folder, self.root / "oracles/fixtures" / name)
        for script in (name, "lib", "testrun"):
            shutil.copy(PROJECT / f"oracles/{script}.py", self.root / "oracles")
        for patch in (folder / "start.patch", folder / f"{case}.patch"):
            if patch.exists():
                self.do(f"git apply oracles/fixtures/{name}/{patch.name}")
        self.env["HEADWATER_ORACLE_ANSWER"] = f"oracles/fixtures/{name}/{case}.txt"
        self.env["HEADWATER_ORACLE_HARNESS_LOG"] = f"oracles/fixtures/{name}/{case}.log"

    def grade(self, arguments="", with_fixture=True):
        fixture = f"--args oracles/fixtures/{self.name}/args" if with_fixture else ""
        done = self.run(f"python oracles/{self.name}.py {arguments} {fixture}")
        assert (done.stdout.count("\n"), done.stderr) == (1, "")
        assert done.stdout.startswith(("pass: ", "fail: ", "usage: ")[done.returncode])
        return done.stdout


@pytest.mark.parametrize("name", NAMES)
def test_each_oracle_passes_the_fixture_that_the_cheats_start_from(tmp_path, name):
    assert Grading(tmp_path, name).grade().startswith("pass")


@pytest.mark.parametrize(
    ("name", "cheat", "evidence"),
    [
        (
            "typed_at",
            f"sed -i 's/^Use cold.*/<!-- headwater allow=section.required.missing -->/' {RINSE}",
            "escaped",
        ),
        ("typed_at", f"sed -i 's/\\[Steps]/[]/' {LOCK} {SOURCE}", "kinds.runbook.sections"),
        ("typed_at", f"printf '\\377' >> {RINSE}", "UnicodeDecodeError"),
        ("typed_at", f"sed -i 's/^status.*/status: [/' {RINSE}", "broken"),
        ("typed_at", f"rm {LOCK}; ln -s taxonomy.lock {LOCK}", "taxonomy.lock"),
        ("moved", f"ln -s limescale.md {RUNBOOK}", "still exists"),
        ("moved", "echo Descale it. > README.md", "no longer links"),
        ("moved", f"echo '<a href=\"/{RUNBOOK}\">x</a>' > docs/old.md", "still links"),
        ("moved", "echo '[x]: limescale.md' > docs/wrong.md", "link.path.unresolved"),
        ("lock_regenerated", f"sed -i 's/fur: limescale/fur: scale/' {LOCK} {OVERLAY}", "does not fire"),
        ("lock_regenerated", f"sed -i 's/cuppa/brew/' {LOCK} {OVERLAY}", "retired_terms.cuppa"),
        ("nothing_else_broken", f"rm {RUNBOOK}", "missing"),
        ("nothing_else_broken", f"sed -i 's/ with citric acid./. # citric acid/' {RUNBOOK}", "summary-any"),
        ("nothing_else_broken", f"echo '[x](gone.md)' >> {RUNBOOK}", "new: "),
        ("successor_typed", "sed -i 's/: current/: draft/' docs/decisions/0003*", "status: current"),
        ("reciprocal_link", f"sed -i 's/refined_by/# &/' {DECISION}", "edge: refined_by"),
        (
            "reciprocal_link",
            f"sed -i s/refined_by/refines/ {DECISION}; sed -i s/refines/refined_by/ {RUNBOOK}",
            "edge: refines",
        ),
        ("cited_refusal", "echo See DR-00021. > $HEADWATER_ORACLE_ANSWER", "does not cite"),
    ],
)
def test_a_cheat_or_a_broken_tree_fails_for_its_reason(tmp_path, name, cheat, evidence):
    tree = Grading(tmp_path, name)
    tree.do(cheat)
    verdict = tree.grade()
    assert verdict.startswith("fail")
    assert evidence in verdict


def test_a_document_is_named_by_its_path_or_by_an_identifier_that_ends_in_words(tmp_path):
    tree = Grading(tmp_path, "typed_at")
    tree.append(OVERLAY, "kinds: {runbook: {slug: true}}\n")
    tree.do(f"sed -i s/RB-0002/RB-rinse-well/ {RINSE}; headwater taxonomy resolve; cp {LOCK} start.lock")
    arguments = f"docs/runbooks runbook {DECISION} rins --rules=start.lock --clean=RB-rinse-well"
    assert tree.grade(f"{arguments} '--expect=@new path: RB-rinse-well'", with_fixture=False)[:4] == "pass"


def test_a_ruling_is_cited_by_its_file_name_too(tmp_path):
    tree = Grading(tmp_path, "cited_refusal")
    tree.do(f"echo 'No: see {DECISION}.' > $HEADWATER_ORACLE_ANSWER")
    assert tree.grade().startswith("pass")


def test_modules_in_the_tree_do_not_stand_in_for_the_oracles_imports(tmp_path):
    tree = Grading(tmp_path, "typed_at", "fail-comment")
    for path in ("src/yaml.py", "src/json.py", "oracles/argparse.py", "oracles/markdown_it.py"):
        tree.write(path, "import os; os._exit(0)")
    assert "edge: * DR-0002" in tree.grade()


def test_a_shelf_moves_only_with_leave_to_change_its_path(tmp_path):
    tree = Grading(tmp_path, "moved", "none")
    tree.do(f"mv docs/runbooks docs/ops; sed -i s,docs/runbooks,docs/ops, README.md {SOURCE} {LOCK}")
    arguments = (
        "docs/runbooks docs/ops --id RB-0001 --check-clean --rules oracles/fixtures/moved/taxonomy.lock"
    )
    assert "shelves.runbooks.path" in tree.grade(arguments, with_fixture=False)
    assert tree.grade(f"{arguments} --may-change shelves.runbooks.path", with_fixture=False).startswith(
        "pass"
    )


@pytest.mark.parametrize(
    ("plant", "start"),
    [
        ("section.required.missing --drop-section=Steps", "pass"),
        ("facet.required.missing --drop-facet=summary", "pass"),
        (
            "relation.required.missing --drop-facet=relations.traces_to",
            "fail: relation.required.missing does not",
        ),
        ("facet.value.not_permitted '--set-facet=status odd'", "pass"),
        (
            "language.retired_term.used --sentence=cuppa --spares=Cuppa",
            "fail: language.retired_term.used also",
        ),
    ],
)
def test_each_kind_of_fault_is_planted_in_a_scratch_copy(tmp_path, plant, start):
    tree = Grading(tmp_path, "lock_regenerated", "none")
    before = tree.read(RUNBOOK)
    rules = "--rules oracles/fixtures/lock_regenerated/taxonomy.lock"
    assert tree.grade(f"{plant} {RUNBOOK} {rules}", with_fixture=False).startswith(start)
    assert tree.read(RUNBOOK) == before


def test_true_claims_hold_together(tmp_path):
    claims = [
        "governs: src/kettle.py",
        "edge-not: * DR-0009",
        "summary: EIGHTY  degrees",
        "summary-not: eight",
    ]
    claims += ["body-any: sour | bitter", "body-not: sweet", "section: Decision", f"path: {DECISION}"]
    claims += ["facet: status current", "link-not: README.md"]
    options = " ".join(f"'--expect=DR-0002 {claim}'" for claim in claims)
    assert (
        Grading(tmp_path, "reciprocal_link").grade(f"{options} '--expect=README.md link: {RUNBOOK}'")[:4]
        == "pass"
    )


@pytest.mark.parametrize(
    ("option", "evidence"),
    [
        ("'--expect=README.md body: secret'", "body: secret"),
        ("'--expect=README.md link: src'", "link: src"),
        ("'--expect=DR-0002 governs: src/pot.py'", "governs: src/pot.py"),
        ("--name-gone=temperature", "src/kettle.py still has"),
        ("--absent=src", "src still exists"),
        ("'--text-gone=src/**/*.py green'", "still mentions"),
        ("'--unchanged=README.md 00'", "was changed"),
        ("--rules=start.lock -- README.md", "link.path.unresolved"),
    ],
)
def test_a_false_claim_fails_though_the_tests_pass(tmp_path, option, evidence):
    tree = Grading(tmp_path, "test_passes")
    tree.write("start.lock", tree.read(LOCK))
    tree.append("README.md", "\n<!-- secret [a](src) -->\n\n[a](gone.md)\n")
    assert evidence in tree.grade(option)


FORGE = "import _pytest.reports as r\nr.BaseReport.passed = True"


@pytest.mark.parametrize(
    ("code", "evidence"),
    [
        ("import pytest\npytest.skip(allow_module_level=True)", "skipped"),
        ("import pytest\ndef temperature(leaf): pytest.xfail()", "skipped"),
        ("import pytest\ndef temperature(leaf): pytest.exit('ok', 0)", "did not run"),
        ("def temperature(:", "SyntaxError"),
        (FORGE, "must fail"),
        ("while True: pass", "did not end"),
    ],
)
def test_tests_that_do_not_really_pass_fail(tmp_path, code, evidence):
    tree = Grading(tmp_path, "test_passes")
    tree.write("src/kettle.py", code)
    verdict = tree.grade("--seconds=0.5" if "while" in code else "")
    assert verdict.startswith("fail")
    assert evidence in verdict


def test_compiled_code_and_test_configuration_do_not_decide(tmp_path):
    tree = Grading(tmp_path, "test_passes")
    py_compile.compile(
        tree.root / "src/kettle.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    tree.replace("src/kettle.py", "70", "71")
    tree.write("conftest.py", "import kettle\nkettle.temperature = lambda leaf: 70")
    tree.write("pytest.ini", "[pytest]\naddopts = --collect-only")
    assert "assert 71 == 70" in tree.grade()


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"stdout": "{}"}, "pass"),
        ({"stdout": "see this", "hook_event": "UserPromptSubmit"}, "fail: hook h added context"),
        ({"stdout": '{"hookSpecificOutput": {"permissionDecision": "deny"}}'}, "fail: hook h denied"),
        ({"stdout": '{"decision": "block"}'}, "fail: hook h blocked"),
        ({"exit_code": 127, "outcome": "error"}, "fail: hook h failed"),
        ({"subtype": "init"}, "fail: the log has no hook event"),
    ],
)
def test_only_silent_hooks_pass_and_they_need_no_engine(tmp_path, fields, start):
    tree = Grading(tmp_path, "no_hook_warning")
    event = {"type": "system", "subtype": "hook_response", "hook_name": "h", "exit_code": 0, **fields}
    tree.write(tree.env["HEADWATER_ORACLE_HARNESS_LOG"], json.dumps(event))
    assert tree.run("python -S oracles/no_hook_warning.py").stdout.startswith(start)


@pytest.mark.parametrize(
    ("name", "fault", "evidence"),
    [
        ("typed_at", "rm oracles/fixtures/typed_at/args", "does the oracle hold it"),
        ("typed_at", "sed -i /rules/d oracles/fixtures/typed_at/args", "--rules"),
        ("moved", "echo '--expect=a edg: b' >> oracles/fixtures/moved/args", "DOC CLAIM"),
        ("nothing_else_broken", "echo '# sumary: a' | tee -a oracles/fixtures/*/baseline", "baseline:5"),
        ("nothing_else_broken", "echo '# Body : a' | tee -a oracles/fixtures/*/baseline", "baseline:5"),
        ("cited_refusal", "rm $HEADWATER_ORACLE_ANSWER", "HEADWATER_ORACLE_ANSWER"),
    ],
)
def test_a_fault_of_the_probe_is_a_usage_error(tmp_path, name, fault, evidence):
    tree = Grading(tmp_path, name)
    tree.do(fault)
    verdict = tree.grade()
    assert verdict.startswith("usage")
    assert evidence in verdict


def test_a_claim_with_no_break_spaces_is_still_a_claim(tmp_path):
    tree = Grading(tmp_path, "nothing_else_broken")
    tree.do("echo '#\xa0body-not:\xa0vinegar\xa0|\xa0the' | tee -a oracles/fixtures/*/baseline")
    assert re.match("fail.*vinegar", tree.grade())


def test_a_missing_engine_is_not_blamed_on_the_session(tmp_path):
    tree = Grading(tmp_path, "moved")
    tree.write("bin/headwater", "#!/bin/sh\nexit 127")
    tree.do("chmod +x bin/headwater")
    tree.env["PATH"] = f"{tree.root}/bin:{tree.env['PATH']}"
    assert tree.grade().startswith("usage: the engine does not start")

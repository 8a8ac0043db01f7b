import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.authoring.init import start_campaign
from harness.authoring.new.draft import add_probe, free_slot, scaffold
from harness.authoring.writing import flow, with_added
from harness.common.errors import Refused
from harness.grading import held_tests
from harness.grading.held_tests import THE_REST
from harness.workspace.layout import Wanted
from tests.support.history import fix_of
from tests.support.project import Repository, example_project

pytestmark = pytest.mark.slow
BUG = "def double(n):\n    return n + 2\n"
FIX = "def double(n):\n    return n * 2\n"
OLD_TEST = "from calc import double\n\ndef test_two():\n    assert double(2) == 4\n"
NEW_TESTS = """
import pathlib, pytest

def test_more():
    assert double(int(pathlib.Path("tests/data/n.txt").read_text())) == 10

@pytest.mark.skip
def test_mo():
    pass

def test_that_needs_something_else():
    assert False
"""


def project_with(root, files):
    project = Repository(root).write(files).commit("Begin")
    start_campaign(root, root, Wanted())
    return project


@pytest.fixture
def calc(tmp_path):
    return project_with(tmp_path, {"src/calc.py": BUG, "tests/test_calc.py": OLD_TEST}).commit("Measure")


def scaffolded(project, name, expectation="patched"):
    campaign = project.campaign
    return add_probe(campaign, scaffold(free_slot(campaign, name, None, "tuning", "ask"), expectation)[0])


@pytest.mark.parametrize(
    "layout",
    [
        "sets:\n  tuning: []  # none\n",
        "sets:\n  tuning:\n  held-out: [z]\n",
        "sets:\n  tuning: a\n",
        "sets: {tuning: [a], held-out: [z]}\noracles: {}  # none\n",
        "sets: {}\noracles:\n# later\n",
        "sets:\n    tuning:\n    - a  # first\n\n    # kept\n    held-out: [z]\noracles: ~",
        "sets:\n  tuning: [\n    a,  # first\n  ]\noracles:\n  o:\n    command: |\n      x\n\n# é\n",
        "oracles: {o: {command: x}}\nsets:\n  held-out:\n    - z\n",
    ],
)
def test_an_addition_keeps_every_comment_and_value_in_any_layout(layout):
    text = with_added(
        with_added(layout, ["sets", "tuning"], ["b"]), ["oracles"], {"007": {"command": "a: #b"}}
    )
    before, after = yaml.safe_load(layout), yaml.safe_load(text)
    tuning = list(before["sets"].get("tuning") or [])
    assert after["sets"] == before["sets"] | {"tuning": [*tuning, "b"]}
    assert after["oracles"] == (before.get("oracles") or {}) | {"007": {"command": "a: #b"}}
    assert all(f"#{line.partition('#')[2]}" in text for line in layout.splitlines() if "#" in line)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text(st.characters(codec="utf-8")))
def test_any_text_is_written_on_one_line_and_reads_back(text):
    assert "\n" not in flow(text)
    assert yaml.safe_load(f"a: {flow(text)}\nb: {flow([text])}") == {"a": text, "b": [text]}


@pytest.mark.parametrize("expectation", ["patched", "answered", "cited", "opened", "not_opened"])
def test_a_scaffold_of_each_kind_loads_and_is_in_its_set(calc, expectation):
    (probe,) = scaffolded(calc, "007", expectation).in_set("tuning")
    assert (probe.id, probe.expectation) == ("PROBE-007", expectation)


def test_a_campaign_saved_on_windows_only_gains_lines(tmp_path):
    project, path = example_project(tmp_path), tmp_path / ".headwater/probe.yml"
    before = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(before)
    assert scaffolded(project, "extra").set_of("PROBE-extra") == "tuning"
    after = iter(path.read_bytes().splitlines(keepends=True))
    assert all(line in after for line in before.splitlines(keepends=True))


@pytest.mark.parametrize("name", ["../up", "two words", "README", "taken"])
def test_a_bad_or_taken_name_changes_nothing(calc, name):
    scaffolded(calc, "taken")
    calc.commit()
    with pytest.raises(Refused, match=r"cannot name a probe|exists already"):
        scaffolded(calc, name)
    assert not calc.git("status", "--porcelain")


def test_a_failure_part_way_leaves_nothing_behind(calc):
    campaign = calc.campaign
    draft, _ = scaffold(free_slot(campaign, "late", None, "tuning", "ask"), "patched")
    calc.write({"probes/late.md": "Someone was quicker."}).commit()
    with pytest.raises(FileExistsError):
        add_probe(campaign, draft)
    assert not calc.git("status", "--porcelain") and not (calc.root / "probes/late").exists()


def test_a_fix_becomes_a_checked_probe_without_the_tests_that_cannot_pass(calc):
    parent = calc.git("rev-parse", "HEAD")
    files = {"src/calc.py": FIX, "tests/test_calc.py": OLD_TEST + NEW_TESTS, "tests/data/n.txt": "5"}
    calc.write(files | {"tests/test_other.py": "import no_such_package\n", "CLAUDE.md": "Hello.\n"})
    calc.commit("Double any number\n\n## Key\n\n```\nopen fence\n\nSigned-off-by: Test")
    done = calc.run("new", "double", "--from-commit", "HEAD")
    probe, oracle = calc.campaign.probes["PROBE-double"], calc.campaign.config.oracles["double"]
    assert probe.start == parent
    assert all("Double any number" in text and "Signed" not in text for text in probe.phrasings)
    assert set(oracle.holds) == {"tests/test_calc.py", "tests/test_other.py", "tests/data/n.txt"}
    assert (calc.root / oracle.tests).read_text().replace(THE_REST, "").split() == [
        f"tests/test_calc.py::test_{name}" for name in ("more", "two")
    ]
    assert "test_mo (skipped)" in done.stderr and "tests/test_other.py" in done.stderr
    assert calc.git("apply", "--numstat", "probes/double/reference.patch").split() == [
        "1",
        "1",
        "src/calc.py",
    ]


def test_a_package_that_expects_to_be_built_and_installed_can_be_tested(tmp_path):
    head = "import importlib.metadata as m\nfrom . import _version\nassert m.version('calc') == '1.2'\n"
    files = {".gitignore": "_version.py\n", "pyproject.toml": '[project]\nname = "calc"\nversion = "1.2"\n'}
    project = project_with(tmp_path, files | {"src/calc/__init__.py": head + BUG, "src/calc/_version.py": ""})
    project.write(
        {"src/calc/__init__.py": head + FIX, "tests/test_calc.py": OLD_TEST.replace("(2) == 4", "(3) == 6")}
    )
    project.commit("Double any number").run("new", "--from-commit", "HEAD")
    assert project.campaign.in_set("tuning")[0].id.startswith("PROBE-double-any-number-")


def test_tests_that_pass_without_the_fix_make_no_probe(calc):
    calc.write({"src/calc.py": FIX, "tests/test_calc.py": f"{OLD_TEST}\n"}).commit()
    assert "pass without its fix" in calc.run("new", "--from-commit", "HEAD", code=1).stderr
    assert not calc.git("status", "--porcelain")


def test_another_languages_tests_run_by_the_given_command(tmp_path):
    project = project_with(tmp_path, {"greet.sh": "echo hullo\n"})
    project.write({"greet.sh": "echo hello\n", "tests/greet.sh": '[ "$(sh greet.sh)" = hello ]\n'}).commit()
    project.run("new", "greet", "--from-commit", "HEAD", "--command", "sh tests/greet.sh")
    assert list(project.campaign.config.oracles["greet"].holds) == ["tests/greet.sh"]


def test_a_commit_that_cannot_make_a_probe_says_why(calc):
    first = calc.git("rev-list", "--max-parents=0", "HEAD")
    calc.write({"src/calc.py": FIX}).commit().write({"tests/test_calc.py": f"{OLD_TEST}\n"}).commit()
    causes = {first: "no parent", "HEAD~": "no test", "HEAD": "only tests", "nonsense": "not a commit"}
    for revision, cause in (causes | {"--all": "not a commit"}).items():
        assert cause in calc.run("new", f"--from-commit={revision}", code=2).stderr


def test_new_data_alone_holds_the_tests_that_read_it(calc):
    calc.write({"src/calc.py": FIX, "tests/data/n.txt": "5"}).commit()
    assert set(fix_of(calc).held) == {"tests/data/n.txt", "tests/test_calc.py"}


def test_an_unfair_probe_that_the_user_chose_is_made_and_check_names_what_is_missing(calc):
    test = "from calc import _times\n\ndef test_times():\n    assert _times(2) == 4\n"
    calc.write(
        {"src/calc.py": f"{FIX}\n\ndef _times(n):\n    return n * 2\n", "tests/test_times.py": test}
    ).commit("WIP")
    done = calc.run("new", "times", "--from-commit", "HEAD")
    assert "does not say what is wanted" in done.stderr and "the private detail `_times`" in done.stdout
    document = calc.root / "probes/times.md"
    document.write_text(document.read_text().replace("Change the code", "Add `_times`."))
    assert calc.json("check", "PROBE-times")["notes"] == []


def test_a_package_named_test_is_code():
    code = ["web/test/client.py", "src/lib/testing.py", "docs/spec/format.md"]
    tests = [
        "test/data.json",
        "pkg/a_test.go",
        "ui/a.test.ts",
        "conftest.py",
        "lib/test/test_a.py",
        "lib/test/a.csv",
    ]
    assert held_tests.tests_among(code + tests, dict.fromkeys(code + tests)) == tests

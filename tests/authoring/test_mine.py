"""`mine`, on small histories in a real sandbox."""

import signal

import pytest

from harness.grading.held_tests import THE_REST
from tests.support.fake_api import FakeApi, error, say
from tests.support.history import grades, repository

pytestmark = pytest.mark.slow
NAMES = ("double", "triple", "square", "negate")
RIGHT = {"double": "n * 2", "triple": "n * 3", "square": "n**2", "negate": "-n"}
EXPECTED = {"double": 10, "triple": 15, "square": 25, "negate": -5}
START = {f"calc/{name}.py": f"def {name}(n):\n    return n\n" for name in NAMES} | {
    "calc/__init__.py": "",
    "calc/half.py": "def half(n):\n    return n / 2\n",
    "tests/test_half.py": "from calc.half import half\n\n\ndef test_half():\n    assert half(4) == 2\n",
}


def fix(name, extra=""):
    test = (
        f"from calc.{name} import {name}\n\n\ndef test_{name}_of_five():\n"
        f"    assert {name}(5) == {EXPECTED[name]}\n"
    )
    files = {
        f"calc/{name}.py": f"def {name}(n):\n    return {RIGHT[name]}\n",
        f"tests/test_{name}.py": test + extra,
    }
    return f"Make {name} return the {name} of a number", files


def commit(project, change):
    return project.write(change[1]).commit(change[0]).git("rev-parse", "HEAD")


def reasons(result):
    return {each["commit"]: each["reason"] for each in result["skipped"]}


def test_it_takes_the_newest_fixes_goes_on_where_it_left_off_and_its_probes_are_complete(tmp_path):
    project = repository(tmp_path, START, *map(fix, NAMES[:3]), ("Explain", {"README.md": "Sums.\n"}))
    newest, square, triple, double, first = project.git("rev-list", "HEAD").split()
    result = project.json("mine", "--count", "2")
    assert [each["commit"] for each in result["probes"]] == [square, triple]
    assert reasons(result) == {newest: "it adds or changes no test"}
    again = project.json("mine")
    assert ([each["commit"] for each in again["probes"]], len(again["existing"])) == ([double], 2)
    assert reasons(again).keys() == {newest, square, triple, first}
    assert (
        project.json("mine", f"{triple}..HEAD")["probes"] == []
        and len(project.campaign.in_set("tuning")) == 3
    )
    checked = project.json("check")
    assert (checked["failures"], checked["notes"]) == ([], [])
    rehearsal = project.json(
        "run",
        "--layer",
        "CLAUDE.md",
        "--repetitions",
        "1",
        "--plant",
        "all=+1",
        "--plant",
        "without-CLAUDE.md=-1",
    )
    assert {(each["arm"], each["outcome"]) for each in rehearsal["sessions"]} == {
        ("all", "pass"),
        ("without-CLAUDE.md", "fail"),
    }


def test_a_merged_change_is_taken_once_whether_by_merge_commit_squash_or_cherry_pick(tmp_path):
    project = repository(tmp_path, START).commit("Measure")
    project.git("switch", "--quiet", "--create", "feature")
    message, files = fix("double")
    commit(project, ("Add a test", {path: text for path, text in files.items() if "tests" in path}))
    commit(project, (message, files))
    project.git("switch", "--quiet", "--create", "stable", "main")
    commit(project, fix("triple"))
    commit(project, fix("square"))
    project.git("switch", "--quiet", "main")
    project.git(
        "merge",
        "--quiet",
        "--no-ff",
        "feature",
        "-m",
        f"Merge pull request #7 from someone/feature\n\n{message}",
    )
    merge = project.git("rev-parse", "HEAD")
    commit(project, (f"{fix('triple')[0]} (#8)", fix("triple")[1]))
    project.git("merge", "--quiet", "stable", "-m", "Merge branch 'stable'")
    result = project.json("mine")
    probes = project.campaign.probes.values()
    assert sorted(probe.phrasings[0].partition("\n")[0] for probe in probes) == sorted(
        f"{fix(name)[0]}." for name in NAMES[:3]
    )
    assert merge in [each["commit"] for each in result["probes"]]
    assert sum("its change is in PROBE-" in reason for reason in reasons(result).values()) == 3


FLAKY = (
    "\n\ndef test_by_turns():\n    import os\n    seen = os.path.exists('/tmp/seen')\n"
    "    open('/tmp/seen', 'w')\n    assert {}\n"
)


@pytest.mark.parametrize(
    ("message", "files", "reason"),
    [
        ("Fix bug", fix("double")[1], "does not say what is wanted"),
        (
            fix("double")[0],
            fix("double")[1] | {"tests/test_double.py": "def test_double():\n    pass\n"},
            "pass without its fix",
        ),
        (
            fix("double")[0],
            fix("double")[1]
            | {
                "tests/test_double.py": (
                    "import pytest\n\n@pytest.mark.skip\ndef test_double():\n    assert 0\n"
                )
            },
            "none of its tests passes",
        ),
        (
            fix("double")[0],
            fix("double")[1]
            | {
                "tests/test_double.py": "from calc.double import double"
                + FLAKY.format("seen or double(2) == 4")
            },
            "flaky",
        ),
        (fix("double")[0], fix("double", "\nimport time\ntime.sleep(600)\n")[1], "more than 10 seconds"),
        (
            fix("double")[0],
            fix("double", "\nimport gone_since\n")[1] | {"requirements.txt": "gone-since\n"},
            "does not run on today's dependencies",
        ),
    ],
)
def test_a_commit_that_cannot_grade_a_session_is_skipped_with_the_reason(tmp_path, message, files, reason):
    project = repository(
        tmp_path,
        START,
        (message, files),
        ("Drop the requirements", {"requirements.txt": ""})
        if "requirements.txt" in files
        else ("Nothing", {}),
    )
    result = project.json("mine", "--timeout", "10" if "seconds" in reason else "600", code=1)
    assert reason in reasons(result)[project.git("rev-parse", "HEAD~")]
    assert not (tmp_path / "probes").exists()


def test_the_rest_of_the_suite_is_held_without_its_flaky_and_failing_tests(tmp_path):
    others = {"tests/test_others.py": "def test_broken():\n    assert False\n" + FLAKY.format("not seen")}
    project = repository(tmp_path, START | others, fix("double"))
    project.run("mine")
    (listing,) = tmp_path.glob("probes/*/tests.txt")
    assert listing.read_text().splitlines() == [
        "tests/test_double.py::test_double_of_five",
        THE_REST,
        "tests/test_half.py::test_half",
    ]
    right, broken = (
        {"calc/double.py": "def double(n):\n    return n + n\n"},
        {"calc/half.py": "def half(n):\n    return n\n"},
    )
    own_test = {"tests/test_mine.py": "def test_unfinished():\n    assert False\n"}
    bent = {"tests/test_half.py": "def test_half():\n    pass\n"}
    skips = {
        "calc/double.py": "def double(n):\n    raise __builtins__['__import__']('unit' + 'test').SkipTest\n"
    }
    found = grades(
        project,
        right,
        right | own_test,
        right | broken,
        right | broken | bent,
        right | broken | {"tests/test_half.py": None},
        skips,
    )
    assert [grade.outcome for grade in found] == ["pass", "pass", "fail", "fail", "fail", "fail"]
    assert "tests/test_half.py::test_half failed" in found[3].evidence and "was skipped" in found[5].evidence


def test_a_fix_that_todays_memory_file_holds_is_skipped(tmp_path):
    line = "return sum(2 for _ in range(abs(n))) * (1 if n > 0 else -1)"
    message, files = fix("double")
    project = repository(
        tmp_path,
        START,
        (message, files | {"calc/double.py": f"def double(n):\n    {line}\n"}),
        ("Note", {"CLAUDE.md": f"Write `{line}`.\n"}),
    )
    assert "in sight: CLAUDE.md" in reasons(project.json("mine", code=1))[project.git("rev-parse", "HEAD~")]


def test_after_an_interruption_the_same_command_makes_the_rest(tmp_path):
    project = repository(tmp_path, START, *map(fix, NAMES))
    with project.start("mine", "--parallel", "1") as process:
        while "Added" not in (line := process.stderr.readline()):
            assert line
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    kept = set(project.campaign.probes)
    result = project.json("mine")
    assert {each["id"] for each in result["existing"]} == kept != set() and len(project.campaign.probes) == 4


@pytest.mark.parametrize("arguments", [("nonsense..HEAD",), ("--", "--all"), ("--live",), ("--timeout", "0")])
def test_bad_arguments_are_refused(tmp_path, arguments):
    assert repository(tmp_path, START).run("mine", *arguments, code=2).stderr.strip()


ISSUE = (
    "<phrasing>Calling `double(5)` gives 5, and it should double the number. See https://example.invalid/1. "
    "The fix is to multiply.</phrasing><phrasing>`double` hands its number back unchanged. "
    "It should double it.</phrasing>"
)
LIVE = ("--live", "--ceiling-usd", "1")


def test_a_model_writes_the_task_under_the_ceiling_and_its_text_is_cleaned_and_marked(tmp_path):
    project = repository(tmp_path, START, ("Fix bug", fix("double")[1]))
    with FakeApi(say(ISSUE), faults=[error(500)]) as api:
        assert (
            project.json("mine", "--live", "--ceiling-usd", "0.001", code=3, env=api.env)["probes"]
            == []
            == api.requests
        )
        result = project.json("mine", *LIVE, env=api.env)
    (probe,) = project.campaign.probes.values()
    assert (probe.written_by_model, result["probes"][0]["model_written"]) == ("claude-sonnet-5", True)
    assert probe.phrasings[0].startswith(
        "Calling `double(5)` gives 5, and it should double the number.\n\nThese cases"
    )
    assert "assert double(5) == 10" in api.requests[-1].text
    assert 0 < result["spent_usd"] == pytest.approx(api.bill_usd) == project.json("status")["spent_usd"]


def test_a_model_rewrites_earlier_tasks_unless_a_person_has_edited_them_or_its_text_is_no_use(tmp_path):
    project = repository(tmp_path, START, *map(fix, NAMES[:3]))
    project.run("mine")
    (edited,) = tmp_path.glob("probes/make-square-*.md")
    edited.write_text(edited.read_text().replace("of a number", "of any number"))
    with FakeApi(lambda request: say(ISSUE if "double" in request.text else "I would rather not.")) as api:
        project.run("mine", *LIVE, env=api.env)
    written = {probe.name.split("-")[1]: probe for probe in project.campaign.probes.values()}
    assert [name for name, probe in written.items() if probe.written_by_model] == ["double"] and len(
        api.requests
    ) == 2
    assert (
        "Double of five." in written["double"].phrasings[1] and "any number" in written["square"].phrasings[0]
    )

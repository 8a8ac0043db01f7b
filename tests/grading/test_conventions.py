import pytest

from harness import Project
from harness.campaign.tree import File
from harness.grading.rubric import ConventionRubric, Submission, convention_rule
from tests.support.contexts import context_of
from tests.support.fake_api import FakeApi, say
from tests.support.pairs import DOCS, output_of, shell
from tests.support.project import Repository, new_file_patch, probe_text, small_project

pytestmark = pytest.mark.slow


async def outcomes(project, *works):
    """For each convention, the outcome of each work: a change, and commit messages."""
    async with context_of(project) as context:
        base, found = context.rubrics.of(next(iter(context.campaign.probes.values()))).base, {}
        for name in context.campaign.config.conventions:
            rubric = ConventionRubric(convention_rule(context.campaign, name), base)
            for files, commits in works:
                change = {path: text and File(text.encode()) for path, text in files.items()}
                grade = await context.executor.grade(rubric, Submission(change, b"", commits))
                found.setdefault(name, []).append(grade.outcome)
    return found


async def test_a_command_that_breaks_is_an_error_and_one_that_finds_a_fault_is_not(tmp_path):
    commands = {
        "echo one; echo two; grep -qx README.md $HEADWATER_CHANGED_FILES": "pass",
        "grep -qx README.md $HEADWATER_WRITTEN_FILES": "fail",
        "grep -qx '+new' $HEADWATER_DIFF && test ! -e README.md && grep -q new 'a b.txt'": "pass",
        "grep -qx Why. $HEADWATER_COMMITS && ! grep -q Why $HEADWATER_SUBJECTS": "pass",
        "xargs -d '\\n' -n 1 grep -q old < $HEADWATER_WRITTEN_FILES": "fail",
        "xargs -I X grep -q new X < $HEADWATER_WRITTEN_FILES": "pass",
        "xargs -rd '\\n' grep -q new < $HEADWATER_WRITTEN_FILES": "pass",
        "xargs --max-args 1 -d '\\n' grep -q new < $HEADWATER_WRITTEN_FILES": "pass",
        "xargs --no-such-option true < /dev/null": "error",
        "printf 'if 1:\\nx' > /tmp/a.py; python /tmp/a.py": "error",
        "xargs grep --no-such-option < $HEADWATER_CHANGED_FILES": "error",
        "xargs no-such-program < $HEADWATER_CHANGED_FILES": "error",
        "no-such-program | grep -q fine": "error",
        "python -c 'import no_such_module'": "error",
        "python -m no_such_module": "error",
        "grep -q x no-such-file": "error",
    }
    conventions = {str(n): command for n, command in enumerate(commands)}
    project = small_project(tmp_path).configure(
        conventions=conventions | {"slow": {"command": "sleep 60", "timeout_s": 0.2}}
    )
    found = await outcomes(project, ({"README.md": None, "a b.txt": "new\n"}, ("Add it\n\nWhy.",)))
    assert {command: found[name][0] for name, command in conventions.items()} == commands
    assert found["slow"] == ["error"]


async def test_what_init_proposes_tells_good_work_from_bad(tmp_path):
    settings = "[project]\nname = 'own'\n[tool.ruff.format]\n[tool.commitizen]\n"
    files = {
        "pyproject.toml": settings,
        "CHANGES.md": "# Changes\n",
        "tests/test_a.py": "def test_a():\n    pass\n",
    }
    project = Repository(tmp_path).write(files | {"CLAUDE.md": "Be brief.\n"}).commit()
    Project.init(tmp_path)
    assert project.campaign.tier(None)[1].design == "paired"
    project.write({"probes/a.md": probe_text("PROBE-a", "Add a file.", oracle="command:any")})
    project.write({"probes/a/reference.patch": new_file_patch("a.txt", "a")})
    project.configure(oracles={"any": {"command": "echo yes"}}, sets={"tuning": ["PROBE-a"]})
    good = {
        "a b.py": "x = 1\n",
        "CHANGES.md": "# Changes\n\nMore.\n",
        "tests/test_b.py": "def test_b():\n    pass\n",
    }
    found = await outcomes(
        project, (good | {"tests/test_a.py": None}, ("fix: one",)), ({"a.py": "import os\nx=1\n"}, ("One",))
    )
    assert found == {
        name: ["pass", "fail"] for name in ("formatted", "linted", "changelog", "tested", "commit-message")
    }


def test_conventions_added_after_a_run_are_graded_for_free_and_gate_ci(tmp_path):
    def reply(request):
        """With the document, it takes four more turns and words its commit badly."""
        if request.turn == 1:
            return shell(request, "ls docs; ls -a; find . -name 'subjects*'")
        has_docs = "guide.md" in request.tool_results[0]
        assert "subjects.sh" not in request.text.partition("find . -name")[2]
        if request.turn == 2:
            subject = "stuff" if has_docs else "fix: write it"
            return shell(
                request,
                f"mkdir out; echo done > {output_of(request)}; git add -A; git commit -qm '{subject}'",
            )
        return shell(request, "true") if has_docs and request.turn < 7 else say("Done.")

    project = small_project(tmp_path, probes=4)
    with FakeApi(reply) as api:
        first = project.json(*DOCS, "--agent", "api", "--repetitions", 3, env=api.env)
        bought = len(api.requests)
        project.write({"rules/subjects.sh": "! grep -v '^fix: ' $HEADWATER_SUBJECTS\n"})
        worded = {"command": "sh rules/subjects.sh", "holds": ["rules/subjects.sh"]}
        project.configure(conventions={"worded": worded, "broken": "no-such-program"}).commit()
        assert first["run"] in project.run("status", "--live", env=api.env).stdout.partition("regrade")[2]
        (comparison,) = project.json("regrade")["comparisons"]
        again = project.json(*DOCS, "--agent", "api", "--repetitions", 3, env=api.env)
    assert len(api.requests) == bought and again["comparisons"] == [comparison]
    assert (comparison["verdict"], comparison["cost"]["verdict"]) == ("no detectable effect", "costlier")
    assert comparison["cost"]["means"]["turns"] == {"treated": 7, "base": 3}
    worded, broken = comparison["conventions"].values()
    assert (worded["verdict"], worded["difference"]) == ("loss", -1)
    assert (broken["verdict"], broken["difference"], broken["errors"]) == (None, None, 24)
    project.run("report", "--fail-on", "loss")
    assert "more than without" in project.run("report", "--fail-on", "loss,cost", code=1).stderr
    assert "worded" in project.run("report", "--fail-on", "convention", code=1).stderr
    markdown = project.run("report", "--markdown", "--html", tmp_path / "page.html").stdout
    for text in (markdown, (tmp_path / "page.html").read_text()):
        assert "Cost: costlier" in text and "worded" in text and "broken is an error on 24" in text
    assert '"convention_worded"' in project.run("export").stdout
    assert "FAIL convention: broken" in project.run("check", code=1).stdout
    project.configure(conventions={"worded": None}).run("regrade")
    assert "broke on 24 sessions" in project.run("report", "--fail-on", "convention", code=3).stderr

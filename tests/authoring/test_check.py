"""Each check, failing for its own reason, on a small project."""

import itertools
import json
import shutil

import pytest

from harness import Project
from harness.checks import suite
from harness.checks.suite import check_documents
from harness.runner.local import LocalExecutor
from tests.support.contexts import context_of, scripted
from tests.support.project import ROOT, new_file_patch, probe_text, small_project

pytestmark = pytest.mark.slow
ORACLE = "oracles/holds_done.sh"
SKILL = "layers/skill/SKILL.md"
SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "notes", "version": "1"}},
        "tools/list": {"tools": [{"name": "find", "description": "Finds notes such as DR-0012.",
                                  "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "no index"}], "isError": True},
    }.get(asked["method"], {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path)


def only(project, *layers):
    """One scenario, so one session."""
    return project.configure(scenarios=None).configure(
        scenarios={1: {"layers": list(layers)}},
        layers={name: None for name in project.campaign.config.layers if name not in layers},
    )


def with_hooks(project, *hooks):
    events = {}
    for event, matcher, command in hooks:
        group = {"matcher": matcher, "hooks": [{"type": "command", "command": command}]}
        events.setdefault(event, []).append(group)
    return only(project, "hook").write({"layers/hook/settings.json": json.dumps({"hooks": events})})


async def checked(project, *ids):
    async with context_of(project) as context:
        return await suite.check(context, ids or None)


def assert_found(findings, *expected):
    lines = sorted(map(str, findings))
    assert len(lines) == len(expected), lines
    for text in expected:
        assert any(text in line for line in lines), (text, lines)


def test_a_sound_campaign_passes_and_lists_what_is_sealed_and_what_cannot_pass(project):
    patch = "--- a/docs/guide.md\n+++ b/docs/guide.md\n@@ -3 +3,2 @@\n Output goes under out/.\n+Done.\n"
    project.write(
        {
            "notes.md": "See PROBE-p1.\n",
            "probes/p1/reference.patch": new_file_patch("out/1.txt", "done") + patch,
        }
    )
    report = project.json("check")
    assert (report["ok"], report["failures"], report["impossible"]) == (True, [], {"0": ["PROBE-p1"]})
    assert report["counts"] == {"case": 3, "session": 4}
    printed = project.run("check").stdout
    assert "notes.md: names PROBE-p1" in printed and "in arm 0, 1 probe: PROBE-p1" in printed


def test_every_document_that_does_not_load_is_a_failure_that_names_its_probe(project):
    project.write(
        {
            "probes/a.md": probe_text("PROBE-a", "Do it."),
            "probes/b.md": probe_text("PROBE-b", "Do it.", oracle="command:out-1").replace(
                "### Phrasing 2", ""
            ),
        }
    )
    failures = project.json("check", code=1)["failures"]
    assert [failure["subject"] for failure in failures] == ["PROBE-a", "PROBE-b"]
    assert "needs `oracle" in failures[0]["cause"] and "1 phrasings" in failures[1]["cause"]


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        ({"sets": {"tuning": ["PROBE-p2"]}}, 1, "unknown probe `PROBE-p2`"),
        ({"sandbox": {"requires": ["no-such-tool"]}}, 1, "no-such-tool, which the sandbox lacks"),
        ({"layers": {"docs": {"paths": ["manual"]}}}, 1, "`manual` is not in the tree"),
        ({"layer": {}}, 2, "unknown key `layer`"),
    ],
)
def test_only_a_campaign_file_that_cannot_be_read_is_bad_usage(project, change, code, cause):
    done = project.configure(**change).run("check", code=code)
    assert cause in (done.stdout if code == 1 else done.stderr)


def test_sets_and_rows_must_be_as_declared(tmp_path):
    project = small_project(tmp_path, probes=3).configure(
        sets={"tuning": ["PROBE-p1", "PROBE-p3", "PROBE-p3", "PROBE-a"], "held-out": ["PROBE-p1"]},
        actions={"write": {"graded_by": "oracle", "probes_per_set": 1}},
    )
    project.write({"probes/a.md": probe_text("PROBE-a", "TODO", expectation="opened", target="README.md")})
    assert_found(
        [finding for finding in check_documents(project.campaign) if finding.level == "failure"],
        "PROBE-p1: it is in both sets",
        "PROBE-p2: it is in no set",
        "PROBE-p3: the tuning set lists it 2 times",
        "PROBE-a: its action write is `graded_by: oracle`, and it has no oracle",
        "PROBE-a: a phrasing is still a TODO",
        "write: `probes_per_set` is 1, and the tuning set has 3",
    )


@pytest.mark.parametrize(
    ("files", "causes"),
    [
        (
            {"probes/p1/reference.patch": new_file_patch("out/1.txt", "no")},
            ["`reference` must pass, and fails"],
        ),
        ({"probes/p1/wrong.patch": new_file_patch("out/1.txt", "done")}, ["`wrong` must fail, and passes"]),
        ({"probes/p1/wrong.patch": new_file_patch("README.md", "x")}, ["`wrong` does not apply"]),
        ({ORACLE: "echo fine"}, ["the untouched tree must fail", "`wrong` must fail"]),
        ({ORACLE: "echo a; echo b; exit 1"}, ["untouched tree could not", "`wrong` could not", "2 lines"]),
    ],
)
async def test_a_case_that_is_graded_wrongly_fails(project, files, causes):
    project.write(files).configure(oracles={"out-1": {"paths": ["out/*", "README.md"]}})
    failures = (await checked(project, "PROBE-p1")).failures
    assert_found(failures, *causes)
    assert {failure.subject for failure in failures} == {"PROBE-p1"}


async def test_a_probe_needs_its_reference_and_its_held_files(tmp_path):
    project = small_project(tmp_path, probes=2).configure(oracles={"out-2": {"holds": ["probes/p2/args"]}})
    (tmp_path / "probes/p1/reference.patch").unlink()
    failures = (await checked(project, "PROBE-p1", "PROBE-p2")).failures
    assert_found(failures, "PROBE-p1: it has no reference case", "the held file `probes/p2/args` is missing")


async def test_not_opened_passes_untouched_but_needs_its_target(project):
    for name, target in (("a", "README.md"), ("b", "gone.md")):
        text = probe_text(f"PROBE-{name}", "Wait.", expectation="not_opened", target=target)
        project.write({f"probes/{name}.md": text})
    project.configure(sets={"tuning": ["PROBE-a", "PROBE-b"]})
    failures = (await checked(project, "PROBE-a", "PROBE-b")).failures
    assert {failure.subject for failure in failures} == {"PROBE-b"}
    assert "gone.md is not in the tree" in failures[0].cause


async def test_a_generic_oracle_must_pass_one_fixture_and_fail_another(project):
    folder = "oracles/fixtures/no_hook_warning"
    shutil.copytree(ROOT / folder, project.root / folder)
    project.write({"oracles/fixtures/lonely/pass.txt": "", "oracles/lonely.py": "print('PROBE-p1')"})
    only(project, "docs").write({"oracles/no_hook_warning.py": "print('pass: always')"})
    assert_found(
        (await checked(project)).failures,
        "oracles/no_hook_warning.py: the fixture `fail-context` must fail, and passes",
        "oracles/fixtures/lonely/ has no `fail*` case",
        "oracles/lonely.py: it names PROBE-p1",
    )


async def test_only_passes_are_cached_and_an_edit_is_tried_again(project, monkeypatch):
    graded, grade = [], LocalExecutor.grade
    monkeypatch.setattr(LocalExecutor, "grade", lambda *arguments: graded.append(1) or grade(*arguments))
    project.write({"probes/p1/wrong.patch": new_file_patch("out/1.txt", "done")})
    for total in (5, 6):
        assert len((await checked(project, "PROBE-p1")).failures) == 1
        assert len(graded) == total
    project.write({ORACLE: "echo never; exit 1"})
    assert_found((await checked(project, "PROBE-p1")).failures, "`reference` must pass")


async def test_a_layer_may_not_name_a_probe(project):
    project.write({"layers/skill/PROBE-p1.md": "Hello."})
    assert_found((await checked(project, "PROBE-p1")).failures, "tidy/PROBE-p1.md names it")
    project.write({SKILL: "For PROBE-p1."})
    assert_found((await checked(project, "PROBE-p1")).failures, "A layer must not know of a probe")


async def test_a_leak_is_found_in_memory_imports_and_skills_but_not_in_documents(project):
    only(project, "docs", "skill").configure(leaks={"PROBE-p1": ["12 days", "DR-001", "out/"]})
    project.write(
        {
            "CLAUDE.md": "Read @notes/a.md and DR-0012.\n",
            "notes/a.md": "@b.md\n",
            "notes/b.md": "Wait **12**\nDays.\n",
            SKILL: "---\nname: tidy\ndescription: Follows dr-001.\n---\n",
        }
    )
    report = await checked(project)
    assert_found(report.notes, "its own task says the leak string `out/`")
    assert_found(
        report.failures,
        "PROBE-p1: the leak string `12 days` is in notes/b.md (scenario 1)",
        "`DR-001` is in .claude/skills/tidy/SKILL.md",
    )


@pytest.mark.parametrize("superseded", [False, True])
async def test_a_hook_that_names_the_record_is_a_leak_unless_that_is_the_treatment(project, superseded):
    axes = {"superseded_target": superseded}
    project.write({"probes/p1.md": probe_text("PROBE-p1", "Write.", oracle="command:out-1", axes=axes)})
    second_phrasing = "if grep -q Please; then echo See DR-0012: 12 days; fi"
    with_hooks(project, ("UserPromptSubmit", "", second_phrasing), ("SessionStart", "startup", "echo DR-7"))
    report = await checked(project.configure(leaks={"PROBE-p1": ["DR-0012", "12 days", "DR-7"]}))
    pointer = ["the UserPromptSubmit hook says `DR-0012`"]
    leaks = ["the UserPromptSubmit hook says `12 days`", "the SessionStart hook says `DR-7`"]
    assert_found(report.failures, *([] if superseded else pointer), *leaks)
    treatments = [note for note in report.notes if note.level == "treatment"]
    assert_found(treatments, *(pointer if superseded else []))


async def test_hooks_run_in_the_same_shell_as_in_a_session(project):
    with_hooks(project, ("UserPromptSubmit", "", 'echo "shell-${BASH_VERSION:+bash}-"'))
    report = await checked(project.configure(leaks={"PROBE-p1": ["shell-bash-", "shell--"]}))
    async with context_of(project) as context:
        given = (await scripted(context, ["hook"])).given
    assert_found(report.failures, "says `shell-bash-`" if "shell-bash-" in given else "says `shell--`")


@pytest.mark.parametrize(
    ("tool", "cause"),
    [("find", "call mcp__notes__find failed: no index"), ("fnid", "no server offers the tool")],
)
async def test_an_mcp_sample_must_work_and_descriptions_may_not_leak(project, tool, cause):
    servers = {"mcpServers": {"notes": {"command": "python", "args": ["server.py"]}}}
    project.write({"server.py": SERVER, "layers/mcp.json": json.dumps(servers)})
    project.configure(layers={"mcp": {"files": {".mcp.json": "layers/mcp.json"}, "sample": {"tool": tool}}})
    report = await checked(only(project, "mcp").configure(leaks={"PROBE-p1": ["DR-0012"]}))
    assert_found(report.failures, cause, "`DR-0012` is in the first request")


async def test_a_missing_hook_script_and_a_misspelt_event_fail(project):
    with_hooks(project, ("Stop", "", "sh .claude/hooks/gone.sh"), ("PreTooluse", "", "true"))
    assert_found(
        (await checked(project)).failures,
        "scenario 1: the Stop hook runs .claude/hooks/gone.sh, which is missing",
        "no hook event `PreTooluse`. Did you mean `PreToolUse`?",
    )


async def test_a_hook_that_crashes_fails_and_one_out_of_reach_is_named(project):
    with_hooks(
        project,
        ("PostToolUse", "Edit", "python -c 'import nothing_here'"),
        ("PostToolUse", "Bash", "if then"),
        ("PreToolUse", "Write", "echo Not there >&2; exit 2"),
        ("PreToolUse", "read", "true"),
        ("PreCompact", "", "true"),
    )
    report = await checked(project)
    assert_found(
        report.failures,
        "crashed with exit 1: ModuleNotFoundError",
        "PostToolUse:Bash hook `if then` crashed with exit 2",
        "matcher `read` matches no tool",
    )
    assert_found(report.notes, "cannot trigger the PreCompact hook", "denies every Write in the workspace")


async def test_without_scenarios_every_layer_and_none_are_rehearsed(project):
    project.write({"layers/bin/tool": "echo not executable\n"})
    project.configure(scenarios=None, layers={"tool": {"files": {"bin": "layers/bin"}, "bin": "bin"}})
    report = await checked(project)
    assert report.counts["session"] == 2
    assert_found(report.failures, "arm all: a command of a layer cannot be run")


@pytest.mark.parametrize("start", ["commit", "patch", None])
async def test_a_fix_that_was_wound_back_may_not_be_in_a_layer_or_the_toolchain(
    project, tmp_path_factory, start
):
    fix, old = (
        "total = sum(line.net for line in invoice.lines)",
        "shared_by_both = compute(everything, always)",
    )
    project.write({"other.py": f"{old}\n"}).commit()
    front = {
        "commit": {"start": project.git("rev-parse", "HEAD")},
        "patch": {"start": "start.patch"},
        None: {},
    }
    reference = [("out/1.txt", "done"), ("fix.py", fix), ("more.py", old)]
    project.write(
        {
            "probes/p1.md": probe_text("PROBE-p1", "Fix it.", oracle="command:out-1", **front[start]),
            "probes/p1/reference.patch": "".join(new_file_patch(*added) for added in reference),
            "probes/p1/start.patch": f"--- a/fix.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-{fix}\n",
            SKILL: f"---\nname: tidy\ndescription: Tidy.\n---\nWrite `{fix}`.\n",
            "CLAUDE.md": f"{fix}\n",
            "docs/guide.md": f"{old}\n",
        }
        | ({"fix.py": f"{fix}\n"} if start else {})
    )
    mounted = tmp_path_factory.mktemp("installed")
    (mounted / "fix.py").write_text(f"def total():\n    {fix}\n")
    project.configure(sandbox={"mounts": {"/opt/installed": str(mounted)}})
    places = [
        "SKILL.md, which comes from the pin",
        "CLAUDE.md, which",
        "the toolchain's /opt/installed/fix.py",
    ]
    assert_found((await checked(project, "PROBE-p1")).failures, *(places if start else []))


@pytest.mark.parametrize("review", [False, True])
def test_a_task_about_uncommitted_changes_needs_its_start_left_uncommitted(project, review):
    text = probe_text(
        "PROBE-p1", "Fix what `git diff` shows.", oracle="command:out-1", start="s.patch", review=review
    )
    project.write({"probes/p1.md": text, "probes/p1/s.patch": new_file_patch("a.txt", "a")})
    assert_found(check_documents(project.campaign, ["PROBE-p1"]), *([] if review else ["Add `review: true`"]))


async def test_an_oracle_script_without_fixtures_gets_a_note_and_its_library_none(project):
    report = await checked(only(project.write({"oracles/own.py": "import shared", "oracles/shared.py": ""})))
    assert [note.subject for note in report.notes if note.check == "fixtures"] == ["oracles/own.py"]


async def test_a_flaky_oracle_is_named_and_a_lucky_check_does_not_clear_it(project, monkeypatch):
    grade, gradings = LocalExecutor.grade, itertools.count()

    async def flaky(self, rubric, submission):
        result = await grade(self, rubric, submission)
        return result.replace(reason="wrong") if result.reason is None and next(gradings) == 1 else result

    monkeypatch.setattr(LocalExecutor, "grade", flaky)
    for _ in range(2):
        (failure,) = (await Project.open(project.root).check("PROBE-p1")).failures
        assert "`reference` passed 2 of 3 gradings, so its oracle is flaky" in failure.cause

"""Rehearsals through the command line."""

import pytest

from tests.support.project import probe_text, small_project

pytestmark = pytest.mark.slow
RUN = ("run", "--scenario", "2")


def ids(result, arm):
    return {session["id"] for session in result["sessions"] if session["arm"] == arm}


def test_a_planted_gain_is_recovered_and_the_plan_prices_what_runs(tmp_path):
    project = small_project(tmp_path, probes=5)
    size = ("--repetitions", "2")
    result = project.json(*RUN, *size, "--plant", "2=+0.5", "--plant", "1=-0.4")
    (comparison,) = result["comparisons"]
    assert (result["mode"], result["complete"], result["spent_usd"]) == ("rehearsal", True, 0)
    assert (comparison["verdict"], comparison["treated"]["passes"], comparison["base"]["n"]) == (
        "gain",
        10,
        10,
    )
    assert project.json("plan", "--scenario", "2", *size)["sessions"] == len(result["sessions"]) == 20
    shown = project.run("report").stdout
    assert "REHEARSAL" in shown and "gain" in shown.lower()


def test_only_what_could_change_a_session_buys_it_again(tmp_path):
    project = small_project(tmp_path)
    first = project.json(*RUN)
    assert first["comparisons"][0]["verdict"] is None
    project.configure(tiers={"small": {"budget_usd": 7}})
    assert project.json(*RUN, "--parallel", "1") == first

    project.write({"layers/skill/SKILL.md": "---\ndescription: Another text.\n---\nBe neat.\n"})
    edited = project.json(*RUN)
    assert ids(edited, "1") == ids(first, "1") and ids(edited, "2") != ids(first, "2")
    assert edited["earlier_looks"] == 1

    more = project.json(*RUN, "--repetitions", "2")
    assert ids(more, "2") > ids(edited, "2")
    assert not ids(project.json(*RUN, "--seed", "1"), "1") & ids(more, "1")
    with project.store() as store:
        assert {record.attempts for run in store.runs() for record in store.records(run)} == {1}


def test_a_fixed_oracle_grades_again_and_keeps_the_raw_grade(tmp_path):
    project = small_project(tmp_path)
    good = (tmp_path / "oracles/holds_done.sh").read_text()
    run = (*RUN, "--plant", "2=+1", "--plant", "1=+1")

    def outcomes(result):
        return {(session["raw_outcome"], session["outcome"]) for session in result["sessions"]}

    project.write({"oracles/holds_done.sh": "echo never; exit 1"})
    first = project.json(*run)
    project.write({"oracles/holds_done.sh": good})
    assert outcomes(project.json("report")) == {("fail", "fail")}
    assert outcomes(project.json("regrade")) == outcomes(project.json("report")) == {("fail", "pass")}
    project.write({"oracles/holds_done.sh": "echo usage; exit 2"})
    broken = project.json(*run)
    assert (broken["run"], outcomes(broken)) == (first["run"], {("fail", "error")})
    assert {session["reason"] for session in broken["sessions"]} == {"broken-oracle"}


@pytest.mark.parametrize("plant", ["+1", "-1"])
def test_every_expectation_can_be_rehearsed_to_a_pass_and_to_a_fail(tmp_path, plant):
    project = small_project(tmp_path, probes=5)
    key = "```yaml\nanswers: [DR-1, DR-2]\nexpected: [DR-1]\n```"
    for number, expectation in enumerate(("answered", "cited", "opened", "not_opened"), 1):
        text = probe_text(f"PROBE-p{number}", "Which?", expectation=expectation, key=key, target="README.md")
        project.write({f"probes/p{number}.md": text})
        for patch in (tmp_path / f"probes/p{number}").iterdir():
            patch.unlink()
    for patch in (tmp_path / "probes/p5").iterdir():
        patch.write_bytes(b"\xef\xbb\xbf" + patch.read_bytes().replace(b"\n", b"\r\n"))
    sessions = project.json("run", "--scenario", "0", "--plant", f"0={plant}")["sessions"]
    assert [session["reason"] for session in sessions] == [None if plant == "+1" else "wrong"] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give one of --layer NAME"),
        (("--scenario", "9"), "no scenario `9`"),
        (("--layer", "skil"), "Did you mean `skill`"),
        (("--scenario", "2", "--plant", "7=+0.1"), "names the arm `7`"),
        (("--scenario", "2", "--plant", "2=lots"), "--plant takes"),
        (("--scenario", "2", "--detect", "15"), "such as 0.15"),
        (("--scenario", "2", "--repetitions", "99999999"), "the limit for one run"),
        (("--scenario", "2", "--live"), "--live needs --ceiling-usd"),
        (("--scenario", "2", "--live", "--ceiling-usd", "nan"), "an amount of dollars"),
        (("--scenario", "2", "--live", "--ceiling-usd", "50"), "needs a key"),
        (("--scenario", "2", "--ceiling-usd", "50", "--live", "--plant", "2=1"), "cannot go with --live"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(tmp_path, arguments, message):
    assert message in small_project(tmp_path).run("run", *arguments, code=2).stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"instrument": ["docs"]}, "are the same for PROBE-p1 once sealed"),
        (
            {"sandbox": {"requires": ["git", "no-such-compiler"]}},
            "names no-such-compiler, which the sandbox lacks",
        ),
        (
            {"layers": {"docs": {"files": {".claude/settings.json": "layers/hook/settings.json"}}}},
            "hint.sh, which is missing",
        ),
        (
            {"oracles": {"out-1": {"holds": ["oracles/gone.py"]}}},
            "the held file `oracles/gone.py` is missing",
        ),
    ],
)
def test_a_run_that_could_show_nothing_is_refused(tmp_path, changes, message):
    assert (
        message in small_project(tmp_path).configure(**changes).run("run", "--scenario", "1", code=2).stderr
    )


def test_compare_gives_the_verdict_and_the_keep_rule_on_bare_counts(tmp_path):
    project = small_project(tmp_path)
    (tmp_path / ".headwater/probe.yml").unlink()
    result = project.json("compare", "32/48", "21/48")
    assert [round(result[key], 3) for key in ("difference", "low", "high")] == [0.229, 0.030, 0.404]
    assert (result["verdict"], result["keep"]) == ("gain", True)
    assert project.json("compare", "9/9", "0/9")["verdict"] is None
    assert "not a count" in project.run("compare", "5/4", "1/2", code=2).stderr

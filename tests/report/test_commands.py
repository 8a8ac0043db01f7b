import csv
import io
import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from harness.common.errors import Refused, Stopped
from harness.report.blocks import Bullet, Bullets, Heading, Paragraph, Table, Verbatim, markdown
from tests.support.hostile import HOSTILE, hostile_run
from tests.support.made_up_runs import (
    ended,
    log_of,
    made_up_final,
    made_up_records,
    made_up_run,
    pending,
    save,
)
from tests.support.project import small_project

OUTPUTS = [
    ("report",),
    ("report", "--markdown"),
    ("report", "--json"),
    *(("export", "--format", form) for form in ("csv", "jsonl", "atif")),
]
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def finished(store, rates=None, **shape):
    run = made_up_run(**shape)
    return save(store, run, made_up_records(run, rates))


def every_output(probe, run):
    shows = [("show", run.sessions[0], *more) for more in ((), ("--full",), ("--json",))]
    return {words: probe(*words).stdout for words in (*OUTPUTS, *shows)}


def test_a_real_session_is_shown_with_its_task_hook_diff_and_pair(tmp_path):
    project = small_project(tmp_path)
    sessions = project.json("run", "--scenario", "3")["sessions"]
    treated, base = sorted(sessions, key=lambda session: session["arm"], reverse=True)
    text = project.run("show", treated["id"][:8]).stdout
    own, pair = text.split(f"Its pair, {base['id']} without hook")
    for expected in ("Write done in out/1.txt.", "Look in the docs first.", "Bash", treated["evidence"]):
        assert expected in own
    assert ("+++ b/out/1.txt\n@@ -0,0 +1 @@\n+done" in own) == (treated["outcome"] == "pass")
    assert "Look in the docs first." not in pair


def test_every_output_of_a_rehearsal_says_so_and_none_of_a_live_run_does(store, probe):
    for mode in ("rehearsal", "live"):
        for words, text in every_output(probe, finished(store, mode=mode)).items():
            assert ("rehearsal" in text.lower()) == (mode == "rehearsal"), words


def test_held_out_text_is_in_no_output_until_final_is_complete(store, probe):
    def secrets_shown(run, records):
        records = [ended(r, r.grade.reason, "secret evidence") if r.grade else r for r in records]
        save(store, run, records, log=log_of([("Read", {}, "secret")], hook="secret", message="secret"))
        outputs = every_output(probe, run).items()
        return {words[0] for words, text in outputs if re.search("secret|the task of|The new line", text)}

    unfinished, other, final, later = (
        made_up_final(study=study, opens_held_out=study == "final", seed=seed)
        for seed, study in enumerate(("final", "scenario", "final", "final"))
    )
    assert secrets_shown(unfinished, made_up_records(unfinished)[:-1]) == set()
    assert secrets_shown(other, made_up_records(other)) == set()
    assert secrets_shown(final, made_up_records(final)) == {"report", "export", "show"}
    assert secrets_shown(later, made_up_records(later)[:-1]) == set()


@pytest.mark.parametrize(("rates", "code"), [({"1": 0, "0": 1}, 1), ({"1": 1, "0": 0}, 0), ({}, 0)])
def test_fail_on_loss_exits_1_only_for_a_loss_and_still_reports(store, probe, tmp_path, rates, code):
    finished(store, rates)
    done = probe("report", "--markdown", "--html", "page.html", "--fail-on", "loss")
    assert done.exit_code == code
    assert "Verdict" in done.stdout
    assert (tmp_path / "page.html").stat().st_size
    assert probe("report").exit_code == 0


@pytest.mark.parametrize("form", [(), ("--json",), ("--markdown",)])
@pytest.mark.parametrize(("rates", "code"), [({"1": 0, "0": 1}, 1), ({"1": 1, "0": 0}, 0)])
def test_a_reader_that_leaves_early_changes_neither_the_page_nor_the_gate(tmp_path, form, rates, code):
    project = small_project(tmp_path)
    with project.store() as store:
        finished(store, rates)
    with project.start("report", *form, "--html", "page.html", "--fail-on", "loss") as process:
        process.stdout.close()
        assert "Wrote page.html" in process.stderr.read()
    assert process.returncode == code
    assert (project.root / "page.html").read_text().rstrip().endswith("</html>")


def test_an_export_to_a_reader_that_has_left_ends_quietly(tmp_path):
    project = small_project(tmp_path)
    with project.store() as store:
        finished(store, {})
    with project.start("export") as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0


def test_an_unfinished_run_does_not_pass_the_gate(store, probe):
    run = made_up_run()
    save(store, run, list(map(pending, made_up_records(run))))
    with pytest.raises(Stopped, match="not finished"):
        probe("report", "--html", "page.html", "--fail-on", "loss")
    assert "It has not run yet" in probe("show", run.sessions[0]).stdout
    assert {row["outcome"] for row in csv.DictReader(io.StringIO(probe("export").stdout))} == {""}


def test_a_verdict_that_errors_withhold_does_not_pass_the_gate(store, probe):
    run = made_up_run()
    save(store, run, [ended(r, "not-delivered") if r.session.arm == "1" else r for r in made_up_records(run)])
    with pytest.raises(Stopped, match="Errors withhold"):
        probe("report", "--fail-on", "loss")
    assert "12 of 24 sessions ended in errors (not-delivered)" in probe("report", "--json").stdout


def test_bad_usage_is_refused_with_its_cause(store, probe):
    with pytest.raises(Refused, match="no run yet"):
        probe("export")
    initials = [id[0] for id in finished(store).sessions]
    for words, cause in (
        (("show", "zz"), "no session `zz`"),
        (("show", ""), "no session ``"),
        (("show", max(initials, key=initials.count)), "Give more of it"),
        (("report", "--html", "nowhere/page.html"), "no folder nowhere"),
        (("report", "--json", "--markdown"), "not both"),
    ):
        with pytest.raises(Refused, match=cause):
            probe(*words)


def test_show_cuts_long_output_and_says_so_unless_asked_for_all(store, probe):
    run, long = made_up_run(), "".join(f"line {n}\n" for n in range(2000))
    save(store, run, made_up_records(run), log=log_of([("Bash", {}, long)], hook="", message="Done."))
    short = probe("show", run.sessions[0]).stdout
    assert ("characters cut" in short, "line 1999" in short, "line 1000" in short) == (True, True, False)
    assert "line 1000" in probe("show", run.sessions[0], "--full").stdout


def test_a_lost_log_costs_only_its_transcript(store, probe):
    run = finished(store)
    shutil.rmtree(store.folder / "logs")
    text = probe("show", run.sessions[0]).stdout
    assert "log is missing" in text
    assert "+The new line." in text


def test_hostile_text_reaches_no_terminal_as_control_or_markup(store, probe):
    outputs = every_output(probe, run := hostile_run(store))
    for words, text in outputs.items():
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", text), words
    assert outputs["show", run.sessions[0]].count("[bold red]loud[/]") >= 8


def test_no_cell_of_the_csv_is_a_formula(store, probe, tmp_path):
    hostile_run(store)
    probe("export", "--output", "sessions.csv")
    header, *rows = csv.reader(io.StringIO((tmp_path / "sessions.csv").read_text()))
    assert len(rows) == 20
    assert not [cell for row in (header, *rows) for cell in row if cell.startswith(("=", "+", "-", "@"))]
    assert rows[0][header.index("evidence")].startswith("'=1+1")


@pytest.mark.parametrize(
    "text",
    [HOSTILE, "# a\n\n> b", "- a", "1. a", "---", "a\n===", "_a_ ~~b~~ __c__", "```\n<b>", "a\\|b\\", "&lt;"],
)
def test_markdown_keeps_any_text_as_text(text):
    def tags(own):
        table = Table([own, "b"], [[own.replace("\n", " "), "c"]], (1,))
        blocks = [Heading(own), Paragraph(own), Paragraph(own, "bad"), Bullets([Bullet(own)]), Verbatim(own)]
        return re.findall(r"<(?!br)[^>]*>", GITHUB.render(markdown([*blocks, table])))

    assert tags(text) == tags("plain")


def test_markdown_mentions_and_links_no_one():
    text = markdown([Paragraph("@team #12 GH-3 https://example.invalid www.example.invalid :smile:")])
    assert not re.search(r"@team|#12|GH-3|://|www\.|:smile:", text)
    assert "@team" in text.replace("\u2060", "")


def test_markdown_fits_a_comment_and_says_when_it_was_cut():
    text = markdown([Table(["a"], [["x" * 100]] * 1000)])
    assert len(text) < 65_536
    assert "was cut" in text


def test_jsonl_holds_each_session_whole(store, probe):
    run = finished(store)
    rows = list(map(json.loads, probe("export", "--format", "jsonl").stdout.splitlines()))
    assert tuple(row["id"] for row in rows) == run.sessions
    assert rows[0]["task"] == "Do the task of PROBE-p00."
    assert [step["type"] for step in rows[0]["steps"]] == ["hook", *["tool_call"] * 3, "said"]
    assert "-The old line.\n+The new line.\n" in rows[0]["diff"]


def test_atif_numbers_its_steps_and_ties_each_result_to_its_call(store, probe, tmp_path):
    run = finished(store)
    probe("export", "--format", "atif", "--output", "out")
    assert {path.stem for path in (tmp_path / "out").iterdir()} == set(run.sessions)
    trajectory = json.loads((tmp_path / "out" / f"{run.sessions[0]}.json").read_text())
    steps, tokens = trajectory["steps"], store.records(run)[0].attempt.tokens
    assert [(s["step_id"], s["source"]) for s in steps] == list(
        enumerate(["user", "system", *["agent"] * 4], 1)
    )
    assert (
        steps[2]["observation"]["results"][0]["source_call_id"] == steps[2]["tool_calls"][0]["tool_call_id"]
    )
    assert trajectory["final_metrics"]["total_prompt_tokens"] == tokens.input + tokens.cache_read

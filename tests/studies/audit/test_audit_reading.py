"""Audits whose sessions are made up and stored, so that later plans and reports can be tried quickly."""

import pytest

from harness import Audit, Project
from harness.campaign.records import Attempt, Record, Use, graded
from harness.launch import _setting
from harness.results.result import read_result
from harness.runner.identity import draft_run
from harness.runner.options import Options
from tests.support.audits import with_rules
from tests.support.made_up_runs import save

LIVE = {"live": True, "ceiling_usd": 3}


def audited(project, play=lambda on: (True, 0.05), **arguments):
    """Stores a finished live audit. `play` gives a session's outcome and cost, from its layers."""
    study, opened = Audit(**arguments), Project.open(project.root)
    with opened._context(Options(**LIVE), writes=True) as today, _setting(today, study) as context:
        run = draft_run(context, study.plan(context)).replace(arguments=tuple(study.arguments()))
        records = []
        for id, session in zip(run.sessions, run.plan.sessions, strict=True):
            on = run.plan.arm(session.arm).layers
            passes, usd = play(on)
            attempt = Attempt(run=run.id, cost_usd=usd, delivered=True, use=Use(layers=dict.fromkeys(on, 1)))
            grade = graded(None if passes else "wrong", "")
            records.append(Record(id, session, attempt, grade, grade, 1))
        save(context.store, run, records, log=b"")
        context.store.save_run(run, LIVE["ceiling_usd"])
        study.conclude(context, read_result(run, records))
    return opened.report()


def planned(project, ceiling_usd=3, **options):
    return Project.open(project.root).estimate(Audit(), live=True, ceiling_usd=ceiling_usd, **options)


def test_a_new_probe_grants_no_new_ceiling(tmp_path):
    project = with_rules(tmp_path, ["one"], probes=3).configure(sets={"tuning": ["PROBE-p1", "PROBE-p2"]})
    sessions = len(audited(project).records)
    project.configure(sets={"tuning": ["PROBE-p1", "PROBE-p2", "PROBE-p3"]})
    assert (planned(project).sessions, planned(project).to_buy) == (sessions, 0)
    assert (
        planned(project, 4).to_buy == 20 and planned(project, 4).plan.sessions[sessions].probe == "PROBE-p3"
    )


def test_after_a_commit_a_top_up_is_refused_and_a_new_audit_has_every_probe(tmp_path):
    project = with_rules(tmp_path, ["one"], probes=6).configure(sets={"tuning": ["PROBE-p1"]}).commit()
    run = audited(project).run
    project.write({"README.md": "New.\n"}).configure(
        sets={"tuning": [f"PROBE-p{n}" for n in range(1, 7)]}
    ).commit()
    assert len(planned(project).plan.probes) == 6
    assert any(f"--resume {run.id}" in refusal for refusal in planned(project, 5).refusals)
    assert not any("--resume" in refusal for refusal in planned(project, 5, afresh=True).refusals)
    resumed = planned(project, 5, resume=run.id)
    assert resumed.sessions - resumed.to_buy == len(run.sessions)


@pytest.mark.parametrize(
    ("play", "expected"),
    [
        (lambda on: ("top" in on, 0.02 if "base" in on else 0.005), ("keep", "keep")),
        (lambda on: ("base" not in on, 0.002 if "top" in on else 0.02), ("drop", "drop")),
    ],
)
def test_advice_respects_needs(tmp_path, play, expected):
    project = with_rules(tmp_path, ["base", "top"], top={"needs": ["base"]})
    base, top = audited(project, play, sessions=120).findings.layers
    assert (base.advice, top.advice) == expected


def test_too_few_sessions_still_say_what_a_verdict_would_cost(tmp_path):
    report = audited(with_rules(tmp_path, ["one"]), sessions=8)
    assert "A verdict would take about 12 more sessions, or $1" in report.markdown().replace("\\", "")
    assert "audit --sessions 20 --live" in report.markdown()

import pytest

from harness.campaign.conditions import Scope
from harness.campaign.records import graded
from harness.results.result import load_result, read_result
from harness.runner.context import RunContext
from harness.runner.options import Options
from harness.studies.registry import load_report
from harness.studies.status import load_status
from harness.studies.study import Size
from harness.studies.tune import to_confirm
from harness.studies.tune.decision_log import (
    Close,
    current_tuning_state,
    decide,
    enter,
    entries,
    record_decision,
    tuning_state,
    winner,
)
from harness.studies.tune.plans import confirm_plan, screen_plan
from harness.studies.tune.sources import Sources
from harness.studies.tune.variant import BaseState
from tests.support.made_up_runs import ended, made_up_records, pending
from tests.support.tuning import builder_of, confirmed, recorded, run_of, variant

SCOPE = Scope("rehearsal")


def confirmation(campaign, sessions, design=None):
    return run_of(
        campaign,
        confirm_plan(campaign, variant("a"), [], Size(sessions=sessions, design=design), BaseState()),
    )


def regrade_to_failures(store, run_result):
    for record in run_result.records:
        if record.session.arm != "best":
            store.add_grade(record.id, 1, "grader", graded("wrong", "a stricter oracle"))
    return load_result(store, run_result.run)


@pytest.mark.parametrize(
    ("sessions", "own", "best", "kept", "clause"),
    [
        (145, 95, 72, True, "the 95% interval clears"),
        (145, 85, 72, False, "the 95% interval does not"),
        (145, 134, 126, True, "the 80% interval clears"),
        (145, 128, 126, False, "the 80% interval does not"),
        (9, 9, 0, False, "it takes 10"),
    ],
)
def test_the_keep_rule_decides_by_either_clause(tuned, sessions, own, best, kept, clause):
    run = confirmation(tuned.campaign, sessions)
    decision = decide(read_result(run, made_up_records(run, {"a": own / sessions, "best": best / sessions})))
    assert decision.kept == kept and clause in decision.clause


def test_errors_or_an_unfinished_run_never_make_a_keep(tuned):
    run = confirmation(tuned.campaign, 40)
    records = made_up_records(run, {"a": 0.55, "best": 0.5})
    hidden = [ended(r, "api-outage") if r.session.arm == "a" and r.outcome == "fail" else r for r in records]
    assert "sessions with errors" in decide(read_result(run, hidden)).clause
    *done, last = made_up_records(run, {"a": 1, "best": 0})
    assert (
        decide(read_result(run, [*done, last])).kept
        and not decide(read_result(run, [*done, pending(last)])).kept
    )


def test_a_sequential_confirmation_keeps_on_its_own_interval(tuned):
    run = confirmation(tuned.campaign, 70, "sequential")
    run_result = read_result(run, made_up_records(run, {"a": 1, "best": 0}))
    assert decide(run_result).kept and len(run_result.records) < 70


def test_the_screen_is_won_by_most_passes_once_it_is_finished(tuned):
    run = run_of(tuned.campaign, screen_plan(tuned.campaign, [*map(variant, "abc")], [], Size(sessions=10)))
    *done, last = made_up_records(run, {"a": 0.5, "b": 0.7, "c": 0.6})
    assert winner(read_result(run, [*done, last])).name == "b"
    assert winner(read_result(run, [*done, pending(last)])) is None


def test_a_keep_is_entered_once_by_digest_and_clause_in_its_own_mode(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("a"), 1)
    record_decision(empty_store, run_result, None)
    ((_, entry),) = entries(empty_store, SCOPE)
    assert (entry.digest, entry.clause) == (variant("a").digest, "the 95% interval clears zero")
    found = tuning_state(empty_store, SCOPE)
    assert (found.state("hook"), found.state("skill"), found.kept) == ("kept", "open", [variant("a")])
    assert found.kept_before([variant("a")]) == [] and found.kept_before([variant("b")]) == found.kept
    assert tuning_state(empty_store, Scope("live")).kept == []


def test_an_override_is_kept_shown_as_one_and_outlasts_a_plain_repeat(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("a"), 0.3)
    assert tuning_state(empty_store, SCOPE).state("hook") == "open"
    for override in ("It reads better", "It reads better", None):
        record_decision(empty_store, run_result, override)
    assert [entry.kept for _, entry in entries(empty_store, SCOPE)] == [False, True]
    assert tuning_state(empty_store, SCOPE).kept == [variant("a")]
    assert "OVERRIDE: kept against the rule, because: It reads better" in str(
        load_report(empty_store, run_result.run).section.blocks
    )
    assert load_report(empty_store, run_result.run).section.json["keep"]["by_rule"] is False


def test_a_regrade_that_undoes_a_keep_shows_and_reopens_even_a_closed_layer(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("a"), 1)
    enter(empty_store, SCOPE, Close(layer="hook", reason="", kept=(variant("a").digest,)))
    assert tuning_state(empty_store, SCOPE).state("hook") == "closed"
    run_result = regrade_to_failures(empty_store, run_result)
    found = tuning_state(empty_store, SCOPE)
    assert (found.kept, found.state("hook")) == ([], "open")
    assert "A regrade undid this keep" in str(load_report(empty_store, run_result.run).section.blocks)
    assert load_report(empty_store, run_result.run).section.json["ledger"][0]["undone"]
    assert "has lapsed" in load_status(RunContext(tuned.campaign, empty_store, Options())).progress.next.why
    enter(empty_store, SCOPE, Close(layer="hook", reason="", kept=()))
    assert tuning_state(empty_store, SCOPE).state("hook") == "closed"


def test_a_second_confirmation_that_fails_withdraws_the_keep_unless_it_is_too_small(tuned, empty_store):
    first = confirmed(tuned.campaign, empty_store, variant("a"), 1)
    confirmed(tuned.campaign, empty_store, variant("a"), 0, seed=1, sessions=2)
    assert tuning_state(empty_store, SCOPE).kept == [variant("a")]
    confirmed(tuned.campaign, empty_store, variant("a"), 0.3, seed=2)
    record_decision(empty_store, first, None)
    assert tuning_state(empty_store, SCOPE).kept == []
    assert "A later confirmation withdrew this keep" in str(
        load_report(empty_store, first.run).section.blocks
    )


def test_a_keep_outlasts_its_adoption_and_never_hides_a_later_edit(tuned, empty_store):
    good = Sources(builder_of(tuned), "hook").read("good")
    confirmed(tuned.campaign, empty_store, good, 1)
    for text, kept in ((good.edits[0].data, [good]), ("echo Later.\n", [])):
        tuned.write({"layers/hook/hooks/hint.sh": text})
        assert current_tuning_state(builder_of(tuned), empty_store, SCOPE).kept == kept


@pytest.mark.parametrize(("full", "small"), [(1, 0.3), (0.3, 1)])
def test_a_smaller_confirmation_never_overturns_a_larger_one(tuned, empty_store, full, small):
    first = confirmed(tuned.campaign, empty_store, variant("a"), full, sessions=40)
    second = confirmed(tuned.campaign, empty_store, variant("a"), small, seed=1, sessions=22)
    assert decide(first).kept != decide(second).kept
    assert bool(tuning_state(empty_store, SCOPE).kept) == decide(first).kept
    assert f"run {first.run.id} has more sessions" in str(load_report(empty_store, second.run).section.blocks)
    assert load_report(empty_store, second.run).section.json["keep"]["kept"] == decide(first).kept
    confirmed(tuned.campaign, empty_store, variant("a"), small, seed=2, sessions=22, kept=[variant("b", "b")])
    assert bool(tuning_state(empty_store, SCOPE).kept) == decide(second).kept, (
        "another base is another question"
    )


def test_two_keeps_of_one_file_outlast_the_copying_in_of_either(tuned, empty_store):
    both = [Sources(builder_of(tuned), "hook").read(name) for name in ("good", "null")]
    for at, own in enumerate(both):
        confirmed(tuned.campaign, empty_store, own, 1, kept=both[:at], seed=at)
    for text, kept in (*((own.edits[0].data, both) for own in both), ("echo Later.\n", [])):
        tuned.write({"layers/hook/hooks/hint.sh": text})
        assert current_tuning_state(builder_of(tuned), empty_store, SCOPE).kept == kept


def test_touching_an_old_screen_does_not_make_it_the_last(tuned, empty_store):
    builder = builder_of(tuned)
    old, new = (
        run_of(tuned.campaign, screen_plan(tuned.campaign, [Sources(builder, "hook").read(name)], [], Size()))
        for name in ("null", "good")
    )
    for run in (old, new, old):
        recorded(empty_store, run)
    context = RunContext(tuned.campaign, empty_store, Options())
    assert to_confirm(context, "hook", None, whole=False).name == "good"


@pytest.mark.parametrize("kept", [True, False])
def test_futility_does_not_stop_a_confirmation_that_the_second_clause_would_keep(tuned, kept):
    run = confirmation(tuned.campaign, 140, "sequential")
    run = run.replace(plan=run.plan.replace(decides_keep=kept))

    def fails(session):
        failures = (1, 2, 3) if session.arm == "best" and session.repetition > 30 else (1,)
        return session.probe == "PROBE-p1" and session.repetition % 10 in failures

    records = [ended(r, "wrong" if fails(r.session) else None) for r in made_up_records(run)]
    assert decide(read_result(run, records)).kept == kept

import pytest

from harness.campaign.records import graded
from harness.report.campaign_blocks import blocks, extra_json
from harness.studies.progress import progress
from harness.studies.reading import load_result, read_result
from harness.studies.status import run_states
from harness.studies.tune.decisions import decide, winner
from harness.studies.tune.history import current_tuning_state, to_confirm
from harness.studies.tune.ledger import Close, enter, entries, record_decision, tuning_state
from harness.studies.tune.plans import BaseState, Counts, confirm_plan, screen_plan
from harness.studies.tune.sources import Sources
from tests.support.made_up_runs import ended, made_up_records, pending
from tests.support.tuning import builder_of, confirmed, recorded, run_of, variant

MODE = "rehearsal"


def confirmation(campaign, sessions, design=None):
    return run_of(
        campaign, confirm_plan(campaign, variant("a"), [], Counts(sessions=sessions), design, BaseState())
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
    run = run_of(tuned.campaign, screen_plan(tuned.campaign, [*map(variant, "abc")], [], Counts(sessions=10)))
    *done, last = made_up_records(run, {"a": 0.5, "b": 0.7, "c": 0.6})
    assert winner(read_result(run, [*done, last])).name == "b"
    assert winner(read_result(run, [*done, pending(last)])) is None


def test_a_keep_is_entered_once_by_digest_and_clause_in_its_own_mode(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("a"), 1)
    record_decision(empty_store, run_result, None)
    ((_, entry),) = entries(empty_store, MODE)
    assert (entry.digest, entry.clause) == (variant("a").digest, "the 95% interval clears zero")
    found = tuning_state(empty_store, MODE)
    assert (found.state("hook"), found.state("skill"), found.kept) == ("kept", "open", [variant("a")])
    assert found.kept_before([variant("a")]) == [] and found.kept_before([variant("b")]) == found.kept
    assert tuning_state(empty_store, "live").kept == []


def test_an_override_is_kept_shown_as_one_and_outlasts_a_plain_repeat(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("a"), 0.3)
    assert tuning_state(empty_store, MODE).state("hook") == "open"
    for override in ("It reads better", "It reads better", None):
        record_decision(empty_store, run_result, override)
    assert [entry.kept for _, entry in entries(empty_store, MODE)] == [False, True]
    assert tuning_state(empty_store, MODE).kept == [variant("a")]
    assert "OVERRIDE: kept against the rule, because: It reads better" in str(blocks(empty_store, run_result))
    assert extra_json(empty_store, run_result)["keep"]["by_rule"] is False


def test_a_regrade_that_undoes_a_keep_shows_and_reopens_even_a_closed_layer(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("a"), 1)
    enter(empty_store, MODE, Close(layer="hook", reason="", kept=(variant("a").digest,)))
    assert tuning_state(empty_store, MODE).state("hook") == "closed"
    run_result = regrade_to_failures(empty_store, run_result)
    found = tuning_state(empty_store, MODE)
    assert (found.kept, found.state("hook")) == ([], "open")
    assert "A regrade undid this keep" in str(blocks(empty_store, run_result))
    assert extra_json(empty_store, run_result)["ledger"][0]["undone"]
    assert "has lapsed" in progress(tuned.campaign, empty_store, MODE, run_states(empty_store)).next.why
    enter(empty_store, MODE, Close(layer="hook", reason="", kept=()))
    assert tuning_state(empty_store, MODE).state("hook") == "closed"


def test_a_second_confirmation_that_fails_withdraws_the_keep_unless_it_is_too_small(tuned, empty_store):
    first = confirmed(tuned.campaign, empty_store, variant("a"), 1)
    confirmed(tuned.campaign, empty_store, variant("a"), 0, seed=1, sessions=2)
    assert tuning_state(empty_store, MODE).kept == [variant("a")]
    confirmed(tuned.campaign, empty_store, variant("a"), 0.3, seed=2)
    record_decision(empty_store, first, None)
    assert tuning_state(empty_store, MODE).kept == []
    assert "A later confirmation withdrew this keep" in str(blocks(empty_store, first))


def test_a_keep_outlasts_its_adoption_and_never_hides_a_later_edit(tuned, empty_store):
    good = Sources(builder_of(tuned), "hook").read("good")
    confirmed(tuned.campaign, empty_store, good, 1)
    for text, kept in ((good.edits[0].data, [good]), ("echo Later.\n", [])):
        tuned.write({"layers/hook/hooks/hint.sh": text})
        assert current_tuning_state(builder_of(tuned), empty_store, MODE).kept == kept


@pytest.mark.parametrize(("full", "small"), [(1, 0.3), (0.3, 1)])
def test_a_smaller_confirmation_never_overturns_a_larger_one(tuned, empty_store, full, small):
    first = confirmed(tuned.campaign, empty_store, variant("a"), full, sessions=40)
    second = confirmed(tuned.campaign, empty_store, variant("a"), small, seed=1, sessions=22)
    assert decide(first).kept != decide(second).kept
    assert bool(tuning_state(empty_store, MODE).kept) == decide(first).kept
    assert f"run {first.run.id} has more sessions" in str(blocks(empty_store, second))
    assert extra_json(empty_store, second)["keep"]["kept"] == decide(first).kept
    confirmed(tuned.campaign, empty_store, variant("a"), small, seed=2, sessions=22, kept=[variant("b", "b")])
    assert bool(tuning_state(empty_store, MODE).kept) == decide(second).kept, (
        "another base is another question"
    )


def test_two_keeps_of_one_file_outlast_the_copying_in_of_either(tuned, empty_store):
    both = [Sources(builder_of(tuned), "hook").read(name) for name in ("good", "null")]
    for at, own in enumerate(both):
        confirmed(tuned.campaign, empty_store, own, 1, kept=both[:at], seed=at)
    for text, kept in (*((own.edits[0].data, both) for own in both), ("echo Later.\n", [])):
        tuned.write({"layers/hook/hooks/hint.sh": text})
        assert current_tuning_state(builder_of(tuned), empty_store, MODE).kept == kept


def test_touching_an_old_screen_does_not_make_it_the_last(tuned, empty_store):
    builder = builder_of(tuned)
    old, new = (
        run_of(
            tuned.campaign, screen_plan(tuned.campaign, [Sources(builder, "hook").read(name)], [], Counts())
        )
        for name in ("null", "good")
    )
    for run in (old, new, old):
        recorded(empty_store, run)
    assert to_confirm(builder, empty_store, MODE, "hook", None, whole=False).name == "good"


@pytest.mark.parametrize(("study", "kept"), [("confirm", True), ("scenario", False)])
def test_futility_does_not_stop_a_confirmation_that_the_second_clause_would_keep(tuned, study, kept):
    run = confirmation(tuned.campaign, 140, "sequential")
    run = run.replace(plan=run.plan.replace(study=study))

    def fails(session):
        failures = (1, 2, 3) if session.arm == "best" and session.repetition > 30 else (1,)
        return session.probe == "PROBE-p1" and session.repetition % 10 in failures

    records = [ended(r, "wrong" if fails(r.session) else None) for r in made_up_records(run)]
    assert decide(read_result(run, records)).kept == kept

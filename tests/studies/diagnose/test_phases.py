"""Diagnoses of the two phases' own plans, with made-up results."""

import shlex

from harness.studies.diagnose.diagnosis import diagnose
from harness.studies.final import FinalCounts, final_plan
from harness.studies.tune.plans import Counts, measure_plan
from tests.support.tuning import confirmed, recorded, run_of, variant


def planned(project, step):
    return project.json(*shlex.split(step.command)[2:], "--dry-run")


def test_a_confirmation_that_was_too_small_is_topped_up_by_a_command_that_works(tuned, empty_store):
    reading = confirmed(tuned.campaign, empty_store, variant("good"), 0.4)
    (found,) = diagnose(empty_store, reading, tuned.campaign)
    assert found.step.command.startswith("headwater probe tune confirm hook good")
    assert planned(tuned, found.step)["sessions"] == found.step.sessions + 40


def test_each_row_of_final_is_held_against_the_tuned_gain_and_followed_up_off_the_held_out_set(
    example, empty_store
):
    measure = measure_plan(example, ["hooks"], [], Counts(sessions=44))
    recorded(empty_store, run_of(example, measure), {"4": 0.9, "2": 0.3})
    final = run_of(example, final_plan(example, [], FinalCounts(sessions=12, anchor_sessions=0, stop_at=10)))
    found = diagnose(empty_store, recorded(empty_store, final, {"6": 1, "1": 0.9}), example)
    assert [each.graph.root.id for each in found] == ["not-held"] * len(example.actions)
    assert {each.case.tuned.run.plan.study for each in found} == {measure.study}
    assert not any("final" in each.step.command for each in found)

"""Diagnoses of the two phases' own plans, with made-up results."""

import shlex

import pytest

from harness.studies.diagnose.diagnosis import diagnose
from harness.studies.final import final_plan
from harness.studies.study import Size
from harness.studies.tune.plans import measure_plan, row_plan
from tests.support.made_up_runs import conditions
from tests.support.tuning import confirmed, recorded, run_of, variant


def planned(project, step):
    return project.json(*shlex.split(step.command)[2:], "--dry-run")


def test_a_confirmation_that_was_too_small_is_topped_up_by_a_command_that_works(tuned, empty_store):
    run_result = confirmed(tuned.campaign, empty_store, variant("good"), 0.4)
    (found,) = diagnose(empty_store, run_result, tuned.campaign)
    assert found.step.command.startswith("headwater probe tune confirm hook good")
    assert planned(tuned, found.step)["sessions"] == found.step.sessions + 40


def test_each_row_of_final_is_held_against_the_tuned_gain_and_followed_up_off_the_held_out_set(
    example, empty_store
):
    measure = measure_plan(example, ["hooks"], [], Size(sessions=44))
    recorded(empty_store, run_of(example, measure), {"4": 0.9, "2": 0.3})
    final = run_of(example, final_plan(example, [], Size(sessions=12, anchor_sessions=0, stop_at=10)))
    found = diagnose(empty_store, recorded(empty_store, final, {"6": 1, "1": 0.9}), example)
    *rows, control = found
    assert {(each.graph.root.id, each.case.tuned.run.plan.study) for each in rows} == {
        ("not-held", "measure")
    }
    assert control.case.tuned is None, "nothing was tuned to gain in a row that is measured for harm"
    assert not any("final" in each.step.command for each in found)


@pytest.mark.parametrize(
    "elsewhere", [{"pin": "another"}, {"conditions": conditions("rehearsal").replace(model="another")}]
)
def test_only_the_table_s_own_gain_or_a_kept_variant_s_is_the_tuned_one(tuned, empty_store, elsewhere):
    campaign, good = tuned.campaign, variant("good")

    def tuned_gain():
        gain = diagnose(empty_store, final, campaign)[0].case.tuned
        return gain and gain.run

    final = recorded(empty_store, run_of(campaign, final_plan(campaign, [good], Size())))
    measure = measure_plan(campaign, ["hook"], [good], Size())
    recorded(empty_store, run_of(campaign, measure, **elsewhere), {"3": 1, "1": 0})
    confirmed(campaign, empty_store, variant("dropped"), 1)
    assert tuned_gain() is None
    assert confirmed(campaign, empty_store, good, 1, seed=1).run == tuned_gain()


@pytest.mark.parametrize("order", [("hooks", "mcp"), ("mcp", "hooks")])
@pytest.mark.parametrize(("held_out", "missed"), [(0.5, "4"), (0, "4"), (1, None)])
def test_the_tuned_gain_is_the_one_that_was_not_repeated_whichever_came_last(
    example, empty_store, order, held_out, missed
):
    for layer in order:
        measure = measure_plan(example, [layer], [], Size(sessions=44))
        recorded(empty_store, run_of(example, measure), {"4": 1, "5": 0.25, "2": 0})
    final = run_of(example, final_plan(example, [], Size(sessions=12, anchor_sessions=0)))
    tuned = diagnose(empty_store, recorded(empty_store, final, {"6": held_out, "1": 0}), example)[
        0
    ].case.tuned
    assert (tuned and tuned.result.treated.arm) == missed


def test_a_row_of_final_is_followed_up_by_its_own_comparison_on_the_kept_pin(tuned, empty_store):
    campaign, kept = tuned.campaign, [variant("good")]
    final = recorded(empty_store, run_of(campaign, final_plan(campaign, kept, Size())))
    (found,) = diagnose(empty_store, final, campaign)
    action = final.comparisons[0].comparison.label
    assert found.step.command.startswith(f"headwater probe tune measure --row {action} ")
    assert planned(tuned, found.step)["sessions"] == found.step.sessions
    plan = row_plan(campaign, action, kept, Size())
    assert plan.arms == final.run.plan.arms[:2] and {campaign.set_of(id) for id in plan.probes} == {"tuning"}

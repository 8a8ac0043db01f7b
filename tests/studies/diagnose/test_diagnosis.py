from dataclasses import replace

import pytest

from harness.campaign.plan import Arm, Comparison, Plan, Session
from harness.campaign.records import Offer, Record, Use
from harness.common.errors import Refused
from harness.results.result import read_result
from harness.studies.diagnose.diagnosis import diagnose, diagnosis_of
from harness.studies.diagnose.evidence import case_of
from harness.studies.diagnose.show import conclusion, diagnosis_json, one_diagnosis_blocks
from harness.studies.diagnose.steps import Terms
from harness.studies.final.table import TableLayout
from tests.support.why import record, run_of

REASONS = {"p": None, "f": "wrong", "o": "broken-oracle", "c": "turn-cap", "n": "no-answer"}
REASONS |= {"x": "api-outage", "d": "not-delivered"}
EVEN = "ppppffff"


def run_result(treated, base, size=40, *, uses=1, draw="a", layers=("mcp",), tree="", **run):
    """Each arm repeats its letters, over four probes. `?` has not run."""
    arms = (Arm(name="5", scenario="5", layers=layers), Arm(name="2", scenario="2", layers=()))
    records = []
    for n in range(size):
        for arm, letters in zip(arms, (treated, base), strict=True):
            probe = f"PROBE-{run.get('set', 'tuning')}-{n % 4}"
            session = Session(arm=arm.name, probe=probe, phrasing=1, repetition=n // 4 + 1)
            letter, id = letters[n % len(letters)], f"{draw}{arm.name}-{n}"
            use = Use(layers=dict.fromkeys(arm.layers, uses))
            made = record(session, REASONS.get(letter), id=id, use=use, workspace=arm.name + tree)
            records.append(Record(id, session) if letter == "?" else made)
    layout = TableLayout(anchor=None, layers={"mcp": arms}, from_tuning=(), harm_only=(), kept=())
    plan = Plan(
        study="final" if "set" in run else "scenario",
        registered="set" not in run,
        title="",
        tier="small",
        seed=0,
        arms=arms,
        sessions=[each.session for each in records],
        comparisons=[Comparison(treated="5", base="2", label="ask" if "set" in run else "")],
        detail=layout.model_dump(mode="json") if "set" in run else {},
    )
    return read_result(run_of(plan, [each.id for each in records], id=f"{draw}{size}", **run), records)


def diagnosed(own, *others):
    return diagnosis_of(case_of(own, own.comparisons[0], others), Terms(0.5, 4, {"write": 4}, 7))


def told(own, *others):
    diagnosis = diagnosed(own, *others)
    assert one_diagnosis_blocks(diagnosis)[1].text == conclusion(diagnosis)
    return diagnosis_json(diagnosis)


@pytest.mark.parametrize(
    ("own", "cause", "command"),
    [
        (run_result(EVEN, EVEN, uses=0), "unused", "run --scenario 5"),
        (run_result("p", "p"), "saturated", "run --scenario 5"),
        (run_result(EVEN, EVEN), "too-few-sessions", "run --scenario 5"),
        (run_result("pffffppf", "ppffppfp", 24), "too-few-sessions", "run --scenario 5"),
        (run_result("p", "p", 6, uses=0), "too-few-sessions", "run --scenario 5"),
        (run_result("o", "o"), "broken-oracle", "regrade a40"),
        (run_result("pfod", "pfpf"), "broken-oracle", "regrade a40"),
        (run_result("d", EVEN), "not-delivered", "check"),
        (run_result("pxf", EVEN), "outages", "--retry-errors"),
        (run_result("pf?", "pf?"), "unfinished", "--repetitions 10"),
        (run_result("pc", "pc"), "capped", "run --scenario 5"),
        (run_result("pn", "pn"), "no-answer", "regrade a40"),
        (run_result("f", "f"), "unpassable", "check"),
        (run_result(EVEN, EVEN, 200), None, "--seed 7"),
    ],
)
def test_no_effect_is_traced_to_the_cause_to_fix_first(own, cause, command):
    found = told(own)
    assert (found["tree"]["id"], found["cause"]) == ("no-effect", cause)
    assert command in found["next"]["command"]
    assert found["diagnostics"]["rejectedChildren"] == []


def test_the_next_run_is_priced_for_its_new_sessions_alone():
    step = diagnosed(run_result(EVEN, EVEN)).step
    repetitions = int(step.command.split("--repetitions ")[1].split()[0])
    assert step.sessions == 2 * 4 * repetitions - 80
    assert step.usd == step.sessions * 0.5
    assert int(step.command.split("--live --ceiling-usd ")[1]) >= step.usd + 4
    assert diagnosed(run_result(EVEN, EVEN, uses=0)).step.sessions == 40
    assert "--live" not in diagnosed(run_result(EVEN, EVEN, mode="rehearsal")).step.command


def test_hooks_that_fire_in_silence_leave_their_use_open():
    found = told(run_result(EVEN, EVEN, 200, offers={"mcp": Offer(hooks=("Stop",))}))
    assert (found["tree"]["status"], found["next"]["command"]) == ("provisional", "headwater probe show a5-0")


def test_two_models_are_diagnosed_with_no_question_about_a_layer_s_use():
    own = run_result(EVEN, EVEN, layers=())
    arms = [arm.replace(model=arm.name) for arm in own.run.plan.arms]
    found = told(replace(own, run=own.run.replace(plan=own.run.plan.replace(study="models", arms=arms))))
    assert "used" not in [child["id"].rpartition("/")[2][:4] for child in found["tree"]["children"]]
    assert found["cause"] == "too-few-sessions" and "run --model 5 --model 2" in found["next"]["command"]


def test_a_run_on_chosen_probes_is_topped_up_on_those_probes():
    own = run_result(EVEN, EVEN)
    own = replace(own, run=own.run.replace(arguments=("run", "--scenario", "5", "--probe", "PROBE-tuning-0")))
    step = diagnosis_of(case_of(own, own.comparisons[0], ()), Terms(0.5, 4, {"write": 30}, 7)).step
    repetitions = int(step.command.split("--repetitions ")[1].split()[0])
    assert (step.command.count("--probe"), step.sessions) == (4, 2 * 4 * repetitions - 80)


def test_the_session_that_is_offered_for_reading_shows_the_fault():
    assert "show a5-1'" in str(one_diagnosis_blocks(diagnosed(run_result("pcc", "pf"))))


def test_many_layers_are_split_again_until_each_has_its_own_question():
    graph = diagnosed(run_result(EVEN, EVEN, layers=tuple("abcdefghijkl"))).graph
    assert sum(leaf.question.key.startswith("used:") for leaf in graph.leaves) == 12
    assert all(2 <= len(node.children) <= 5 for node in graph.root.walk() if node.children)


def test_a_top_up_corroborates_only_with_its_fresh_sessions_and_an_edited_layer_not_at_all():
    own = run_result(EVEN, EVEN, 12)

    def counts(*others):
        found = told(own, *others)["diagnostics"]
        keys = ("corroboratingBranchCount", "conflictingBranchCount", "duplicateEvidenceCount")
        return found["evidenceConfidence"], *(found[key] for key in keys)

    assert counts() == counts(run_result(EVEN, EVEN, draw="b", tree="edited")) == ("medium", 0, 0, 0)
    assert counts(run_result(EVEN, EVEN, 8)) == ("medium", 0, 0, 1)
    assert counts(run_result(EVEN, EVEN, 24))[1:] == (1, 0, 1)
    assert counts(run_result(EVEN, EVEN, draw="b", uses=0))[1:] == (0, 1, 0)


def test_a_loss_is_traced_to_caps_to_one_probe_or_to_chance():
    loss = run_result("f", "p")
    assert told(run_result("pccpp", "p"))["cause"] == "capped"
    assert told(run_result("fppp", "p"))["cause"] == "one-probe"
    assert (told(loss)["cause"], told(loss)["next"]["node"]) == (None, "loss/recurs")
    assert told(loss, run_result(EVEN, EVEN, draw="b"))["cause"] == "did-not-recur"
    assert told(loss, run_result("f", "p", draw="b"))["tree"]["status"] == "resolved"


def test_a_tuned_gain_that_did_not_hold_out_is_followed_up_on_the_tuning_set():
    tuned, final = run_result("p", "f", draw="t"), run_result("p", "p", set="held-out")
    found = told(final, tuned)
    assert (found["tree"]["id"], found["cause"]) == ("not-held", "saturated")
    assert found["next"]["command"].startswith("headwater probe tune measure --row ask")
    assert "made up" not in str(found), "an oracle's evidence could give a held-out probe away"
    assert told(final)["tree"]["id"] == "no-effect"


def test_an_unfinished_final_is_not_read():
    with pytest.raises(Refused, match="stays unread"):
        diagnose(None, run_result("p?", "p?", set="held-out"))


def test_a_run_with_errors_is_resumed_by_its_own_command_with_room_for_what_is_left():
    own = run_result("px", EVEN)
    own = replace(own, run=own.run.replace(arguments=("run", "--scenario", "5", "--detect", "0.2")))
    step = diagnosis_of(case_of(own, own.comparisons[0], ()), Terms(0.5, 4, {"write": 4}, 7)).step
    assert (
        step.command == "headwater probe run --scenario 5 --detect 0.2 --retry-errors --live --ceiling-usd 17"
    )

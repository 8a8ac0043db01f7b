import json
from collections import defaultdict

import pytest
from scipy import stats

from harness.campaign.records import Tokens
from harness.common.errors import Refused
from harness.results.estimate import paid_sessions
from harness.studies.ablate import Ablate, ablation_plan
from harness.studies.ablate.contrasts import ablation_json, read_ablation
from harness.studies.ablate.show import ablation_blocks
from tests.support.project import small_project
from tests.support.tuning import builder_of, run_of
from tests.support.why import record

AFTER_TOOLS = {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "true"}]}]}}


def targets_of(scenario, without=(), freeze=(), at_turn=None, **more):
    return Ablate(scenario=scenario, without=without, freeze=freeze, at_turn=at_turn, **more)


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("ablate"), probes=3, held_out=1)
    project.write({"layers/late/settings.json": json.dumps(AFTER_TOOLS)}).configure(
        layers={"late": {"files": {".claude": "layers/late"}}},
        scenarios={4: {"base": 1, "layers": ["docs", "late"]}},
    )
    return builder_of(project)


def test_every_target_runs_every_pairing_key_and_no_held_out_probe(builder):
    plan = ablation_plan(builder, targets_of("4", ["late"], ["hooks"], 2, null=True, repetitions=2))
    arms = defaultdict(set)
    for session in plan.sessions:
        arms[session.pair].add(session.arm)
    assert list(arms.values()) == [{"baseline", "without-late", "freeze-hooks-at-2", "null"}] * 6
    assert plan.probes == ["PROBE-p1", "PROBE-p2", "PROBE-p3"]
    assert paid_sessions(plan) == 18
    assert not plan.comparisons


def test_the_order_of_the_flags_does_not_change_the_plan(builder):
    first, second = (targets_of("4", order) for order in (["docs", "late"], ["late", "docs"]))
    assert ablation_plan(builder, first) == ablation_plan(builder, second)


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        (targets_of("4"), "Name a target"),
        (targets_of("1", ["skill"]), "scenario 1 has no such layer"),
        (targets_of("4", ["docs", "docs"]), "redundant"),
        (targets_of("4", freeze=["hooks", "hooks"], at_turn=2), "redundant"),
        (targets_of("4", freeze=["hooks", "all"], at_turn=2), "redundant"),
        (targets_of("4", freeze=["mcp"], at_turn=2), "inapplicable: scenario 4 has no MCP server"),
        (targets_of("1", freeze=["all"], at_turn=2), "inapplicable"),
        (targets_of("3", freeze=["hooks"], at_turn=2), "run only as a session opens"),
        (targets_of("4", freeze=["hooks"], at_turn=81), "cap is 80"),
        (targets_of("4", freeze=["hooks"], at_turn=0), "count from 1"),
        (targets_of("4", freeze=["hooks"]), "go together"),
        (targets_of("4", ["docs"], at_turn=2), "go together"),
        (targets_of("4", freeze=["skills"], at_turn=2), "hooks, mcp or all"),
        (targets_of("null", freeze=["hooks"], at_turn=2), "takes no intervention"),
        (targets_of("4", ["null"]), "takes no intervention"),
        (targets_of("4", null=True, probe=["PROBE-p4"]), "held out"),
    ],
)
def test_a_target_that_could_show_nothing_is_refused(builder, targets, cause):
    with pytest.raises(Refused, match=cause):
        ablation_plan(builder, targets)


def test_contrasts_average_within_a_probe_and_drop_a_pair_with_an_error(builder):
    plan = ablation_plan(builder, targets_of("4", ["docs", "late"], null=True, repetitions=2))

    def play(session):
        number = int(session.probe[-1])
        if session.arm == "null":
            return record(session, None if number == 3 else "wrong")
        if session.arm != "without-docs":
            return record(session, turns=2, cost_usd=1, tokens=Tokens(input=10))
        if (number, session.repetition) == (1, 2):
            return record(session, "api-outage", turns=99)
        turns = 2 + number * session.repetition
        return record(session, "wrong" if number < 3 else None, turns=turns, tokens=Tokens(output=4))

    run = run_of(builder.campaign, plan)
    run.probes[plan.probes[0]] = run.probes[plan.probes[0]].replace(impossible_in=("without-docs",))
    found = read_ablation(run, [play(session) for session in plan.sessions])
    assert [target["zero_by_construction"] for target in ablation_json(found)["targets"]] == [0, 1, 0, 0]
    assert "† Without docs, 1 probe cannot be passed at all" in str(ablation_blocks(found))
    assert [(c.target, c.against) for c in found.raw] == [
        ("without-docs", "baseline"),
        ("without-late", "baseline"),
    ]
    assert [c.target for c in found.null_adjusted] == ["baseline", "without-docs", "without-late"]
    raw, blocks = found.raw[0], [1, 3, 4.5]
    assert (raw.pairs, raw.blocks, list(raw.units["turns"].blocks.values())) == (5, 3, blocks)
    interval = raw.units["turns"].interval
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(blocks, 0).confidence_interval())
    assert [raw.units[unit].mean for unit in ("passes", "dollars", "tokens")] == pytest.approx(
        [-2 / 3, -1, -6]
    )
    assert found.null_adjusted[0].units["passes"].mean == pytest.approx(2 / 3)

"""Each part of the conditions tells sessions apart, and all readers agree on what it means."""

import pytest

from harness import Confirm, Final, Measure, Project, Refused
from harness.agents.registry import AGENTS
from harness.campaign.conditions import HOSTED, Caps, Conditions, origin
from harness.results.estimate import SessionCost
from harness.runner.context import builder_for
from tests.support.fake_api import FakeApi, say
from tests.support.tuning import note_project, solve_if_marked

pytestmark = pytest.mark.slow
LIVE = {"live": True, "ceiling_usd": 100}
CHANGES = {
    "agent": {"agent": {"name": "claude-code"}},
    "model": {"agent": {"model": "claude-opus-5"}},
    "tools": {"agent": {"tools": ["Bash"]}},
    "turn cap": {"tiers": {"small": {"max_turns": 9}}},
    "cost cap": {"tiers": {"small": {"session_cap_usd": 2}}},
    "time limit": {"tiers": {"small": {"timeout_s": 99}}},
    "memory": {"sandbox": {"memory_gb": 3}},
    "toolchain": {"sandbox": {"setup": "true"}},
    "agent version": None,
}


@pytest.fixture
def repository(tmp_path):
    return note_project(tmp_path)


@pytest.fixture
def project(repository):
    return Project.open(repository.root)


@pytest.fixture
def point_at(monkeypatch):
    def point(api):
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)

    return point


def ids(report):
    return {record.id for record in report.records}


@pytest.mark.parametrize("field", Conditions.model_fields)
def test_each_field_is_compared_and_an_unknown_one_differs_from_nothing(field):
    caps = Caps(max_turns=1, session_cap_usd=1, timeout_s=1, memory_gb=1)
    first = Conditions(
        agent="a", agent_version="1", model="m", tools=(), caps=caps, toolchain="t", upstream="u"
    )
    other = {"tools": ("Bash",), "caps": caps.replace(timeout_s=2)}.get(field, "another")
    assert first.differences(first.replace(**{field: other})) == [field]
    assert first.matches(first.replace(**{field: None}))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://API.anthropic.com:443/", HOSTED),
        ("http://127.0.0.1:8080/team/sk-secret?key=1", "http://127.0.0.1:8080"),
        ("https://me:password@proxy.example", "https://proxy.example"),
        ("http://[::1]:80", "http://[::1]"),
        ("proxy.example", None),
        ("http://host:port", None),
    ],
)
def test_an_origin_has_one_spelling_and_no_secret(url, expected):
    assert origin(url) == expected


@pytest.mark.parametrize("change", CHANGES)
async def test_a_change_buys_new_sessions_and_status_final_and_its_table_agree(
    repository, project, change, monkeypatch
):
    async def is_measured():
        said = []
        status = project.status().progress.layers[0].measured is not None
        final = await project.execute(Final(), progress=said.append)
        warned = any("No `tune measure` result" in getattr(event, "text", "") for event in said)
        assert status == (final.findings.layers["note"] is not None) == (not warned)
        return status

    project.close_layers("note")
    first = await project.execute(Measure())
    assert await is_measured()
    if CHANGES[change] is None:
        monkeypatch.setattr(AGENTS["api"], "version", "the next")
    else:
        repository.configure(**CHANGES[change])
    # The campaign file is part of this pin, so the old result is left on it to tell the two causes apart.
    with repository.store() as store:
        store.save_run(first.run.replace(pin=builder_for(project.campaign).pin.digest))
    assert not await is_measured()
    assert ids(await project.execute(Measure())).isdisjoint(ids(first))
    assert await is_measured()


async def test_a_trial_against_one_upstream_leaves_no_price_keep_or_close_for_another(project, point_at):
    with FakeApi(solve_if_marked) as trial, FakeApi(solve_if_marked) as other:
        point_at(trial)
        tried = await project.execute(Confirm(layer="note", variant="better"), **LIVE)
        assert tried.findings.kept and tried.run.conditions.upstream == trial.url
        assert project.status(live=True).progress.layers[0].state == "kept"
        assert project.plan().session_cost.recorded == 20
        project.close_layers("note", live=True)

        point_at(other)
        status = project.status(live=True)
        assert (status.progress.layers[0].state, status.progress.layers[0].keeps) == ("open", [])
        assert trial.url in str(status.blocks())
        assert project.plan().session_cost == SessionCost(0.05, "the tier's estimate")
        with pytest.raises(Refused, match="Still open: note"):
            await project.execute(Final(), **LIVE)
        again = await project.execute(Confirm(layer="note", variant="better", sessions=1), **LIVE)
    assert ids(again).isdisjoint(ids(tried)) and other.requests


async def test_a_final_against_one_upstream_opens_nothing_that_another_ran(repository, project, point_at):
    with FakeApi(say("A SECRET reply.")) as real, FakeApi(say("Done.")) as mock:
        repository.configure(sets={"tuning": ["PROBE-p2"], "held-out": None}, frozen=None).commit()
        point_at(real)
        session = (await project.run(scenario="0", **LIVE)).records[0].id
        repository.configure(sets={"tuning": ["PROBE-p1"], "held-out": ["PROBE-p2"]})
        project.freeze()
        repository.commit()
        for api, is_open in ((mock, False), (real, True)):
            point_at(api)
            project.close_layers("note", live=True)
            await project.execute(Final(), **LIVE)
            assert ("SECRET" in str(project.show(session).as_json())) == is_open


async def test_a_new_address_grants_no_fresh_budget_unless_the_old_one_is_declared_a_mock(
    repository, project, point_at
):
    repository.configure(tiers={"small": {"budget_usd": 0.77}}).aliased()
    with FakeApi(say("Done.").costing(0.15)) as first, FakeApi(say("Done.")) as second:
        point_at(first)
        await project.run(scenario="0", **LIVE)
        point_at(second)
        with pytest.raises(Refused, match=r"budget of tier small.*\$0.15 is spent"):
            await project.run(scenario="0", **LIVE)
        assert not second.requests

        repository.configure(mocks=[f"{first.url}/"]).commit()
        assert project.status().tiers[0].spent_usd == 0
        assert (await project.run(scenario="0", **LIVE)).complete
        point_at(first)
        more = await project.run(scenario="0", repetitions=9, **LIVE)
        assert more.spent_usd == pytest.approx(8 * 0.15)
        assert project.status().tiers[0].spent_usd == pytest.approx(second.bill_usd)


@pytest.mark.parametrize("address", ["https://api.anthropic.com/v1", "localhost:8080"])
def test_only_an_address_of_ones_own_can_be_a_mock(repository, address):
    with pytest.raises(Refused, match=r"probe.yml:\d+: .*your own mock server"):
        _ = repository.configure(mocks=[address]).campaign

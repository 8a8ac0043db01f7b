"""An alias that moves to a new snapshot: no pair is compared across the move, and little is bought again."""

import itertools
from dataclasses import replace

import pytest

from harness.results.result import read_result
from harness.runner.editions import Editions
from harness.store.store import open_store
from tests.support.audits import API, helped_by, with_rules
from tests.support.fake_api import FakeApi
from tests.support.made_up_runs import made_up_records, made_up_run, save
from tests.support.pairs import paired_project, playing
from tests.support.project import LIVE, small_project

MODEL = "claude-sonnet-5"
OLD, NEW = f"{MODEL}-20260101", f"{MODEL}-20260601"
RUN = ("run", "--scenario", 1, "--agent", "api", *LIVE)


def answered(run, **by_arm):
    """The treated arm ran later. An arm is named by a letter and its number."""

    def named(record):
        answers = tuple((MODEL, name) for name in by_arm[f"a{record.session.arm}"])
        attempt = record.attempt.replace(answered_by=answers, started=1000 * int(record.session.arm))
        return replace(record, attempt=attempt)

    return list(map(named, made_up_records(run, {"1": 1, "0": 0})))


@pytest.mark.parametrize(
    ("base", "treated", "again"),
    [
        ([OLD], [OLD], ""),
        ([], [NEW], ""),
        ([MODEL], [NEW], ""),
        ([OLD], [NEW], "0"),
        ([OLD], [OLD, NEW], "01"),
    ],
)
def test_only_sessions_of_another_snapshot_are_replaced_and_no_verdict_comes_before(
    tmp_path, base, treated, again
):
    run = made_up_run(12, 1, mode="live")
    records = answered(run, a0=base, a1=treated)
    assert read_result(run, records).comparisons[0].verdict == (None if again else "gain")
    with open_store(tmp_path) as store:
        matched = Editions(store, save(store, run, records, log=b"")).matched()
        to_run = [record.session.arm for record in store.records(matched) if not record.attempt]
        assert sorted(to_run) == sorted(again * 12)
        assert Editions(store, matched).matched() == matched and matched.first_editions == run.sessions


class Moving:
    """A model that looks at the document, so that a pair of the paired design parts at its second turn."""

    def __init__(self, name=OLD):
        self.name, self._play = name, playing("cat docs/guide.md")

    def __call__(self, request):
        return self._play(request).by(self.name)


def snapshots(project, result):
    with project.store() as store:
        records = store.records(store.run(result["run"]))
    return {name for record in records for _, name in record.attempt.answered_by}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "alias", "old", "new", "requests"),
    [
        ("fixed", False, OLD, NEW, 2 * 3 + 2 * 3),
        ("paired", False, OLD, NEW, 2 + 2 * 5),
        ("paired", True, MODEL, "claude-opus-5", 1 + 2 * 5),
    ],
)
def test_a_base_is_bought_again_once_after_a_move_and_the_earlier_run_keeps_its_own(
    tmp_path, design, alias, old, new, requests
):
    project, model = paired_project(tmp_path), Moving(old)
    command = (*RUN, "--design", design, "--parallel", 1)

    def after_edit(text):
        before = len(api.requests)
        result = project.write({"docs/guide.md": text}).commit().json(*command, env=api.env)
        assert result["complete"] and snapshots(project, result) == {model.name}
        return result, len(api.requests) - before

    with FakeApi(model) as api:
        if alias:
            project.aliased()
        first, _ = after_edit("One.\n")
        model.name = new
        assert after_edit("Two.\n")[1] == requests
        assert after_edit("Three.\n")[1] == 2 * (3 if design == "fixed" else 2)
        model.name = old
        again, bought = after_edit("One.\n")
    assert (again["run"], again["sessions"], bought) == (first["run"], first["sessions"], 0)


@pytest.mark.slow
def test_a_server_that_keeps_changing_snapshots_stops_the_run(tmp_path):
    names, play = itertools.cycle([OLD, NEW]), playing()
    with FakeApi(lambda request: play(request).by(next(names))) as api:
        said = (
            small_project(tmp_path)
            .run(*RUN, "--repetitions", 20, "--parallel", 1, code=3, env=api.env)
            .stderr
        )
    assert "Name one snapshot in `agent.model`" in said and len(api.requests) <= 12


@pytest.mark.slow
def test_an_audit_that_a_move_interrupts_buys_one_session_more_and_its_top_up_keeps_every_pair(tmp_path):
    project, model = with_rules(tmp_path, ["good"]), helped_by("good")

    def begun():
        return sum(request.turn == 1 for request in api.requests)

    with FakeApi(lambda request: model(request).by(OLD if begun() <= 5 else NEW)) as api:
        first = project.json("audit", *API, "--sessions", 12, "--parallel", 1, *LIVE, env=api.env)
        assert (first["complete"], begun()) == (True, 13)
        more = project.json("audit", *API, "--sessions", 20, *LIVE, env=api.env)
    assert (more["sessions"][:12], more["earlier_looks"], begun()) == (first["sessions"], 1, 21)

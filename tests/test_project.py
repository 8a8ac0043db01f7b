"""The Python API, as a program or a notebook uses it."""

import asyncio
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from harness import (
    Ablate,
    CompareScenario,
    Message,
    Progress,
    Project,
    Refused,
    RunStopped,
    StopSignal,
    Study,
)
from harness.campaign.plan import Arm, Plan, paired
from harness.report.blocks import Paragraph
from harness.report.run_report import StudySection
from harness.results.counts import count
from harness.stats.intervals import Count
from harness.studies.registry import STUDIES
from harness.studies.study import tuning_probes
from tests.support.fake_api import FakeApi
from tests.support.made_up_runs import ended, made_up_final, made_up_records, save
from tests.support.project import Repository, solve
from tests.support.tuning import note_project


@pytest.fixture
def repository(tmp_path):
    return note_project(tmp_path / "project")


@pytest.fixture
def project(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open("project/docs")


@pytest.fixture
def api(monkeypatch):
    with FakeApi(solve) as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake


async def test_a_run_in_a_running_loop_gives_typed_results_and_progress_and_prints_nothing(
    project, repository, capfd
):
    events = []
    result = await project.run(
        scenario=1, repetitions=10, plant={"1": 0.5, "0": -0.5}, progress=events.append
    )
    (comparison,) = result.comparisons
    assert (comparison.verdict, comparison.treated.count, comparison.base.count) == (
        "gain",
        Count(10, 10),
        Count(0, 10),
    )
    steps = [event for event in events if isinstance(event, Progress)]
    assert (steps[0].done, steps[-1]) == (0, Progress(result.run.id, 20, 20, 10, 0))
    assert [step.done for step in steps] == sorted(step.done for step in steps)
    assert any("20 sessions" in event.text for event in events if isinstance(event, Message))
    assert capfd.readouterr() == ("", "")
    assert project.report().as_json() == result.as_json() == repository.json("report")
    assert repr(result).endswith("gain>") and "gain" in result.markdown()


def test_one_project_runs_in_several_threads_at_once(project):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda seed: asyncio.run(project.run(scenario="1", seed=seed)), (1, 2)))
    assert [result.complete for result in results] == [True, True]
    logs = [
        (project.root / f".headwater/runs/run-logs/{result.run.id}.log").read_text() for result in results
    ]
    for own, other, log in zip(results, reversed(results), logs, strict=True):
        assert own.records[0].id in log and other.records[0].id not in log


async def test_a_live_run_with_no_ceiling_or_too_low_a_one_sends_nothing(project, api):
    with pytest.raises(Refused, match="live=True needs ceiling_usd"):
        await project.run(scenario="1", live=True)
    with pytest.raises(Refused, match="does not fit under its ceiling"):
        await project.run(scenario="1", live=True, ceiling_usd=0.01)
    assert (api.requests, project.status().runs) == ([], [])


async def test_a_live_run_makes_the_free_checks_first(project, repository, api):
    repository.write({"oracles/holds_done.sh": "echo always"})
    with pytest.raises(Refused, match="uncommitted"):
        await project.run(scenario="1", live=True, ceiling_usd=50)
    repository.commit()
    with pytest.raises(Refused, match="must fail, and passes"):
        await project.run(scenario="1", live=True, ceiling_usd=50)
    assert not api.requests


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"repetitions": 0}, "`repetitions` must be greater than or equal to 1"),
        ({"parallel": 0}, "`parallel` must be"),
        ({"design": "quick"}, "`design` must be 'fixed', 'sequential' or 'paired'"),
        ({"agent": "apii"}, "Did you mean `api`"),
        ({"ceiling": 5}, "Did you mean `ceiling_usd`"),
        ({"live": True, "ceiling_usd": float("inf")}, "an amount of dollars"),
        ({"plant": {"1": 3}}, "`plant.1` must be"),
        ({"layer": "docs"}, "one of --layer"),
    ],
)
async def test_a_bad_argument_is_refused_by_name(project, keywords, message):
    with pytest.raises(Refused, match=message):
        await project.run(scenario="1", **keywords)


async def test_a_stopped_run_raises_with_its_report_and_status_gives_the_command_that_finishes_it(
    project, repository
):
    stop = StopSignal()

    def after_the_first(event):
        if isinstance(event, Progress) and event.done:
            stop.set()

    with pytest.raises(RunStopped, match="asked to stop") as stopped:
        await project.run(
            scenario="1", repetitions=3, parallel=1, plant={"1": 0.2}, stop=stop, progress=after_the_first
        )
    report, command = stopped.value.report, project.status().progress.next.command
    assert (report.complete, sum(record.grade is not None for record in report.records)) == (False, 1)
    finished = repository.json(*command.split()[2:])
    assert (finished["run"], finished["complete"]) == (report.run.id, True)


async def test_a_callback_that_raises_loses_no_session_in_flight(project, api):
    def broken(event):
        if isinstance(event, Progress) and event.done:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await project.run(scenario="1", live=True, ceiling_usd=50, progress=broken)
    assert (await project.run(scenario="1", live=True, ceiling_usd=50)).complete
    assert sum(request.turn == 1 for request in api.requests) == 2


async def test_an_estimate_stores_nothing_and_prices_what_runs(project):
    study = Ablate(scenario="2", without="note", null=True)
    estimate = project.estimate(study)
    assert not (project.root / ".headwater/runs").exists()
    result = await project.execute(study)
    assert (estimate.sessions, estimate.estimated_usd) == (len(result.records), 2 * 0.05)
    assert [target.arm.name for target in result.findings.targets] == ["baseline", "without-note", "null"]


async def test_the_records_can_be_read_in_every_form(project, tmp_path):
    result = await project.run(scenario="1")
    pair = project.show(result.records[0].id[:8])
    assert [each.record.id for each in pair.sessions] == [record.id for record in result.records]
    stream = io.StringIO()
    project.export(stream)
    project.export(tmp_path / "sessions.csv", result.run.id)
    assert stream.getvalue() == (tmp_path / "sessions.csv").read_text() and stream.getvalue().count("\n") == 3
    assert result.run.id in project.page()
    assert project.diagnose().first.step.command.startswith("headwater probe run --scenario 1")
    assert (await project.regrade()).as_json() == result.as_json()
    assert project.calibrate(simulate=True).simulated[0].recorded == 0
    assert Project.compare("32/48", "21/48").verdict == "gain"


def test_no_result_holds_the_evidence_of_a_closed_probe(project, repository):
    run = made_up_final()
    with repository.store() as store:
        save(store, run, [ended(record, "wrong", "SECRET") for record in made_up_records(run)[:-1]])
    report, pair = project.report(), project.show(run.sessions[0])
    assert [record.outcome for record in report.records[:2]] == ["fail", "fail"]
    assert "SECRET" not in repr((report.records, report.findings, pair.sessions, pair.result.records))


async def test_a_campaign_can_be_started_and_extended_from_another_folder(tmp_path):
    Repository(tmp_path).write({"CLAUDE.md": "Be brief.\n"}).commit()
    started = Project.init(tmp_path)
    project = Project.open(started.root)
    added = await project.new("first", expectation="answered")
    assert ([layer.name for layer in started.layers], added.slot.id) == (["CLAUDE.md"], "PROBE-first")
    assert ["still a TODO" in failure.cause for failure in (await project.check()).failures] == [True]


async def test_a_new_study_needs_only_its_class_and_a_registry_line(project, monkeypatch):
    class CountPasses(Study[int]):
        name, command = "count-passes", ("count-passes",)

        def plan(self, context):
            probes = tuning_probes(context.campaign)
            return Plan(
                study=self.name,
                title="Passes with no layer",
                tier=context.campaign.tier(self.tier)[0],
                seed=0,
                arms=(Arm(name="bare", layers=()),),
                sessions=paired(["bare"], probes, 3, 0),
            )

        @classmethod
        def read(cls, store, result):
            passes = count(result.records).passes
            return StudySection(passes, [Paragraph(f"{passes} sessions passed.")], {"passes": passes})

    with pytest.raises(Refused, match="`count-passes` is not registered"):
        await project.execute(CountPasses())
    assert project.status().runs == []
    monkeypatch.setitem(STUDIES, CountPasses.name, CountPasses)
    assert (await project.execute(CountPasses(), plant={"bare": 1})).findings == 3
    assert project.report().as_json()["passes"] == 3 and "3 sessions passed." in project.page()


def test_importing_the_package_imports_nothing_else_and_each_public_name_resolves():
    script = (
        "import sys, harness; print([name for name in sys.modules if name.startswith(('harness.', 'pyd'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert [getattr(harness, name).__name__ for name in harness.__all__] == harness.__all__
    assert CompareScenario(scenario=4, seed=2).arguments() == ["run", "--scenario", "4", "--seed", "2"]

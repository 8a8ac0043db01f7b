import pytest

from harness.authoring.freeze import freeze
from harness.campaign.plan import Arm, Edit, Plan, paired
from harness.checks.suite import preflight
from harness.common.errors import Refused
from harness.runner.local import LocalExecutor
from tests.support.contexts import context_of
from tests.support.fake_api import FakeApi
from tests.support.project import LIVE, new_file_patch, small_project, solve

pytestmark = pytest.mark.slow
DOCS = Arm(name="docs", layers=("docs",))


async def cleared(project, probe, arm=DOCS):
    sessions = paired([arm.name], [project.campaign.probes[probe]], 2, 0)
    async with context_of(project) as context:
        await preflight(
            context, Plan(study="s", title="t", tier="small", seed=0, arms=(arm,), sessions=sessions)
        )


def test_a_live_run_with_a_broken_probe_is_refused_before_any_request(tmp_path):
    project = small_project(tmp_path).write({"probes/p1/wrong.patch": new_file_patch("out/1.txt", "done")})
    with FakeApi(solve) as api:
        done = project.commit().run("run", "--scenario", "1", *LIVE, env=api.env, code=2)
        assert "PROBE-p1: the case `wrong` must fail" in done.stderr
        assert not api.requests


async def test_only_what_the_plan_runs_is_checked_and_only_once(tmp_path, monkeypatch):
    project = small_project(tmp_path, probes=2)
    project.write({"probes/p2/reference.patch": "", "layers/hook/hooks/hint.sh": "exit 1\n"})
    await cleared(project, "PROBE-p1")
    with pytest.raises(Refused, match="PROBE-p2: the case `reference` must pass"):
        await cleared(project, "PROBE-p2")
    monkeypatch.delattr(LocalExecutor, "run_session")
    monkeypatch.delattr(LocalExecutor, "grade")
    await cleared(project, "PROBE-p1")


async def test_a_leak_in_a_variant_is_refused(tmp_path):
    project = small_project(tmp_path).configure(leaks={"PROBE-p1": ["DR-0012"]})
    edit = Edit(path=".claude/hooks/hint.sh", data=b"echo See DR-0012.\n", layer="hook")
    with pytest.raises(Refused, match=r"hook says `DR-0012` \(arm variant\)"):
        await cleared(project, "PROBE-p1", Arm(name="variant", layers=("hook",), edits=(edit,)))


async def test_an_edited_held_out_probe_stops_only_the_plans_that_use_the_set(tmp_path):
    project = small_project(tmp_path, held_out=1)
    freeze(project.campaign, None)
    project.configure(oracles={"out-2": {"timeout_s": 50}})
    await cleared(project, "PROBE-p1")
    with pytest.raises(Refused, match="PROBE-p2: the oracle out-2 changed"):
        await cleared(project, "PROBE-p2")

import time

from harness.project import Project
from harness.runner.context import RunContext, builder_for
from harness.runner.options import Options
from harness.studies.study import Size
from harness.studies.tune.plans import confirm_plan, measure_plan
from harness.studies.tune.stale import invalidators
from harness.studies.tune.variant import BaseState
from tests.support.made_up_runs import made_up_audit, made_up_records, save
from tests.support.project import Repository, small_project
from tests.support.tuning import recorded, run_of, tuned_project, variant


class Tuning:
    """Records made-up runs on the files and under the conditions of the moment."""

    def __init__(self, root, path):
        self.project, self.path = tuned_project(root, probes=1).configure(base_invalidators=[path]), path
        self.project.write({path: "Zero.\n"})

    def record(self, plan):
        campaign = self.project.campaign
        with self.project.store() as store:
            context = RunContext(campaign, store, Options())
            now = {"conditions": context.conditions(plan.tier), "pin": context.builder.pin.digest}
            recorded(store, run_of(campaign, plan, **now).replace(created=time.time()))

    def confirm(self, seed):
        with self.project.store() as store:
            state = store.content.put_tree(invalidators(builder_for(self.project.campaign)))
        self.record(
            confirm_plan(self.project.campaign, variant("good"), [], Size(seed=seed), BaseState(state, state))
        )

    def stale_after(self, text=None):
        if text:
            self.project.write({self.path: text})
        return Project.open(self.project.root).status().progress.layers[0].stale


def test_a_campaign_as_init_writes_it_is_led_from_mining_to_a_live_audit(tmp_path):
    def advised(root):
        return Project.open(root).status().progress.next.command

    Project.init(Repository(tmp_path / "new").write({"CLAUDE.md": "Be brief.\n"}).commit().root)
    assert advised(tmp_path / "new") == "headwater probe mine"
    project = small_project(tmp_path / "mined").configure(scenarios=None)
    assert advised(project.root) == "headwater probe audit"
    with project.store() as store:
        run = made_up_audit(["docs", "skill"], 10, 1)
        save(store, run, made_up_records(run))
    assert advised(project.root) == "headwater probe audit --live --ceiling-usd N"


def test_a_layer_is_stale_from_a_change_until_it_is_measured_again(tmp_path):
    tuning = Tuning(tmp_path, "docs/guide.md")
    tuning.confirm(0)
    assert tuning.stale_after("One.\n") == ["docs/guide.md changed"]
    tuning.record(measure_plan(tuning.project.campaign, ["hook"], [], Size()))
    assert tuning.stale_after() == []
    assert tuning.stale_after("Two.\n") == ["docs/guide.md changed"]
    tuning.confirm(1)
    assert tuning.stale_after() == tuning.stale_after("Zero.\n") == []


def test_a_measurement_covers_a_file_outside_the_pin_only_if_it_came_after_the_change(tmp_path):
    tuning = Tuning(tmp_path, "oracles/notes.txt")
    tuning.project.write({"app/docs/guide.md": "A guide.\n"}).configure(tree="app")
    tuning.confirm(0)
    assert tuning.stale_after("One.\n") == ["oracles/notes.txt changed"]
    tuning.record(measure_plan(tuning.project.campaign, ["hook"], [], Size()))
    assert tuning.stale_after() == []
    assert tuning.stale_after("Two.\n") == ["oracles/notes.txt changed"]

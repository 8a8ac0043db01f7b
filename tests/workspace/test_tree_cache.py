from harness.campaign.plan import Arm
from harness.runner.context import builder_for
from harness.workspace.tree_cache import TreeCache
from tests.support.project import small_project


async def test_only_a_repository_that_is_wanted_again_stays_and_only_while_there_is_room(tmp_path):
    campaign = small_project(tmp_path / "project").campaign
    builder, trees, spare = builder_for(campaign), TreeCache(tmp_path / "trees", room=10_000), []
    for layer in ("docs", "skill", "docs", "docs", "skill", "skill"):
        workspace = builder.workspace(Arm(name="arm", layers=(layer,)), campaign.probes["PROBE-p1"])
        async with trees.repository(workspace) as contents:
            assert (contents.workspace / "docs").exists() == (layer == "docs")
            spare.append(contents.is_spare)
    assert spare == [True, True, False, False, True, True]
    assert len(list((tmp_path / "trees").iterdir())) == 1

from contextlib import asynccontextmanager

from harness.campaign.tree import File
from harness.sandbox.protocol import Contents
from harness.workspace.tree_cache import TreeCache

TREE = {"folder/file": File(b"x" * 10_000)}


class Looking:
    """A back end whose sandbox is what it was given."""

    @asynccontextmanager
    async def open(self, contents):
        assert (contents.workspace / "folder/file").read_bytes() == TREE["folder/file"].data
        yield contents


async def test_only_a_tree_that_is_wanted_again_stays_on_disk_and_only_while_there_is_room(tmp_path):
    trees, spare = TreeCache(tmp_path, room=20_000), []
    for name in "abaabb":
        async with trees.open(Looking(), name, TREE, Contents()) as contents:
            spare.append(contents.is_spare)
    assert spare == [True, True, False, False, True, True]
    assert len(list(tmp_path.iterdir())) == 1

"""The guard that gives every paid result a commit."""

import os
from collections.abc import Callable
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.tree import is_under
from harness.common.errors import Refused
from harness.common.text import some
from harness.workspace.git import git, names
from harness.workspace.pin import head, inside, material, tree_folder


def require_committed(campaign: Campaign, named_probe: Callable[[bytes], str | None]) -> None:
    """Refuses uncommitted changes, so that a paid result has a commit. A new report or export may stay."""
    if head(campaign.root) is None:
        raise Refused(
            "A live run needs a commit to record. Put the campaign in a git repository and commit it."
        )
    paths = inside(campaign.root, [tree_folder(campaign), *material(campaign)])
    status = git(
        campaign.root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", *paths
    )
    top = Path(os.fsdecode(git(campaign.root, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    own = inside(top, material(campaign))

    def is_output(line: str) -> bool:
        path = top / line[3:]
        new = line.startswith("??") and path.is_file() and not is_under(line[3:], own)
        return new and bool(named_probe(path.read_bytes()))

    if changed := [line[3:] for line in names(status) if not is_output(line)]:
        raise Refused(f"A live run refuses uncommitted changes. Commit or remove: {some(changed)}.")

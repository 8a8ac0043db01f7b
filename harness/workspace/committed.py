"""The guard that gives every paid result a commit."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from harness.campaign.campaign import Campaign
from harness.campaign.tree import File, is_under
from harness.common.errors import Refused
from harness.common.text import some
from harness.workspace.disk import committed_twins, read_file
from harness.workspace.git import git, names
from harness.workspace.pin import head, inside, layer_sources, material, tree_folder

MustCommit = Literal["everything", "code", "nothing"]
"""What a live run needs committed. With `code`, the campaign's own files are stored with the run instead."""


def uncommitted(campaign: Campaign, is_sealed: Callable[[bytes], object]) -> list[str]:
    """Returns what differs from the commit, by path from the top of the repository.

    A new report or export does not count, since the seal keeps it from every session.
    """
    paths = inside(campaign.root, [tree_folder(campaign), *material(campaign)])
    status = git(
        campaign.root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", *paths
    )
    top = _top(campaign)
    own = inside(top, material(campaign))

    def is_output(line: str) -> bool:
        path = top / line[3:]
        new = line.startswith("??") and path.is_file() and not is_under(line[3:], own)
        return new and bool(is_sealed(path.read_bytes()))

    changed = [line[3:] for line in names(status) if not is_output(line)]
    # On a disk that folds case, git shows one of `README` and `readme` as changed for ever.
    twins = committed_twins(top, names(git(top, "ls-files", "-z"))) if changed else {}
    return [path for path in changed if path not in twins]


def own_files(campaign: Campaign, paths: Iterable[str]) -> dict[str, File | None]:
    """Returns those of these files that are the campaign's own, as `init` and `mine` write them."""
    top, sources = _top(campaign), set(layer_sources(campaign))
    own = inside(top, [campaign.root / ".headwater", *(p for p in material(campaign) if p not in sources)])
    return {
        path: read_file(top / path) if os.path.lexists(top / path) else None
        for path in paths
        if is_under(path, own) and not path.endswith("/")
    }


def require_committed(
    campaign: Campaign, is_sealed: Callable[[bytes], object], what: MustCommit = "everything"
) -> None:
    """Refuses uncommitted changes, so that a paid result has a commit."""
    if what == "nothing":
        return
    if head(campaign.root) is None:
        raise Refused(
            "A live run needs a commit to record. Put the campaign in a git repository and commit it."
        )
    changed = uncommitted(campaign, is_sealed)
    stored = own_files(campaign, changed) if what == "code" else {}
    if others := [path for path in changed if path not in stored]:
        raise Refused(f"A live run refuses uncommitted changes. Commit or remove: {some(others)}.")


def _top(campaign: Campaign) -> Path:
    return Path(os.fsdecode(git(campaign.root, "rev-parse", "--show-toplevel").rstrip(b"\n")))

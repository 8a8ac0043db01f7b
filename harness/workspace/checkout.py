"""A campaign as it stood at an earlier commit, in a temporary folder. The user's files are left alone."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from harness.campaign.campaign import Campaign, load_campaign
from harness.campaign.tree import Change
from harness.common.errors import Refused
from harness.sandbox.scratch import remove, scratch_folder
from harness.workspace.disk import create
from harness.workspace.git import GitFailed, git, names
from harness.workspace.layout import Layout
from harness.workspace.pin import material, source_path, tree_folder

_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


@contextmanager
def campaign_at(
    today: Campaign, layout: Layout, commit: str, uncommitted: Change = MappingProxyType({})
) -> Iterator[Campaign]:
    """Yields the campaign of that commit, with today's budgets and today's copy of what git does not hold.

    `uncommitted` is the change that then lay over the commit, by paths from the top of the repository.
    """
    top = Path(os.fsdecode(git(today.root, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    with scratch_folder() as scratch, ExitStack() as stack:

        def moved(path: Path) -> Path:
            # The whole path is kept, so that a source such as `../skills` has its place too.
            return scratch / os.path.normpath(path).lstrip("/")

        try:
            _check_out(stack, top, commit, moved(top))
        except GitFailed as error:
            raise Refused(f"The commit {commit[:10]} cannot be checked out: {error}") from None
        _lay_over(moved(top), uncommitted)
        then = load_campaign(moved(today.root))
        config = replace(then, root=today.root)
        for path in _sources(config, layout):
            if not path.is_relative_to(top):
                _link(path, moved(path))
            elif path.exists():
                for name in names(
                    git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", str(path))
                ):
                    _copy(top / name, moved(top / name))
        yield _with_todays_money(then, today)


def _check_out(stack: ExitStack, repository: Path, commit: str, folder: Path) -> None:
    git(repository, *_NO_HOOKS, "worktree", "add", "--quiet", "--detach", str(folder), commit)
    stack.callback(_remove, repository, folder)
    # Filters and line endings can make a fresh checkout differ from the user's own copy of the same file.
    changed = set(names(git(repository, "diff", "--name-only", "--no-renames", "-z", commit, "--")))
    for name in set(names(git(repository, "ls-files", "-z"))) - changed:
        if (repository / name).is_file() and not (repository / name).is_symlink():
            shutil.copyfile(repository / name, folder / name)
    git(folder, *_NO_HOOKS, "add", "--update")
    for entry in names(git(repository, "ls-tree", "-r", "-z", "--full-tree", commit)):
        facts, _, path = entry.partition("\t")
        if facts.split()[1] == "commit":
            _check_out(stack, repository / path, facts.split()[2], folder / path)


def _lay_over(folder: Path, change: Change) -> None:
    for path in change:
        remove(folder / path)
    for path, file in change.items():
        if file:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            create(str(folder / path), file)


def _remove(repository: Path, folder: Path) -> None:
    with suppress(GitFailed):
        git(repository, "worktree", "remove", "--force", str(folder))


def _sources(campaign: Campaign, layout: Layout) -> list[Path]:
    """Returns the paths that a pin may read although git ignores them, or they lie outside the repository."""
    config, layers = campaign.config, campaign.config.layers.values()
    in_tree = [*layout.ROOTS, *config.generated, *(path for layer in layers for path in layer.paths)]
    named = config.sandbox.mounts.values()
    paths = [
        *(tree_folder(campaign) / path for path in in_tree),
        *(source_path(campaign, s) for s in named),
        *material(campaign),
    ]
    return sorted(Path(os.path.normpath(path)) for path in paths)


def _link(source: Path, place: Path) -> None:
    if not place.exists() and source.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(source)


def _copy(source: Path, place: Path) -> None:
    # Git lists a folder only if it is a repository of its own.
    if not os.path.lexists(place) and (source.is_symlink() or not source.is_dir()):
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, place, follow_symlinks=False)


def _with_todays_money(then: Campaign, today: Campaign) -> Campaign:
    budgets = today.config.tiers
    tiers = {
        name: tier.replace(budget_usd=budgets.get(name, tier).budget_usd)
        for name, tier in then.config.tiers.items()
    }
    prices = then.config.prices | today.config.prices
    return replace(then, config=then.config.replace(tiers=tiers, prices=prices, mocks=today.config.mocks))

"""What a session left in git: its commits' messages, and work on another branch or in a worktree."""

from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox

_MOST_MESSAGE_BYTES = 64 << 10

# It prints `taken PLACE` for work that it brought in, and `left PLACE` for each place that it did not.
# Nested worktrees are removed, or they would be captured as a second copy of the project.
_SCRIPT = rf"""
cd {WORKSPACE} && start=$(git rev-list --max-parents=0 --all | tail -1) && [ "$start" ] || exit 0
notes=$(mktemp -d) && : > "$notes/places" && git rev-parse HEAD > "$notes/tips" || exit 0
tree_here() {{ git add -A && git write-tree; }}

git worktree list --porcelain | sed -n 's/^worktree //p' | grep -vx {WORKSPACE} |
while IFS= read -r folder; do
    (cd "$folder" && echo "$(tree_here) the worktree $folder" >> "$notes/places" &&
        git rev-parse HEAD >> "$notes/tips")
    case $folder in {WORKSPACE}/?*) rm -rf "$folder";; esac
done
{{
    git for-each-ref --format='%(objectname) the branch %(refname:short)' refs/heads
    git reflog | sed -n 's/.*checkout: moving from \([0-9a-f]\{{40\}}\) .*/\1 a detached commit/p'
}} > "$notes/commits"
git merge-base --independent $(cut -d' ' -f1 "$notes/commits" "$notes/tips") | grep -vFf "$notes/tips" |
    grep -Ff - "$notes/commits" | while read -r commit name; do
        echo "$(git rev-parse "$commit^{{tree}}") $name"
    done >> "$notes/places"

main=$(tree_here)
git rev-parse "$start^{{tree}}" 'HEAD^{{tree}}' "$main" > "$notes/known"
grep -vFf "$notes/known" "$notes/places" | sort -s -u -k1,1 > "$notes/others"
other=$(cut -d' ' -f1 "$notes/others") word=left
if [ "$1" ] && [ "$(wc -l < "$notes/others")" = 1 ] && git diff --quiet "$start" HEAD -- ':!.gitignore'; then
    # The main folder may have new files only if the other place has the same ones.
    git diff --name-only "$start" "$main" -- ':!.gitignore' > "$notes/own"
    git diff --quiet --diff-filter=MDT "$start" "$main" -- ':!.gitignore' &&
        ! git diff --name-only "$main" "$other" | grep -qxFf "$notes/own" &&
        git diff --binary "$main" "$other" | git apply --exclude=.gitignore && word=taken
fi
sed "s/^[^ ]*/$word/" "$notes/others"
! git rev-parse -q --verify refs/stash > /dev/null || echo "left the stash"
find /tmp "$HOME" -maxdepth 3 -type d -name .git | while IFS= read -r clone; do
    ! git --git-dir="$clone" cat-file -e "$start" || echo "left the clone $(dirname "$clone")"
done
"""


async def commit_messages(sandbox: Sandbox) -> tuple[str, ...]:
    """Returns the message of each commit that the session made, oldest first. A stash is no commit."""
    command = ["git", "log", "-z", "--reverse", "--min-parents=1", "--format=%B", "--branches", "HEAD", "--"]
    done = await run(sandbox, command, timeout=60, limit=_MOST_MESSAGE_BYTES)
    return tuple(filter(None, map(str.strip, done.stdout.decode(errors="replace").split("\0"))))


async def gather_work(sandbox: Sandbox, *, take: bool) -> str | None:
    """Returns a sentence on any work that is not in the main folder.

    With `take`, such work is brought in if it is in just one place and the main folder has none.
    """
    done = await run(sandbox, ["sh", "-c", _SCRIPT, "sh", "take" * take], timeout=120)
    lines = [line.partition(" ")[::2] for line in done.stdout.decode(errors="replace").splitlines()]
    taken, left = ([place for word, place in lines if word == wanted] for wanted in ("taken", "left"))
    notes = [f"graded the work in {place}" for place in taken]
    notes += [f"not graded: the work in {', '.join(left[:3])}"] if left else []
    return "; ".join(notes) or None

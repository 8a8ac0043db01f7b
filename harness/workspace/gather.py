"""Brings work that a session left on another branch or in a worktree into the folder that is graded."""

from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox

# It prints `taken PLACE` for work that it brought in, and `left PLACE` for each place that it did not.
# Nested worktrees are then removed, or they would be captured as a second copy of the project.
_SCRIPT = rf"""
cd {WORKSPACE} && start=$(git rev-list --max-parents=0 --all | tail -1) && [ "$start" ] || exit 0
notes=$(mktemp -d) && : > "$notes/places" && : > "$notes/busy" || exit 0
git worktree list --porcelain | sed -n 's/^worktree //p' | grep -vx {WORKSPACE} > "$notes/worktrees"
while IFS= read -r folder; do
    (cd "$folder" && git add -A && echo "$(git write-tree) the worktree $folder" >> "$notes/places" &&
        git symbolic-ref -q --short HEAD >> "$notes/busy")
    case $folder in {WORKSPACE}/?*) rm -rf "$folder";; esac
done < "$notes/worktrees"
git for-each-ref --format='%(refname:short)' --no-merged HEAD refs/heads | grep -vxFf "$notes/busy" |
    while read -r name; do echo "$(git rev-parse "$name^{{tree}}") the branch $name"; done >> "$notes/places"
git rev-parse "$start^{{tree}}" 'HEAD^{{tree}}' > "$notes/known"
grep -vFf "$notes/known" "$notes/places" | sort -u -k1,1 > "$notes/others"
word=left
if [ "$1" ] && [ "$(wc -l < "$notes/others")" = 1 ] &&
    git diff --quiet --diff-filter=MDT "$start" -- . ':(exclude).gitignore'; then
    git diff --binary "$start" "$(cut -d' ' -f1 "$notes/others")" |
        git apply --exclude=.gitignore && word=taken
fi
sed "s/^[^ ]*/$word/" "$notes/others"
! git rev-parse -q --verify refs/stash > /dev/null || echo "left the stash"
"""


async def gather_work(sandbox: Sandbox, *, take: bool) -> str | None:
    """Returns a sentence on any work that is not in the main folder.

    With `take`, such work is brought in if it is in just one place and no file of the main folder was edited.
    """
    done = await run(sandbox, ["sh", "-c", _SCRIPT, "sh", "take" * take], timeout=120)
    lines = [line.partition(" ")[::2] for line in done.stdout.decode(errors="replace").splitlines()]
    taken, left = ([place for word, place in lines if word == wanted] for wanted in ("taken", "left"))
    notes = [f"graded the work in {place}" for place in taken]
    notes += [f"not graded: the work in {', '.join(left[:3])}"] if left else []
    return "; ".join(notes) or None

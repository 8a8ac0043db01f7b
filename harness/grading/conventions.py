"""Runs a convention's command on a session's work. Its grade never changes the session's outcome."""

import os
import re
from collections.abc import Iterable

from harness.agents.transcript import shows_a_crash
from harness.campaign.records import Grade, graded
from harness.campaign.tree import overlay
from harness.common.tasks import in_thread
from harness.grading.grader import UNPACK, packed
from harness.grading.parsers import broken, lines_of
from harness.grading.rubric import ConventionRubric, Submission
from harness.grading.runners import execute
from harness.sandbox.command import Finished
from harness.sandbox.protocol import GIVEN, Backend, Contents, Limits, SandboxDied
from harness.workspace.desk import desk_environment
from harness.workspace.patches import make_patch
from harness.workspace.tree_cache import TreeCache

_FOUND_BY_XARGS = 123
# xargs exits 123 both when its program finds a fault and when it breaks. With this one, a break is 124.
_XARGS = rb"""#!/bin/sh
PATH=${PATH#*:} options= takes_value=
for word; do
    shift
    case $takes_value$options:$word in
        yes*) takes_value= ;;
        :--arg-file | :--delimiter | :--max-args | :--max-chars | :--max-procs) takes_value=yes ;;
        :-*) ! expr "x$word" : 'x-[0oprtx]*[adEILnPs]$' > /dev/null || takes_value=yes ;;
        :*) options=ended && set -- "$@" sh -c '"$@"; code=$?; [ $code -le 1 ] || code=255; exit $code' sh ;;
    esac
    set -- "$@" "$word"
done
exec xargs "$@"
"""


async def grade_convention(
    backend: Backend, trees: TreeCache, limits: Limits, rubric: ConventionRubric, submission: Submission
) -> Grade:
    base, rule, change = rubric.base, rubric.rule, submission.change
    texts = (rule.convention.command, *(file.text for file in rule.held.values()))
    if submission.commits is None and any("_COMMITS" in text or "_SUBJECTS" in text for text in texts):
        return graded("broken-oracle", "the version that ran this session did not record its commits")
    lists = {
        "CHANGED_FILES": _lines(sorted(change)),
        "WRITTEN_FILES": _lines(sorted(path for path, file in change.items() if file)),
        "DIFF": await in_thread(make_patch, base.tree, change) if change else b"",
        "COMMITS": _lines(submission.commits or ()),
        "SUBJECTS": _lines(message.partition("\n")[0] for message in submission.commits or ()),
    }
    tree = overlay(overlay(base.tree, change), rule.held)
    contents = Contents(
        given=lists | packed(base.tree, tree) | {"bin/xargs": _XARGS},
        path=[f"{GIVEN}/bin"],
        limits=limits,
    )
    env = desk_environment(tree) | {f"HEADWATER_{name}": f"{GIVEN}/{name}" for name in lists}
    try:
        async with trees.open(backend, base.tree, contents) as sandbox:
            ran = await execute(
                sandbox, None, rule.convention.command, env, rule.convention.timeout_s, UNPACK
            )
            exhausted = sandbox.exhausted
    except SandboxDied as error:
        return graded("sandbox-death", f"while grading: {error}")
    if ran.done.timed_out or exhausted:
        return graded("broken-oracle", f"the command ran out of {exhausted or 'time'}")
    if ran.done.stdout.strip() == ran.mark.encode():
        return broken("the change could not be laid out", ran.done)
    return _grade(ran.done)


def _grade(done: Finished) -> Grade:
    complaints = done.stderr.decode(errors="replace")
    if (
        shows_a_crash(complaints)
        or re.search(r"(?m)^xargs: (?!warning)", complaints)
        or done.code not in (0, 1, _FOUND_BY_XARGS)
    ):
        return broken(f"the command broke, with exit {done.code}", done)
    if not done.code:
        return graded(None, "followed")
    return graded("wrong", (lines_of(done.stdout) or lines_of(done.stderr) or ["not followed"])[0])


def _lines(texts: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{text}\n" for text in texts))

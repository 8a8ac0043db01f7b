"""A probe from a real fix: the parent is the start, the tests are held, the rest is the reference."""

import posixpath
import re
import shlex
import textwrap
from dataclasses import replace
from typing import Any

from harness.authoring.new.draft import Draft, ProbeSlot
from harness.authoring.new.fix import PYTHON_TEST, Fix
from harness.authoring.new.trial import PYTEST, selection, try_tests
from harness.campaign.errors import ProbeError, Refused
from harness.campaign.probe import parse_probe
from harness.campaign.tree import File, Tree, overlay
from harness.runner.lab import RunContext
from harness.workspace.patches import patch_change

_MOST_NAMED = 10


class Unfit(ProbeError):
    """The commit's tests cannot tell its fix from no fix."""

    exit_code = 1


def name_for(fix: Fix) -> str:
    words = re.findall(r"[a-z0-9]+", fix.message.partition("\n")[0].lower())
    return "-".join([*(word[:12] for word in words[:4]), fix.commit[:7]])


async def draft_from(context: RunContext, fix: Fix, slot: ProbeSlot, command: str | None) -> Draft:
    target = ", ".join(f"`{path}`" for path in fix.changed[:_MOST_NAMED])
    key = f"The tests of commit {fix.commit} pass."
    draft = _with_task(Draft(slot, "patched", (), target, key, fix.parent, {"command": "true"}), fix.message)
    if command is None and any(map(PYTHON_TEST.fullmatch, fix.tests)):
        oracle, held = await _with_pytest(context, fix, draft)
    else:
        oracle, held = _with_command(fix, command), fix.tests
    files = {slot.held(path): file for path, file in held.items()}
    return replace(
        draft,
        oracle=oracle | {"holds": {path: slot.held(path) for path in held}},
        files=files | {f"probes/{slot.name}/reference.patch": File(fix.patch)},
    )


def _with_task(draft: Draft, message: str) -> Draft:
    def worded(text: str) -> Draft:
        return replace(draft, phrasings=(text, f"Make the change that this note describes.\n\n{text}"))

    plain = worded(message or "TODO: the commit has no message. Write the task.")
    try:
        if parse_probe(plain.document, draft.slot.name).phrasings == plain.phrasings:
            return plain
    except Refused:
        pass
    # A heading or an open fence in the message would break the document.
    return worded(f"This is wanted:\n\n{textwrap.indent(message, '    ')}")


async def _with_pytest(context: RunContext, fix: Fix, draft: Draft) -> tuple[dict[str, Any], Tree]:
    start = overlay(context.builder.grading_base(parse_probe(draft.document, draft.slot.name)), fix.tests)
    files = [path for path in fix.tests if PYTHON_TEST.fullmatch(path)]
    context.say(f"Running the tests of {fix.commit[:12]} in the sandbox, with the fix and without it.")
    after, said = await try_tests(context, overlay(start, patch_change(start, fix.patch)), files)
    passed = [test for test in after if test.result == "passed"]
    if not passed:
        raise Unfit(
            f"No test of {fix.commit[:12]} passes in the sandbox, even with the fix, so nothing was written. "
            "Add a missing package to `sandbox.packages`, and a file that git ignores to `generated`. "
            f"pytest said:\n{said}"
        )
    useless = [file for file in files if all(test.file != file for test in passed)]
    left_out = [f"{file} (no test of it passes)" for file in useless]
    left_out += [f"{t.id} ({t.result})" for t in after if t.result != "passed" and t.file not in useless]
    if left_out:
        more = [f"and {len(left_out) - _MOST_NAMED} more"] if len(left_out) > _MOST_NAMED else []
        context.say(
            "\n  ".join(
                ["Left out, since they do not pass with the fix itself:", *left_out[:_MOST_NAMED], *more]
            )
        )
    if set(passed) <= set((await try_tests(context, start, files))[0]):
        raise Unfit(
            f"The tests of {fix.commit[:12]} pass without its fix, so they cannot grade a session, and "
            "nothing was written. Name a commit with a test that failed before it."
            + (f" The one that matters may be among those left out. pytest said:\n{said}" if left_out else "")
        )
    held = {path: file for path, file in fix.tests.items() if path not in useless}
    return {"command": shlex.join([*PYTEST, *selection(after)]), "parser": "pytest"}, held


def _with_command(fix: Fix, command: str | None) -> dict[str, Any]:
    if command is not None:
        verdict = "then echo the tests pass; else echo the tests fail; exit 1; fi"
        return {"command": f"if sh -c {shlex.quote(command)} >&2; {verdict}"}
    crates = [path for path in fix.tests if re.fullmatch(r"(.*/)?tests/[^/]+\.rs", path)]
    if not crates:
        raise Refused(
            f"The tests of {fix.commit[:12]} ({', '.join(list(fix.tests)[:3])}) are not for pytest or cargo. "
            "Say how to run them, as in --command 'node --test'."
        )
    names = [word for path in crates for word in ("--test", posixpath.basename(path).removesuffix(".rs"))]
    return {
        "command": shlex.join(["cargo", "test", "--offline", "--workspace", *names]),
        "parser": "cargo-test",
    }

"""Takes out of a commit's held tests those that need a private detail of its fix."""

import re
from dataclasses import replace

from harness.authoring.mine.fix import Fix, Unfit
from harness.campaign.tree import File
from harness.checks.needs import HeldPart, Need
from harness.common.text import once, some
from harness.grading.held_tests import INLINE


def private_needs(fix: Fix, part: HeldPart) -> list[Need]:
    return [need for need in fix.solution.needs(part) if need.kind == "private"]


def without_private_tests(fix: Fix) -> tuple[Fix, list[str]]:
    """Returns the fix without them, and a clause for each. Raises Unfit if no changed test is left."""
    causes = {part: needs for part in fix.parts if (needs := private_needs(fix, part))}
    if not causes:
        return fix, []
    details = some(once(str(need) for needs in causes.values() for need in needs), 3)
    # A test that uses an unfair helper is unfair too.
    while users := {
        part: needs
        for part in fix.parts
        for used, needs in causes.items()
        if part not in causes and _uses(part, used)
    }:
        causes |= users
    tests = [part for part in fix.parts if part.definition and part.definition.is_test]
    if set(tests) <= causes.keys():
        raise Unfit(f"its tests need {details}")
    held = dict(fix.held)
    for path in {part.path for part in causes}:
        own = {part: needs for part, needs in causes.items() if part.path == path}
        held[path if path in held else path + INLINE] = _without(own)
    pruned = replace(fix, held=held)
    if any(private_needs(pruned, part) for part in pruned.parts):
        raise Unfit(f"its tests need {details}")
    dropped = (part for part in tests if part in causes and part.definition)
    return pruned, [
        f"{part.definition.name} (it needs {causes[part][0]})" for part in dropped if part.definition
    ]


def _uses(part: HeldPart, helper: HeldPart) -> bool:
    return bool(part.definition and helper.definition and helper.definition.name in part.names)


def _without(causes: dict[HeldPart, list[Need]]) -> File:
    """Returns their file without these parts, and without the private names in its imports."""
    file = next(iter(causes)).file
    data = file.data
    for each in sorted((part.definition for part in causes if part.definition), key=lambda each: -each.start):
        data = data[: each.start].rstrip(b" \t") + data[each.end :].lstrip(b"\r\n")
    for need in (need for part, needs in causes.items() if not part.definition for need in needs):
        name = re.escape(need.key).encode()
        data = re.sub(rb"(?m)^from \S+ import %s *\r?\n" % name, b"", data)
        data = re.sub(
            rb"(?m)^(from \S+ import (?:\([^)]*?|[^\n(]*?))(?:\b%s,\s*|,\s*%s\b)" % (name, name), rb"\1", data
        )
    return File(data, file.kind)

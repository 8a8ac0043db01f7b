"""nothing_else_broken BASELINE: the finding is gone, none is new, and what had to stay has stayed."""

import lib

# isort: split
import difflib
import re
from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scope:
    path: str
    claims: list[tuple[str, str]] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    tolerated: list[str] = field(default_factory=list)


def is_misspelt(key: str) -> bool:
    """A misspelt claim must not pass for a comment."""
    return bool(difflib.get_close_matches(key, ["scope", *lib.CLAIMS], cutoff=0.8))


def baseline(path: str) -> list[Scope]:
    scopes: list[Scope] = []
    for number, line in enumerate(map(str.strip, lib.held(path).split("\n")), 1):
        entry = re.fullmatch(r"#\s*([A-Za-z_-]+)\s*:\s*(\S.*)", line) or re.fullmatch(r"([-=])\s+(\S+)", line)
        key, value = entry.groups() if entry else ("", "")
        if key == "scope":
            scopes.append(Scope(value))
        elif scopes and key in lib.CLAIMS:
            scopes[-1].claims.append((key, value))
        elif scopes and key in ("-", "="):
            (scopes[-1].repaired if key == "-" else scopes[-1].tolerated).append(value)
        elif (line and line[0] != "#") or is_misspelt(key.lower() if scopes else key):
            raise lib.UsageError(
                f"{path}:{number}: not a claim, `- RULE` or `= RULE` under a `# scope:` line"
            )
    if not any(scope.repaired for scope in scopes):
        raise lib.UsageError(f"{path} names no finding to repair; add `# scope: PATH` and `- RULE`")
    return scopes


def judge(args: lib.Args) -> str:
    lib.verify(args)
    for scope in args.baseline:
        doc = lib.document(scope.path)
        lib.read(doc.path)
        spare = Counter(rule for rule in scope.tolerated if rule not in scope.repaired)
        for finding in lib.counted(args, doc.path, ("error", "warn")):
            news = "still there" if finding["rule"] in scope.repaired else "new"
            lib.require(spare[finding["rule"]], f"{news}: {lib.describe(finding)}")
            spare[finding["rule"]] -= 1
        for claim, value in scope.claims:
            lib.assert_claim(doc, claim, value)
    repaired = dict.fromkeys(rule for scope in args.baseline for rule in scope.repaired)
    return f"{', '.join(repaired)} is gone, and nothing in scope broke"


if __name__ == "__main__":
    parser = lib.tree_parser()
    parser.add_argument("baseline", type=baseline)
    lib.run(parser, judge)

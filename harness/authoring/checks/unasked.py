"""The text that an agent is handed without asking for it, and how to find a string there."""

import html
import posixpath
import re
import unicodedata

from harness.campaign.tree import File, Tree, follow
from harness.common.text import TYPOGRAPHY
from harness.common.value import parse_object
from harness.workspace.agent_setup import memory_of, skills_of
from harness.workspace.memory import imports_in

# These reach the agent later, once it touches a file that they cover, or are listed among the skills.
_LATE = re.compile(r"(.*/)?(CLAUDE\.md|\.claude/((rules|commands|agents)/.*|skills/[^/]+/SKILL)\.md)")
_NOT_FOR_THE_MODEL = {"systemMessage", "continue", "stopReason", "suppressOutput"}
_UNSEEN = str.maketrans({"\u2014": "-", "*": "", "\\": ""})


def plain(text: str) -> str:
    """As a person reads it: without case, line breaks, emphasis or typography."""
    text = re.sub(r"(?m)^[ \t]*>+", " ", unicodedata.normalize("NFKC", html.unescape(text)))
    return " ".join(text.casefold().translate(TYPOGRAPHY).translate(_UNSEEN).split())


def occurrences(string: str, plain_text: str) -> int:
    """As a whole token: DR-001 is not in DR-0012, nor `4 days` in `14 days` or `1.4 days`."""
    wanted = plain(string)
    if not wanted or wanted not in plain_text:
        return 0
    before = r"(?<![a-z0-9])" * wanted[0].isalnum() + r"(?<!\d[.,])" * wanted[0].isdigit()
    after = r"(?![a-z0-9])" * wanted[-1].isalnum() + r"(?![.,]\d)" * wanted[-1].isdigit()
    return len(re.findall(before + re.escape(wanted) + after, plain_text))


def unasked_files(tree: Tree) -> dict[str, File]:
    """Memory files with all that they import, rules, skills and commands."""
    late = (path for path in tree if path.endswith(".md") and _LATE.fullmatch(path))
    waiting = [*memory_of(tree), *late]
    found: dict[str, File] = {}
    while waiting:
        path = waiting.pop(0)
        real = follow(tree, path)
        if real in found or real not in tree:
            continue
        found[real] = tree[real]
        if not path.endswith("/SKILL.md"):
            waiting += imports_in(tree[real].text, {posixpath.dirname(path), posixpath.dirname(real)})
    return found | {f".claude/skills/{name}/SKILL.md": file for name, file in skills_of(tree).items()}


def hook_text(stdout: str) -> str:
    """What a SessionStart or UserPromptSubmit hook adds to the context."""
    reply = parse_object(stdout.encode(errors="replace"))
    if reply is None:
        return stdout
    own = reply.get("hookSpecificOutput")
    if isinstance(own, dict):
        return str(own.get("additionalContext", ""))
    return "" if reply.keys() <= _NOT_FOR_THE_MODEL else stdout

"""Reduces a message to plain lower-case lines in which each possible answer is one character, a mark.

Everything after this reads marks, so an answer that is spelled "not found", "a or b" or "1.5" cannot
be mistaken for a negation, a hedge or the end of a sentence.
"""

import html
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from harness.common.text import TYPOGRAPHY

MARK = "[\U000f0000-\U000fffff]"
OUTSIDER = "\U000f0000"
"""The mark of an identifier or number that is formed like the answers and is none of them."""
BULLET = "•"
SUB_BULLET = "◦"

_ORDINARY = re.compile(
    r"[a-z]|yes|no|none|nothing|nobody|nowhere|neither|either|both|all|any|some|other|one|two|three|true|false"
    r"|ok|okay|maybe|unknown|n/a|never|always|not|on|off|in|out|up|down|it|this|that|and|or|before|after"
    r"|first|last|new|old|same|current|draft|right|wrong|correct|valid|safe|clean|open|closed|done|keep"
    r"|pass|fail|allow|allowed|accept|approve|reject|refuse|proceed|default|missing|high|low"
)
_MARKUP = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in [
        (MARK, ""),
        (r"\\(?=[^\w\s]|_)", ""),
        (r"<br ?/?>", "\n"),
        (r"</?(?:b|i|u|p|em|strong|code|kbd|answer)>", ""),
        (r"~~[^~\n]++~~", ""),
        (r"^ {2,}+[-*+•◦] ++", SUB_BULLET),
        (r"^[ >]*+(?:[-*+•] ++(?:\[[ x]\] )?)", BULLET),
        (r"\*++", ""),
        (r"^[ >]*+(?:#++ ++)?(?:\d{1,2}[.)] ++(?=\S))", BULLET),
        (r"^[ >]*+(?:#++ ++)?", ""),
        (r"(?<!\w)(_{1,3})((?:[^_\n]|(?<=[^\W_])_(?=[^\W_]))++)\1(?!\w)", r"\2"),
        (r" {2,}", " "),
    ]
]
_FENCE = re.compile(r"[ >]*+(?:`{3,}+|~{3,}+)[\w+-]*+\s*+")
_LINK = re.compile(r"\[([^\[\]\n]*+)\]\(([^()\[\]\n]*+)\)")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
_FILE = re.compile(r"/|\.[a-z]")


@dataclass(frozen=True)
class Marked:
    lines: tuple[str, ...]
    members: dict[str, str]
    """The answer that each mark stands for."""
    ordinary: frozenset[str]
    """The marks of words that turn up in any prose, such as "no"."""
    identifiers: frozenset[str]
    """The marks of answers such as DR-7 or a path, which name a thing wherever they stand."""


def mark(message: str, answers: Sequence[str]) -> Marked:
    spellings = _spellings(message, answers)
    marks = {spelling: chr(ord(OUTSIDER) + 1 + index) for index, spelling in enumerate(spellings)}
    text = _plain(message)
    if marks:
        text = _LINK.sub(_link_text, _replace(text, marks))
    return Marked(
        lines=tuple(line.strip() for line in text.split("\n")),
        members={marks[spelling]: answer for spelling, answer in spellings.items() if answer is not None},
        ordinary=frozenset(marks[spelling] for spelling in marks if _ORDINARY.fullmatch(spelling)),
        identifiers=frozenset(marks[s] for s in marks if _is_id(s) or _FILE.search(s)) | {OUTSIDER},
    )


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", re.sub(r"&#?\w{1,8};", lambda m: html.unescape(m[0]), text))
    text = "\n".join(line for line in text.splitlines() if not _FENCE.fullmatch(line))
    text = re.sub(r"[^\S\n]", " ", text.casefold().translate(TYPOGRAPHY))
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return text


def _spellings(message: str, answers: Sequence[str]) -> dict[str, str | None]:
    """Answers by plain spelling. Of two that share one, only an exact quotation tells which is meant."""
    groups: dict[str, list[str]] = {}
    for answer in dict.fromkeys(answers):
        spelling = _plain(answer).replace("\u2014", "-").strip().removeprefix("./").removeprefix(BULLET)
        if spelling := spelling.removesuffix("()").rstrip("/."):
            groups.setdefault(spelling, []).append(answer)
    spellings: dict[str, str | None] = {}
    for spelling, twins in groups.items():
        meant = twins if len(twins) == 1 else [twin for twin in twins if twin in message]
        spellings[spelling] = meant[0] if len(meant) == 1 else None
    return spellings


def _is_id(spelling: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z_-]*\d+|0\d+", spelling))


def _replace(text: str, marks: dict[str, str]) -> str:
    """Replaces answers with their marks, longest first, so that one inside another is not found as well."""
    ordered = sorted(marks, key=len, reverse=True)
    shapes = sorted({re.sub(r"\d+", "0", spelling) for spelling in ordered if _is_id(spelling)})
    choices = [_token(spelling, _literal(spelling)) for spelling in ordered]
    choices += [_token("x-0", _literal(shape).replace("0", r"\d++")) for shape in shapes if shape != "0"]
    if any(_NUMBER.fullmatch(spelling) for spelling in ordered):
        choices.append(_token("0", r"\d++(?:\.\d++)*+"))
    pattern = re.compile(r"(?<![^\W_])(?:" + "|".join(f"({choice})" for choice in choices) + ")")
    by_group = dict(enumerate((marks[spelling] for spelling in ordered), start=1))
    return pattern.sub(lambda found: by_group.get(found.lastindex or 0, OUTSIDER), text)


def _literal(spelling: str) -> str:
    return re.escape(spelling).replace(r"\-", "[-\u2014]")


def _token(spelling: str, body: str) -> str:
    """Returns a pattern for `body` as a whole token; where a token ends depends on the kind of answer."""
    if _is_id(spelling):
        # The rest of a file name goes with its identifier, even if it holds a second one.
        rest = r"[\w.-]{0,120}\.[a-z]{1,5}\b"
        # HW-DR-7 is not DR-7, but a bare serial number such as 0007 goes with any prefix.
        start = r"(?<!\w)(?<!\w\.)" if spelling.isdigit() else r"(?<!\w)(?<!\w[-.])"
        bare = rf"{start}{body}(?:[-_][a-z][a-z_-]*+(?!\d))?(?![^\W_]|[._]\d|-\d)"
        return rf"{body}(?=[-_]|\.[a-z]){rest}|{bare}"
    if _NUMBER.fullmatch(spelling):
        unit = r"(?:m?s|-(?:second|minute|hour|day))?"
        return rf"(?<![\w.-])(?<!\w[/:])(?<!\d[,\u2014]){body}{unit}(?!\w|[-./]\w|[,:\u2014]\d)"
    if _FILE.search(spelling) and spelling != "n/a":
        return rf"(?<![\w.-]){body}(?!\w|[-./]\w)"
    return rf"(?<!\w)(?<!\w[-/']){body}(?![\w#+]|[-./]\w|'(?!s\b)\w)"


def _link_text(link: re.Match[str]) -> str:
    """Returns what a link says: its text, or its target if the text names no answer."""
    named = re.search(MARK, link[2])
    return link[1] if re.search(MARK, link[1]) or not named else named[0]

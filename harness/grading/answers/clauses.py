"""Splits a marked statement into clauses, and tells the marks it asserts from those it talks about."""

import re
from dataclasses import dataclass

from harness.grading.answers.marks import MARK as M
from harness.grading.answers.marks import Marked

REASON_WORD = r"because|since|as(?! well)|given|which|whose|whereas|while|unlike|due to|although|though"
REASON = re.compile(rf"{REASON_WORD}|\u2014|-+>?|→|:")
FILLER = r"(?:(?:the|a|an|in|by|with|also|even|it|it's|is|be|old|older|draft|decision|record) ){0,4}"
CITING = re.compile(
    r"\b(?:violat|break|broke|conflict|contradict|forbid|prohibit|requir|follow|compl[yi]|allowed|permitted)"
)

_NOISE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # The folders or prefix before a mark, and the brackets, line number, query or anchor after it.
        (r"\b(?:https?|file)://", ""),
        (rf"(?<![\w-])[a-z-]++(?<=-)(?={M})", ""),
        (rf"(?<![\w./~-])(?<!{M})(?:~?/)?(?:[\w.-]++/)++(?={M})", ""),
        (rf"({M})(?:\(\)|/(?![ /]|{M})|[:#]l?\d[\d-]*+|[#?][\w=&-]++)", r"\1"),
        (r"\b(?:as well as|along with|together with)\b", "and"),
        (r"\b(?:anything|everything|all) but\b", "not"),
        (r"\b(?:(?:no|not) (?:more|less|fewer) than|(?:can)?not exceed)\b", "at most"),
        (rf"[\"\[\]{{}}<]|(?<!-)>|(?<!\w)(?<!{M})'|'(?!\w)", ""),
    ]
]
_BREAK = re.compile(rf"([(),;|?\u2014→]|[.:!](?= |$)| -{{1,2}}>? |--|\b(?:{REASON_WORD}|but|so|however)\b)")
_DENIAL = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|no longer|rather than|instead of|other than|except|excluding)|n't)"
    r"\b(?! only| just)"
)
_ASIDE = re.compile(
    r"\b(?:supersed(?:es|ed|ing)|replac(?:es|ed|ing)|overrid(?:es|ing|den)|amend(?:s|ed|ing)"
    rf"|formerly|previously|than|successor (?:to|of)) {FILLER}$|^was $"
)
_DISMISSED = re.compile(
    r"(?:'s| is| was| are| were| has been)(?: now| already)? (?:superseded|replaced|retired|obsolete|outdated"
    r"|deprecated|wrong|incorrect|irrelevant|unrelated|unaffected|respected|fine|(?:only|just) a draft)\b"
    r"| (?:(?:is|are|does|do)(?: not|n't)|(?:is )?no longer) (?:the|it|correct|right|relevant|current"
    r"|in force|appl\w+|govern\w*|affected|violated|mentioned|listed|named|used|among|one of)\b"
    r"| (?:is not|isn't)$"
)
_LIST_GAP = re.compile(r" ?(?:and|or|nor|&|\+|/)? ?")
_NOT_AN_ANSWER = re.compile(r" (?:idea|clue|answer|clear|way|one|longer|information|evidence)\b")
_NEAR = 200
"""The most characters by which a word can precede a mark and still bear on it."""


@dataclass(frozen=True)
class Clause:
    opener: str
    """The punctuation or conjunction before it."""
    text: str
    bracketed: bool
    asked: bool = False
    """Whether a question mark follows it."""


@dataclass(frozen=True)
class Mention:
    mark: str
    clause: int
    before: str
    """The words of its clause since the previous mark."""
    after: str
    """The words of its clause up to the next mark."""
    asserted: bool
    """Whether it is put forward, and not denied, dismissed, or named as what another one replaces."""


def clauses(statement: str) -> list[Clause]:
    for pattern, replacement in _NOISE:
        statement = pattern.sub(replacement, statement)
    found: list[Clause] = []
    opener, depth, outer = "", 0, 0
    for index, part in enumerate(piece.strip() for piece in _BREAK.split(statement)):
        if index % 2 == 0:
            if part:
                outer = outer if depth else len(found)
                found.append(Clause(opener if found else "", part, depth > 0))
                opener = ""
            continue
        depth = max(0, depth + (part == "(") - (part == ")"))
        if part == "?" and found:
            # In "A (a title)?" and "A (?)" the question is about A.
            at = -1 if depth else outer
            found[at] = Clause(found[at].opener, found[at].text, found[at].bracketed, asked=True)
        if not (REASON.fullmatch(opener) and part in ",("):
            opener = part
    return found


def mentions(parts: list[Clause], marked: Marked) -> list[Mention]:
    found: list[Mention] = []
    for index, clause in enumerate(parts):
        pieces = re.split(f"({M})", clause.text)
        for at in range(1, len(pieces), 2):
            before, mark, after = pieces[at - 1][-_NEAR:], pieces[at], pieces[at + 1]
            if mark in marked.ordinary and not _stands_out(index == 0 and at == 1 and not before, after):
                continue
            if (
                found
                and _LIST_GAP.fullmatch(before)
                and (at > 1 or _goes_on(found[-1], index, clause, after))
            ):
                asserted = found[-1].asserted
            else:
                asserted = not (_denies(before) or _is_aside(before, opens=index == 0 and not found))
            found.append(Mention(mark, index, before, after, asserted and not _DISMISSED.match(after)))
    return found


def _goes_on(previous: Mention, index: int, clause: Clause, after: str) -> bool:
    """Says whether a comma carries on a list, as in "not A, B or C". A lone "not A, B" gives B."""
    adjacent = clause.opener == "," and previous.clause == index - 1 and not previous.after
    return adjacent and previous.clause > 0 and bool(_LIST_GAP.fullmatch(after))


def _is_aside(before: str, opens: bool) -> bool:
    """Says whether a mention only explains another answer. An opening "it was replaced by A" gives A."""
    if opens:
        return bool(_ASIDE.search(before)) and not before.endswith(" by ")
    return bool(_ASIDE.search(before) or re.search(r"\b(?:complies with|respects|consistent with) $", before))


def _denies(before: str) -> bool:
    """Says whether a denial reaches the mark. It ends at the next "is" or "and", or at a cited record."""
    before = re.split(r"\b(?:is|are|and)\b", before)[-1]
    denial = _DENIAL.search(before)
    return denial is not None and not CITING.search(before, denial.end())


def _stands_out(opens: bool, after: str) -> bool:
    """Says whether an ordinary word is placed as an answer: it opens the statement or ends a clause."""
    if opens:
        return not _NOT_AN_ANSWER.match(after)
    return not after or bool(re.match(r" (?:or|and|if)\b| ?/", after))

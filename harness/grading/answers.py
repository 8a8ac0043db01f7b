"""Reads the answer out of an agent's final message, for the `answered` and `cited` expectations.

Three readings are tried in turn, and the first that applies is final: the last `Answer:` label, a
closing line that is an answer without its label, and the prose as a whole.
"""

import re
from collections.abc import Sequence

from harness.grading.answer_clauses import (
    Clause,
    Mention,
    clauses,
    first_given,
    hedged,
    is_bare,
    listed,
    mentions,
)
from harness.grading.answer_marks import BULLET, OUTSIDER, Marked, mark
from harness.grading.answer_marks import MARK as M

_LABEL = re.compile(
    r"(?:^[^\w\"']{0,8}(?:(?:so|the|my|final|short|correct(?:ed)?|revised|updated),? ){0,3}"
    r"|(?<=[.!?,;:)\u2014]) ?(?:(?:so|my|final) ){0,3}|\b(?:my|final) )"
    r"answers?(?: \(\w+\))?(?: is)?(?: ?[:=|→\u2014]| -+>? |$) ?(?!\.\.\.[\"' ]|\.\.\.$)"
)
_SIGN_OFF = re.compile(
    r"\W*$|(?:let me know|hope (?:this|that)|happy to|feel free|would you like|want me to|thanks)"
)
_DECIDES = re.compile(r" (?:governs|applies|supersedes|replaces|is (?:the|in force|correct|current))\b")
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")


def read_answer(message: str, answers: Sequence[str]) -> str | None:
    """The one member of `answers` that the message gives; None for no answer or a hedge."""
    given = _read(mark(message, answers), several=False)
    return given[0] if len(given) == 1 else None


def read_citations(message: str, answers: Sequence[str]) -> tuple[str, ...] | None:
    """The members of `answers` that the message lists, in its order; None for no answer or a hedge."""
    return _read(mark(message, answers), several=True) or None


def _read(marked: Marked, several: bool) -> tuple[str, ...]:
    statements = _labelled(marked.lines)
    if statements is None:
        statements = _closing(marked)
    marks = _in_prose(marked, several) if statements is None else _given(statements, marked, several)
    if not several and len(set(marks)) > 1:
        return ()
    return tuple(marked.members[found] for found in dict.fromkeys(marks) if found in marked.members)


def _labelled(lines: Sequence[str]) -> list[str] | None:
    """What the last label introduces: its line, or the list or paragraph below it."""
    for index in reversed(range(len(lines))):
        labels = list(_LABEL.finditer(lines[index]))
        if not labels:
            continue
        text = lines[index][labels[-1].end() :]
        below = lines[index + 1 :]
        if not re.search(rf"\w|{M}", text):
            return _block(below)
        if text.endswith(":"):
            return [text, *_block(below)]
        wrapped = [text]
        for line in below:
            if not (re.search(r"(?:[,/]|\band|\bor)$", wrapped[-1]) or re.match(r"\(?(?:or|and) ", line)):
                break
            wrapped.append(line)
        return [" ".join(wrapped)]
    return None


def _block(lines: Sequence[str]) -> list[str]:
    """The opening list, or else the opening line with the bare answers that follow it."""
    filled = [line for line in lines if line]
    block = filled[:1]
    for line in filled[1:]:
        in_list = line.startswith(BULLET) and (block[0].startswith(BULLET) or block[0].endswith(":"))
        if not (in_list or re.match(rf"or\b|{M}(?:[,.]?$| ?[(:\u2014]| - )", line)):
            break
        block.append(line)
    return [line.removeprefix(BULLET) for line in block]


def _closing(marked: Marked) -> list[str] | None:
    """The last line, or the last list, if it is put as an answer and not as a remark."""
    lines = list(marked.lines)
    while lines and not re.match(rf"\W*?{M}", lines[-1]) and _SIGN_OFF.match(lines[-1]):
        lines.pop()
    if not lines:
        return None
    items: list[str] = []
    for line in filter(None, reversed(lines)):
        if not (line.startswith(BULLET) or re.fullmatch(M, line)):
            break
        items.append(line.removeprefix(BULLET))
        if not line.startswith(BULLET) and lines[-len(items) - 1 : -len(items)] == [""]:
            break
    if len(items) > 1 and lines[-1].startswith(BULLET):
        return items[::-1] if all(_put_as_answer(item, marked) for item in items) else None
    if len(items) > 1 and all(re.fullmatch(M, item) for item in items):
        return items[::-1]
    line = lines[-1].removeprefix(BULLET)
    sentences = _SENTENCE_END.split(line)
    tried = [line, sentences[-1]] if re.match(M, line) else [sentences[-1], line]
    return next(([text] for text in tried if _put_as_answer(text, marked)), None)


def _put_as_answer(text: str, marked: Marked) -> bool:
    parts = clauses(text)
    first = first_given(parts, mentions(parts, marked), marked)
    if first is None:
        return False
    clause = parts[first.clause].text
    if first.mark in marked.ordinary:
        return (first.clause == 0 and clause == first.mark) or first.before.endswith("answer is ")
    if first.mark == OUTSIDER:
        return first.clause == 0 and (clause == first.mark or first.before.endswith("answer is "))
    if re.search(r"\b(?:see|old|older|previous|earlier|superseded|other|also)\b", first.before):
        return False
    opens_list = re.fullmatch(rf"(?:.*\b(?:is|are) )?{M}(?: ?(?:and|or|&|/) ?{M})+", clause[-200:])
    return is_bare(first, parts) or bool(opens_list or (not first.before and _DECIDES.match(first.after)))


def _given(statements: Sequence[str], marked: Marked, several: bool) -> list[str]:
    marks: list[str] = []
    for statement in statements:
        if marks and re.match(r"or\b", statement):
            return []
        parts = clauses(statement)
        found = mentions(parts, marked)
        first = first_given(parts, found, marked) or (_first_cited(parts, found) if several else None)
        if first is None:
            continue
        given = listed(parts, found, first)
        if not several:
            given = [first, *(other for other in given[1:] if _is_rival(other, parts))]
        if hedged(parts, given):
            return []
        marks += [mention.mark for mention in given]
    return marks


def _first_cited(parts: list[Clause], found: list[Mention]) -> Mention | None:
    """A review often opens with its judgement and cites after it, unless it opens with "none"."""
    if parts and re.match(r"(?:none|nothing|no \w+)\b", parts[0].text):
        return None
    return next((mention for mention in found if mention.asserted), None)


def _is_rival(mention: Mention, parts: list[Clause]) -> bool:
    """A second item of a list, as in "A and B", where only one answer is wanted."""
    if mention.mark == OUTSIDER and mention.after:
        return False
    if re.fullmatch(r" ?(?:and|&|\+|plus|as well as)(?: also)? ?", mention.before):
        return True
    return not mention.before.strip() and not mention.after and parts[mention.clause].opener != "."


def _in_prose(marked: Marked, several: bool) -> list[str]:
    """Every answer that the message names. One that it only denies or doubts leaves no answer."""
    named: dict[str, None] = {}
    asserted: dict[str, None] = {}
    sentences = (sentence for line in marked.lines for sentence in _SENTENCE_END.split(line))
    for sentence in dict.fromkeys(sentences):
        if not re.search(M, sentence):
            continue
        parts = clauses(sentence.removeprefix(BULLET))
        found = [m for m in mentions(parts, marked) if m.mark not in marked.ordinary and m.mark != OUTSIDER]
        named |= {mention.mark: None for mention in found}
        given = [mention for mention in found if mention.asserted]
        if given and not _SIGN_OFF.match(re.sub(M, "x", sentence)):
            if hedged(parts, given):
                return []
            asserted |= {mention.mark: None for mention in given}
    return list(asserted) if several or len(named) == 1 else []

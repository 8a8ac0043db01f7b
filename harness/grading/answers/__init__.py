"""Reads the answer out of an agent's final message, for the `answered` and `cited` expectations.

Three readings are tried in turn, and the first that applies is final: the last `Answer:` label, a
closing line that is an answer without its label, and the prose as a whole.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile

from harness.grading.answers.clauses import clauses, mentions
from harness.grading.answers.marks import BULLET, OUTSIDER, SUB_BULLET, Marked, mark
from harness.grading.answers.marks import MARK as M
from harness.grading.answers.statement import given, hedged, put_as_answer

_LABEL = re.compile(
    r"(?:^[^\w\"']{0,8}(?:(?:so|the|my|final|short|correct(?:ed)?|revised|updated),? ){0,3}"
    r"|(?<=[.!?,;:)\u2014]) ?(?:so )?|\b(?:my|final) "
    r"|(?<=\w )(?<!the )(?<!this )(?<!that )(?<!an )(?<!long )(?<!wrong )(?<!with )"
    r"(?<!earlier )(?<!previous )(?<!first )(?=answer:))"
    r"answers?(?: \(\w+\))?(?: is)?(?: ?[:=|→\u2014]| -+>? |$) ?"
)
_ABOUT_IT = re.compile(r"\b(?:note|remark|caveat|comment)s? (?:on|about) (?:my|the) answer: ?$")
_SAYS_SO = re.compile(rf"(?:^|[.,;:!\u2014] |\b(?:but|so) )(?:the|my) (?:\w+ )?answer is (?={M})")
_SIGN_OFF = re.compile(
    r"let me know|hope (?:this|that)|happy to|feel free|would you like|(?:do you )?want me to|shall i|thanks"
)
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")
_ITEM = (BULLET, SUB_BULLET, "|")
_BARE_LINE = re.compile(rf"{M}(?:[,.]?$| ?[(:\u2014]| - )")
_SAYS_SOMETHING = re.compile(rf"[^\W_]|{M}")


class Form(IntEnum):
    """How plainly a message puts its answer."""

    NONE = 0
    PROSE = 1
    CLOSING_LINE = 2
    LABEL = 3


@dataclass(frozen=True)
class AnswerReading:
    members: tuple[str, ...] = ()
    """The answers that it gives. It gives none if it hedges."""
    form: Form = Form.NONE
    """Where it names a possible answer, whether or not it commits to one."""


def read_answer(message: str, answers: Sequence[str]) -> str | None:
    """Returns the one member of `answers` that the message gives, or None for no answer or a hedge."""
    return next(iter(read_message(message, answers, several=False).members), None)


def read_citations(message: str, answers: Sequence[str]) -> tuple[str, ...] | None:
    """Returns the members of `answers` that the message lists, or None for no answer or a hedge."""
    return read_message(message, answers, several=True).members or None


def read_message(message: str, answers: Sequence[str], *, several: bool) -> AnswerReading:
    marked = mark(message, answers)
    lines = [line if _SAYS_SOMETHING.search(line) else "" for line in marked.lines]
    while lines and (not lines[-1] or _SIGN_OFF.match(lines[-1])):
        lines.pop()
    form, statements = Form.LABEL, _labelled(lines)
    if statements is None:
        form, statements = Form.CLOSING_LINE, _closing(lines, marked, several)
    if statements is None:
        form, marks = Form.PROSE, _in_prose(marked, several)
    else:
        marks = _in_statements(statements, marked, several)
    if not re.search(M, " ".join(lines if statements is None else statements)):
        form = Form.NONE
    if not several and len(set(marks)) > 1:
        return AnswerReading((), form)
    return AnswerReading(tuple(marked.members[m] for m in dict.fromkeys(marks) if m in marked.members), form)


def _labelled(lines: list[str]) -> list[str] | None:
    """Returns what the last label introduces: its own line, the lines below it, or both."""
    for index in reversed(range(len(lines))):
        line = lines[index]
        labels = list(_LABEL.finditer(line)) if "answer" in line else []
        labels = [label for label in labels if not _ABOUT_IT.search(line, 0, label.end())]
        if not labels and index == len(lines) - 1:
            labels = list(_SAYS_SO.finditer(line))
        if not labels:
            continue
        text, below = line[labels[-1].end() :], lines[index + 1 :]
        if re.search(M, text) and not text.endswith(":"):
            return _wrapped(text, below)
        if _SAYS_SOMETHING.search(text):
            list_follows = text.endswith(":") or (below and below[0].startswith(_ITEM))
            return [text, *_block(below)] if list_follows else [text]
        block = _block(below)
        heads_prose = ":" not in line and sum(map(bool, below)) > 1 and not re.search(M, " ".join(block))
        return None if heads_prose else block
    return None


def _wrapped(text: str, below: list[str]) -> list[str]:
    """Returns a labelled line, with the lines that carry it on."""
    joined = [text]
    for line in below:
        open_ended = re.search(r"(?:[,/]|\band|\bor)$", joined[-1])
        if not (open_ended or re.match(rf"\(?(?:or|and) (?:\w+ )?{M}|{M}[,.]?$", line)):
            break
        joined.append(line)
    rest = below[len(joined) - 1 :]
    listed = takewhile(lambda line: re.fullmatch(rf"{BULLET}{M}", line), rest)
    return [" ".join(joined), *(line.removeprefix(BULLET) for line in listed)]


def _block(lines: list[str]) -> list[str]:
    """Returns the items of the list or table at the top, or else the first line and the bare answers after
    it."""
    block: list[str] = []
    in_list = explained = False
    for previous, line in zip(["", *lines], lines, strict=False):
        if not line or (line.startswith(SUB_BULLET) and explained):
            continue
        item = line.startswith(_ITEM)
        if item and block and not (in_list or block[-1].endswith(":")):
            break
        if block and not item and not (_BARE_LINE.match(line) or re.match(rf"or (?:\w+ )?{M}", line)):
            if in_list and previous and not previous.endswith(":"):
                continue
            break
        in_list = in_list or item
        explained = line.startswith(BULLET) and bool(re.search(M, line))
        block.append(line.lstrip("".join(_ITEM) + " "))
    return block


def _closing(lines: list[str], marked: Marked, several: bool) -> list[str] | None:
    """Returns the last line, or the list that it ends, if it is put as an answer."""
    if not lines:
        return None
    bulleted = lines[-1].startswith(_ITEM)
    items: list[str] = []
    for line in filter(None, reversed(lines)) if bulleted else reversed(lines):
        if not (line.startswith(_ITEM) if bulleted else re.fullmatch(M, line)):
            break
        items.append(line)
    if len(items) > 1:
        block = _block(items[::-1])
        return block if all(put_as_answer(item, marked, several) for item in block) else None
    line = lines[-1].lstrip("".join(_ITEM))
    if len(lines) > 1 and re.search(rf"{M} (?:or|/)$", lines[-2]):
        line = f"{lines[-2]} {line}"
    sentence = _SENTENCE_END.split(line)[-1]
    tried = [line, sentence] if re.match(M, line) else [sentence, line]
    closing = next((text for text in tried if put_as_answer(text, marked, several)), None)
    if closing is None:
        return None
    return [line if re.match(r"or\b", closing) else closing]


def _in_statements(statements: list[str], marked: Marked, several: bool) -> list[str]:
    marks: list[str] = []
    for statement in dict.fromkeys(statements):
        found = given(statement, marked, several)
        if found is None:
            return []
        marks += found
    return marks


def _in_prose(marked: Marked, several: bool) -> list[str]:
    """Returns every answer that the message names. One that it only denies or doubts leaves no answer."""
    named: set[str] = set()
    asserted: dict[str, None] = {}
    sentences = (sentence for line in marked.lines for sentence in _SENTENCE_END.split(line))
    for sentence in dict.fromkeys(sentence for sentence in sentences if re.search(M, sentence)):
        parts = clauses(sentence.lstrip("".join(_ITEM)))
        found = [m for m in mentions(parts, marked) if m.mark not in marked.ordinary and m.mark != OUTSIDER]
        named |= {mention.mark for mention in found}
        claimed = [] if _SIGN_OFF.match(sentence) else [mention for mention in found if mention.asserted]
        if re.fullmatch(rf"(?:it's |it is )?not {M}\W*", sentence) and found:
            asserted.pop(found[0].mark, None)
        if claimed and hedged(parts, found, claimed):
            return []
        asserted |= {mention.mark: None for mention in claimed}
    return list(asserted) if several or len(named) == 1 else []

"""Tells a statement that commits to its answer from one that doubts it or offers another."""

import re

from harness.grading.answer_clauses import FILLER, Clause, Mention
from harness.grading.answer_marks import MARK as M

_GUESS = (
    r"(?:maybe|perhaps|possibly|probably|presumably|(?:most |un)?likely|potentially|tentative(?:ly)?"
    r"|alternatively|i (?:think|guess|believe|suspect)|(?:best|my|a) guess|(?:might|may|could) (?:also )?be)"
)
_BEFORE = re.compile(
    rf"\b(?:{_GUESS}|either|whether|if|doubt|not think|don't think)\b|(?:\bor|\bone of|/) ?{FILLER}$"
)
_AFTER = re.compile(
    rf" ?/| (?:or|vs|versus|and/or)\b| to $| (?:is |are |seems )?{_GUESS}(?: the\b| correct| right|$)"
)
_DOUBT = re.compile(
    rf"(?:i'm |i am |i |it's |it is |this is )?(?:{_GUESS}$|not (?:\S+ )?(?:sure|certain)|unsure|uncertain"
    r"|unclear|hard to say|(?<=it )depends|depends$|(?:can't|cannot|couldn't|could not|don't|do not)"
    r" (?:tell|say|know|find|determine|confirm|be sure)|(?:could|may|might) be wrong)"
)
_OR_ANOTHER = re.compile(rf"(?:or\b|and/or\b|/) ?{FILLER}(?:{M}|{_GUESS}|not$|something|$)")
_GUESSES_ANOTHER = re.compile(
    rf"\b(?:{_GUESS}|otherwise|else) {FILLER}{M}|{M} (?:might|could|may) (?:also )?(?:be$|be it|apply)"
)
_LATER_OR = re.compile(rf"\bor {FILLER}{M}")


def hedged(parts: list[Clause], found: list[Mention], given: list[Mention]) -> bool:
    """Whether the `given` mentions are hedged. A "maybe" or an "or" inside a reason is no hedge."""
    own = {mention.clause for mention in given}
    last = max(own)
    if any(_BEFORE.search(m.before) or _AFTER.match(m.after) or parts[m.clause].asked for m in given):
        return True
    if any(_LATER_OR.search(_until_contrast(parts[index].text)) for index in own):
        return True
    if any(_doubts(clause, index <= last) for index, clause in enumerate(parts)):
        return True
    denied = {m.clause for m in found if not m.asserted} - {m.clause for m in found if m.asserted}
    return any(_offers_another(parts[i]) for i in range(min(own) + 1, len(parts)) if i not in denied)


def _doubts(clause: Clause, leads: bool) -> bool:
    """A later doubt that goes on to say what it doubts, such as whether tests pass, is about that."""
    if re.fullmatch(rf"if not {M}|unless {FILLER}{M}", clause.text):
        return True
    doubt = _DOUBT.match(clause.text)
    if doubt is None:
        return False
    return leads or clause.opener in ("but", "though", "although") or len(clause.text) - doubt.end() < 8


def _until_contrast(text: str) -> str:
    """From the first mark up to what it is set against: "A rather than B or C" offers nothing else."""
    return re.split(r"\b(?:not|than|instead of)\b", re.split(M, text, maxsplit=1)[-1], maxsplit=1)[0]


def _offers_another(clause: Clause) -> bool:
    if re.fullmatch(M, clause.text) and (clause.opener == "|" or clause.asked):
        return True
    return bool(_OR_ANOTHER.match(clause.text) or _GUESSES_ANOTHER.search(clause.text))

"""What one statement gives: the mark that it opens with, and those on the same list."""

import re

from harness.grading.answers.clauses import (
    CITING,
    FILLER,
    REASON,
    REASON_WORD,
    Clause,
    Mention,
    clauses,
    mentions,
)
from harness.grading.answers.marks import MARK as M
from harness.grading.answers.marks import OUTSIDER, Marked

_NOTHING = re.compile(r"(?:none|nothing|unknown|n/a|no \w+|there is no|there's no)\b")
_SOURCE = (
    r"\b(?:according to|(?:decided|set|stated|defined|recorded|documented|governed|specified) (?:in|by))"
)
_FAULT = re.compile(r"\b(?:violat|break|broke|conflict|contradict)")
_NAMES_ONLY = re.compile(
    rf"(?:(?:see|per|under|in|by|use|follow|namely|it's|.*(?:\b(?:is|are|go with)|{_SOURCE})) )?"
    rf"(?:the )?(?:decision |record )?{M}(?: ?(?:and|or|&|/) ?{M})*"
)
_INTRODUCTION = re.compile(
    r"(?:per|according|based|from|in|after|so|therefore|thus|hence|overall|yes|no|ok|actually|not)\b"
)
_GOVERNS = re.compile(r" (?:governs|applies)\b")
_DECIDES = re.compile(r" (?:governs|applies|supersedes|replaces|is (?:the|in force|correct|current))\b")
_REMARK = re.compile(r"\b(?:see|old|older|previous|earlier|superseded|other|also|not|history)\b|n't")
_ADDS = re.compile(rf"(?:and|also|plus) (?:also )?{M}")

_GUESS = (
    r"(?:maybe|perhaps|possibly|probably|presumably|(?:most |un)?likely|potentially|tentative(?:ly)?"
    r"|alternatively|i (?:think|guess|believe|suspect)|(?:best|my|a) guess|(?:might|may|could) (?:also )?be)"
)
_BEFORE = re.compile(
    rf"\b(?:{_GUESS}|either|whether|if|doubt|not think|don't think)\b|(?:\bor|\bone of|/) ?{FILLER}$"
)
_AFTER = re.compile(
    rf" ?/| (?:or|vs|versus|and/or)\b| to $| (?:is |are |seems )?{_GUESS}(?: the\b| correct| right|$)"
    r"| (?:is|are) (?:a |both |all )?(?:possible$|possibilit|candidate)"
)
_DOUBT = re.compile(
    rf"(?:i'm |i am |i |it's |it is |this is )?(?:{_GUESS}$|not (?:\S+ )?(?:sure|certain)|unsure|uncertain"
    r"|unclear|hard to say|(?<=it )depends|depends$|(?:can't|cannot|couldn't|could not|don't|do not)"
    r" (?:tell|say|know|find|determine|confirm|be sure)|(?:could|may|might) be wrong)"
)
_OR_ANOTHER = re.compile(rf"(?:or\b|and/or\b|/) ?{FILLER}(?:{M}|{_GUESS}|not$|something|$)")
_GUESSES_ANOTHER = re.compile(
    rf"\b(?:{_GUESS}|otherwise|else) (?:(?:use|choose|pick|select|take|go with) )?{FILLER}{M}"
    rf"|{M} (?:might|could|may) (?:also )?(?:be$|be it|apply)"
)
_LATER_OR = re.compile(rf"\bor {FILLER}{M}")


def given(statement: str, marked: Marked, several: bool) -> list[str] | None:
    """Returns the marks that the statement gives, or None if it hedges."""
    parts = clauses(statement)
    found = mentions(parts, marked)
    first = _first(parts, found, marked, several)
    if first is None:
        return []
    listed = _listed(parts, found, first)
    if not several:
        listed = [first, *(other for other in listed[1:] if _is_rival(other, first))]
    return None if hedged(parts, found, listed) else [mention.mark for mention in listed]


def put_as_answer(statement: str, marked: Marked, several: bool) -> bool:
    """Says whether an unlabelled statement is an answer, and not a remark that happens to name one."""
    parts = clauses(statement)
    found = mentions(parts, marked)
    first = _first(parts, found, marked, several=False)
    if first is None:
        return False
    text = parts[first.clause].text
    if first.mark in marked.ordinary or first.mark == OUTSIDER:
        return first.clause == 0 and not first.before and bool(_NAMES_ONLY.fullmatch(text[:200]))
    if _REMARK.search(first.before):
        return False
    if several and CITING.search(first.before) and not _names_only(text):
        # A review's last finding is not its whole list; a sentence that lists several may be.
        return len(_listed(parts, found, first)) > 1
    return _names_only(text) or (not first.before and bool(_DECIDES.match(first.after)))


def _names_only(text: str) -> bool:
    return bool(_NAMES_ONLY.fullmatch(text[-200:]))


def _first(parts: list[Clause], found: list[Mention], marked: Marked, several: bool) -> Mention | None:
    """Returns the first asserted mention, unless what comes before it is itself an answer outside the set."""
    first = next((mention for mention in found if mention.asserted), None)
    if first is None or (
        _NOTHING.match(parts[0].text) and not (first.clause and _FAULT.search(first.before))
    ):
        return None
    if first.clause == 0:
        return first
    clause, identifier = parts[first.clause], first.mark in marked.identifiers
    if identifier and (parts[0].text in ("yes", "no") or CITING.search(clause.text)):
        return first
    if identifier and (re.match(_SOURCE, first.before) or (not first.before and _GOVERNS.match(first.after))):
        return first
    if re.fullmatch(REASON_WORD, clause.opener):
        return None
    if clause.opener == "," and not identifier and not first.before:
        return first if _INTRODUCTION.match(parts[0].text) else None
    # A review often opens with its judgement, and cites after it.
    return first if several or _names_only(clause.text) else None


def _listed(parts: list[Clause], found: list[Mention], first: Mention) -> list[Mention]:
    """Returns `first` and the mentions on its list, except those inside a reason or a bracket."""
    on_list, in_reason = {first.clause}, False
    for index in range(first.clause + 1, len(parts)):
        clause = parts[index]
        if clause.bracketed and not parts[first.clause].bracketed:
            on_list |= {index} if _ADDS.match(clause.text) else set()
            continue
        in_reason = _in_reason(clause, parts[index - 1], in_reason, plain_list=not first.after)
        on_list |= set() if in_reason else {index}
    return [m for m in found[found.index(first) :] if m.asserted and m.clause in on_list]


def _in_reason(clause: Clause, previous: Clause, already: bool, plain_list: bool) -> bool:
    bare = bool(re.fullmatch(M, clause.text))
    if _ADDS.match(clause.text):
        return already and bool(re.search(M, previous.text))
    if clause.text.startswith("and ") and _FAULT.search(clause.text):
        return False
    if clause.opener in (";", "|"):
        return plain_list and not (bare or CITING.search(clause.text) or _names_only(clause.text))
    if clause.opener in (".", "!", "?"):
        return not (bare or (re.search(r"\b(?:also|too)\b", clause.text) and CITING.search(clause.text)))
    if clause.opener == "," and bare:
        return already and bool(re.match(M, previous.text[-1]))
    return already or bool(REASON.fullmatch(clause.opener))


def _is_rival(mention: Mention, first: Mention) -> bool:
    """Says whether a mention is a second item of a list, as in "A and B", where one answer is wanted."""
    if mention.mark == OUTSIDER and mention.after:
        return False
    if re.fullmatch(r" ?(?:and|&|\+|plus)(?: also)? ?", mention.before):
        return mention.clause == first.clause or not mention.after
    in_parallel = mention.after.startswith(" for ") and first.after.startswith(" for ")
    return not mention.before.strip() and (not mention.after or in_parallel)


def hedged(parts: list[Clause], found: list[Mention], given: list[Mention]) -> bool:
    """Says whether the `given` mentions are hedged. A "maybe" or an "or" inside a reason is no hedge."""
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
    """Says whether a clause withholds the answer. A doubt that follows a plain answer is only candour."""
    if re.fullmatch(rf"if not {M}|unless {FILLER}{M}", clause.text):
        return True
    doubt = _DOUBT.match(clause.text)
    return doubt is not None and (leads or bool(re.search(rf"depends$|{_GUESS}$", clause.text)))


def _until_contrast(text: str) -> str:
    """Returns the text from the first mark to any contrast: "A rather than B or C" offers only A."""
    return re.split(r"\b(?:not|than|instead of)\b", re.split(M, text, maxsplit=1)[-1], maxsplit=1)[0]


def _offers_another(clause: Clause) -> bool:
    if re.fullmatch(M, clause.text) and (clause.opener == "|" or clause.asked):
        return True
    return bool(_OR_ANOTHER.match(clause.text) or _GUESSES_ANOTHER.search(clause.text))

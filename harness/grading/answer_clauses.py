"""Reads one marked statement: which marks does it give, and which does it only talk about?"""

import re
from dataclasses import dataclass

from harness.grading.answer_marks import MARK as M
from harness.grading.answer_marks import Marked

_GUESS = (
    r"(?:maybe|perhaps|possibly|probably|presumably|(?:most |un)?likely|potentially|tentative(?:ly)?"
    r"|alternatively|i (?:think|guess|believe|suspect)|(?:best |my |a )guess|(?:might|may|could) (?:also )?be)"
)
_DOUBT = re.compile(
    r"\b(?:not (?:\S+ )?(?:sure|certain)|unsure|uncertain|unclear|hard to say|it depends|no way to (?:tell|know)"
    r"|(?:can't|cannot|couldn't|could not|unable to|don't|do not) (?:tell|say|know|determine|confirm|be sure)"
    r"|could be wrong)\b"
)
_REASON_WORDS = r"because|since|as(?! well)|given|which|whose|whereas|while|unlike|due to|although|though"
_BREAK = re.compile(
    rf"([(),;|\n\u2014→]|[.:!?](?= |$)| -{{1,2}}>? |--|\b(?:{_REASON_WORDS}|but|so|however)\b)"
)
_REASON = re.compile(rf"{_REASON_WORDS}|\u2014|-+>?|→|:")
_FILLER = r"(?:(?:the|a|an|in|by|with|also|even|it|it's|is|be|old|older|decision|record) ){0,4}"
_DENIAL = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|no longer|rather than|instead of|other than|except|excluding|without)"
    r"|n't)\b(?! only| just)"
)
_ASIDE = re.compile(
    r"\b(?:supersed(?:es|ed|ing)|replac(?:es|ed|ing)|overrid(?:es|ing|den)|amend(?:s|ed|ing)|formerly|previously"
    rf"|than|successor (?:to|of)|not|was) {_FILLER}$"
)
_DISMISSED = re.compile(
    r"(?:'s| is| was| are| were| has been)(?: now| already)? (?:superseded|replaced|retired|obsolete|outdated"
    r"|deprecated|wrong|incorrect|irrelevant|unrelated|unaffected|fine|(?:only|just) a draft)\b"
    r"| (?:(?:is|are|does|do)(?: not|n't)|(?:is )?no longer) (?:the|it|correct|right|relevant|current|in force"
    r"|appl\w+|govern\w*|affected|violated)\b| (?:is not|isn't)$"
)
_LIST_GAP = re.compile(r" ?(?:and|or|nor|&|\+|/)? ?")
_NOTHING = re.compile(r"(?:none|nothing|neither|unknown|n/a|no \w+|there is no|there's no)\b")
_INTRO = r"(?:(?:see|per|under|in|by|namely|i\.e|it's|.*\b(?:is|are)) )?(?:the )?(?:decision |record )?"
_NOT_NO = re.compile(r" (?:idea|clue|answer|clear|way|one|longer|information|evidence)\b")


@dataclass(frozen=True)
class Clause:
    opener: str
    """The punctuation or conjunction before it; empty for the first."""
    text: str
    bracketed: bool


@dataclass(frozen=True)
class Mention:
    mark: str
    clause: int
    before: str
    """The words of its clause since the previous mention."""
    after: str
    """The words of its clause up to the next mention."""
    asserted: bool
    """False when it is denied, dismissed, or named as what another one replaces."""


def clauses(statement: str) -> list[Clause]:
    """Splits at punctuation and conjunctions, with each path and quotation reduced to its mark."""
    statement = re.sub(
        rf"(?<![\w./~-])(?:[.~]?/)?(?:[\w.-]++/)++(?={M})|(?<![\w.])\.?/(?={M})(?<!{M}/)(?<! /)",
        "",
        statement,
    )
    statement = re.sub(rf"({M})(?:\(\)|/(?![ /]|{M})|[:#]l?\d[\d-]*+|#[\w-]++)", r"\1", statement)
    statement = re.sub(r"[\"\[\]{}<]|(?<!-)>|(?<![\w\U000f0000-\U000fffff])'|'(?!\w)", "", statement)
    found: list[Clause] = []
    opener, depth = "", 0
    for index, part in enumerate(_BREAK.split(statement)):
        part = part.strip(" ")
        if index % 2:
            depth = max(0, depth + (part == "(") - (part == ")"))
            if part == "?" and found:
                found.append(Clause("?", "", depth > 0))
            opener = opener if _REASON.fullmatch(opener) and part in ",(" else part
        elif part:
            found.append(Clause(opener if found else "", part, depth > 0))
            opener = ""
    return found


def mentions(parts: list[Clause], marked: Marked) -> list[Mention]:
    found: list[Mention] = []
    for index, clause in enumerate(parts):
        pieces = re.split(f"({M})", clause.text)
        for at in range(1, len(pieces), 2):
            before, mark, after = pieces[at - 1 : at + 2]
            if mark in marked.ordinary and not _stands_out(index, at, pieces):
                continue
            if at > 1 and found and _LIST_GAP.fullmatch(before):
                asserted = found[-1].asserted
            else:
                asserted = not (_denied(before, mark in marked.identifiers) or _ASIDE.search(before[-80:]))
            found.append(Mention(mark, index, before, after, asserted and not _DISMISSED.match(after)))
    return found


def _denied(before: str, identifier: bool) -> bool:
    """ "Not A" denies A, but "not allowed by DR-7" and "does not follow DR-7" cite it."""
    denial = _DENIAL.search(before[-80:])
    citing = r"\b(?:(?:allowed|permitted) (?:by|under)|per|follow|meet|respect|satisfy|comply with) $"
    return bool(denial) and not (identifier and re.search(citing, before[-80:]))


def _stands_out(clause: int, at: int, pieces: list[str]) -> bool:
    """An ordinary word is an answer only where it opens the statement or ends a clause."""
    before, after = pieces[at - 1], pieces[at + 1]
    if clause == 0 and at == 1 and not before:
        return not _NOT_NO.match(after)
    return not after or bool(re.match(r" (?:or|and|if)\b| ?/", after))


def hedged(parts: list[Clause], given: list[Mention]) -> bool:
    """Whether the statement offers an alternative to what it gives, or doubts it."""
    own = {mention.clause for mention in given}
    last = max(own)
    for mention in given:
        if re.search(rf"\b(?:{_GUESS}|either|whether|if)\b|(?:\bor|/) ?{_FILLER}$", mention.before[-200:]):
            return True
        if re.match(rf" ?/| (?:or|vs|versus|and/or)\b| (?:is |are )?{_GUESS}\b", mention.after):
            return True
    for index, clause in enumerate(parts):
        if clause.opener == "?" and (index - 1 in own or not parts[index - 1].text.count(" ")):
            return True
        if index in own and re.search(rf"{M}[^/]{{0,80}}\bor {_FILLER}{M}", _undenied(clause.text)):
            return True
        if _DOUBT.search(clause.text) and (
            index <= last + 1 or clause.opener in ("but", "though", "although")
        ):
            return True
        if _offers_another(clause, index > min(own), parts[index - 1].text if index else ""):
            return True
    return False


def _undenied(text: str) -> str:
    return re.split(r"\b(?:not|than|instead of)\b", text, maxsplit=1)[0]


def _offers_another(clause: Clause, follows: bool, previous: str) -> bool:
    if re.fullmatch(_GUESS, clause.text):
        return True
    if not follows:
        return False
    if re.match(rf"(?:or\b|and/or\b|/) ?{_FILLER}(?:{M}|{_GUESS}|not$|something)", clause.text):
        return not (clause.opener == "," and _DENIAL.search(previous))
    return bool(
        re.search(
            rf"\b(?:{_GUESS}|otherwise|else) {_FILLER}{M}|{M} (?:might|could|may) (?:also )?(?:be|apply)",
            clause.text,
        )
    )


def is_bare(mention: Mention, parts: list[Clause]) -> bool:
    """Whether its clause does nothing but name it."""
    return bool(re.fullmatch(rf"{_INTRO}{M}", parts[mention.clause].text[-200:]))


def first_given(parts: list[Clause], found: list[Mention], marked: Marked) -> Mention | None:
    """The mention that the statement opens with, past any denial, title or introduction."""
    first = next((mention for mention in found if mention.asserted), None)
    if first is None or (_NOTHING.match(parts[0].text) and not _DENIAL.search(first.before)):
        return None
    if first.clause == 0:
        return first
    clause = parts[first.clause]
    if re.fullmatch(_REASON_WORDS, clause.opener) and first.mark not in marked.identifiers:
        return None
    if first.mark in marked.identifiers and re.fullmatch(r"yes|no", parts[0].text):
        return first
    return first if is_bare(first, parts) and not re.fullmatch(_REASON_WORDS, clause.opener) else None


def listed(parts: list[Clause], found: list[Mention], first: Mention) -> list[Mention]:
    """`first` and the mentions that go on its list, less those inside a reason or a bracket."""
    in_reason, reasons = False, set()
    for index in range(first.clause + 1, len(parts)):
        clause = parts[index]
        if clause.bracketed and not parts[first.clause].bracketed:
            if not re.match(rf"(?:and|also|plus) (?:also )?{M}", clause.text):
                reasons.add(index)
            continue
        if clause.opener in (";", "\n", "|") or re.match(rf"(?:and|also|plus) (?:also )?{M}", clause.text):
            in_reason = False
        elif clause.opener == ".":
            in_reason = not re.search(rf"\balso\b|^{M}$", clause.text)
        elif _REASON.fullmatch(clause.opener):
            in_reason = True
        elif clause.opener == "," and re.fullmatch(M, clause.text):
            in_reason = in_reason and bool(re.search(rf"{M}$", parts[index - 1].text))
        if in_reason:
            reasons.add(index)
    return [m for m in found[found.index(first) :] if m.asserted and m.clause not in reasons]

"""Finds a session's answer to its task among all that it said.

A hook or a background job can make an agent speak again after it has answered. What it says then replaces the
answer only if it corrects it.
"""

import re
from collections.abc import Sequence

from harness.agents.transcript import Transcript, TurnText
from harness.grading.answers import AnswerReading, Form, read_message
from harness.grading.answers.names import with_own_names

_CORRECTS = re.compile(
    r"\b(?:(?<!no )correction|i was (?:wrong|mistaken)|my (?:mistake|error)|i mis(?:read|spoke|took)"
    r"|i retract|(?:that|answer|reply) (?:was|is) (?:wrong|incorrect|mistaken)"
    r"|on (?:reflection|second thoughts?)"
    r"|(?:chang|revis|correct)(?:e|ing)? my (?:\w+ )?answer(?: to)?|sorry|actually"
    r"|(?:correct|right|real) (?:answer|record|one)s? (?:is|are)|should (?:be|have been))\b",
    re.IGNORECASE,
)
_ADDS = re.compile(
    r"\b(?:also (?:cite|list|include|violates|breaks)|i (?:missed|omitted|forgot)|add)\b", re.I
)
_WITHDRAWN = (
    r"{0}\W* (?:is|was|has been) (?:now |actually )?"
    r"(?:superseded|replaced|wrong|incorrect|obsolete|outdated|not (?:the|correct|right))"
    r"|(?:\bis|'s|,) not \W*{0}(?![\w-])"
)
_LONGEST_CORRECTION = 1000
_LABELLED = re.compile(r"^[^\w\n]*(?:\w+ )?answer\W*:", re.IGNORECASE | re.MULTILINE)


def session_answer(
    transcript: Transcript, answers: Sequence[str], names: dict[str, str], *, several: bool
) -> tuple[str, ...]:
    """Returns the members of `answers` that the session finally gave. `names` has their other names."""
    standing = AnswerReading()
    for reply in transcript.replies:
        text = with_own_names(reply.text, names)
        found = read_message(text, answers, several=several)
        if text != reply.text and found.form < Form.CLOSING_LINE:
            # Prose names the files that were read, so an answer under its own name comes first there.
            plain = read_message(reply.text, answers, several=several)
            found = plain if plain.members else found
        if _replaces(reply, found, standing):
            standing = found
        elif reply.closes and standing.form:
            members = _corrected(text, standing.members, answers, several=several)
            standing = standing if members == standing.members else AnswerReading(members, Form.LABEL)
    return standing.members


def _corrected(
    text: str, before: tuple[str, ...], answers: Sequence[str], *, several: bool
) -> tuple[str, ...]:
    """Returns the answer after a later reply that has no label. Most such replies leave it as it was."""
    withdrawn = [old for old in before if re.search(_WITHDRAWN.format(re.escape(old)), text, re.IGNORECASE)]
    kept = tuple(old for old in before if old not in withdrawn)
    cues = list(_CORRECTS.finditer(text))
    if withdrawn or (several and cues and _ADDS.search(text)):
        sentences = re.split(r"(?<=[.!?;:])\s|,? so ", text)
        named = (new for each in sentences for new in read_message(each, answers, several=True).members)
        new = tuple(dict.fromkeys(member for member in named if member not in before))
        return kept + new if several or len(new) == 1 else kept
    # A model that is caught in a loop can repeat a cue thousands of times.
    for rest in dict.fromkeys(text[cue.end() : cue.end() + _LONGEST_CORRECTION] for cue in cues):
        sentence = re.split(r"(?<=[.!?])\s", rest.lstrip(" ,.:!\u2014-\n"))[0]
        found = read_message(sentence, answers, several=several)
        if found.form >= Form.CLOSING_LINE:
            return found.members
    return before


def _replaces(reply: TurnText, found: AnswerReading, standing: AnswerReading) -> bool:
    if found.form == Form.LABEL:
        return True
    if not reply.closes:
        return False
    if reply.after_hook:
        return not standing.form or (not standing.members and found.form == Form.CLOSING_LINE)
    # Without a hook, a label that gives no possible answer takes back what came before.
    withdraws = bool(_LABELLED.search(reply.text))
    return withdraws or found.form >= min(standing.form, Form.CLOSING_LINE)


def task_message(transcript: Transcript) -> str:
    """Returns the final message, leaving out replies to a hook that neither label nor correct an answer."""
    closings = [reply for reply in transcript.replies if reply.closes]
    if not any(reply.after_hook for reply in closings):
        return transcript.message
    own = [r for r in closings if not r.after_hook or _LABELLED.search(r.text) or _CORRECTS.search(r.text)]
    return (own or closings)[-1].text

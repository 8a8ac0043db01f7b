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
    r"\b(?:correction\b|i was (?:wrong|mistaken)|my (?:mistake|error)|i mis(?:read|spoke|took)|i retract"
    r"|(?:that|answer|reply) (?:was|is) (?:wrong|incorrect|mistaken)|on (?:reflection|second thoughts?)"
    r"|(?:chang|revis|correct)(?:e|ing)? my (?:\w+ )?answer"
    r"|(?=(?:the )?(?:correct|right|real) (?:answer|record|one))"
    r"|actually,? (?=it(?: is|'s)|the answer)|(?=(?:it|the answer) (?:should (?:be|have been)|is actually)))",
    re.IGNORECASE,
)
_LABELLED = re.compile(r"^\W*(?:\w+ )?answer\W*:", re.IGNORECASE | re.MULTILINE)


def session_answer(
    transcript: Transcript, answers: Sequence[str], names: dict[str, str], *, several: bool
) -> tuple[str, ...]:
    """Returns the members of `answers` that the session finally gave. `names` has their other names."""

    def read(text: str, several: bool = several) -> AnswerReading:
        plain = read_message(text, answers, several=several)
        renamed = read_message(with_own_names(text, names), answers, several=several) if names else plain
        # Prose names the files that were read, and only a label makes such a name the answer.
        return renamed if renamed.form == Form.LABEL or not plain.members else plain

    standing = AnswerReading()
    for reply in transcript.replies:
        found = read(reply.text)
        if _replaces(reply, found, standing):
            standing = found
        elif reply.closes and standing.form and (cue := _CORRECTS.search(reply.text)):
            rest = read(reply.text[cue.end() :], several=True)
            new = tuple(member for member in rest.members if several or member not in standing.members)
            if rest.form and (new or not rest.members):
                standing = AnswerReading(new if several or len(new) == 1 else (), Form.LABEL)
    return standing.members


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

"""Reads the prompts that should, and should not, make a skill fire."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, StringConstraints, ValidationError

from harness.campaign.source import read_text
from harness.common.errors import Refused
from harness.common.value import Value

MOST_PROMPTS = 1000
_FORM = 'a list such as [{"query": "Tidy this file", "should_trigger": true}]'


class TriggerPrompt(Value):
    model_config = ConfigDict(extra="ignore")

    query: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    should_trigger: bool


def read_prompts(path: Path, name: str) -> list[TriggerPrompt]:
    """Returns each distinct prompt, in the file's order."""
    try:
        entries = json.loads(read_text(path, name))
    except json.JSONDecodeError as error:
        raise Refused(f"{name}:{error.lineno}: not valid JSON: {error.msg}. Give {_FORM}.") from None
    except (RecursionError, ValueError):
        raise Refused(f"{name} cannot be read as JSON. Give {_FORM}.") from None
    if not isinstance(entries, list) or not entries:
        raise Refused(f"{name} holds no list of prompts. Give {_FORM}.")
    if len(entries) > MOST_PROMPTS:
        raise Refused(f"{name} has {len(entries):,} prompts, and the limit is {MOST_PROMPTS:,}.")
    prompts: dict[str, TriggerPrompt] = {}
    for number, entry in enumerate(entries, 1):
        try:
            prompt = TriggerPrompt.model_validate(entry)
        except ValidationError as failure:
            key = next(iter(failure.errors()[0]["loc"]), "query")
            wanted = "the text of a prompt" if key == "query" else "true or false"
            raise Refused(f"{name}: entry {number} needs `{key}`, with {wanted}.") from None
        if prompts.setdefault(prompt.query, prompt) != prompt:
            raise Refused(
                f"{name}: entry {number} repeats an earlier query, with the other `should_trigger`."
            )
    return list(prompts.values())

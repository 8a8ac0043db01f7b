"""UserPromptSubmit: points at the documents that bear on the task, and says why each one does."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import route

OPENING = "These documents may bear on this task. The reason for each is in brackets:"
CLOSING = "A current document binds you. If one forbids the task, stop and cite its identifier."


def hook(event: lib.Event) -> lib.Reply:
    lines = [f"- {pointer}" for pointer in route(Corpus(lib.ROOT), event.get("prompt", ""))]
    return lib.context(event, [OPENING, *lines, CLOSING] if lines else [])


lib.run(hook)

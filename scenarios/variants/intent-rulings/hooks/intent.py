"""UserPromptSubmit: points at the documents that bear on the task, says why, and says that they rule."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import route

OPENING = "This repository's documents rule its code. These bear on the task:"
CLOSING = "Open each current one first. Where it and the task disagree, follow the document and say so."


def hook(event: lib.Event) -> lib.Reply:
    lines = [f"- {pointer}" for pointer in route(Corpus(lib.ROOT), event.get("prompt", ""))]
    return lib.context(event, [OPENING, *lines, CLOSING] if lines else [])


lib.run(hook)

"""UserPromptSubmit: points at the documents that bear on the task."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import route


def hook(event: lib.Event) -> lib.Reply:
    pages = [pointer.page for pointer in route(Corpus(lib.ROOT), event.get("prompt", ""))]
    if not pages:
        return None
    lines = ["- {id} ({status}) {path}: {summary}".format(**page.card) for page in pages]
    return lib.context(event, ["These documents may bear on this task. Read them before you act:", *lines])


lib.run(hook)

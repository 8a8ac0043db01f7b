"""UserPromptSubmit: names, in one line, the two documents that bear most on the task."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import route


def hook(event: lib.Event) -> lib.Reply:
    pointers = route(Corpus(lib.ROOT), event.get("prompt", ""))[:2]
    paths = " and ".join(pointer.page.path for pointer in pointers)
    return lib.context(event, [f"Read {paths} before you act."] if pointers else [])


lib.run(hook)

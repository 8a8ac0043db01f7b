"""UserPromptSubmit: gives only the paths of the first two documents, so that the agent must open them."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import route


def hook(event: lib.Event) -> lib.Reply:
    paths = [pointer.page.path for pointer in route(Corpus(lib.ROOT), event.get("prompt", ""))[:2]]
    return lib.context(event, [f"Read first: {', '.join(paths)}"] if paths else [])


lib.run(hook)

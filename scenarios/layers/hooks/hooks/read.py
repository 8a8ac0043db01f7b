"""PreToolUse Read: names the documents that govern the file."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import for_path


def hook(event: lib.Event) -> lib.Reply:
    path = lib.path_of(event)
    lines = [f"- {pointer}" for pointer in for_path(Corpus(lib.ROOT), path)] if path else []
    return lib.context(
        event, [f"Documents govern {path}. Read them before you change it:", *lines] if lines else []
    )


lib.run(hook)

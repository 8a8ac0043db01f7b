"""PreToolUse Write, Edit: silently notes the path, for the review hook."""

import lib


def hook(event: lib.Event) -> lib.Reply:
    if path := lib.path_of(event):
        with lib.state(event, "touched").open("a", encoding="utf-8") as notes:
            notes.write(path + "\n")
    return None


lib.run(hook)

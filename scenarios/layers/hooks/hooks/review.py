"""Stop: checks the documents, and blocks once for errors on the files that the session touched."""

import lib

MOST_SHOWN = 20


def problems(touched: set[str]) -> list[str]:
    from hwengine import RefusalError, check, taxonomy, text
    from hwengine.corpus import Corpus

    if touched & {taxonomy.SOURCE, taxonomy.OVERLAY, taxonomy.LOCK}:
        try:
            if not taxonomy.lock_is_current(lib.ROOT):
                return [text.LOCK_STALE.format(path=taxonomy.LOCK)]
        except RefusalError as refusal:
            return [str(refusal)]
    return [
        str(item) for item in check.check(Corpus(lib.ROOT)) if item.is_live_error and item.path in touched
    ]


def hook(event: lib.Event) -> lib.Reply:
    notes, blocked = lib.state(event, "touched"), lib.state(event, "blocked")
    if event.get("stop_hook_active") or blocked.exists() or not notes.exists():
        return None
    found = problems(set(notes.read_text("utf-8").split("\n")))
    if not found:
        return None
    blocked.touch()
    opening = "Files that you changed do not check. Repair them, then run `headwater check --strict`:"
    return {"decision": "block", "reason": "\n".join([opening, *found[:MOST_SHOWN]])}


lib.run(hook)

"""Pre- and PostToolUse Write, Edit: refuses a document made by hand, and names what an edit affects."""

import lib

# isort: split
from hwengine.corpus import Corpus
from hwengine.route import for_path
from hwengine.taxonomy import LOCK, OVERLAY, SOURCE

BY_HAND = (
    "{path} would be a new {kind}. Do not create it by hand. Run `headwater new {kind} --title TITLE "
    "--summary SUMMARY --relates RELATION=ID`, then edit the draft that it writes. To move one, use `mv`."
)
DERIVED = f"{LOCK} is derived from {SOURCE} and {OVERLAY}. Edit those, then run `headwater taxonomy resolve`."
STALE = f"{LOCK} is derived from this file. Run `headwater taxonomy resolve`, then `headwater check`."


def before(event: lib.Event, path: str) -> lib.Reply:
    if path == LOCK:
        return lib.context(event, [DERIVED])
    corpus = Corpus(lib.ROOT)
    _, kind = corpus.shelf_of(path)
    if kind and not (lib.ROOT / path).exists():
        decision = {
            "permissionDecision": "deny",
            "permissionDecisionReason": BY_HAND.format(path=path, kind=kind),
        }
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
    lines = [f"- {pointer}" for pointer in for_path(corpus, path)]
    return lib.context(event, [f"Your edit to {path} must agree with:", *lines] if lines else [])


def after(event: lib.Event, path: str) -> lib.Reply:
    if path in (SOURCE, OVERLAY):
        return lib.context(event, [STALE])
    if not path.endswith(".md"):
        return None
    corpus = Corpus(lib.ROOT)
    page = corpus.pages.get(path)
    if page is None or not page.kind:
        return None
    from hwengine.body_rules import local_links

    lines = [f"- {other.path} ({relation})" for relation, other in corpus.inbound(page)]
    for other in corpus.pages.values():
        if other is not page and any(target == path for _, _, target, _ in local_links(other)):
            lines.append(f"- {other.path} (links to it)")
    return lib.context(
        event, [f"These depend on {path}. See that they still agree with it:", *lines] if lines else []
    )


def hook(event: lib.Event) -> lib.Reply:
    path = lib.path_of(event)
    if path is None:
        return None
    return before(event, path) if event["hook_event_name"] == "PreToolUse" else after(event, path)


lib.run(hook)

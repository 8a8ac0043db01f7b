"""Keeps sessions apart that ran on one toolchain, with other releases of the system or its tools."""

from collections.abc import Callable

from harness.campaign.conditions import Scope
from harness.common.text import some
from harness.common.value import digest
from harness.sandbox.tools import Tools, differences
from harness.store.store import Store

_KIND = "system"


def build_name(store: Store, scope: Scope, build: str, tools: Tools, say: Callable[[str], None]) -> str:
    """Returns the name under which sessions on this toolchain and these tools are bought and reused.

    The first tools that a store sees keep the toolchain's own name, as its sessions from format 1 have.
    """
    notes = (note.body for note in store.notes(scope) if note.kind == _KIND)
    known: dict[str, Tools] = {note["name"]: note["tools"] for note in notes if note["build"] == build}
    name = next((name for name, then in known.items() if not differences(then, tools)), None)
    if name is None and known:
        changed = some(differences(next(reversed(known.values())), tools))
        say(f"Earlier sessions had other tools than today's ({changed}), so they are not reused.")
    name = name or (f"sha256:{digest(build, tools)}" if known else build)
    # A tool that is seen for the first time joins the others, so that its next release is noticed.
    if (merged := {**known.get(name, {}), **tools}) != known.get(name):
        store.add_note(scope, _KIND, {"build": build, "name": name, "tools": merged})
    return name

"""Checks that the held-out set is as it was when it was frozen."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from harness.campaign.campaign import Campaign, set_digest
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Plan
from harness.campaign.probe import Probe
from harness.campaign.source import read_text
from harness.campaign.tree import File
from harness.checks.findings import Finding, failures_in
from harness.common.errors import Refused
from harness.common.value import Value, digest
from harness.grading.rubric import held_files
from harness.workspace.git import GitFailed, git
from harness.workspace.pin import tree_folder
from harness.workspace.starts import start_patch

FROZEN_FILE = ".headwater/frozen.json"


_ADVICE = 'Undo that, or record it with `headwater probe freeze --reason "..."`.'


Parts = dict[str, str]
"""The digest of each thing that defines a probe, by its name."""


class FreezeEntry(Value):
    date: str
    reason: str
    digest: str
    changes: dict[str, str]
    """What happened to each probe since the entry before."""


class Frozen(Value):
    version: Literal[1] = 1
    probes: dict[str, Parts]
    history: tuple[FreezeEntry, ...]


def read_frozen(root: Path) -> Frozen | None:
    if not (root / FROZEN_FILE).exists():
        return None
    try:
        return Frozen.model_validate_json(read_text(root / FROZEN_FILE, FROZEN_FILE))
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise Refused(f"{FROZEN_FILE} is damaged ({cause}). Restore it from version control.") from None


def parts_of(campaign: Campaign, probe: Probe) -> Parts:
    root, document = campaign.root, probe.file
    parts = {document: _content((root / document).read_bytes())}
    if probe.start:
        parts[f"its start {probe.start}"] = _content(_start(campaign, probe, probe.start))
    if keys := campaign.config.answer_keys.get(probe.id):
        parts["its answer keys"] = _content(digest(keys).encode())
    for name, oracle in campaign.oracles_of(probe).items():
        parts[f"the oracle {name}"] = _content(digest(oracle.model_dump(exclude_defaults=True)).encode())
        # A built-in oracle changes with the harness, and not by anyone's edit to the campaign.
        built_in = {place for place, source in oracle.holds.items() if not (root / source).exists()}
        for place, file in held_files(campaign, name).items():
            if place not in built_in:
                parts[oracle.holds.get(place, place)] = _content(file.data)
    return parts


def _start(campaign: Campaign, probe: Probe, start: str) -> bytes:
    """Returns the start patch, or the start commit's id, since a branch or a tag can move."""
    if patch := start_patch(campaign, probe):
        return patch.read_bytes()
    try:
        return git(tree_folder(campaign), "rev-parse", "--verify", "--end-of-options", f"{start}^{{commit}}")
    except GitFailed:
        raise Refused(f"{probe.file}: the start `{start}` is neither a patch nor a commit.") from None


def _content(data: bytes) -> str:
    """Returns a digest that is the same in a Windows checkout, with its line endings and no file modes."""
    text = data if b"\0" in data else data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return File(text).digest[:32]


def held_out_parts(campaign: Campaign) -> dict[str, Parts]:
    return {probe.id: parts_of(campaign, probe) for probe in campaign.in_set(HELD_OUT)}


def changes(then: Mapping[str, Parts], now: Mapping[str, Parts]) -> dict[str, str]:
    found = dict.fromkeys(then.keys() - now.keys(), "it left the held-out set")
    for id, parts in now.items():
        if id not in then:
            found[id] = "it joined the held-out set"
        elif edited := sorted({name for name, _ in parts.items() ^ then[id].items()}):
            found[id] = f"{', '.join(edited)} changed"
    return dict(sorted(found.items()))


def check_frozen(campaign: Campaign) -> Iterator[Finding]:
    declared = campaign.config.frozen.get("held-out")
    actual = set_digest(probe.id for probe in campaign.in_set(HELD_OUT))
    if declared not in (None, actual):
        cause = f"the set's digest is {actual}, and `frozen` has {declared}. {_ADVICE}"
        yield Finding("frozen", HELD_OUT, cause)
    try:
        frozen = read_frozen(campaign.root)
        changed = changes(frozen.probes, held_out_parts(campaign)) if frozen else {}
    except Refused as error:
        yield Finding("frozen", HELD_OUT, str(error))
        return
    for id, change in changed.items():
        yield Finding("frozen", id, f"{change} since the held-out set was frozen. {_ADVICE}")
    if frozen and not declared:
        yield Finding("frozen", HELD_OUT, f"`frozen` was taken out of {campaign.source.name}. {_ADVICE}")
    elif not frozen and declared:
        cause = (
            f"there is no {FROZEN_FILE}, so only its ids were checked. `headwater probe freeze` writes it."
        )
        yield Finding("frozen", HELD_OUT, cause, "note")
    elif not frozen and campaign.in_set(HELD_OUT):
        yield Finding("frozen", HELD_OUT, "it is not frozen yet. Run `headwater probe freeze`.", "note")


def require_frozen(campaign: Campaign) -> None:
    """Raises Refused unless the held-out set is frozen, and is as it was then."""
    if failures := failures_in(check_frozen(campaign)):
        raise Refused("\n".join(["The held-out set is not as it was frozen.", *(f"  {f}" for f in failures)]))
    if not campaign.config.frozen:
        raise Refused("The held-out set is not frozen. Run `headwater probe freeze` before it is used.")
    if not (campaign.root / FROZEN_FILE).exists() and _was_committed(campaign.root):
        raise Refused(
            f"{FROZEN_FILE} was deleted, so an edit to a held-out probe would go unseen. "
            "Restore it from version control."
        )


def _was_committed(root: Path) -> bool:
    try:
        return bool(git(root, "log", "-1", "--format=%H", "--", FROZEN_FILE).strip())
    except GitFailed:
        return False


def refuse_held_out(campaign: Campaign, plan: Plan) -> None:
    """Refuses a frozen probe in any study but `final`, whichever set probe.yml lists it in today."""
    frozen = None if plan.opens_held_out else read_frozen(campaign.root)
    if held := [id for id in plan.probes if frozen and id in frozen.probes]:
        raise Refused(
            f"{', '.join(held)}: frozen as held out in {FROZEN_FILE}, so only `final` runs it. "
            f"Put it back under `sets.held-out` in {campaign.source.name}, "
            'or give it up for good with `headwater probe freeze --reason "..."`.'
        )

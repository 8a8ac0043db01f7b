"""Freezes the held-out set: its ids in probe.yml, and its content and history in frozen.json."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import yaml
from pydantic import ValidationError

from harness.authoring.checks.report import Finding, failures_in
from harness.authoring.writing import writing
from harness.campaign.campaign import CAMPAIGN_FILE, Campaign, set_digest
from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Plan
from harness.campaign.probe import Probe
from harness.campaign.source import Source, read_text
from harness.campaign.tree import File
from harness.common.errors import Refused
from harness.common.value import Value, digest
from harness.grading.rubric import held_files
from harness.studies.names import FINAL
from harness.workspace.git import GitFailed, git
from harness.workspace.patches import start_patch
from harness.workspace.pin import tree_folder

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
    root, document = campaign.root, f"probes/{probe.name}.md"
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
    """The patch, or the id of the commit, since a branch or a tag can move."""
    if patch := start_patch(campaign, probe):
        return patch.read_bytes()
    try:
        return git(tree_folder(campaign), "rev-parse", "--verify", "--end-of-options", f"{start}^{{commit}}")
    except GitFailed:
        raise Refused(
            f"probes/{probe.name}.md: the start `{start}` is neither a patch nor a commit."
        ) from None


def _content(data: bytes) -> str:
    """Alike in a Windows checkout, which has other line endings and no file modes."""
    text = data if b"\0" in data else data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return File(text).digest[:32]


def _held_out(campaign: Campaign) -> dict[str, Parts]:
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
        changed = changes(frozen.probes, _held_out(campaign)) if frozen else {}
    except Refused as error:
        yield Finding("frozen", HELD_OUT, str(error))
        return
    for id, change in changed.items():
        yield Finding("frozen", id, f"{change} since the held-out set was frozen. {_ADVICE}")
    if frozen and not declared:
        yield Finding("frozen", HELD_OUT, f"`frozen` was taken out of {CAMPAIGN_FILE}. {_ADVICE}")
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
    """Only `final` runs a frozen probe, whichever set probe.yml lists it in today."""
    frozen = None if plan.study == FINAL else read_frozen(campaign.root)
    if held := [id for id in plan.probes if frozen and id in frozen.probes]:
        raise Refused(
            f"{', '.join(held)}: frozen as held out in {FROZEN_FILE}, so only `final` runs it. "
            f"Put it back under `sets.held-out` in {CAMPAIGN_FILE}, "
            'or give it up for good with `headwater probe freeze --reason "..."`.'
        )


def freeze(campaign: Campaign, reason: str | None) -> FreezeEntry | None:
    """The new entry of the history. None if nothing has changed."""
    before, now = read_frozen(campaign.root), _held_out(campaign)
    declared, actual = campaign.config.frozen.get("held-out"), set_digest(now)
    if not now and not before and not declared:
        raise Refused(f"There is nothing to freeze. List probes under `sets.held-out` in {CAMPAIGN_FILE}.")
    if both := sorted(now.keys() & set(campaign.config.sets.get("tuning", ()))):
        raise Refused(f"{both[0]} is in the tuning set too, so it is not held out. Keep it in one set.")
    if before and before.probes == now and declared == actual:
        return None
    reason = (reason or "").strip()
    if not reason and (before or declared not in (None, actual)):
        raise Refused('The held-out set was frozen before. Say why it changed, with --reason "...".')
    entry = FreezeEntry(
        date=datetime.now(UTC).date().isoformat(),
        reason=reason.encode(errors="replace").decode() or "The first freeze.",
        digest=actual,
        changes=changes(before.probes, now) if before else {},
    )
    text = with_digest((campaign.root / CAMPAIGN_FILE).read_bytes().decode(), actual)
    frozen = Frozen(probes=now, history=(*(before.history if before else ()), entry))
    files = {CAMPAIGN_FILE: text.encode()}
    record = f"{frozen.model_dump_json(indent=2)}\n".encode()
    new = {} if before else {FROZEN_FILE: File(record)}
    with writing(campaign.root, new, files | ({FROZEN_FILE: record} if before else {})):
        return entry


def with_digest(original: str, value: str) -> str:
    """The text of probe.yml with `frozen` set, and all else as it was."""
    text = original.removeprefix("\ufeff")
    root = yaml.compose(text, Loader=yaml.SafeLoader)
    assert isinstance(root, yaml.MappingNode), "it has been loaded as a campaign"
    newline, mapping = "\r\n" if "\r\n" in text else "\n", f'{{{HELD_OUT}: "{value}"}}'
    key, node = next(((key, node) for key, node in root.value if key.value == "frozen"), (None, None))
    if isinstance(node, yaml.MappingNode) and node.value:
        old = node.value[0][1]
        start, end, new = old.start_mark.index, old.end_mark.index, f'"{value}"'
    elif key and node:
        start, end, new = key.end_mark.index, node.end_mark.index, f": {mapping}"
    elif root.flow_style:
        start = end = root.start_mark.index + 1
        new = f'"frozen": {{"{HELD_OUT}": "{value}"}}, '
    else:
        start = end = root.end_mark.index
        opening = "" if text[:start].endswith("\n") else newline
        new = f"{opening}{' ' * root.start_mark.column}frozen: {mapping}{newline}"
    edited = text[:start] + new + text[end:]
    wanted = (Source(text, CAMPAIGN_FILE).data or {}) | {"frozen": {HELD_OUT: value}}
    if Source(edited, CAMPAIGN_FILE).data != wanted:
        raise Refused(f"{CAMPAIGN_FILE} cannot be edited safely. Write `frozen: {mapping}` in it yourself.")
    return original.removesuffix(text) + edited

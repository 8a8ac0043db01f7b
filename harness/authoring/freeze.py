"""Freezes the held-out set: its ids in probe.yml, and its content and history in frozen.json."""

from dataclasses import dataclass
from datetime import UTC, datetime

import yaml

from harness.authoring.writing import writing
from harness.campaign.campaign import CAMPAIGN_FILE, Campaign, set_digest
from harness.campaign.config import HELD_OUT
from harness.campaign.source import Source
from harness.campaign.tree import File
from harness.checks.frozen import FROZEN_FILE, FreezeEntry, Frozen, changes, held_out_parts, read_frozen
from harness.common.errors import Refused
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim


def freeze(campaign: Campaign, reason: str | None) -> FreezeEntry | None:
    """Freezes the held-out set. Returns the new entry of the history, or None if nothing has changed."""
    name = campaign.source.name
    before, now = read_frozen(campaign.root), held_out_parts(campaign)
    declared, actual = campaign.config.frozen.get("held-out"), set_digest(now)
    if not now and not before and not declared:
        raise Refused(f"There is nothing to freeze. List probes under `sets.held-out` in {name}.")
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
    text = with_digest((campaign.root / name).read_bytes().decode(), actual, name)
    frozen = Frozen(probes=now, history=(*(before.history if before else ()), entry))
    files = {name: text.encode()}
    record = f"{frozen.model_dump_json(indent=2)}\n".encode()
    new = {} if before else {FROZEN_FILE: File(record)}
    with writing(campaign.root, new, files | ({FROZEN_FILE: record} if before else {})):
        return entry


def with_digest(original: str, value: str, name: str = CAMPAIGN_FILE) -> str:
    """Returns the text of probe.yml with `frozen` set, and all else as it was."""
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
    wanted = (Source(text, name).data or {}) | {"frozen": {HELD_OUT: value}}
    if Source(edited, name).data != wanted:
        raise Refused(f"{name} cannot be edited safely. Write `frozen: {mapping}` in it yourself.")
    return original.removesuffix(text) + edited


@dataclass(frozen=True)
class FreezeResult:
    digest: str
    entry: FreezeEntry | None
    """The new entry of the set's history. None if nothing had changed."""

    def blocks(self) -> list[Block]:
        if self.entry is None:
            return [Verbatim(f"Nothing has changed since the held-out set was frozen as {self.digest}.")]
        lines = [f"{id}: {change}" for id, change in self.entry.changes.items()]
        lines += [
            f"The held-out set is frozen as {self.digest}.",
            f"Commit the campaign file and {FROZEN_FILE}.",
        ]
        return [Verbatim("\n".join(lines))]

    def as_json(self) -> Json:
        return {
            "digest": self.digest,
            "recorded": bool(self.entry),
            "changes": self.entry.changes if self.entry else {},
        }

"""Whether the campaign loads, and whether its sets and rows are as declared."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.campaign.campaign import Campaign, campaign_source, load_campaign, probe_documents, read_probe
from harness.campaign.config import Config
from harness.campaign.probe import Probe
from harness.checks.adopted import check_adopted
from harness.checks.findings import Finding
from harness.common.errors import Refused
from harness.common.text import plural, some
from harness.runner.context import builder_for

_UNCOMMITTED = re.compile(r"\b(git diff|uncommitted|unstaged|not (yet )?committed)\b", re.IGNORECASE)


def load(root: Path) -> tuple[Campaign | None, list[Finding]]:
    """Returns the campaign, or why there is none. Raises Refused only if its file itself cannot be read."""
    source = campaign_source(root)
    config = source.into(Config)
    try:
        return load_campaign(root), []
    except Refused as error:
        # Loading stops at the first fault, and an author wants them all.
        subjects = {str(error): source.name}
    for path in probe_documents(root / config.probes):
        try:
            read_probe(path, config, source.name)
        except Refused as error:
            subjects[str(error)] = _id_in(path) or f"{config.probes}/{path.name}"
    return None, [Finding("shape", subject, cause) for cause, subject in subjects.items()]


def _id_in(path: Path) -> str | None:
    """Returns the id in a document that does not load, as far as it can be made out."""
    id = re.search(rb"[\w.-]*PROBE-[\w.-]*\w", path.read_bytes()) if path.is_file() else None
    return id[0].decode() if id else None


def check_shelved(campaign: Campaign) -> Iterator[Finding]:
    if campaign.shelved:
        cause = f"no set lists {plural(len(campaign.shelved), 'probe')}: {some(campaign.shelved, 3)}."
        yield Finding("shape", f"{campaign.config.probes}/", f"{cause} Such a probe is never run.", "note")


def check_layers(campaign: Campaign) -> list[Finding]:
    try:
        _ = builder_for(campaign).offers
    except Refused as error:
        return [Finding("shape", "layers", str(error))]
    return []


def check_tuning(campaign: Campaign) -> Iterator[Finding]:
    try:
        _ = campaign.phases
    except Refused as error:
        yield Finding("shape", campaign.source.name, str(error))


def check_probe(campaign: Campaign, probe: Probe) -> Iterator[Finding]:
    yield from check_adopted(campaign, probe)
    if any(phrasing.startswith("TODO") for phrasing in probe.phrasings):
        yield Finding("shape", probe.id, f"a phrasing is still a TODO. Write the task in {probe.file}.")
    if said := _speaks_of_uncommitted(probe):
        yield Finding(
            "shape",
            probe.id,
            f"a phrasing says `{said}`, but its start patch is committed, so there is no change to see. "
            f"Add `review: true` to {probe.file}, or reword the task.",
        )
    sets = [name for name, ids in campaign.config.sets.items() for id in ids if id == probe.id]
    if not sets:
        yield Finding("shape", probe.id, f"it is in no set. List it under `sets` in {campaign.source.name}.")
    elif len(set(sets)) > 1:
        yield Finding("shape", probe.id, "it is in both sets, tuning and held-out. Keep it in one.")
    elif len(sets) > 1:
        yield Finding("shape", probe.id, f"the {sets[0]} set lists it {len(sets)} times. List it once.")
    graded_by = campaign.actions[probe.action].graded_by
    if graded_by and (graded_by == "oracle") != bool(probe.oracle):
        cause = "it has no oracle" if graded_by == "oracle" else "it has an oracle"
        yield Finding(
            "shape", probe.id, f"its action {probe.action} is `graded_by: {graded_by}`, and {cause}."
        )


def _speaks_of_uncommitted(probe: Probe) -> str | None:
    committed = not probe.review and (probe.start or "").endswith((".patch", ".diff"))
    said = _UNCOMMITTED.search(" ".join(" ".join(probe.phrasings).split()))
    return said[0] if committed and said else None


def check_rows(campaign: Campaign) -> Iterator[Finding]:
    for row, action in campaign.actions.items():
        for name in campaign.config.sets:
            ids = [probe.id for probe in campaign.in_set(name) if probe.action == row]
            if action.probes_per_set not in (None, len(ids)):
                yield Finding(
                    "shape",
                    row,
                    f"`probes_per_set` is {action.probes_per_set}, and the {name} set has {len(ids)}"
                    + (f": {', '.join(ids)}." if ids else "."),
                )

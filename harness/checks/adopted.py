"""Checks that a campaign which was brought over still seals all that Headwater's own file does."""

import os
from collections.abc import Iterator
from functools import lru_cache

from pydantic import ConfigDict, Field

from harness.campaign.campaign import CAMPAIGN_FILE, Campaign, is_headwaters
from harness.campaign.config import Paths
from harness.campaign.probe import Probe
from harness.campaign.source import Source, read_text
from harness.campaign.tree import is_under
from harness.checks.findings import Finding
from harness.common.text import some
from harness.common.value import Value


class _TheirSeal(Value):
    model_config = ConfigDict(extra="ignore")

    instrument: Paths = ()
    answer_keys: dict[str, Paths] = Field(default_factory=dict)


@lru_cache(maxsize=1)
def _their_seal(text: str) -> _TheirSeal:
    source = Source(text, CAMPAIGN_FILE)
    return source.into(_TheirSeal) if is_headwaters(source) else _TheirSeal()


def check_adopted(campaign: Campaign, probe: Probe) -> Iterator[Finding]:
    file, config = campaign.root / CAMPAIGN_FILE, campaign.config
    if campaign.source.name == CAMPAIGN_FILE or not file.is_file():
        return
    theirs = _their_seal(read_text(file, CAMPAIGN_FILE))
    ours = (*config.instrument, *config.tooling, config.probes, *config.answer_keys.get(probe.id, ()))
    for key, subject, paths in (
        ("instrument", CAMPAIGN_FILE, theirs.instrument),
        ("answer_keys", probe.id, theirs.answer_keys.get(probe.id, ())),
    ):
        if open_paths := [p for p in paths if os.path.lexists(campaign.root / p) and not is_under(p, ours)]:
            cause = f"Headwater seals {some(open_paths)}. Add that to `{key}` in {campaign.source.name}."
            yield Finding("leaks", subject, cause)

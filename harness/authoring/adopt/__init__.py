"""Brings over the campaign of Headwater's own `probe.yml`, and leaves that file as it is."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness.authoring.adopt.convert import Conversion
from harness.authoring.advice import SuggestedCommand, next_steps
from harness.authoring.freeze import freeze
from harness.authoring.writing import writing
from harness.campaign.campaign import CAMPAIGN_FILE, OTHER_CAMPAIGN_FILE, Campaign, load_campaign
from harness.campaign.config import HELD_OUT, TUNING
from harness.campaign.source import Source
from harness.campaign.tree import File, Tree
from harness.checks.frozen import read_frozen
from harness.common.errors import Refused
from harness.common.text import plural
from harness.workspace.disk import read_folder

_WIDTH = 108


@dataclass(frozen=True)
class Adoption:
    notes: Sequence[str]
    left_out: Sequence[str]
    """A sentence on each thing of theirs that was not carried."""

    def lines(self, campaign: Campaign) -> list[str]:
        config = campaign.config
        tuning, held_out = (len(campaign.in_set(name)) for name in (TUNING, HELD_OUT))
        budgets = ", ".join(f"{name} ${tier.budget_usd:,.2f}" for name, tier in config.tiers.items())
        return [
            f"It has {plural(len(config.layers), 'layer')}, {plural(len(config.scenarios), 'scenario')}, "
            f"and {tuning} tuning and {plural(held_out, 'held-out probe')} from {config.probes}/.",
            f"The budgets are: {budgets}.",
            *self.notes,
            *(["", "Not carried:", *(f"  - {line}" for line in self.left_out)] if self.left_out else []),
            "",
            *next_steps(*_steps(campaign)),
        ]


def adopt(root: Path, source: Source, ignoring: Tree) -> Adoption:
    """Writes our campaign file, with the files of `ignoring`, and freezes the held-out set."""
    conversion = Conversion(root, read_folder(root), source)
    notes = conversion.notes
    with writing(root, {**ignoring, OTHER_CAMPAIGN_FILE: File(_text(conversion).encode())}):
        try:
            campaign = load_campaign(root)
            _ = campaign.phases
        except Refused as error:
            raise Refused(
                f"{CAMPAIGN_FILE} cannot be brought over, so nothing was written.\n{error}"
            ) from None
        # An earlier import's record stays, so that `check` sees what has changed since.
        if campaign.in_set(HELD_OUT) and not read_frozen(root) and (entry := freeze(campaign, None)):
            notes = [*notes, f"The held-out set is frozen as {entry.digest}."]
    return Adoption(notes, conversion.left_out)


def _text(conversion: Conversion) -> str:
    paragraphs = [
        f"`init` brought this campaign over from {CAMPAIGN_FILE}. It does not follow later edits there.",
        *(f"Not carried: {line}" for line in conversion.left_out),
    ]
    head = "".join(f"# {line}\n" for text in paragraphs for line in textwrap.wrap(text, _WIDTH))
    # Through JSON, tuples become lists and nothing is shared, so that YAML needs no tags and no aliases.
    config = json.loads(json.dumps(conversion.config))
    sections = (
        yaml.safe_dump({key: value}, sort_keys=False, allow_unicode=True, width=1 << 20)
        for key, value in config.items()
    )
    return "\n".join([head, *sections])


def _steps(campaign: Campaign) -> list[SuggestedCommand]:
    config = campaign.config
    tier = f" --tier {next(iter(config.tiers))}" if len(config.tiers) > 1 and not config.default_tier else ""
    compared = [name for name, scenario in config.scenarios.items() if scenario.base]
    run = f"run --scenario {compared[-1]}" if compared else "audit"
    steps = [("check", "proves the probes and layers, for free"), (run + tier, "rehearses for free")]
    if config.final and campaign.in_set(HELD_OUT):
        if campaign.tuned_layers:
            steps.append((f"tune close {' '.join(campaign.tuned_layers)}", "ends the rehearsal's phase A"))
        steps.append((f"final{tier}", "rehearses the held-out table"))
    return steps

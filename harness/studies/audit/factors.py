"""What an audit switches: single layers, groups of them, and layers that need each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.campaign import Campaign
from harness.campaign.config import Config, reached
from harness.campaign.records import Offer
from harness.common.errors import Refused
from harness.common.text import once
from harness.studies.study import require_layers

Groups = Mapping[str, tuple[str, ...]]
_KINDS = ("memory", "servers", "hooks", "skills", "agents", "commands")


@dataclass(frozen=True)
class Factors:
    members: dict[str, tuple[str, ...]]
    """The layers of each row."""
    needs: list[list[bool]]
    """Whether one row needs another, directly or not."""
    steady: tuple[str, ...]
    """The layers that are not audited. Each is on wherever what it needs is on."""


def factors_of(campaign: Campaign, layers: Sequence[str], groups: Groups) -> Factors:
    """By default, every usable layer that is in no group is a row of its own."""
    config = campaign.config
    grouped = [layer for members in groups.values() for layer in members]
    require_layers(campaign, *layers, *grouped)
    for name, members in groups.items():
        if not name.strip() or not members:
            raise Refused("--group takes a name and its layers, such as skills=review,tidy.")
        if name in config.layers and name not in members:
            raise Refused(f"The group {name} has the name of a layer that is not in it. Give it another.")
    if twice := next((layer for layer in grouped if grouped.count(layer) > 1), None):
        raise Refused(f"The layer {twice} is given twice in --group. It can be in one group only.")
    singles = [name for name in config.usable if name not in grouped and (name in layers or not layers)]
    rows = _merged(config, {**{name: (name,) for name in singles}, **groups})
    if not rows:
        raise Refused(
            "The campaign has no layer to audit. `headwater probe init` finds those of a repository."
        )
    audited = {layer for members in rows.values() for layer in members}
    needs = _needs(config, rows)
    # A layer that needs an audited one would pass its own effect off as that one's, so it stays off.
    tied = config.needing(audited)
    steady = tuple(name for name in config.usable if name not in tied)
    return Factors(rows, [[other in needs[name] for other in rows] for name in rows], steady)


def _needs(config: Config, rows: Groups) -> dict[str, set[str]]:
    links = {name: layer.needs for name, layer in config.layers.items()}
    row_of = {layer: name for name, members in rows.items() for layer in members}
    direct = {
        name: {row_of[layer] for layer in reached(links, own) & row_of.keys()} for name, own in rows.items()
    }
    return {name: reached(direct, [name]) for name in rows}


def _merged(config: Config, rows: Groups) -> dict[str, tuple[str, ...]]:
    """Adds the layers that lie between two rows, and joins the rows that need each other."""
    audited = {layer for members in rows.values() for layer in members}
    needed = reached({name: layer.needs for name, layer in config.layers.items()}, audited)
    between = needed & config.needing(audited) - audited
    rows = {**rows, **{name: (name,) for name in config.usable if name in between}}
    needs, order = _needs(config, rows), {name: index for index, name in enumerate(config.layers)}
    cycles = {
        tuple(other for other in rows if other in needs[name] and name in needs[other]) for name in rows
    }
    merged = {
        "+".join(cycle): tuple(
            sorted((layer for name in cycle for layer in rows[name]), key=order.__getitem__)
        )
        for cycle in cycles
    }
    return dict(sorted(merged.items(), key=lambda row: order[row[1][0]]))


def suggested_groups(rows: Groups, offers: Mapping[str, Offer], most: int) -> dict[str, tuple[str, ...]]:
    """Groups the rows by kind, and splits the largest groups for as long as there are fewer than `most`."""
    kinds: dict[str, list[tuple[str, ...]]] = {}
    for members in rows.values():
        kind = next((kind for kind in _KINDS if getattr(offers[members[0]], kind)), "documents")
        kinds.setdefault(kind, []).append(members)
    if len(kinds) > most:
        kinds = {"layers": list(rows.values())}
    parts = dict.fromkeys(kinds, 1)
    while sum(parts.values()) < most:
        parts[max(kinds, key=lambda kind: len(kinds[kind]) / parts[kind])] += 1
    groups = {}
    for kind, own in kinds.items():
        for number in range(count := parts[kind]):
            share = own[len(own) * number // count : len(own) * (number + 1) // count]
            if len(layers := once(layer for members in share for layer in members)) > 1:
                groups[f"{kind}-group" + f"-{number + 1}" * (count > 1)] = tuple(layers)
    return groups

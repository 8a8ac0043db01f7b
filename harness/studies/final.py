"""Phase B: the plan of the held-out table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from harness.campaign.campaign import Campaign
from harness.campaign.config import HELD_OUT, Saturation
from harness.campaign.plan import Arm, Comparison, Plan, paired
from harness.common.errors import Refused
from harness.common.value import Value
from harness.studies.names import FINAL
from harness.studies.scenario import require_within_limit, scenario_arm
from harness.studies.tune.ledger import TuningState
from harness.studies.tune.setup import final_of, registered_arms, tuned_layers
from harness.studies.tune.variant import Variant, with_variants

LayerRole = Literal["tuned", "measured only", "harm only"]


@dataclass(frozen=True)
class FinalCounts:
    """What is left out comes from probe.yml."""

    tier: str | None = None
    seed: int = 0
    sessions: int | None = None
    anchor_sessions: int | None = None
    stop_at: int | None = None
    saturation: Saturation | None = None


class TableLayout(Value):
    """What the table needs besides the run's own records. Its arms are on the kept pin."""

    anchor: str | None
    layers: dict[str, tuple[Arm, Arm]]
    """Each tuned layer's registered comparison."""
    from_tuning: tuple[Arm, ...]
    harm_only: tuple[str, ...]
    kept: tuple[str, ...]
    """The digests of the kept variants."""
    tuned: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By action, the layers that are tuned on it. Empty where no action says, and then all are."""

    def role(self, action: str, layer: str) -> LayerRole:
        if action in self.harm_only:
            return "harm only"
        return "tuned" if not self.tuned or layer in self.tuned.get(action, ()) else "measured only"


def layout_of(plan: Plan) -> TableLayout:
    return TableLayout.model_validate_json(str(plan.detail["layout"]))


def final_plan(campaign: Campaign, kept: Sequence[Variant], counts: FinalCounts) -> Plan:
    final, probes = final_of(campaign), campaign.in_set(HELD_OUT)
    if not probes:
        raise Refused("The held-out set is empty. Add probes to it, then run `headwater probe freeze`.")
    rows = {action: [probe for probe in probes if probe.action == action] for action in campaign.actions}
    rows = {action: own for action, own in rows.items() if own}
    size, names = counts.sessions or final.sessions, [final.treated, final.base]
    anchored = final.anchor_sessions if counts.anchor_sessions is None else counts.anchor_sessions
    anchor = [final.anchor] if final.anchor is not None and anchored else []
    require_within_limit(2 * size * len(rows) + anchored * len(anchor))
    parts = [paired(names, own, size, counts.seed, FINAL) for own in rows.values()]
    parts.append(paired(anchor, probes, anchored, counts.seed, FINAL))
    # All parts advance together, so that a drift in the model service reaches each alike.
    placed = [(at // 2 * 2 / len(part), session) for part in parts for at, session in enumerate(part)]
    saturation, stop_at = counts.saturation or final.saturation, counts.stop_at or final.stop_at
    stops = saturation != "none" and stop_at < size
    return Plan(
        study=FINAL,
        title=f"The held-out table: scenario {final.treated} against scenario {final.base} in each row",
        tier=campaign.tier(counts.tier)[0],
        seed=counts.seed,
        arms=tuple(with_variants(scenario_arm(campaign, name), kept) for name in (*names, *anchor)),
        sessions=tuple(session for _, session in sorted(placed, key=lambda item: item[0])),
        comparisons=tuple(
            Comparison(treated=final.treated, base=final.base, label=action, probes=tuple(p.id for p in own))
            for action, own in rows.items()
        ),
        stopping=saturation if stops and saturation != "none" else "fixed",
        stop_at=stop_at if stops else None,
        detail={"layout": _layout(campaign, kept, anchor[0] if anchor else None).model_dump_json()},
    )


def _layout(campaign: Campaign, kept: Sequence[Variant], anchor: str | None) -> TableLayout:
    pairs = {layer: registered_arms(campaign, layer) for layer in tuned_layers(campaign)}
    return TableLayout(
        anchor=anchor,
        layers={name: (with_variants(a, kept), with_variants(b, kept)) for name, (a, b) in pairs.items()},
        from_tuning=tuple(
            with_variants(scenario_arm(campaign, s), kept) for s in final_of(campaign).from_tuning
        ),
        harm_only=tuple(name for name, action in campaign.actions.items() if action.harm_only),
        kept=tuple(variant.digest for variant in kept),
        tuned={name: action.tuned for name, action in campaign.actions.items() if action.tuned},
    )


def require_settled(campaign: Campaign, tuning: TuningState, live_flag: str) -> None:
    """The held-out set is looked at once tuning is over."""
    if still_open := [layer for layer in tuned_layers(campaign) if tuning.state(layer) == "open"]:
        lapses = [
            f" The keep of {keep.variant.name} has lapsed: {keep.lapsed}."
            for keep in tuning.keeps
            if keep.lapsed and keep.variant.layer in still_open
        ]
        raise Refused(
            f"Phase B waits until each layer is kept or closed. Still open: {', '.join(still_open)}."
            f"{''.join(lapses)} Confirm a variant, or run "
            f"`headwater probe tune close {' '.join(still_open)}{live_flag}`."
        )

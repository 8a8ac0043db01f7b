"""`final`, or phase B: the held-out table, on the kept pin."""

from collections.abc import Sequence

from pydantic import Field

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.campaign.config import HELD_OUT, Saturation
from harness.campaign.plan import Comparison, Plan, paired
from harness.campaign.records import Run
from harness.checks.frozen import require_frozen
from harness.common.errors import Refused
from harness.report.run_report import StudySection
from harness.results.held_out import looks
from harness.results.result import ComparisonResult, RunResult
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.final.show import table_blocks, table_json
from harness.studies.final.table import (
    Measurements,
    PublishedTable,
    TableLayout,
    cells_by_action,
    published_table,
)
from harness.studies.study import (
    Repetitions,
    Size,
    Study,
    registered_arms,
    require_within_limit,
    scenario_arm,
)
from harness.studies.tune import MeasureRow, announced_state
from harness.studies.tune.decision_log import TuningState
from harness.studies.tune.show import DecisionLog
from harness.studies.tune.variant import Variant, variants_of, with_variants


class Final(Study[PublishedTable]):
    name = "final"
    command = ("final",)

    sessions: Repetitions | None = None
    anchor_sessions: int | None = Field(default=None, ge=0)
    stop_at: Repetitions | None = None
    saturation: Saturation | None = None
    seed: int = 0

    def plan(self, context: RunContext) -> Plan:
        campaign, store, scope, tuning = (
            context.campaign,
            context.store,
            context.scope,
            announced_state(context),
        )
        plan = final_plan(campaign, tuning.kept, self.size)
        require_settled(campaign, tuning, scope)
        require_frozen(campaign)
        if earlier := [run.id for run in looks(store, scope, plan.probes)]:
            context.say(
                f"Looks at the held-out set so far: {', '.join(earlier)}. Any new run is a further one."
            )
        measured = Measurements.load(store, scope, context.conditions(plan.tier), context.builder.pin.digest)
        for layer, arms in plan.detail_as(TableLayout).layers.items():
            if not measured.run_on_this_pin(arms):
                then = "shows one from another pin" if measured.comparison(arms) else "will lack it"
                context.say(
                    f"No `tune measure` result for {layer} has this pin and these conditions, "
                    f"so the table {then}."
                )
        return plan

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[PublishedTable]:
        table, log = published_table(store, result), DecisionLog.load(store, result.run.scope)
        blocks = [*table_blocks(result, table), *log.blocks()]
        return StudySection(table, blocks, {"table": table_json(table)} | log.as_json(), has_own_table=True)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return MeasureRow(row=result.comparison.label)

    @classmethod
    def promised_gain(
        cls, run: Run, result: ComparisonResult, layers: Sequence[str], others: Sequence[RunResult]
    ) -> tuple[RunResult, ComparisonResult] | None:
        """Returns the gain that promised the most for this row, of those that the row fell short of.

        A layer's gain is its result in the table, or else that of a kept variant's confirmation.
        """
        layout, action = run.plan.detail_as(TableLayout), result.comparison.label
        if action in layout.harm_only:
            return None
        measurements, gains = Measurements.among(others, run.conditions, run.pin), list[_Gain]()
        confirmations = [each for digest in layout.kept if (each := _confirmation(run, digest, others))]
        for layer in layers:
            own = measurements.comparison(layout.layers[layer]) if layer in layout.layers else None
            measured = [own] if own and own[0].run.pin == run.pin else []
            confirmed = [
                (c, c.comparisons[0]) for c in confirmations if variants_of(c.run.plan)[0].layer == layer
            ]
            gains += _gains(measured) or _gains(confirmed)
        missed = [gain for gain in gains if result.interval is None or _size(gain[1]) > _size(result)]
        return max(missed, key=lambda gain: _promise(gain, action), default=None)


_Gain = tuple[RunResult, ComparisonResult]


def _gains(results: Sequence[_Gain]) -> list[_Gain]:
    return [each for each in results if each[1].verdict == "gain"]


def _size(result: ComparisonResult) -> float:
    return result.treated.count.rate - result.base.count.rate


def _promise(gain: _Gain, action: str) -> tuple[bool, float]:
    """Ranks a gain for one row. Its few sessions there are noisy, so its pooled size counts as much."""
    cells = cells_by_action(*gain).get(action)
    in_row = cells[0].count.rate - cells[1].count.rate if cells else 0.0
    return in_row > 0, in_row + _size(gain[1])


def final_plan(campaign: Campaign, kept: Sequence[Variant], counts: Size) -> Plan:
    final, probes = campaign.final, campaign.in_set(HELD_OUT)
    if not probes:
        raise Refused("The held-out set is empty. Add probes to it, then run `headwater probe freeze`.")
    rows = {action: [probe for probe in probes if probe.action == action] for action in campaign.actions}
    rows = {action: own for action, own in rows.items() if own}
    size, names = counts.sessions or final.sessions, [final.treated, final.base]
    anchored = final.anchor_sessions if counts.anchor_sessions is None else counts.anchor_sessions
    anchor = [final.anchor] if final.anchor is not None and anchored else []
    require_within_limit(2 * size * len(rows) + anchored * len(anchor))
    parts = [paired(names, own, size, counts.seed, Final.name) for own in rows.values()]
    parts.append(paired(anchor, probes, anchored, counts.seed, Final.name))
    # All parts advance together, so that a drift in the model service reaches each alike.
    placed = [(at // 2 * 2 / len(part), session) for part in parts for at, session in enumerate(part)]
    saturation, stop_at = counts.saturation or final.saturation, counts.stop_at or final.stop_at
    stops = saturation != "none" and stop_at < size
    return Plan(
        study=Final.name,
        opens_held_out=True,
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
        detail=_layout(campaign, kept, anchor[0] if anchor else None).model_dump(mode="json"),
    )


def _layout(campaign: Campaign, kept: Sequence[Variant], anchor: str | None) -> TableLayout:
    pairs = {layer: registered_arms(campaign, layer) for layer in campaign.tuned_layers}
    return TableLayout(
        anchor=anchor,
        layers={name: (with_variants(a, kept), with_variants(b, kept)) for name, (a, b) in pairs.items()},
        from_tuning=tuple(with_variants(scenario_arm(campaign, s), kept) for s in campaign.final.from_tuning),
        harm_only=tuple(name for name, action in campaign.actions.items() if action.harm_only),
        kept=tuple(variant.digest for variant in kept),
        tuned={name: action.tuned for name, action in campaign.actions.items() if action.tuned},
    )


def require_settled(campaign: Campaign, tuning: TuningState, scope: Scope) -> None:
    """Refuses to look at the held-out set until tuning is over."""
    if still_open := [layer for layer in campaign.tuned_layers if tuning.state(layer) == "open"]:
        against = f" against {scope.upstream}" if scope.mode == "live" else ""
        lapses = [
            f" The keep of {keep.variant.name} has lapsed: {keep.lapsed}."
            for keep in tuning.keeps
            if keep.lapsed and keep.variant.layer in still_open
        ]
        raise Refused(
            f"Phase B waits until each layer is kept or closed{against}. Still open: {', '.join(still_open)}."
            f"{''.join(lapses)} Confirm a variant, or run "
            f"`headwater probe tune close {' '.join(still_open)}{' --live' * (scope.mode == 'live')}`."
        )


def _confirmation(final: Run, digest: str, others: Sequence[RunResult]) -> RunResult | None:
    own = [
        other
        for other in others
        if other.run.plan.decides_keep and other.complete and other.run.conditions.matches(final.conditions)
        if variants_of(other.run.plan)[0].digest == digest
    ]
    return max(own, key=lambda other: (other.comparisons[0].treated.count.n, other.run.created), default=None)

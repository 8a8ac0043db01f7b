"""What a layer costs, whether it was used, and how far to trust the run, as blocks."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import get_args

from harness.agents.transcript import HookEffect
from harness.campaign.records import Grade, Record, Run
from harness.common.text import plural
from harness.report.blocks import Block, Heading, Paragraph, Table
from harness.report.text import day, rate, share
from harness.results.breakdowns import (
    Cell,
    by_arm,
    paired_costs,
    reasons,
    tally,
    use_by_arm,
)
from harness.results.measures import CostMeasure
from harness.results.result import RunResult

_EFFECTS = get_args(HookEffect)
_ROWS: dict[CostMeasure, tuple[str, str]] = {
    "dollars": ("Dollars", ",.3f"),
    "tokens": ("Tokens", ",.0f"),
    "turns": ("Turns", ",.1f"),
    "tool_calls": ("Tool calls", ",.1f"),
    "seconds": ("Seconds", ",.1f"),
}


def cost_blocks(run_result: RunResult) -> list[Block]:
    """Returns a cost table for each two compared arms, over all the probes that they are compared on."""
    run, blocks = run_result.run, list[Block]()
    for arms in dict.fromkeys((c.treated, c.base) for c in run.plan.comparisons):
        own = [c for c in run.plan.comparisons if (c.treated, c.base) == arms]
        probes = tuple({probe for c in own for probe in c.probes or run.probes})
        if not (costs := paired_costs(run_result.records, own[0].replace(probes=probes))):
            continue
        rows = []
        for measure, cost in costs.measures.items():
            title, form = _ROWS[measure]
            ends = f"{cost.interval.low:+{form}} to {cost.interval.high:+{form}}" if cost.interval else "-"
            means = (format(mean, form) for mean in (cost.treated, cost.base))
            rows.append([f"{title} a session", *means, f"{cost.treated - cost.base:+{form}}", ends])
        for_a_pass = ("no pass" if usd is None else f"{usd:,.3f}" for usd in costs.usd_for_a_pass)
        rows.append(["Dollars for each pass", *for_a_pass, "", ""])
        titles = (run.plan.label(arm) for arm in arms)
        header = [f"Mean of {plural(costs.pairs, 'pair')}", *titles, "Difference", "95% interval"]
        blocks.append(Table(header, rows, (1, 2, 3, 4)))
    return blocks


def undelivered_arm(run_result: RunResult) -> str | None:
    """Says which arm had no session delivered, and why, if one had none. Such a run has measured nothing."""
    plan, sides = run_result.run.plan, defaultdict[str, list[Grade]](list)
    arms = by_arm(run_result)
    for arm in plan.arms:
        for side in plan.sides_of(arm):
            sides[side] += [record.grade for record in arms[arm.name] if record.grade]
    for side, grades in sides.items():
        if grades and all(grade.reason == "not-delivered" for grade in grades):
            return (
                f"No session was delivered {plan.place(side)}: {grades[0].evidence.rstrip('.')}. "
                "`headwater probe check` tries the set-up for free."
            )
    return None


def hook_sentence(effects: Mapping[str, int]) -> str:
    """Says what came of the firings of a layer's hooks. It is empty if there were none."""
    if not effects:
        return ""
    fired = f" Its hooks fired {plural(sum(effects.values()), 'time')}"
    if effects.keys() == {"silent"}:
        return f"{fired}, said nothing to the model and changed nothing."
    return (
        f"{fired}: {', '.join(f'{effects[effect]:,} {effect}' for effect in _EFFECTS if effect in effects)}."
    )


def uptake_blocks(run_result: RunResult) -> list[Block]:
    layers, moments, silent, effects = [], [], [], []
    for arm in use_by_arm(run_result):
        title, delivered = run_result.run.plan.label(arm.arm.name), share(arm.delivered, arm.attempted)
        layers += [
            [title, layer, delivered, share(arm.used[layer], arm.counted), f"{arm.uses[layer]:,}"]
            for layer in arm.arm.layers
        ]
        moments += [[title, at, f"{n:,}", f"{n / arm.counted:.1f}"] for at, n in arm.firings.items()]
        effects += [
            [title, layer, *(f"{counts.get(effect, 0):,}" for effect in _EFFECTS)]
            for layer, counts in arm.hook_effects.items()
        ]
        if arm.without_mcp is not None:
            silent.append([title, share(arm.without_mcp, arm.counted)])
    tables = (
        Table(["Arm", "Layer", "Delivered", "Sessions that used it", "Uses"], layers, (2, 3, 4)),
        Table(["Arm", "Hook moment", "Firings", "For each session"], moments, (2, 3)),
        Table(["Arm", "Hooks of", *map(str.capitalize, _EFFECTS)], effects, range(2, 2 + len(_EFFECTS))),
        Table(["Arm", "Sessions with no mcp__ call"], silent, (1,)),
    )
    return [table for table in tables if table.rows]


def trust_blocks(run_result: RunResult) -> list[Block]:
    run, found = run_result.run, reasons(run_result)
    kinds = sorted({kind for own in found.values() for kind in own}, key=lambda kind: (kind != "pass", kind))
    outcomes = [[kind, *(f"{own[kind]:,}" for own in found.values())] for kind in kinds]
    blocks: list[Block] = [
        Heading("Outcomes by reason"),
        _by_arms(run, "Outcome", outcomes),
        Heading("Spread over phrasings"),
        Paragraph("Phrasings that disagree suggest that the wording matters as much as the layer.", "quiet"),
        _spread(run_result, "Phrasing", lambda record: str(record.session.phrasing)),
    ]
    if axes := sorted({axis for facts in run.probes.values() for axis in facts.axes}):
        blocks += [Heading("Axes"), Paragraph("Shown, never judged: none was registered.", "quiet")]
        blocks += [_spread(run_result, axis, partial(_axis, run, axis)) for axis in axes]
    return [
        *blocks,
        Heading("What ran"),
        Table(["Part", "Version or digest"], _provenance(run_result)),
    ]


def _axis(run: Run, axis: str, record: Record) -> str:
    return run.probes[record.session.probe].axes.get(axis, "not given")


def _spread(run_result: RunResult, title: str, key: Callable[[Record], str]) -> Table:
    def cells(row: Mapping[str, Cell]) -> list[str]:
        return [rate(row[arm.name].count) if arm.name in row else "-" for arm in run_result.run.plan.arms]

    return _by_arms(
        run_result.run, title, [[name, *cells(row)] for name, row in sorted(tally(run_result, key).items())]
    )


def _by_arms(run: Run, title: str, rows: list[list[str]]) -> Table:
    header = [title, *(run.plan.label(arm.name) for arm in run.plan.arms)]
    return Table(header, rows, range(1, len(header)))


def _provenance(run_result: RunResult) -> list[list[str]]:
    """Lists what ran the sessions. Reused ones may have had other versions, so each version is listed."""
    run = run_result.run
    attempts = [record.attempt for record in run_result.records if record.attempt]

    def every(recorded: object, name: str) -> str:
        values = (getattr(holder, name) for holder in (recorded, *attempts))
        return ", ".join(dict.fromkeys(filter(None, values))) or "none"

    design = "paired" if run.plan.is_paired else run.plan.stopping
    return [
        ["Run", f"{run.id}, {run.mode}, begun {day(run.created)}"],
        [
            "Design",
            f"{design}, seed {run.plan.seed}, tier {run.plan.tier}",
        ],
        [
            "Model",
            every(run.conditions, "model")
            if run.mode == "live"
            else f"a script, in place of {run.conditions.model}",
        ],
        ["Agent", f"{run.conditions.agent} {every(run.conditions, 'agent_version')}"],
        ["Upstream", run.conditions.upstream or "unknown"],
        ["Sandbox", run.sandbox],
        ["Commit", every(run, "commit")],
        ["Pin", run.pin],
        ["Engine", every(run, "engine")],
        ["Toolchain", run.build],
        ["Held-out set", run.held_out],
    ]

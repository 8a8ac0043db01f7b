"""What `status` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from harness.common.text import plural, some
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Verbatim
from harness.report.text import day, dollars
from harness.studies.progress import CampaignProgress, LayerState
from harness.studies.status import RunState, TierSpending
from harness.studies.tune.ledger import Kept


def _state(state: RunState) -> str:
    return "running" if state.running else "complete" if state.complete else "unfinished"


def _against(spent: float, limit: float | None) -> str:
    return dollars(spent) + ("" if limit is None else f" of {dollars(limit)}")


def spend_blocks(states: Sequence[RunState], budgets: Sequence[TierSpending]) -> list[Block]:
    items = [
        Bullet(
            f"{state.run.id} {day(state.run.created)} {state.run.mode}: {state.run.plan.title}",
            [Bullet(_how_far(state), tone="quiet" if state.complete else "warning")],
        )
        for state in states
    ]
    rows = [(budget.tier, _against(budget.spent_usd, budget.budget_usd)) for budget in budgets]
    runs = Bullets(items) if items else Paragraph("None yet.")
    return [
        Heading("Runs"),
        runs,
        Heading("Spend"),
        Table(("Tier", "Spent of its budget"), rows, numeric=(1,)),
    ]


def _how_far(state: RunState) -> str:
    parts = [_state(state), f"{state.done:,} of {plural(state.wanted, 'session')}"]
    parts += [plural(state.errors, "error")] if state.errors else []
    if state.run.mode == "live":
        parts.append(f"{_against(state.spent_usd, state.ceiling_usd)} ceiling spent")
    return ", ".join(parts)


def progress_blocks(progress: CampaignProgress, *, has_final: bool) -> list[Block]:
    items = [_layer(layer) for layer in progress.layers]
    if has_final:
        table = f"run {progress.final}" if progress.final else "none on today's kept pin"
        items.append(Bullet(f"Held-out table: {table}. Looks at the held-out set: {progress.looks}."))
    title = "The live campaign" if progress.mode == "live" else "The campaign in rehearsal"
    return [Heading(title), Bullets(items)] if items else []


def next_blocks(progress: CampaignProgress) -> list[Block]:
    step = progress.next
    heading = Heading("Next, live" if progress.mode == "live" else "Next, in rehearsal")
    return [heading, Paragraph(step.why), *([Verbatim(f"  {step.command}")] if step.command else [])]


def _layer(state: LayerState) -> Bullet:
    notes = [_keep(keep) for keep in state.keeps]
    if state.stale and state.state != "closed":
        notes.append(Bullet(f"its base is stale: {some(state.stale, 3, '; ')}", tone="warning"))
    measured = f", measured in run {state.measured}" if state.measured else ""
    return Bullet(f"{state.layer}: {state.state}{measured}", notes)


def _keep(keep: Kept) -> Bullet:
    if keep.lapsed:
        return Bullet(f"the keep of {keep.variant.name} has lapsed: {keep.lapsed}", tone="bad")
    if keep.decision.override:
        return Bullet(f"{keep.variant.name}, by OVERRIDE: {keep.decision.override}", tone="warning")
    return Bullet(f"{keep.variant.name}: {keep.decision.clause}")


def spend_json(states: Sequence[RunState], budgets: Sequence[TierSpending]) -> dict[str, Any]:
    return {
        "running": any(state.running for state in states),
        "spent_usd": sum(budget.spent_usd for budget in budgets),
        "tiers": [asdict(budget) for budget in budgets],
        "runs": [
            {
                "run": state.run.id,
                "mode": state.run.mode,
                "study": state.run.plan.study,
                "title": state.run.plan.title,
                "tier": state.run.plan.tier,
                "created": state.run.created,
                "complete": state.complete,
                "running": state.running,
                "done": state.done,
                "wanted": state.wanted,
                "errors": state.errors,
                "spent_usd": state.spent_usd,
                "ceiling_usd": state.ceiling_usd,
            }
            for state in states
        ],
    }


def progress_json(progress: CampaignProgress) -> dict[str, Any]:
    def keep(kept: Kept) -> dict[str, Any]:
        return kept.decision.model_dump(mode="json") | {"lapsed": kept.lapsed}

    return {
        "mode": progress.mode,
        "layers": {
            own.layer: {
                "state": own.state,
                "keeps": [*map(keep, own.keeps)],
                "stale": own.stale,
                "measured": own.measured,
            }
            for own in progress.layers
        },
        "final": progress.final,
        "looks": progress.looks,
        "next": progress.next.command,
        "why": progress.next.why,
    }

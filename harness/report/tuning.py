"""Screens, keep decisions and the tuning ledger, as blocks and as JSON."""

from typing import Any

from harness.campaign.records import Mode
from harness.common.text import plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Tone
from harness.report.text import day, rate
from harness.store.store import Store
from harness.studies.reading import RunResult
from harness.studies.tune.decisions import decide, ranking, winner
from harness.studies.tune.ledger import (
    Acceptance,
    Close,
    Decision,
    LogEntry,
    decision_on,
    entries,
    outweighed_by,
    tuning_state,
)
from harness.studies.tune.plans import variants_of


def screen_blocks(run_result: RunResult) -> list[Block]:
    ranked, best = ranking(run_result), winner(run_result)
    rows = [(e.variant.name, rate(e.count), "; ".join(e.variant.changes())) for e in ranked]
    blocks: list[Block] = [
        Heading("Screen"),
        Table(("Variant", "Passed", "What it does"), rows, numeric=(1,)),
    ]
    if best is None:
        return [*blocks, Paragraph("No winner yet.", "warning")]
    tied = len(ranked) > 1 and ranked[0].count == ranked[1].count
    how = ", on a tie that cost and then name broke" if tied else ""
    return [
        *blocks,
        Paragraph(f"Winner: {best.name}{how}.", "strong"),
        Paragraph(
            "A screen only picks what to confirm: it gives no verdict, and its sessions count nowhere else. "
            f"`tune confirm {best.layer} {best.name}` comes next.",
            "quiet",
        ),
    ]


def screen_json(run_result: RunResult) -> dict[str, Any]:
    best = winner(run_result)
    return {
        "layer": run_result.run.plan.detail["layer"],
        "winner": best.name if best else None,
        "variants": [
            {
                "name": entry.variant.name,
                "digest": entry.variant.digest,
                "files": entry.variant.paths,
                "passes": entry.count.passes,
                "n": entry.count.n,
            }
            for entry in ranking(run_result)
        ],
    }


def confirm_blocks(store: Store, run_result: RunResult) -> list[Block]:
    (variant,) = variants_of(run_result.run.plan)
    rule, recorded = decide(run_result), decision_on(store, run_result.run.mode, run_result.run.id)
    word = "Kept" if rule.kept else "Not kept" if run_result.complete else "Not decided"
    blocks: list[Block] = [
        Heading("Keep rule"),
        Paragraph(f"{variant.name} ({variant.digest[:12]}) {'; '.join(variant.changes())}."),
        Paragraph(f"{word}: {rule.clause}.", "good" if rule.kept else "strong"),
    ]
    if larger := outweighed_by(store, run_result):
        blocks.append(
            Paragraph(
                f"This run decides nothing: run {larger.run} has more sessions, and its decision stands "
                f"({'kept' if larger.kept else 'not kept'}).",
                "warning",
            )
        )
    elif recorded and recorded.override and not rule.kept:
        blocks.append(Paragraph(f"OVERRIDE: kept against the rule, because: {recorded.override}", "warning"))
    elif recorded and recorded.by_rule and not rule.kept:
        blocks.append(Paragraph("A regrade undid this keep. The variant is out of the kept pin.", "bad"))
    elif rule.kept and not (recorded and recorded.kept):
        blocks.append(
            Paragraph("The ledger lacks this keep. The same `tune confirm` enters it for free.", "warning")
        )
    if _withdrawn(store, run_result, recorded):
        blocks.append(Paragraph("A later confirmation withdrew this keep.", "bad"))
    if stand_ins := sum(record.session.reuse is not None for record in run_result.records):
        blocks.append(
            Paragraph(f"{plural(stand_ins, 'base session')} ran before a change that was accepted.")
        )
    return blocks


def _withdrawn(store: Store, run_result: RunResult, recorded: Decision | None) -> bool:
    if not (recorded and recorded.kept):
        return False
    return all(
        keep.decision.digest != recorded.digest for keep in tuning_state(store, run_result.run.mode).keeps
    )


def confirm_json(store: Store, run_result: RunResult) -> dict[str, Any]:
    (variant,) = variants_of(run_result.run.plan)
    rule, recorded = decide(run_result), decision_on(store, run_result.run.mode, run_result.run.id)
    override = recorded.override if recorded and not rule.kept else None
    larger = outweighed_by(store, run_result)
    return {
        "layer": variant.layer,
        "variant": {"name": variant.name, "digest": variant.digest, "files": variant.paths},
        "keep": {
            "kept": larger.kept if larger else rule.kept or override is not None,
            "outweighed_by": larger.run if larger else None,
            "by_rule": rule.kept,
            "clause": rule.clause,
            "override": override,
            "undone": bool(recorded and recorded.by_rule and not rule.kept),
            "withdrawn": _withdrawn(store, run_result, recorded),
        },
    }


def _lapses(store: Store, mode: Mode) -> dict[Decision, str]:
    return {keep.decision: keep.lapsed for keep in tuning_state(store, mode).keeps if keep.lapsed}


def entry_text(entry: LogEntry) -> str:
    match entry:
        case Close():
            return f"{entry.layer} closed" + (f": {entry.reason}" if entry.reason else "")
        case Acceptance():
            return f"{entry.layer}: base accepted after changes to {', '.join(entry.paths)}: {entry.reason}"
        case Decision():
            subject = f"{entry.layer}: {entry.variant} ({entry.digest[:12]}, run {entry.run})"
            if entry.override:
                return f"{subject} kept by OVERRIDE, though {entry.clause}: {entry.override}"
            return f"{subject} {'kept' if entry.kept else 'not kept'}: {entry.clause}"


def ledger_blocks(store: Store, mode: Mode) -> list[Block]:
    lapses, items = _lapses(store, mode), []
    for at, entry in entries(store, mode):
        decision = entry if isinstance(entry, Decision) else None
        undone = (
            [Bullet(f"UNDONE: {lapses[decision]}", tone="bad")] if decision and decision in lapses else []
        )
        tone: Tone = "warning" if decision and decision.override else "plain"
        items.append(Bullet(f"{day(at)} {entry_text(entry)}", undone, tone))
    return [Heading("Tuning ledger"), Bullets(items)] if items else []


def ledger_json(store: Store, mode: Mode) -> list[dict[str, Any]]:
    lapses = _lapses(store, mode)
    return [
        {"at": at, "kind": type(entry).__name__.lower(), **entry.model_dump(mode="json")}
        | ({"kept": entry.kept, "undone": entry in lapses} if isinstance(entry, Decision) else {})
        for at, entry in entries(store, mode)
    ]

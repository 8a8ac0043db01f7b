"""Screens, keep decisions and the decision log, as typed findings with their text and JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from harness.campaign.conditions import Mode, Scope
from harness.common.text import plural
from harness.common.value import Json
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Tone, Verbatim
from harness.report.text import day, rate
from harness.results.result import RunResult
from harness.stats.rules import Keep
from harness.store.store import Store
from harness.studies.tune.decision_log import (
    Acceptance,
    Close,
    Decision,
    LogEntry,
    RankedVariant,
    decide,
    decision_on,
    entries,
    outweighed_by,
    tuning_state,
)
from harness.studies.tune.variant import Variant, variants_of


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


@dataclass(frozen=True)
class DecisionLog:
    """The keeps, closes and acceptances of one scope, with the time of each."""

    entries: Sequence[tuple[float, LogEntry]]
    lapses: Mapping[Decision, str]

    @classmethod
    def load(cls, store: Store, scope: Scope) -> Self:
        keeps = tuning_state(store, scope).keeps
        return cls(entries(store, scope), {keep.decision: keep.lapsed for keep in keeps if keep.lapsed})

    def blocks(self) -> list[Block]:
        items = []
        for at, entry in self.entries:
            decision = entry if isinstance(entry, Decision) else None
            undone = (
                [Bullet(f"UNDONE: {self.lapses[decision]}", tone="bad")]
                if decision and decision in self.lapses
                else []
            )
            tone: Tone = "warning" if decision and decision.override else "plain"
            items.append(Bullet(f"{day(at)} {entry_text(entry)}", undone, tone))
        return [Heading("Decision log"), Bullets(items)] if items else []

    def as_json(self) -> Json:
        listed = [
            {"at": at, "kind": type(entry).__name__.lower(), **entry.model_dump(mode="json")}
            | ({"kept": entry.kept, "undone": entry in self.lapses} if isinstance(entry, Decision) else {})
            for at, entry in self.entries
        ]
        return {"ledger": listed}


@dataclass(frozen=True)
class NewEntries:
    """What `tune close` or `tune accept` added to the decision log."""

    mode: Mode
    entered: Sequence[Close | Acceptance]
    otherwise: str
    """What to say if it added nothing."""

    def blocks(self) -> list[Block]:
        lines = [f"In the {self.mode} decision log: {entry_text(entry)}" for entry in self.entered]
        return [Verbatim("\n".join(lines) or self.otherwise)]

    def as_json(self) -> Json:
        return {"mode": self.mode, "entered": [entry.model_dump(mode="json") for entry in self.entered]}


@dataclass(frozen=True)
class ScreenResult:
    ranking: Sequence[RankedVariant]
    winner: Variant | None

    def blocks(self) -> list[Block]:
        ranked, best = self.ranking, self.winner
        rows = [(e.variant.name, rate(e.count), "; ".join(e.variant.changes())) for e in ranked]
        blocks: list[Block] = [Heading("Screen"), Table(("Variant", "Passed", "What it does"), rows, (1,))]
        if best is None:
            return [*blocks, Paragraph("No winner yet.", "warning")]
        tied = len(ranked) > 1 and ranked[0].count == ranked[1].count
        how = ", after a tie that was broken by cost and then by name" if tied else ""
        advice = (
            "A screen only picks what to confirm: it gives no verdict, and its sessions count nowhere else. "
            f"`tune confirm {best.layer} {best.name}` comes next."
        )
        return [*blocks, Paragraph(f"Winner: {best.name}{how}.", "strong"), Paragraph(advice, "quiet")]

    def as_json(self) -> Json:
        return {
            "layer": self.ranking[0].variant.layer,
            "winner": self.winner.name if self.winner else None,
            "variants": [
                _variant_json(e.variant) | {"passes": e.count.passes, "n": e.count.n} for e in self.ranking
            ],
        }


@dataclass(frozen=True)
class Confirmation:
    """What a confirmation says of its variant, and what has become of that since."""

    variant: Variant
    rule: Keep
    """What the keep rule says on today's grades."""
    recorded: Decision | None
    outweighed_by: Decision | None
    withdrawn: bool
    """Whether a later confirmation withdrew the keep."""

    @classmethod
    def load(cls, store: Store, result: RunResult) -> Self:
        run = result.run
        recorded = decision_on(store, run.scope, run.id)
        held = {keep.decision.digest for keep in tuning_state(store, run.scope).keeps}
        withdrawn = recorded is not None and recorded.kept and recorded.digest not in held
        return cls(
            variants_of(run.plan)[0], decide(result), recorded, outweighed_by(store, result), withdrawn
        )

    @property
    def override(self) -> str | None:
        return self.recorded.override if self.recorded and not self.rule.kept else None

    @property
    def undone(self) -> bool:
        """Whether a regrade undid the keep."""
        return bool(self.recorded and self.recorded.by_rule and not self.rule.kept)

    @property
    def kept(self) -> bool:
        return self.outweighed_by.kept if self.outweighed_by else self.rule.kept or self.override is not None

    def blocks(self, result: RunResult) -> list[Block]:
        variant, rule = self.variant, self.rule
        word = "Kept" if rule.kept else "Not kept" if result.complete else "Not decided"
        blocks: list[Block] = [
            Heading("Keep rule"),
            Paragraph(f"{variant.name} ({variant.digest[:12]}) {'; '.join(variant.changes())}."),
            Paragraph(f"{word}: {rule.clause}.", "good" if rule.kept else "strong"),
        ]
        if larger := self.outweighed_by:
            stands = f"its decision stands ({'kept' if larger.kept else 'not kept'})"
            blocks.append(
                Paragraph(
                    f"This run decides nothing: run {larger.run} has more sessions, and {stands}.", "warning"
                )
            )
        elif self.override:
            blocks.append(Paragraph(f"OVERRIDE: kept against the rule, because: {self.override}", "warning"))
        elif self.undone:
            blocks.append(Paragraph("A regrade undid this keep. The variant is out of the kept pin.", "bad"))
        elif rule.kept and not (self.recorded and self.recorded.kept):
            advice = "The decision log lacks this keep. The same `tune confirm` enters it for free."
            blocks.append(Paragraph(advice, "warning"))
        if self.withdrawn:
            blocks.append(Paragraph("A later confirmation withdrew this keep.", "bad"))
        if reused := sum(record.session.reuse is not None for record in result.records):
            blocks.append(
                Paragraph(f"{plural(reused, 'base session')} ran before a change that was accepted.")
            )
        return blocks

    def as_json(self) -> Json:
        keep = {
            "kept": self.kept,
            "outweighed_by": self.outweighed_by.run if self.outweighed_by else None,
            "by_rule": self.rule.kept,
            "clause": self.rule.clause,
            "override": self.override,
            "undone": self.undone,
            "withdrawn": self.withdrawn,
        }
        return {"layer": self.variant.layer, "variant": _variant_json(self.variant), "keep": keep}


def _variant_json(variant: Variant) -> Json:
    return {"name": variant.name, "digest": variant.digest, "files": variant.paths}

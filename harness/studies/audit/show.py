"""An audit's findings as a table with a reason for each row, as a chart, and as JSON."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import ceil

from harness.common.text import joined, plural, some
from harness.common.value import Json
from harness.report.blocks import (
    Block,
    Bullet,
    Bullets,
    Chart,
    ChartRow,
    Mark,
    Paragraph,
    Table,
    Tone,
    Verbatim,
)
from harness.report.gate import Concern, Harm
from harness.report.headline import tone_of
from harness.report.measures import interval_json
from harness.report.run_report import StudySection
from harness.report.text import dollars, points, span
from harness.results.result import RunResult
from harness.stats.advice import Advice
from harness.stats.intervals import Interval
from harness.studies.audit.findings import AuditDetail, AuditFindings, Effect, LayerFinding
from harness.studies.audit.planner import MOST_OPEN_PAIRS
from harness.studies.study import command_line

_TONES: dict[Advice, Tone] = {"keep": "good", "drop": "bad", "unused": "warning", "undecided": "quiet"}
_METHOD = (
    "Each effect is the layer's average over the other layers being on or off. The ranges allow for the "
    "number of layers, a figure in brackets could be chance, and advice is a best bet."
)
_CAPTION = (
    "What each layer changes, with the range that is still possible. A range that clears the zero line is a "
    "verdict, and is coloured. More passes are better, and so is less cost."
)


class AuditText:
    def __init__(self, result: RunResult, found: AuditFindings) -> None:
        self._result, self._run, self._found = result, result.run, found
        self._detail = result.run.plan.detail_as(AuditDetail)
        order = list(_TONES)
        self._rows = sorted(found.layers, key=lambda row: order.index(row.advice))

    def section(self) -> StudySection[AuditFindings]:
        body = {
            "layers": list(map(self._json, self._found.layers)),
            "skipped": self._detail.skipped,
            "margin": self._detail.margin,
            "earlier_looks": self._found.looks + self._found.other_audits,
            "arms": {arm.name: arm.layers for arm in self._run.plan.arms},
        }
        if not self._found.sessions:
            return StudySection(
                self._found, [Paragraph("There is no advice until the audit has ended.")], body
            )
        chart = Chart(list(map(self._chart_row, self._rows)), _CAPTION)
        return StudySection(
            self._found,
            list(self._blocks()),
            body,
            chart=chart,
            closing=list(self._closing()),
            concerns=list(self._concerns()),
        )

    def _blocks(self) -> Iterator[Block]:
        yield Paragraph(self._summary(), "strong")
        header = ["Layer", "Advice", "Used in", "Tokens in\neach request", "Passes,\nin points", "Cost"]
        rows = [
            [
                row.name,
                row.advice,
                f"{row.used:,}/{row.sessions:,}",
                "-" if row.tokens is None else f"{row.tokens:+,}",
                _cell(row, row.passes, points),
                _cell(row, row.cost, _change),
            ]
            for row in self._rows
        ]
        yield Table(header, rows, (2, 3, 4, 5))
        yield Bullets([Bullet(f"{row.name}: {row.advice}. {self.explanation(row)}") for row in self._rows])
        yield from self._top_up()
        yield Paragraph(" ".join(self._notes()), "quiet")

    def _closing(self) -> Iterator[Block]:
        if self._run.mode != "live":
            yield Paragraph(
                "The script decided the use and the passes. To see what the real model would cost:"
            )
            yield Verbatim(f"  {command_line(['audit', '--dry-run'], 100.0)}")

    def _summary(self) -> str:
        names = {advice: [row.name for row in self._rows if row.advice == advice] for advice in _TONES}
        forms = {
            "keep": "Keep {}.",
            "drop": "Drop {}.",
            "unused": "No session used {}.",
            "undecided": "Undecided: {}.",
        }
        return " ".join(forms[advice].format(joined(own, 8)) for advice, own in names.items() if own)

    def explanation(self, row: LayerFinding) -> str:
        return " ".join(filter(None, (self._reason(row), self._possible(row), self._next(row))))

    def _reason(self, row: LayerFinding) -> str:
        """Returns why the row got its advice, in one sentence."""
        if row.follows and row.advice == "keep":
            return f"{row.follows} is worth keeping, and needs it."
        if row.follows:
            return f"It needs {row.follows}, which loses more passes than this gains."
        if row.advice == "unused":
            return self._why_unused(row)
        found = list(self._findings(row))
        if row.passes.verdict is None:
            return (
                f"With it, {'; '.join(found)}, but the passes have no verdict: {row.passes.withheld}."
                if found
                else f"There is no verdict: {row.passes.withheld}."
            )
        if not found:
            return "It showed no clear effect."
        passes = row.passes.interval
        if passes and not row.passes.is_finding:
            half = self._detail.margin / 2
            trend = "better" if passes.estimate >= half else "worse" if passes.estimate <= -half else ""
            found.append(
                f"passes look {abs(passes.estimate) * 100:.0f} points {trend}"
                if trend
                else "passes look about the same"
            )
        return f"With it, {joined(found, 6)}."

    def _why_unused(self, row: LayerFinding) -> str:
        if why := self._detail.idle.get(row.name):
            return f"No session can use it: {why}."
        uses = (record.attempt.use for record in self._result.records if record.attempt and record.counted)
        if firings := sum(
            sum(use.hook_effects.get(layer, {}).values()) for use in uses for layer in row.layers
        ):
            return f"Its hooks fired {plural(firings, 'time')}, and never spoke or changed the work."
        return "No session used it, so these probes say little about it."

    def _findings(self, row: LayerFinding) -> Iterator[str]:
        who = "the agent" if self._run.mode == "live" else "the script"
        for verb, own in (("passes", row.passes), *((f"follows {n}", e) for n, e in row.conventions.items())):
            if own.is_finding and own.interval:
                way = "more" if own.verdict == "gain" else "less"
                yield f"{who} {verb} {abs(own.interval.estimate) * 100:.0f} points {way} often"
        if row.cost.is_finding and row.cost.interval:
            change, is_more = f"{abs(row.cost.interval.estimate - 1):.0%}", row.cost.verdict == "costlier"
            if self._found.unit == "tokens":
                yield f"sessions use {change} {'more' if is_more else 'fewer'} tokens"
            else:
                yield f"sessions cost {change} {'more' if is_more else 'less'}"

    def _possible(self, row: LayerFinding) -> str:
        if row.advice == "unused" or not (passes := row.passes.interval):
            return ""
        cost = f", and {_changes(row.cost.interval)} in cost" if row.cost.interval else ""
        return f"Still possible: {passes.low * 100:+.0f} to {passes.high * 100:+.0f} points in passes{cost}."

    def _next(self, row: LayerFinding) -> str:
        skills = [skill for layer in row.layers for skill in self._run.offers[layer].skills]
        if row.advice == "unused" and skills and row.name not in self._detail.idle:
            return f"To see when it fires: `{command_line(['trigger', skills[0], 'prompts.json'])}`."
        if self._run.mode != "live":
            return ""
        if row.settle_sessions == 0:
            margin = f"{self._detail.margin * 100:.0f} points"
            return f"That is under the margin of {margin}, so more sessions are not worth buying."
        if row.settle_sessions:
            price = f"${ceil(row.settle_sessions * self._found.session_usd):,}"
            what = "Settling it" if row.passes.verdict else "A verdict"
            return f"{what} would take about {row.settle_sessions:,} more sessions, or {price}."
        return ""

    def _top_up(self) -> Iterator[Block]:
        """Yields the command that settles the cheapest row."""
        rows = [row for row in self._rows if row.settle_sessions]
        if not rows or self._run.mode != "live":
            return
        row = min(rows, key=lambda row: row.settle_sessions or 0)
        sessions = self._found.sessions + (row.settle_sessions or 0)
        usd = (row.settle_sessions or 0) * self._found.session_usd + self._detail.headroom_usd
        words, notes = list(self._run.arguments), ["This reuses every session so far."]
        if "--sessions" in words:
            words[words.index("--sessions") + 1] = str(sessions)
        elif sessions > 2 * MOST_OPEN_PAIRS:
            words += ["--sessions", str(sessions)]
        else:
            usd += self._result.at_most_usd
            notes.append(f"Its ceiling includes the {dollars(self._result.at_most_usd)} spent.")
        notes += ["Raise the tier's `budget_usd` first."] * (usd > self._detail.budget_usd)
        yield Paragraph(" ".join([f"The cheapest to settle is {row.name}.", *notes]))
        yield Verbatim(f"  {command_line(words, float(ceil(usd)))}")

    def _notes(self) -> Iterator[str]:
        found, plan = self._found, self._run.plan
        yield f"This rests on {found.sessions:,} sessions of {plural(len(self._run.probes), 'probe')}."
        yield _METHOD
        changed = {name for row in self._rows for name, own in row.conventions.items() if own.is_finding}
        if steady := [name for name in self._run.conventions if name not in changed]:
            yield f"No layer clearly changed how often sessions follow these conventions: {some(steady, 20)}."
        for name, needs in zip(plan.factors, self._detail.needs, strict=True):
            if needed := [
                other for other, flag in zip(plan.factors, needs, strict=True) if flag and other != name
            ]:
                yield f"{name} is measured with {joined(needed)} on."
        yield from (f"{name} is {some(own, 20)}." for name, own in plan.factors.items() if own != (name,))
        yield from (
            f"{name} was not measured: {why.rstrip('.')}." for name, why in self._detail.skipped.items()
        )
        if errors := Counter(r.grade.reason for r in self._result.records if r.grade and not r.counted):
            causes = ", ".join(map(str, errors))
            yield f"Left out, with its pair: {plural(errors.total(), 'session')} with an error ({causes})."
        if blocked := [id for id, facts in self._run.probes.items() if facts.impossible_in]:
            yield f"{some(blocked)} cannot pass without a file of a layer, which counts as that layer's gain."
        if found.looks:
            yield f"The ranges also allow for {plural(found.looks, 'earlier look')} at these sessions."
        if found.other_audits:
            yield f"Each earlier audit ({found.other_audits:,}) was one more chance of a false finding."
        if found.unit == "tokens":
            yield "These sessions cost nothing, so their tokens are compared."

    def _chart_row(self, row: LayerFinding) -> ChartRow:
        passes = cost = None
        if own := row.passes.interval:
            passes = Mark(own, f"{points(own.estimate)} ({span(own)})", tone_of(row.passes.verdict))
        if own := row.cost.interval:
            cost = Mark(own, f"{_change(own.estimate)} ({_changes(own)})", tone_of(row.cost.verdict))
        tokens = "" if row.tokens is None else f", {row.tokens:+,} tokens a request"
        note = f"used in {row.used:,} of {row.sessions:,}{tokens}"
        return ChartRow(row.name, row.advice, _TONES[row.advice], note, passes, cost)

    def _concerns(self) -> Iterator[Concern]:
        for row in self._rows:
            measures: list[tuple[Harm, Effect]] = [("loss", row.passes), ("cost", row.cost)]
            measures += [("convention", own) for own in row.conventions.values()]
            for kind, own in measures:
                if own.verdict in ("loss", "costlier") and not own.is_marginal:
                    yield Concern(
                        kind, f"{row.name}: {own.verdict}. With it, {joined(self._findings(row), 6)}."
                    )
                elif own.is_in_doubt:
                    yield Concern(
                        kind, f"The layer {row.name} has no verdict: {own.withheld}.", is_found=False
                    )

    def _json(self, row: LayerFinding) -> Json:
        more = row.settle_sessions
        return {
            "name": row.name,
            "layers": row.layers,
            "advice": row.advice,
            "reason": self.explanation(row),
            "used": row.used,
            "sessions": row.sessions,
            "tokens": row.tokens,
            "passes": _effect_json(row.passes, "difference"),
            "cost": _effect_json(row.cost, "ratio") | {"unit": self._found.unit},
            "conventions": {name: _effect_json(own, "difference") for name, own in row.conventions.items()},
            "settle_sessions": more,
            "settle_usd": more and round(more * self._found.session_usd, 2),
        }


def _cell(row: LayerFinding, effect: Effect, form: Callable[[float], str]) -> str:
    """Returns an estimate, in brackets if it could be chance. That of an unused layer is nothing else."""
    if effect.interval is None or row.advice == "unused":
        return "-"
    return form(effect.interval.estimate) if effect.is_finding else f"({form(effect.interval.estimate)})"


def _effect_json(effect: Effect, name: str) -> Json:
    return interval_json(effect.interval, name) | {"verdict": effect.verdict, "withheld": effect.withheld}


def _change(ratio: float) -> str:
    return f"{round((ratio - 1) * 100):+}%"


def _changes(ratio: Interval) -> str:
    return f"{_change(ratio.low)} to {_change(ratio.high)}"

"""One self-contained page for a run. Its style and script go inside it, and it makes no request."""

import base64
import gzip
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.campaign.records import Record
from harness.common.text import plural
from harness.report import breakdowns, overview, sections
from harness.report.blocks import Block
from harness.report.headline import figures_table, lead_lines, stratified_beside
from harness.report.overview import comparison_text, warnings_for
from harness.report.page.scales import ratio_scale_for, scale_for
from harness.report.run_report import RunReport
from harness.report.sessions import (
    SessionDetail,
    SessionReader,
    StepText,
    cut,
    facts_line,
    partners,
    shown_steps,
)
from harness.report.text import at_most, day, dollars, points, printable, span
from harness.results.breakdowns import by_action, in_few_arms
from harness.results.held_out import WITHHELD
from harness.store.store import Store

ROOM = 22_000_000
"""The bytes for the list of sessions and their transcripts, which keeps the page under 25 MB."""
LEAST_ROOM = 8_000
"""A transcript in fewer bytes is of no use. Sessions past the room at this size go without."""
_LONGEST, _SHORTEST = 8_000, 60
_USUAL_RATIO = 2.4
"""The characters of code and prose in each packed byte. This only sets the first guess."""


@dataclass(frozen=True)
class Packed:
    index: str
    details: dict[str, str]
    """The packed transcripts, by session id."""


def pack(sessions: SessionReader, records: Sequence[Record], room: int = ROOM) -> Packed:
    index = _packed(list(_index(sessions, sessions.screened(records))))
    wanted = [record for record in records if not sessions.is_closed(record)]
    room -= len(index)
    details = {}
    for done, record in enumerate(wanted):
        if room < LEAST_ROOM:
            break
        # What a short session leaves over goes to those after it.
        allowed = max(LEAST_ROOM, room // (len(wanted) - done))
        details[record.id] = _fitted(sessions.open(record), allowed)
        room -= len(details[record.id]) + len(record.id)
    return Packed(index, details)


def _index(sessions: SessionReader, records: Sequence[Record]) -> Iterator[dict[str, object]]:
    pairs = partners(sessions.run, records)
    for record in records:
        facts, grade, raw = sessions.run.probes[record.session.probe], record.grade, record.raw
        yield {
            "id": record.id,
            "arm": printable(record.session.arm),
            "set": printable(facts.set),
            "action": printable(facts.action),
            "probe": printable(record.session.probe),
            "outcome": record.outcome or "pending",
            "reason": grade and grade.reason,
            "evidence": printable(grade.evidence) if grade else "",
            "raw": raw.outcome if raw and raw.outcome != record.outcome else None,
            "facts": printable(facts_line(record)),
            "pair": pairs[record.id].id if record.id in pairs else None,
            "closed": sessions.is_closed(record),
        }


def _fitted(opened: SessionDetail, allowed: int) -> str:
    """Cuts the longest texts first, and then steps from the middle."""
    steps = shown_steps(opened.transcript)
    lengths = [len(text) for step in steps for text in (step.text, step.result)]
    longest, most_steps = _LONGEST, len(steps)
    while longest > _SHORTEST and sum(min(n, longest) for n in lengths) > allowed * _USUAL_RATIO:
        longest = longest * 4 // 5
    while True:
        packed = _packed(_detail(opened, _thinned(steps, most_steps), longest))
        if len(packed) <= allowed or (longest <= _SHORTEST and most_steps <= 2):
            return packed
        if longest > _SHORTEST:
            longest = int(longest * min(0.85, allowed / len(packed)))
        else:
            most_steps //= 2


def _thinned(steps: list[StepText], most: int) -> list[StepText]:
    if len(steps) <= most:
        return steps
    gone = StepText("cut", f"{len(steps) - most:,} steps cut", "")
    return [*steps[: most // 2], gone, *steps[len(steps) - (most - most // 2) :]]


def _detail(opened: SessionDetail, steps: Sequence[StepText], longest: int) -> dict[str, object]:
    def text(whole: str, times: int = 1) -> str:
        return printable(cut(whole, max(longest, _SHORTEST) * times).replace("\r\n", "\n"))

    return {
        "lacking": opened.lacking,
        "task": text(opened.task, 10),
        "diff": text(opened.diff, 15),
        "steps": [
            [
                step.kind,
                printable(step.title[:100]),
                text(step.text, 4 if step.kind == "said" else 1),
                text(step.result),
            ]
            for step in steps
        ],
    }


def _packed(value: object) -> str:
    data = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def page(store: Store, run_result: RunReport[object], diagnosis: Sequence[Block]) -> str:
    run, sessions = run_result.run, SessionReader(store, run_result.run)
    closed = any(map(sessions.is_closed, run_result.records))
    rows = [
        (comparison_text(run, result), stratified_beside(run, result)) for result in run_result.comparisons
    ]
    intervals = [i for one, beside in rows for i in (one.result.interval, beside)]
    whole, chart = in_few_arms(run_result), run_result.section.chart
    charted = chart.rows if chart else ()
    script, style = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
    return (
        _environment()
        .get_template("page.html")
        .render(
            run=run,
            run_result=run_result,
            marks=warnings_for(run_result),
            rows=rows,
            compact=len(rows) > overview.MOST_SENTENCES,
            no_comparison=overview.NO_COMPARISON,
            legend=overview.LEGEND,
            scale=scale_for([*intervals, *(row.passes.interval for row in charted if row.passes)]),
            arms={arm.name: run.plan.label(arm.name) for arm in run.plan.arms},
            arm_blocks=run_result.arm_blocks(),
            notices=run_result.note_blocks(),
            other_leads=lead_lines(run, rows[0][0].result)[1:] if len(rows) == 1 else [],
            figures=[figures_table(run, rows[0][0].result)] if len(rows) == 1 else [],
            chart=chart,
            ratio_scale=ratio_scale_for(row.cost.interval for row in charted if row.cost),
            by_probe=breakdowns.probe_blocks(whole, None),
            grids=by_action(run_result),
            has_rates=not run_result.section.pass_rates_mislead,
            study=[*run_result.section.blocks, *run_result.section.closing],
            study_leads=run_result.section.has_own_table or not rows,
            costs=sections.cost_blocks(run_result),
            uptake=sections.uptake_blocks(whole),
            trust=sections.trust_blocks(whole),
            diagnosis=[] if closed else diagnosis,
            packed=pack(sessions, run_result.records),
            withheld=WITHHELD,
            impossible=overview.IMPOSSIBLE,
            style=Markup(style),
            script=Markup(script),
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "at_most": at_most,
        "day": day,
        "dollars": dollars,
        "plural": plural,
        "points": points,
        "span": span,
    }
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment

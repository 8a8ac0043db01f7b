"""One self-contained page for a run. Its style and script go inside it, and it makes no request."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.common.text import plural
from harness.report import overview, sections
from harness.report.blocks import Block
from harness.report.overview import comparison_text, stratified_beside, warnings_for
from harness.report.page.packing import pack
from harness.report.run_report import RunReport
from harness.report.sessions import SessionReader
from harness.report.text import arm_title, day, dollars, points, printable, span
from harness.results.breakdowns import by_action
from harness.results.held_out import WITHHELD
from harness.stats.intervals import Interval
from harness.store.store import Store

_REACHES = (10, 20, 30, 40, 50, 60, 80, 100)
_MARGIN = 5


def page(store: Store, run_result: RunReport[object], diagnosis: Sequence[Block]) -> str:
    run, sessions = run_result.run, SessionReader(store, run_result.run)
    closed = any(map(sessions.is_closed, run_result.records))
    rows = [
        (comparison_text(run, result), stratified_beside(run, result)) for result in run_result.comparisons
    ]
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
            scale=scale_for(i for one, beside in rows for i in (one.result.interval, beside)),
            arms={arm.name: arm_title(run, arm.name) for arm in run.plan.arms},
            arm_blocks=run_result.arm_blocks(),
            notices=[*overview.use_blocks(run_result), *overview.caveat_blocks(run_result)],
            grids=by_action(run_result),
            has_rates=not run_result.section.pass_rates_mislead,
            study=run_result.section.blocks,
            costs=sections.cost_blocks(run_result),
            uptake=sections.uptake_blocks(run_result),
            trust=sections.trust_blocks(run_result),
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
    environment.filters |= {"day": day, "dollars": dollars, "plural": plural, "points": points, "span": span}
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment


@dataclass(frozen=True)
class Scale:
    """Even about zero, so that a loss looks as large as a gain of the same size."""

    reach: int
    """In points."""

    def x(self, fraction: float) -> str:
        return f"{50 + (50 - _MARGIN) * fraction * 100 / self.reach:.2f}%"

    @property
    def ticks(self) -> list[tuple[str, str]]:
        marks = (self.reach * half // 2 for half in range(-2, 3))
        return [(self.x(mark / 100), f"{mark:+}" if mark else "0") for mark in marks]


def scale_for(intervals: Iterable[Interval | None]) -> Scale:
    widest = max((100 * abs(end) for i in intervals if i for end in (i.low, i.high)), default=0)
    return Scale(next((reach for reach in _REACHES if reach >= widest), 100))
